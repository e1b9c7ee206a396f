"""Finds the run or the study that a path stands for, and writes its report."""

import base64
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from mpcfed.errors import InputError
from mpcfed.federation.files import write_files
from mpcfed.federation.folder import FEDERATION_FILE, read_agreement
from mpcfed.learning.explain.results import Importance, importance_path, require_shap
from mpcfed.learning.record import Record, record_path
from mpcfed.report.page import Page, require_free, require_page_name
from mpcfed.report.run_page import run_page
from mpcfed.service.book import JOBS_FOLDER
from mpcfed.study.results import INDEX_FILE, Study
from mpcfed.tables.table import Table
lazy from mpcfed.learning.explain.explainer import Explainer
lazy from mpcfed.learning.models.model_file import ModelFile
lazy from mpcfed.report.agreement import agreement
lazy from mpcfed.report.study_page import study_page

SYNTHETIC = "Synthetic data: the rows were generated, so nothing here is a finding about people."


def write_report(
    source: Path, out: Path | None = None, read_table: Callable[[], Table] | None = None
) -> tuple[Page, Path]:
    """Write the page with its CSV file beside it, and return the page and its path.

    If a table is given, the page also explains the models on its rows.
    """
    if read_table:
        require_shap()
    is_study = (source / INDEX_FILE).is_file() or source.name == INDEX_FILE
    if is_study:
        source = source if source.is_dir() else source.parent
        out = out or source / "report.html"
    else:
        source = _find_record(source)
        out = out or source.with_suffix(".report.html")
    _require_free(out)
    table = read_table() if read_table else None
    page = _of_study(source, table) if is_study else _of_run(source, table)
    page = labelled(page, source, *([table.path] if table else []))
    write_files({out: page.html().encode(), csv_path(out): page.csv()}, replace=True)
    return page, out


def csv_path(page: Path) -> Path:
    return page.with_suffix(".csv")


def is_synthetic(*paths: Path) -> bool:
    """Return whether any path is a table named as synthetic, or a study of one or its run."""
    for path in map(Path.resolve, paths):
        study = path.parents[1] if path.parent.name == "runs" else path
        if (study / INDEX_FILE).is_file():
            if Study.load(study).index.table.synthetic:
                return True
        elif path.name.startswith("synthetic"):
            return True
    return False


def labelled(page: Page, *sources: Path) -> Page:
    """Return the page, marked as synthetic if any of its sources is."""
    if not is_synthetic(*sources):
        return page
    return replace(
        page,
        title=page.title + " (synthetic data)" * ("synthetic" not in page.title.lower()),
        notices=[SYNTHETIC, *page.notices],
        results=[{"data": "synthetic", **line} for line in page.results],
    )


def _of_study(folder: Path, table: Table | None) -> Page:
    study = Study.load(folder)
    if table is None:
        return study_page(study)
    return study_page(study, lambda: agreement(study, table))


def _of_run(path: Path, table: Table | None) -> Page:
    record, model = Record.read(path), path.with_suffix(".safetensors")
    if table is None:
        return run_page(record, _pooled_importance(model))
    explainer = Explainer(model)
    return run_page(record, explainer.importance(table)).with_notices(explainer.cautions)


def _pooled_importance(model: Path) -> Importance | None:
    """Return the importance that the sites have pooled for this model, if they have.

    That of an earlier model under the same name, as before more rounds were trained, is left out.
    """
    path = importance_path(model)
    if not (path.exists() and model.exists()):
        return None
    try:
        found = Importance.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged: remove it, or run `mpcfed explain` again") from None
    return found if found.model_digest == ModelFile.read(model).digest else None


def _find_record(source: Path) -> Path:
    if not source.is_dir():
        return record_path(source) if source.suffix == ".safetensors" else source
    if (source / FEDERATION_FILE).exists():
        run = read_agreement(source / FEDERATION_FILE).run
        models = [source / "models" / f"{run}{end}.safetensors" for end in ("", "-unfinished")]
        if (source / JOBS_FOLDER).is_dir():  # each job names its model, so take the latest
            saved = (source / "models").glob("*.safetensors")
            models = sorted(saved, key=lambda model: model.stat().st_mtime, reverse=True)
        if found := next(filter(Path.exists, map(record_path, models)), None):
            return found
        raise InputError(f"{source} has no record of {run}: `mpcfed peer` writes one at each site")
    records = sorted(filter(Path.exists, map(record_path, source.glob("*.safetensors"))))
    if len(records) > 1:
        raise InputError(f"{source} holds {len(records)} runs: name one, such as {records[0]}")
    if not records:
        raise InputError(f"{source} holds neither a study nor a model with its record")
    return records[0]


def _require_free(out: Path) -> None:
    require_page_name(out)
    require_free(out)
    if (sheet := csv_path(out)).exists() and not _came_with(sheet, out):
        raise InputError(f"{sheet} exists and is not a report's own: give another name with --out")


def _came_with(sheet: Path, page: Path) -> bool:
    """Return whether a CSV file is the one that the page holds a copy of, and so no user's own."""
    if not (page.exists() and sheet.is_file() and sheet.stat().st_size < page.stat().st_size):
        return False
    return b'base64,%s"' % base64.b64encode(sheet.read_bytes()) in page.read_bytes()
