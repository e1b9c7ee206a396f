"""The two places where a study's tasks can run: this machine's processes, and a Dask cluster.

Both yield each task's key and how it ended, in the order in which the tasks end.
"""

import logging
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mpcfed.errors import InputError, LocalError
from mpcfed.simulation.executor import Failure, open_executor
from mpcfed.study.tasks import StudyTask, TaskEnded, TaskOrder
from mpcfed.tables.names import quoted

log = logging.getLogger("mpcfed")

CONNECT_SECONDS = 10
Endings = Generator[tuple[str, TaskEnded], None, None]


def run_locally(tasks: Mapping[str, StudyTask], jobs: int) -> Endings:
    """Run `jobs` tasks at a time. A process that dies fails only its own task."""
    if not tasks:
        return
    private = any(task.plan.privacy for task in tasks.values())
    modules = ["mpcfed.study.worker"] + ["mpcfed.learning.private.training"] * private
    with open_executor(*modules) as executor:
        orders = {key: TaskOrder(task=tasks[key], scratch=executor.scratch) for key in tasks}
        # Together, tasks may have been too much for the memory, so those that fail are run alone.
        for at_once in sorted({min(jobs, len(tasks)), 1}, reverse=True):
            for key, event in executor.run(dict(orders), at_once):
                if isinstance(event, TaskEnded):
                    del orders[key]
                    yield key, event
                elif isinstance(event, Failure) and at_once == 1:
                    yield key, TaskEnded.failed(event.cause)


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'mpcfed[dask]'") from None
    # It logs a lost connection with a traceback, which the errors here put in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {quoted(address)}: {error}") from None
    with client:
        if not client.nthreads():
            log.info("The scheduler has no workers yet: the runs wait for them.")
        yield client


def run_on_dask(tasks: Mapping[str, StudyTask], client: Any) -> Endings:
    """Send each task to the cluster as JSON text, and read how it ended from JSON text.

    Dask itself pickles the name of `_work` and any exception, so the cluster must be trusted.
    """
    from distributed import as_completed

    # The names are this client's own, or the cluster would hand back an earlier failure.
    keys = {
        client.submit(_work, task.model_dump_json(), key=f"mpcfed-{key}-{client.id}"): key
        for key, task in tasks.items()
    }
    for future in as_completed(keys, loop=client.loop):
        key = keys.pop(future)  # which lets the cluster forget the outcome
        if future.status == "cancelled":
            raise LocalError("the scheduler has gone. Run the same command again to go on")
        try:
            ended = TaskEnded.model_validate_json(future.result())
        except Exception as error:  # whatever the cluster raises: a dead worker, a missing module
            ended = TaskEnded.failed(f"on the cluster, {type(error).__name__}: {error}")
        yield key, ended


def _work(task: str) -> str:
    from mpcfed.study.worker import carry_out  # torch is needed on the workers alone

    return carry_out(StudyTask.from_json(task)).model_dump_json()
