"""Excel workbooks, through calamine."""

import io
import re
import zipfile
from functools import reduce
from pathlib import Path
from typing import BinaryIO

import fastexcel
import polars as pl

from mpcfed.tables.header import HEAD_ROWS, find_header
from mpcfed.tables.limits import check_limits, check_shape, file_error
from mpcfed.tables.names import listed, name_key, quoted
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.spellings import STORED_NUMBER, number_text
from mpcfed.tables.table import Grid

_FILLED_CELL = re.compile(rb' r="([A-Z]{1,7})(\d{1,10})"[^<>/]*><(?!/)')


def read_workbook(path: Path, file: BinaryIO, options: ReadOptions) -> Grid:
    book = fastexcel.read_excel(_prepared(path, file))
    sheet = _choose_sheet(path, book, options.sheet)

    def load(kind: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()

    text = load("string")
    head = [list(row) for row in text.head(HEAD_ROWS).fill_null("").rows()]
    header = find_header(path, head, options.header_row)
    views = [view.slice(header + 1) for view in (text, load("float"), load("boolean"))]
    cells = pl.DataFrame([_merge(*column) for column in zip(*views, strict=True)])
    return Grid(head[header], cells, header + 2)


def _prepared(path: Path, file: BinaryIO) -> bytes:
    """The workbook, within the limits, and with errors such as #REF! turned into text.

    calamine allocates the rectangle around a sheet's cells, and reads an error as an empty cell.
    """
    prepared = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(prepared, "w") as target:
        check_limits(path, unpacked_bytes=sum(member.file_size for member in source.infolist()))
        for name in set(source.namelist()):
            part = source.read(name)
            if "worksheets/" in name:
                check_shape(path, *_extent(part))
                if b't="e"' in part:
                    part = re.sub(rb'(<(?:\w+:)?c [^<>]*)t="e"', rb'\1t="str"', part)
            target.writestr(name, part)
    return prepared.getvalue()


def _extent(sheet: bytes) -> tuple[int, int]:
    """The last row and the last column that hold a value."""
    rows, letters = 0, {b"A"}
    for cell in _FILLED_CELL.finditer(sheet):
        letters.add(cell[1])
        rows = max(rows, int(cell[2]))
    return rows, max(reduce(lambda n, letter: 26 * n + letter - 64, name, 0) for name in letters)


def _merge(text: pl.Series, numbers: pl.Series, truths: pl.Series) -> pl.Series:
    """One column from three views of it, as the text view rounds numbers to nine decimals.

    The number view also parses text, which the view as truth values does not.
    """
    stored = truths.is_not_null() & ~text.is_in(["true", "false"]).fill_null(False)
    if (stored | text.is_null()).all():
        return numbers
    exact = number_text(numbers).str.replace(r"^(-?\d+\.\d+)$", "${1}" + STORED_NUMBER)
    return exact.zip_with(stored, text)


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
