"""Carries out orders in worker processes on this machine, and reports what happens as events.

It stands on `multiprocessing`. On Linux, a fork server imports the workers' modules once and forks
each worker from itself. Elsewhere forking is unsafe, so each worker imports them for itself.

Orders and events cross as JSON. To start a worker, `multiprocessing` itself pickles the name of
`_serve`, a pipe's handle, and the parent's import path, arguments and working folder. It sends them
through an unnamed pipe, which it hands over on a socket in a folder that only this user can open.
Nothing that a worker sends back is unpickled.
"""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, ClassVar

from pydantic import BaseModel

from mpcfed.errors import Error, LocalError, RunError, SitesGoneError
from mpcfed.federation.resources import allow_many_files, shortage
from mpcfed.simulation.scratch import scratch_folder

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
# The workers already keep the cores busy, and one thread gives the same bits every time. A safe
# path keeps the files of the working folder from being imported in place of a library.
_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "PYTHONSAFEPATH"), "1"
)
# Libraries import these on first use, which every worker would otherwise do for itself.
_LATE_IMPORTS = "multiprocessing.popen_forkserver", "cryptography.hazmat.backends.openssl"
_SECONDS_TO_END = 5
_LONGEST_SOCKET_FOLDER = 80  # bytes, since the whole path of a socket has at most 107


