"""Carries out tasks in processes on this machine, each taking the next when it is free."""

import json
import tempfile
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path

from mpcfed.errors import RunError
from mpcfed.federation.files import replace_file
from mpcfed.tools.processes import Event, Processes
from mpcfed.tools.study.tasks import Task

_WORKER = "mpcfed.tools.study.worker:work_through"


def run_locally(tasks: Mapping[str, Task], jobs: int) -> Generator[tuple[str, Event], None, None]:
    """Each task's key and outcome, as they finish. A process that dies fails only its own task."""
    pending = dict(tasks)
    while pending:
        begun: set[str] = set()
        try:
            for event in _events(pending, min(jobs, len(pending))):
                if "outcome" in event:
                    begun.remove(event["key"])
                    del pending[event["key"]]
                    yield event["key"], event["outcome"]
                else:
                    begun.add(event["key"])
        except RunError as error:
            if not begun:
                raise
            suspects = {key: pending.pop(key) for key in sorted(begun)}
            if len(suspects) > 1:  # together they may have been too much for the memory
                yield from run_locally(suspects, 1)
            else:
                yield begun.pop(), {"result": {"error": str(error)}}


def _events(tasks: Mapping[str, Task], jobs: int) -> Iterator[Event]:
    private = any(task.plan.privacy for task in tasks.values())
    worker = f"{_WORKER}:mpcfed.learning.privacy.job" if private else _WORKER
    with (
        tempfile.TemporaryDirectory(prefix="mpcfed-") as queue,
        Processes(workers=worker) as processes,
    ):
        for place, (key, task) in enumerate(tasks.items()):
            entry = json.dumps([key, task.as_json()]).encode()
            replace_file(Path(queue, f"{place:06}.json"), entry, durable=False)
        processes.start("workers", {f"worker {n + 1}": {"queue": queue} for n in range(jobs)})
        yield from (event for _, event in processes.events())
