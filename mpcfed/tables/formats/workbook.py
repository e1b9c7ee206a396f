"""Reads Excel workbooks through calamine.

Calamine leaves out errors, formulas, formats and merged cells, so those are read from the XML.
"""

import io
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from mpcfed.tables.layout import HEAD_ROWS, column_names, find_header
from mpcfed.tables.limits import check_limits, check_shape, file_error
from mpcfed.tables.names import listed, name_key, quoted
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.spellings import clock_text, stored_number_text
from mpcfed.tables.table import Grid

_NEVER_CALCULATED = (
    "a formula was never calculated, so the file does not hold its result; open the workbook in a"
    " spreadsheet program, recalculate it and save it"
)


_UNCALCULATED = "#UNCALCULATED"
"""The text that takes the place of a formula whose result the file does not hold."""

Format = Callable[[float], str | None]

_FILLED_CELL = re.compile(rb' r="([A-Z]{1,7})(\d{1,10})"[^<>/]*><(?!/)')
_VALUE_CELL = re.compile(
    rb"<(?P<space>(?:\w+:)?)c(?P<attributes> [^<>/]*)>\s*"
    rb"(?P<formula><(?P=space)f\b[^<>]*(?:/>|>[^<]*</(?P=space)f>))?\s*"
    rb"(?:<(?P=space)v(?: ?/>|>(?P<value>[^<]*)</(?P=space)v>))?\s*</(?P=space)c>"
)
_ATTRIBUTE = re.compile(rb'(\w+)="([^"]*)"')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_CLOCK_FORMATS = "18", "19", "20", "21", "45", "47"
_BUILT_IN_FORMATS = {"46": "[h]:mm:ss"} | dict.fromkeys(_CLOCK_FORMATS, "h:mm")
_LONGEST_CLOCK_DAYS = 366  # a greater number that is shown as a time of day has a date in it


def read_workbook(path: Path, file: BinaryIO, options: ReadOptions) -> Grid:
    prepared = _prepared(path, file)
    book = fastexcel.read_excel(prepared)
    name = _choose_sheet(path, book, options.sheet)
    merged = _merged_rows(zipfile.ZipFile(io.BytesIO(prepared)), name)

    def load(kind: fastexcel.DType) -> pl.DataFrame:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)
        return _filled_down(path, sheet, merged)

    text = load("string")
    head = [list(row) for row in text.head(HEAD_ROWS).fill_null("").rows()]
    header = find_header(path, head, options.header_row)
    names = column_names(head, header)
    if _UNCALCULATED in names:
        raise file_error(path, f"row {header + 1}: {_NEVER_CALCULATED}")
    views = [view.slice(header + 1) for view in (text, load("float"), load("boolean"))]
    cells = pl.DataFrame([_merge(*column) for column in zip(*views, strict=True)])
    faults = {
        place: f"row {header + 2 + row}, column {quoted(names[place])}: {_NEVER_CALCULATED}"
        for place, column in enumerate(views[0])
        if (row := column.index_of(_UNCALCULATED)) is not None
    }
    return Grid(names, cells, header + 2, faults=faults)


def _prepared(path: Path, file: BinaryIO) -> bytes:
    """Check the workbook's size, and turn the cells that calamine would misread into text.

    The limits are checked here because calamine allocates the rectangle around a sheet's cells.
    """
    prepared = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(prepared, "w") as target:
        check_limits(path, unpacked_bytes=sum(member.file_size for member in source.infolist()))
        rewriter = _CellRewriter(source)
        for name in set(source.namelist()):
            part = source.read(name)
            if "worksheets/" in name:
                check_shape(path, *_extent(part))
                part = rewriter.rewrite(part)
            target.writestr(name, part)
    return prepared.getvalue()


def _filled_down(
    path: Path, sheet: fastexcel.ExcelSheet, merged: list[tuple[int, int, int]]
) -> pl.DataFrame:
    """Return the sheet's cells, with the value of a merged cell in each row that it covers."""
    frame = sheet.to_polars()
    names = {column.absolute_index: column.name for column in sheet.selected_columns}
    spans = [(names[at], first, last + 1) for at, first, last in merged if at in names]
    if sum(min(end - first, frame.height) for _, first, end in spans) > frame.height * frame.width:
        raise file_error(path, "it is damaged: its merged cells overlap")
    sources = {name: np.arange(frame.height) for name in {name for name, _, _ in spans}}
    for name, first, end in spans:
        sources[name][first:end] = first
    return frame.with_columns(frame[name].gather(rows) for name, rows in sources.items())


def _merge(text: pl.Series, numbers: pl.Series, truths: pl.Series) -> pl.Series:
    """Make one column from three views of it, as the text view rounds to nine decimals.

    The number view also parses text, which the view as truth values does not.
    """
    stored = truths.is_not_null() & ~text.is_in(["true", "false"]).fill_null(False)
    if (stored | text.is_null()).all():
        return numbers
    return stored_number_text(numbers).zip_with(stored, text)


def _choose_sheet(path: Path, book: fastexcel.ExcelReader, wanted: str | None) -> str:
    names = book.sheet_names
    if wanted is not None:
        found = [name for name in names if name_key(name) == name_key(wanted)]
        if not found:
            raise file_error(path, f"no sheet is named {quoted(wanted)}; it has {listed(names)}")
        return found[0]
    if len(names) > 1:
        sheets = (
            book.load_sheet(name, header_row=None, n_rows=2, dtypes="string") for name in names
        )
        tables = [s.name for s in sheets if s.visible == "visible" and min(s.height, s.width) > 1]
        if len(tables) > 1:
            raise file_error(path, f"several sheets hold a table; set sheet to {listed(tables)}")
        names = tables or names
    return names[0]


