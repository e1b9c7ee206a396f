"""Starts the processes of a local federation, and ends them whatever happens."""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

from mpcfed.errors import RunError

Event = dict[str, Any]
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


class Processes:
    """One nursery for each kind of worker. They start to import at once, while the caller works."""

    def __init__(self, **workers: str) -> None:
        self._workers = workers
        self._nurseries: dict[str, subprocess.Popen[bytes]] = {}
        self._events: queue.SimpleQueue[tuple[str, str | None, Event]] = queue.SimpleQueue()
        self._running: dict[str, set[str]] = {}

    def __enter__(self) -> Self:
        # The sites already keep the cores busy, and one thread gives the same bits every time.
        environment = os.environ | dict.fromkeys(_THREAD_SETTINGS, "1")
        for kind, worker in self._workers.items():
            self._nurseries[kind] = subprocess.Popen(
                [sys.executable, "-P", "-m", "mpcfed.tools.nursery", worker],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # Ctrl-C comes here only, and `__exit__` does the rest
            )
            threading.Thread(target=self._listen, args=(kind,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        for kind, nursery in self._nurseries.items():
            if kind not in self._running:
                nursery.kill()  # it has no children, and may be seconds from done importing
            with suppress(OSError):
                nursery.stdin.close()  # type: ignore[union-attr]
        for nursery in self._nurseries.values():
            nursery.wait()

    def start(self, kind: str, jobs: Mapping[str, Mapping[str, Any]]) -> None:
        """A process for each job, which is a worker's keyword arguments. Once for each kind."""
        self._running[kind] = set(jobs)
        with suppress(OSError):  # a nursery that has died shows among the events
            pipe: Any = self._nurseries[kind].stdin
            pipe.write(json.dumps(jobs).encode() + b"\n")
            pipe.flush()

    def events(self) -> Iterator[tuple[str, Event]]:
        """Each process's name and events, until all have ended. The first failure is raised."""
        consequence = None  # of a failure whose own message is still to come
        while any(self._running.values()):
            try:
                kind, name, event = self._events.get(timeout=0.5)
            except queue.Empty:
                continue
            if name is None:
                if self._running.get(kind):
                    raise RunError(f"the process that starts the {kind} has ended unexpectedly")
            elif event.get("follows"):
                consequence = RunError(f"{name}: {event['error']}")
            elif "error" in event:
                raise RunError(f"{name}: {event['error']}")
            elif event.get("exit"):
                raise RunError(f"the process of {name} has ended with status {event['exit']}")
            elif "exit" in event:
                self._running[kind].remove(name)
            else:
                yield name, event
        if consequence:
            raise consequence

    def _listen(self, kind: str) -> None:
        with self._nurseries[kind].stdout as lines:  # type: ignore[union-attr]
            for line in lines:
                if line.endswith(b"\n"):
                    name, event = json.loads(line)
                    self._events.put((kind, name, event))
        self._events.put((kind, None, {}))
