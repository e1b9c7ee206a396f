"""Runs what a study's folder still lacks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.runtime.store import Store
from mpcfed.simulation.executor import cores
from mpcfed.study import pools, rehabilitation
from mpcfed.study.planning import Planned
from mpcfed.study.results import INDEX_FILE, Runs, Study
from mpcfed.study.sheets import write_sheets
from mpcfed.study.tasks import TaskEnded

log = logging.getLogger("mpcfed")

LOCK_FILE = "study.lock"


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
            endings = pools.run_on_dask(pending, stack.enter_context(pools.connect(scheduler)))
        else:
            endings = pools.run_locally(pending, jobs or cores())
        stack.enter_context(_opened(out, planned))
        stack.enter_context(closing(endings))  # which ends the workers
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
