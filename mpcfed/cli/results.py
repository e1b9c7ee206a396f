"""Commands that make results readable."""

import textwrap
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.explain import explain
from mpcfed.cli.output import print_json
from mpcfed.errors import InputError

if TYPE_CHECKING:
    from mpcfed.report.page import Page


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
    from mpcfed.report.sources import csv_path, write_report

    page, path = write_report(source, out, partial(o.table_from, table, read) if table else None)
    if json:
        files = {"page": str(path.absolute()), "csv": str(csv_path(path).absolute())}
        found = [asdict(finding) for finding in page.findings]
        print_json({"findings": found, "notices": page.notices} | files)
        return
    _print_conclusion(page)
    print(f"\nReport: {path}\nCSV:    {csv_path(path)}")


def _print_conclusion(page: "Page") -> None:
    from mpcfed.tables.names import printable

    for text in page.title, *page.notices, page.summary:
        print(textwrap.fill(printable(text), 96))
    for finding in page.findings:
        print(f"\n{finding.question} {finding.answer}.")
        print(textwrap.indent(textwrap.fill(printable(finding.detail), 94), "  "))


COMMANDS = [explain, report]
