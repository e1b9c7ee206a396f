"""Runs what a study's folder still lacks, in this machine's processes or on a Dask cluster.

Either way, each task's key and how it ended are yielded in the order in which the tasks end.
"""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.files import replace_file
from mpcfed.runtime.store import Store
from mpcfed.simulation.executor import Failure, cores, open_executor
from mpcfed.study import rehabilitation
from mpcfed.study.planning import Planned
from mpcfed.study.results import INDEX_FILE, Runs, Study, write_sheets
from mpcfed.study.tasks import StudyTask, TaskEnded, TaskOrder
from mpcfed.tables.names import quoted

log = logging.getLogger("mpcfed")

LOCK_FILE = "study.lock"


CONNECT_SECONDS = 10
Endings = Generator[tuple[str, TaskEnded]]


def run_study(
    planned: Planned,
    out: Path,
    on_run: Callable[[dict[str, Any]], None],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Study:
    """Run every task that has no result in `out`, or that failed earlier, and return the study.

    A run that fails now does not stop the others.
    """
    _require_own(out)
    runs, total = Runs(out), len(planned.tasks)
    pending = {key: task for key, task in planned.tasks.items() if not _is_finished(runs, key)}
    with ExitStack() as stack:
        if scheduler and pending:
            endings = _run_on_dask(pending, stack.enter_context(_connect(scheduler)))
        else:
            endings = _run_locally(pending, jobs or cores())
        stack.enter_context(_opened(out, planned))
        stack.enter_context(closing(endings))  # closing it ends the workers
        if len(pending) < total:
            log.info("%d of %d runs are in %s already.", total - len(pending), total, out)
        for done, (key, ended) in enumerate(endings, total - len(pending) + 1):
            _keep(runs, key, ended)
            event = {"run": done, "of": total, "key": key, "case": planned.places[key]}
            on_run(event | ended.result.model_dump(exclude_none=True))
    return Study.load(out)


def _is_finished(runs: Runs, key: str) -> bool:
    result = runs.result(key)
    if result is None or result.error:
        return False
    has_model = not result.model_digest or runs.model_path(key).exists()
    return has_model and runs.record_path(key).exists()


def _require_own(out: Path) -> None:
    """Refuse a folder that holds anything but a study."""
    if (out / INDEX_FILE).exists():
        Study.load(out)
    elif out.exists() and not (
        out.is_dir() and all(path.name.startswith("study.") for path in out.iterdir())
    ):
        raise InputError(f"{out} holds something else than a study: give an --out that is new")


@contextmanager
def _opened(out: Path, planned: Planned) -> Iterator[None]:
    """Lock and prepare the folder. However the study ends, the sheets then hold what finished."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to the folder {out}: {error.strerror}") from None
    with closing(Store(out / LOCK_FILE)):
        replace_file(out / INDEX_FILE, planned.index.model_dump_json(indent=1).encode())
        if planned.index.table.synthetic:
            rehabilitation.write(out)
        write_sheets(Study.load(out))  # or a kill would leave those of an earlier study
        try:
            yield
        finally:
            write_sheets(Study.load(out))


def _keep(runs: Runs, key: str, ended: TaskEnded) -> None:
    if ended.record:
        replace_file(runs.record_path(key), ended.record.model_dump_json().encode())
    if ended.model:
        replace_file(runs.model_path(key), ended.model)
    runs.save(key, ended.result)


def _run_locally(tasks: Mapping[str, StudyTask], jobs: int) -> Endings:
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
def _connect(address: str) -> Iterator[Any]:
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


def _run_on_dask(tasks: Mapping[str, StudyTask], client: Any) -> Endings:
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
