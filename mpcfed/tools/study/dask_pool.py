"""Carries out tasks on a Dask cluster. Only JSON text goes to the workers and comes back."""

import json
import logging
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mpcfed.errors import InputError, LocalError
from mpcfed.tables.names import quoted
from mpcfed.tools.processes import Event
from mpcfed.tools.study.tasks import Task

log = logging.getLogger("mpcfed")

CONNECT_SECONDS = 10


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


def run_on_dask(tasks: Mapping[str, Task], client: Any) -> Generator[tuple[str, Event], None, None]:
    """Each task's key and outcome, as they finish."""
    from distributed import as_completed

    # The names are this client's own, or the cluster would hand back an earlier failure.
    keys = {
        client.submit(_work, task.as_json(), key=f"mpcfed-{key}-{client.id}"): key
        for key, task in tasks.items()
    }
    for future in as_completed(keys, loop=client.loop):
        key = keys.pop(future)  # which lets the cluster forget the outcome
        if future.status == "cancelled":
            raise LocalError("the scheduler has gone. Run the same command again to go on")
        try:
            outcome = json.loads(future.result())
        except Exception as error:  # whatever the cluster raises: a dead worker, a missing module
            outcome = {"result": {"error": f"on the cluster, {type(error).__name__}: {error}"}}
        yield key, outcome


def _work(task: str) -> str:
    from mpcfed.tools.study.worker import carry_out  # torch is needed on the workers alone

    return json.dumps(carry_out(task))
