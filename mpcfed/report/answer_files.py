"""Saves the answer of an analysis, with its methods and what it opened, in one of three forms."""

import io
import json
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import xlsxwriter

from mpcfed.analysis.presentation import Entry, Presentation, ResultTable, entry_text
from mpcfed.errors import InputError
from mpcfed.federation.files import require_new, write_files
from mpcfed.federation.resources import in_words
from mpcfed.jobs.statement import Statement
from mpcfed.report.page import (
    PAGE_SUFFIXES,
    Block,
    BulletList,
    FigureTable,
    Page,
    Section,
    require_free,
)
from mpcfed.tables.names import printable
from mpcfed.tables.writing import FOR_EXCEL, csv_of_rows
lazy from mpcfed.report.figures import result_plot

FINDINGS = ".json"  # such a file holds what --json prints
_METHODS, _OPENED = "Methods", "What the job opened"
# Excel's own limits.
_LONGEST_SHEET_NAME, _LONGEST_CELL, _MOST_SHEET_ROWS, _MOST_SHEET_COLUMNS = 31, 32_767, 2**20, 2**14
_NOT_IN_SHEET_NAMES = re.compile(r"[][:*?/\\']")


def require_writable(path: Path) -> None:
    """Refuse a path that `save` would refuse. Only an earlier page is ever replaced."""
    if path.suffix.lower() not in (".csv", ".xlsx", FINDINGS, *PAGE_SUFFIXES):
        raise InputError(f"--out needs a name that ends in .csv, .xlsx, .html or .json, not {path}")
    try:
        if path.suffix.lower() not in PAGE_SUFFIXES:
            require_new(path)
        require_free(path)
        with suppress(FileNotFoundError):
            path.lstat()  # unlike `exists`, this says if the name is too long
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {in_words(error)}") from None


def save(answer: Presentation, statement: Statement, path: Path) -> None:
    """Write the file whole or not at all, in the form that its suffix names."""
    require_writable(path)
    suffix = path.suffix.lower()
    form = _as_page if suffix in PAGE_SUFFIXES else _as_csv if suffix == ".csv" else _as_workbook
    write_files({path: form(answer, statement)}, replace=suffix in PAGE_SUFFIXES)


def save_findings(findings: Mapping[str, Any], path: Path) -> None:
    require_writable(path)
    write_files({path: json.dumps(findings).encode() + b"\n"})


def _prose(answer: Presentation, statement: Statement) -> dict[str, Sequence[str]]:
    return {
        answer.title: answer.summary,
        _METHODS: [answer.methods],
        _OPENED: statement.sentences(),
    }


def _as_csv(answer: Presentation, statement: Statement) -> bytes:
    """Put the tables and then the texts below each other, with an empty line after each."""
    rows: list[Sequence[Entry]] = []
    for table in answer.tables:
        rows += [[table.title], table.heading, *table.rows, *[[table.note]] * bool(table.note), []]
    for title, sentences in _prose(answer, statement).items():
        rows += [[title], *([sentence] for sentence in sentences), []]
    return csv_of_rows(rows[:-1]).encode(FOR_EXCEL)


def _as_workbook(answer: Presentation, statement: Statement) -> bytes:
    """Give each table a sheet, and the texts a last one. No text is read as a formula or a link."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        bold, wrapped = book.add_format({"bold": True}), book.add_format({"text_wrap": True})
        *names, last = _sheet_names([*(table.title for table in answer.tables), "About"])
        for name, table in zip(names, answer.tables, strict=True):
            if len(table.rows) + 4 > _MOST_SHEET_ROWS or len(table.heading) > _MOST_SHEET_COLUMNS:
                raise InputError(f"the table {name} is too large for a sheet: save it as .csv")
            sheet = book.add_worksheet(name)
            for line, row in enumerate([table.heading, *table.rows]):
                for place, entry in enumerate(row):
                    if isinstance(entry, int | float) and math.isfinite(entry):
                        sheet.write_number(line, place, entry)
                    elif entry not in (None, ""):
                        sheet.write_string(line, place, _cell(entry), None if line else bold)
            sheet.freeze_panes(1, 1)
            sheet.autofit()
            for line, text in enumerate(filter(None, [table.title, table.note])):
                sheet.write_string(len(table.rows) + 2 + line, 0, _cell(text))
        sheet, line = book.add_worksheet(last), 0
        sheet.set_column(0, 0, 110)
        for title, sentences in _prose(answer, statement).items():
            for place, text in enumerate([title, *sentences]):
                sheet.write_string(line + place, 0, _cell(text), wrapped if place else bold)
            line += len(sentences) + 2
    return file.getvalue()


def _cell(entry: Entry) -> str:
    text = printable(str(entry))[: _LONGEST_CELL - 1]
    # XlsxWriter takes a text between these tags for its own markup, and does not escape it.
    return f"{text} " if text.startswith("<r>") and text.endswith("</r>") else text


def _sheet_names(titles: Sequence[str]) -> Iterator[str]:
    """Shorten titles to names that Excel accepts, and number those that would be alike."""
    taken = {"", "history"}  # Excel keeps the second for itself
    for title in titles:
        name = plain = _NOT_IN_SHEET_NAMES.sub(" ", printable(title))[:_LONGEST_SHEET_NAME].strip()
        number = 1
        while name.lower() in taken:
            number += 1
            name = f"{plain[: _LONGEST_SHEET_NAME - 6]} {number}".strip()
        taken.add(name.lower())
        yield name


def _as_page(answer: Presentation, statement: Statement) -> bytes:
    results: list[Block] = [_grid(table) for table in answer.tables if table.is_printed]
    results += [result_plot(plot) for plot in answer.plots]
    sections = [
        Section("Results", results),
        Section("Further tables", [_grid(t) for t in answer.tables if not t.is_printed]),
        Section(_METHODS, [answer.methods]),
        Section(_OPENED, [BulletList(statement.sentences())]),
    ]
    return Page(answer.title, " ".join(answer.summary), sections).html().encode()


def _grid(table: ResultTable) -> FigureTable:
    rows = [[entry_text(entry) for entry in row] for row in table.rows]
    folded = "" if table.is_printed else table.title
    return FigureTable(table.heading, rows, table.note, title=table.title, folded=folded)