def _extent(sheet: bytes) -> tuple[int, int]:
    """Return the last row and the last column that hold a value."""
    rows, letters = 0, {b"A"}
    for cell in _FILLED_CELL.finditer(sheet):
        letters.add(cell[1])
        rows = max(rows, int(cell[2]))
    return rows, max(map(_column_number, letters))


def _merged_rows(book: zipfile.ZipFile, sheet_name: str) -> list[tuple[int, int, int]]:
    """Return the first column, first row and last row, from 0, of each cell merged over rows."""
    links = _elements(book, "xl/_rels/workbook.xml.rels", "Relationship")
    files = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
    parts = [
        f"worksheets/{files.get(link)}"
        for sheet in _elements(book, "xl/workbook.xml", "sheet")
        for key, link in sheet.items()
        if sheet.get("name") == sheet_name and key.endswith("}id")
    ]
    return [
        (_column_number(letters) - 1, int(first) - 1, int(last) - 1)
        for name in book.namelist()
        if name.endswith(tuple(parts))
        for letters, first, last in _MERGED.findall(book.read(name))
        if int(last) > int(first) > 0
    ]


class _CellRewriter:
    """Turns the cells that calamine would misread into the text that a spreadsheet shows."""

    def __init__(self, book: zipfile.ZipFile) -> None:
        self._formats = _text_formats(book)
        # A program that writes formulas without calculating them asks the spreadsheet to do so.
        self._results_pending = any(
            settings.get("fullCalcOnLoad") in ("1", "true")
            for settings in _elements(book, "xl/workbook.xml", "calcPr")
        )

    def rewrite(self, sheet: bytes) -> bytes:
        if b't="e"' in sheet:  # calamine reads an error such as #REF! as an empty cell
            sheet = re.sub(rb'(<(?:\w+:)?c [^<>]*)t="e"', rb'\1t="str"', sheet)
        formulas = any(tag in sheet for tag in (b"<f>", b"<f ", b":f>", b":f "))
        if not (formulas or self._formats):
            return sheet
        calculated = {
            _letters(cell)
            for cell in _VALUE_CELL.finditer(sheet if formulas else b"")
            if cell["formula"] and cell["value"] not in (None, b"", b"0")
        }
        return _VALUE_CELL.sub(partial(self._cell, calculated), sheet)

    def _cell(self, calculated: set[bytes], cell: re.Match[bytes]) -> bytes:
        """Return the XML of one cell, as text if calamine would misread it.

        `calculated` holds the columns in which some formula has a result other than 0.
        """
        attributes, value = dict(_ATTRIBUTE.findall(cell["attributes"])), cell["value"]
        text = None
        if attributes.get(b"t", b"n") == b"n":
            stand_in = value == b"0" and self._results_pending and _letters(cell) not in calculated
            if cell["formula"] and (stand_in or not value):
                text = _UNCALCULATED
            elif value and (shown := self._formats.get(attributes.get(b"s", b"0"))):
                with suppress(ValueError, OverflowError):  # calamine judges a damaged value
                    text = shown(float(value))
        if text is None:
            return cell[0]
        place = b' r="%s"' % attributes[b"r"] if b"r" in attributes else b""
        return b'<c%s t="str"><v>%s</v></c>' % (place, text.encode())


def _letters(cell: re.Match[bytes]) -> bytes:
    found = re.search(rb' r="([A-Z]+)', cell["attributes"])
    return found[1] if found else b""


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - 64, letters, 0)


def _elements(book: zipfile.ZipFile, part: str, path: str) -> list[ElementTree.Element]:
    if part not in book.namelist():
        return []
    # expat limits the expansion of entities, and ElementTree fetches no external ones.
    root = ElementTree.fromstring(book.read(part))  # noqa: S314
    return root.findall(".//" + "/".join(f"{{*}}{tag}" for tag in path.split("/")))


def _text_formats(book: zipfile.ZipFile) -> dict[bytes, Format]:
    """Return a function to write a cell for each style of times, or of codes such as `02155`."""
    codes = _BUILT_IN_FORMATS | {
        entry.get("numFmtId", ""): entry.get("formatCode", "")
        for entry in _elements(book, "xl/styles.xml", "numFmts/numFmt")
    }
    formats: dict[bytes, Format] = {}
    for place, style in enumerate(_elements(book, "xl/styles.xml", "cellXfs/xf")):
        code = codes.get(style.get("numFmtId", ""), "").lower().split(";")[0]
        bare = re.sub(r'"[^"]*"|\\.|am/pm|\[(?![hms]+\])[^\]]*\]', "", code)
        if re.search(r"[hs]|\[m", bare) and not re.search(r"[dy#]", bare):
            formats[b"%d" % place] = partial(_time_text, "[" in bare)
        elif re.fullmatch("0{2,20}", code):
            formats[b"%d" % place] = partial(_padded_text, len(code))
    return formats


def _time_text(elapsed: bool, days: float) -> str | None:
    return clock_text(days * 86_400) if elapsed or abs(days) < _LONGEST_CLOCK_DAYS else None


def _padded_text(width: int, number: float) -> str | None:
    return f"{number:0{width}.0f}" if number >= 0 and number.is_integer() else None
