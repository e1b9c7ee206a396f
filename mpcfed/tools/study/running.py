"""Runs what a study's folder still lacks."""

import base64
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.federation.store import Store
from mpcfed.tools.processes import Event
from mpcfed.tools.study import dask_pool, rehabilitation
from mpcfed.tools.study.local_pool import run_locally
from mpcfed.tools.study.planning import Planned
from mpcfed.tools.study.results import INDEX_FILE, Result, Runs, Study
from mpcfed.tools.study.sheets import write_sheets

log = logging.getLogger("mpcfed")

LOCK_FILE = "study.lock"


def run_study(
    planned: Planned,
    out: Path,
    on_run: Callable[[Event], None],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Study:
    """Runs that failed earlier are tried again. One that fails now does not stop the others."""
    _require_own(out)
    runs, total = Runs(out), len(planned.tasks)
    pending = {key: task for key, task in planned.tasks.items() if not _is_finished(runs, key)}
    with ExitStack() as stack:
        if scheduler and pending:
            outcomes = dask_pool.run_on_dask(
                pending, stack.enter_context(dask_pool.connect(scheduler))
            )
        else:
            outcomes = run_locally(pending, jobs or _cores())
        stack.enter_context(_opened(out, planned))
        stack.enter_context(closing(outcomes))  # which ends the workers
        if len(pending) < total:
            log.info("%d of %d runs are in %s already.", total - len(pending), total, out)
        for done, (key, outcome) in enumerate(outcomes, total - len(pending) + 1):
            result = _keep(runs, key, outcome)
            event = {"run": done, "of": total, "key": key, "case": planned.places[key]}
            on_run(event | result.model_dump(exclude_none=True))
    return Study.load(out)


def _is_finished(runs: Runs, key: str) -> bool:
    result = runs.result(key)
    if result is None or result.error:
        return False
    has_model = not result.model_digest or runs.model_path(key).exists()
    return has_model and runs.record_path(key).exists()


def _require_own(out: Path) -> None:
    if (out / INDEX_FILE).exists():
        Study.load(out)
    elif out.exists() and not (
        out.is_dir() and all(path.name.startswith("study.") for path in out.iterdir())
    ):
        raise InputError(f"{out} holds something else than a study: give an --out that is new")


@contextmanager
def _opened(out: Path, planned: Planned) -> Iterator[None]:
    """However the study ends, the sheets then hold what has finished."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to the folder {out}: {error.strerror}") from None
    with closing(Store(out / LOCK_FILE, None)):
        replace_file(out / INDEX_FILE, planned.index.model_dump_json(indent=1).encode())
        if planned.index.table.synthetic:
            rehabilitation.write(out)
        write_sheets(Study.load(out))  # or a kill would leave those of an earlier study
        try:
            yield
        finally:
            write_sheets(Study.load(out))


def _keep(runs: Runs, key: str, outcome: Event) -> Result:
    result = Result.model_validate(outcome["result"])
    if "record" in outcome:
        replace_file(runs.record_path(key), outcome["record"].encode())
    if "model" in outcome:
        replace_file(runs.model_path(key), base64.b64decode(outcome["model"]))
    runs.save(key, result)
    return result


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