class Payload(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """An order to a worker, or an event that a worker reports."""


class Order(Payload):
    """A piece of work. A worker calls `function` with the order and an `Emit`."""

    function: ClassVar[str]  # as "module:name", so that the parent need not import it


class Failure(Payload):
    """The event of an order whose function raised an error, or whose process ended."""

    cause: str
    is_consequence: bool = False  # of a failure in another worker
    exit_status: int | None = None  # if the process ended


class _WorkerFree(Payload):
    """The worker is free for another order."""


Emit = Callable[[Payload], None]


class Executor:
    """Runs orders in processes. Get one from `open_executor`."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch  # a folder for the caller and the workers
        self._workers: dict[Connection, BaseProcess] = {}

    def run(self, orders: Mapping[str, Order], at_once: int) -> Iterator[tuple[str, Payload]]:
        """Yield each event with its order's name. A worker that dies fails only its own order."""
        waiting, busy = list(orders)[::-1], dict[Connection, str]()

        def give_order(pipe: Connection) -> None:
            busy[pipe] = waiting.pop()
            with suppress(OSError):  # the death of a worker is noticed below
                _send(pipe, orders[busy[pipe]])

        while waiting or busy:
            while waiting and len(busy) < at_once:
                give_order(self._start_worker())
            # A pipe alone would miss a death if the worker's own children still held it open.
            ready = set(wait([*busy, *(self._workers[pipe].sentinel for pipe in busy)]))
            for pipe in [pipe for pipe in busy if {pipe, self._workers[pipe].sentinel} & ready]:
                match pipe.poll() and _receive(pipe):
                    case _WorkerFree() if waiting:
                        give_order(pipe)
                    case _WorkerFree():
                        del busy[pipe]
                        self._end_worker(pipe)
                    case Payload() as event:
                        yield busy[pipe], event
                    case _:
                        yield busy.pop(pipe), _death(self._end_worker(pipe))

    def run_together(self, orders: Mapping[str, Order]) -> Iterator[tuple[str, Payload]]:
        """Run orders that need each other, all at once, and raise the first failure."""
        consequence = None
        for name, event in self.run(orders, len(orders)):
            if not isinstance(event, Failure):
                yield name, event
            elif event.is_consequence:  # the failure that caused it is still to be reported
                consequence = RunError(f"{name}: {event.cause}")
            elif event.exit_status != 0:  # `bench` has sites drop out with status 0
                raise RunError(f"{name}: {event.cause}")
        if consequence:
            raise consequence

    def end_workers(self) -> None:
        for process in self._workers.values():
            process.kill()  # all at once, or the later ones would report that the first are gone
        for pipe in list(self._workers):
            self._end_worker(pipe)

    def _start_worker(self) -> Connection:
        context: Any = multiprocessing.get_context(START_METHOD)
        try:
            pipe, far_end = context.Pipe()
            process = context.Process(target=_serve, args=(far_end,))
            # Each worker would otherwise run the parent's main script again.
            no_script = _overridden(sys.modules, {"__main__": ModuleType("__main__")})
            with far_end, no_script, _overridden(os.environ, _ENVIRONMENT):
                process.start()
        except EOFError, ConnectionError:
            raise LocalError(
                "the process that starts the workers has ended, perhaps for lack of memory"
            ) from None
        except OSError as error:
            raise LocalError(f"cannot start a worker: {shortage(error) or error}") from None
        self._workers[pipe] = process
        return pipe  # type: ignore[no-any-return]

    def _end_worker(self, pipe: Connection) -> int:
        """Close the worker's pipe, which tells it to end, and return its exit status."""
        process = self._workers[pipe]
        pipe.close()
        process.join(_SECONDS_TO_END)
        process.kill()
        process.join()
        status = process.exitcode or 0
        self._workers.pop(pipe).close()
        return status


@contextmanager
def open_executor(*modules: str) -> Iterator[Executor]:
    """Start to import the workers' modules, while the caller prepares their orders.

    However the caller ends, no worker and no scratch folder is left. A process has one fork
    server, so it can have only one executor open at a time.
    """
    allow_many_files()
    with ExitStack() as stack:
        executor = Executor(stack.enter_context(scratch_folder()))
        if START_METHOD == "forkserver":
            sockets = executor.scratch
            if len(bytes(sockets)) > _LONGEST_SOCKET_FOLDER:
                sockets = stack.enter_context(scratch_folder(Path("/tmp")))  # noqa: S108
            stack.enter_context(_fork_server(modules, sockets))
        stack.callback(executor.end_workers)
        yield executor


def cores() -> int:
    """Count the processor cores that this process may use."""
    return os.process_cpu_count() or 1


@contextmanager
def _fork_server(modules: tuple[str, ...], sockets: Path) -> Iterator[None]:
    """Run the fork server, with its socket in the given folder.

    The library has no public way to choose that folder or to stop the server. Left alone, the
    server would outlive the command by the seconds that it takes to import or tear down torch.
    """
    from multiprocessing import forkserver

    server: Any = forkserver._forkserver
    settings = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    forkserver.set_forkserver_preload(
        ["mpcfed.simulation.preload", __name__, *modules, *_LATE_IMPORTS]
    )
    with _overridden(settings, {"tempdir": str(sockets)}):
        try:
            with _overridden(os.environ, _ENVIRONMENT):
                forkserver.ensure_running()
            yield
        finally:
            if server._forkserver_pid:
                os.kill(server._forkserver_pid, signal.SIGKILL)
                server._stop()


@contextmanager
def _overridden(mapping: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {key: mapping[key] for key in values if key in mapping}
    mapping.update(values)
    try:
        yield
    finally:
        for key in values.keys() - before.keys():
            del mapping[key]
        mapping.update(before)


def _send(pipe: Connection, payload: Payload) -> None:
    kind = type(payload)
    pipe.send_bytes(f"{kind.__module__}:{kind.__name__} {payload.model_dump_json()}".encode())


def _receive(pipe: Connection) -> Any:
    """Return the next payload, or None if the other process has ended."""
    try:
        kind, _, text = pipe.recv_bytes().partition(b" ")
    except EOFError, OSError:
        return None
    return resolve_name(kind.decode()).model_validate_json(text)


def _serve(pipe: Connection) -> None:
    """Carry out one order after another. This is all that a worker does."""

    def emit(event: Payload) -> None:
        with lock, suppress(ConnectionError):  # the parent is gone, so this process is about to end
            _send(pipe, event)

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    lock = threading.Lock()
    os.dup2(2, 1)  # what a worker prints must not mix with the command's results
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends the workers
    multiprocessing.set_start_method(None, force=True)  # a user's own code expects the default
    threading.Thread(target=end_with_parent, daemon=True).start()
    while True:
        try:
            if not (order := _receive(pipe)):
                return
            resolve_name(order.function)(order, emit)
        except Exception as error:
            # An unforeseen error is most likely in the user's own model, so they need its place.
            text = str(error) if isinstance(error, Error) else traceback.format_exc()
            cause = shortage(error) or text.encode(errors="backslashreplace").decode()
            emit(Failure(cause=cause, is_consequence=isinstance(error, SitesGoneError)))
        emit(_WorkerFree())


def _death(status: int) -> Failure:
    cause = f"its process has ended with status {status}"
    if status < 0:
        cause = f"its process was ended by signal {-status} ({signal.strsignal(-status)})"
    if status == -9:
        cause += ", which the system sends when it has too little memory"
    return Failure(cause=cause, exit_status=status)
