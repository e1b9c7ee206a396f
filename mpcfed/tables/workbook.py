"""Excel workbooks, through calamine."""

import io
import zipfile
from pathlib import Path

import fastexcel
import polars as pl

from mpcfed.tables.header import HEAD_ROWS, find_header
from mpcfed.tables.limits import check_limits, file_error
from mpcfed.tables.names import listed, name_key, quoted
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.spellings import STORED_NUMBER, number_text
from mpcfed.tables.table import Grid


def read_workbook(path: Path, content: bytes, options: ReadOptions) -> Grid:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_limits(path, bytes=sum(member.file_size for member in archive.infolist()))
    book = fastexcel.read_excel(content)
    sheet = _choose_sheet(path, book, options.sheet)

    def load(kind: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()

    text = load("string")
    head = [list(row) for row in text.head(HEAD_ROWS).fill_null("").rows()]
    header = find_header(path, head, options.header_row)
    views = [view.slice(header + 1) for view in (text, load("float"), load("datetime"))]
    cells = pl.DataFrame([_merge(*column) for column in zip(*views, strict=True)])
    return Grid(head[header], cells, header + 2)


def _merge(text: pl.Series, numbers: pl.Series, times: pl.Series) -> pl.Series:
    """One column from three views of it, as the text view rounds numbers to nine decimals.

    Only a cell that is stored as a number has a value both as a number and as a time.
    """
    stored = numbers.is_not_null() & times.is_not_null()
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
        sheets = (book.load_sheet(name, n_rows=1) for name in names)
        tables = [s.name for s in sheets if s.visible == "visible" and s.height and s.width > 1]
        if len(tables) > 1:
            raise file_error(path, f"several sheets hold a table; set sheet to {listed(tables)}")
        names = tables or names
    return names[0]
