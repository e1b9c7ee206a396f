"""A process that imports a worker function once, then forks a child for each job.

Its argument is module:function, and perhaps more modules to import, after further colons.
It reads the jobs as one line of JSON, and writes the children's events as lines of JSON. When
its standard input closes, which happens however its parent ends, it kills the children.
"""

import gc
import json
import math
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import wait
from typing import Any

from mpcfed.errors import Error, SitesGoneError


def main() -> None:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a worker prints must not mix with the events
    module, function, *also_needed = sys.argv[1].split(":")
    gc.disable()  # imports make many objects and next to no garbage
    for name in also_needed:
        import_module(name)
    worker = getattr(import_module(module), function)
    jobs = json.loads(sys.stdin.readline() or "{}")
    allow_many_files()
    gc.freeze()  # or each child's collector would touch, and so copy, every imported object
    gc.enable()
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    children = {}
    for name, job in jobs.items():
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(worker, job, writer))
        child.start()
        writer.close()
        children[reader] = name, child
    everyone = [child for _, child in children.values()]
    threading.Thread(target=_kill_when_orphaned, args=(everyone,), daemon=True).start()
    while children:
        for reader in wait(list(children)):
            name, child = children[reader]
            try:
                event = json.loads(reader.recv_bytes())  # type: ignore[union-attr]
            except EOFError:
                child.join()
                event = {"exit": child.exitcode}
                del children[reader]
            try:
                print(json.dumps([name, event]), file=events, flush=True)
            except OSError:
                _kill(everyone)
    os._exit(0)  # tearing down torch takes longer than many a run


def allow_many_files() -> float:
    """Raise the limit on open files, often 1,024, which 100 sites would pass. Returns it."""
    if sys.platform == "win32":
        return math.inf
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS allows less than it tells
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return math.inf if soft == resource.RLIM_INFINITY else soft


def _kill_when_orphaned(children: list[Any]) -> None:
    os.read(0, 1)
    _kill(children)


def _kill(children: list[Any]) -> None:
    for child in children:
        child.kill()


def _work(worker: Callable[..., None], job: dict[str, Any], writer: Any) -> None:
    def emit(event: dict[str, Any]) -> None:
        with lock:
            writer.send_bytes(json.dumps(event).encode())

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    lock = threading.Lock()
    threading.Thread(target=die_with_parent, daemon=True).start()
    try:
        worker(emit, **job)
    except Error as error:
        emit({"error": str(error), "follows": isinstance(error, SitesGoneError)})
    except Exception:  # most likely in the user's own model
        emit({"error": traceback.format_exc()})


if __name__ == "__main__":
    main()
