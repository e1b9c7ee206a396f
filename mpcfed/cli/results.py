"""The `explain` and `report` commands, which make a model and its results readable."""

import logging
import re
import textwrap
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.asking import print_opened
from mpcfed.cli.output import print_json, print_table
from mpcfed.errors import InputError
lazy from mpcfed.analysis.importance import importance_statement
lazy from mpcfed.federation.configuration import SMALLEST_CELL
lazy from mpcfed.federation.folder import Folder
lazy from mpcfed.learning.explain.explainer import (
    Explainer,
    importance_of_federation,
    importance_of_table,
)
lazy from mpcfed.learning.explain.results import (
    ESTIMATED,
    Case,
    Importance,
    effect_cells,
    effect_text,
    headline,
    require_shap,
    shown_effects,
    value_text,
)
lazy from mpcfed.report import explanations as pages
lazy from mpcfed.report.page import Page, require_free, require_page_name
lazy from mpcfed.report.sources import csv_path, labelled, write_report
lazy from mpcfed.tables.division import Division
lazy from mpcfed.tables.names import printable

_MOST_PICTURES, _MOST_PRINTED = 10, 25


def explain(
    source: Annotated[
        Path, Argument(metavar="MODEL|FOLDER", help="A .safetensors file, or a site's folder.")
    ],
    table: Annotated[Path | None, Argument(help="The rows to explain; they need no label.")] = None,
    row: Annotated[
        str, Option(metavar="N,N", help="Explain these rows, as a spreadsheet numbers them.")
    ] = "",
    class_: Annotated[
        str | None, Option("--class", metavar="VALUE", help="Explain the chance of this class.")
    ] = None,
    background: Annotated[
        Path | None, Option(metavar="TABLE", help="Compare with these rows, not with the average.")
    ] = None,
    image: Annotated[
        str | None, Option(metavar="WIDTHxHEIGHT", help="Draw the rows as pictures in the page.")
    ] = None,
    sites: o.Sites = None,
    site_column: o.SiteColumn = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML page too.")] = None,
    read: o.Read = None,
    json: o.Json = False,
) -> None:
    """Show what is behind a prediction, or which columns a model relies on."""
    numbers, shape = _row_numbers(row), _image_shape(image)
    divided = sites is not None or site_column is not None
    if source.is_dir() and (table or row or class_ or background or image or read or divided):
        raise InputError(
            "a folder pools importance over all sites, and takes only --out and --json: to explain"
            " rows, give the model's file and a table"
        )
    if not source.is_dir() and not table:
        raise InputError("give a model and a table, or a site's folder")
    if divided and (numbers or background):
        raise InputError("importance pooled over sites goes with neither --row nor --background")
    if shape and not (out and 0 < len(numbers) <= _MOST_PICTURES):
        raise InputError(f"--image goes with --out, and with --row for 1 to {_MOST_PICTURES} rows")
    if out:
        require_free(out)
        require_page_name(out)
    require_shap()

    cases, pictures, cautions, statement = [], None, [], None
    if table is None:
        folder = Folder.load(source)
        found = importance_of_federation(folder)
        statement = importance_statement(folder.agreement.smallest_cell)
    else:
        site = o.site_of_model(source)
        others = o.table_from(background, read, site) if background else None
        explainer = Explainer(source, others, class_)
        rows, cautions = o.table_from(table, read, site), explainer.cautions
        if divided:
            found = importance_of_table(explainer, rows, Division(sites, column=site_column))
            statement = importance_statement(SMALLEST_CELL)
        elif numbers or len(rows) == 1:
            cases = explainer.cases(rows, numbers or rows.row_numbers.tolist())
            pictures = shape and explainer.images(rows, numbers, shape)
        else:
            found = explainer.importance(rows)
    for caution in cautions:
        logging.getLogger("mpcfed").info("%s", caution)
    if out:
        drawn = [pages.images(numbers, *pictures)] if pictures else []
        page = pages.cases_page(cases, drawn) if cases else pages.importance_page(found, statement)
        labelled(page.with_notices(cautions), source, *filter(None, [table])).save(out)
    if statement and not json:
        print_opened(statement)
    for case in cases:
        print_json(case.model_dump()) if json else _print_case(case)
    if not cases:
        print_json(found.model_dump()) if json else _print_importance(found)


def _print_importance(found: Importance) -> None:
    sites = f" at {found.sites} sites" * (found.sites > 1)
    print(printable(f"What moves {found.subject}, on average over {found.rows:,} rows{sites}:"))
    lines = [
        (printable(name), effect_text(size, found.probability, ""))
        for name, size in found.importance.items()
    ]
    print_table(["", _unit(found.probability)], lines[:_MOST_PRINTED])
    if len(lines) > _MOST_PRINTED:
        print(f"  and {len(lines) - _MOST_PRINTED:,} more")
    if found.method:
        print(found.method)


def _print_case(case: Case) -> None:
    probability = case.explains is not None
    print(printable(f"Row {case.row}: the model predicts {value_text(case.prediction)}."))
    print(printable(headline(case)))
    lines = [list(map(printable, effect_cells(e, probability))) for e in shown_effects(case)]
    print_table(["", "this case", "typical", _unit(probability)], lines)
    print("" if case.exact else f"{ESTIMATED}\n")


def _unit(probability: bool) -> str:
    return "percentage points" if probability else "effect"


def _row_numbers(text: str) -> list[int]:
    if not all(re.fullmatch(r"[0-9]{1,12}", item) for item in o.listed(text)):
        raise InputError("--row takes row numbers, as in --row 2,17")
    return list(dict.fromkeys(map(int, o.listed(text))))


def _image_shape(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,5})x([0-9]{1,5})", text.lower())):
        raise InputError("--image takes a width and a height, as in --image 28x28")
    return int(match[2]), int(match[1])


def report(
    source: Annotated[
        Path, Argument(help="The folder of a study, a simulation or a site; or a model's file.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The page; by default beside the results.")
    ] = None,
    table: Annotated[
        Path | None, Option("--table", metavar="TABLE", help="Explain the models on these rows.")
    ] = None,
    read: o.Read = None,
    json: o.Json = False,
) -> None:
    """Write a run's or a study's results as one HTML page, and as CSV."""
    if read and not table:
        raise InputError("--read goes with --table")
    page, path = write_report(source, out, partial(o.table_from, table, read) if table else None)
    if json:
        files = {"page": str(path.absolute()), "csv": str(csv_path(path).absolute())}
        found = [asdict(finding) for finding in page.findings]
        print_json({"findings": found, "notices": page.notices} | files)
        return
    _print_conclusion(page)
    print(f"\nReport: {path}\nCSV:    {csv_path(path)}")


def _print_conclusion(page: Page) -> None:
    for text in page.title, *page.notices, page.summary:
        print(textwrap.fill(printable(text), 96))
    for finding in page.findings:
        print(f"\n{finding.question} {finding.answer}.")
        print(textwrap.indent(textwrap.fill(printable(finding.detail), 94), "  "))
