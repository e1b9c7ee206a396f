"""Excel workbooks, through calamine."""

import io
import zipfile
from pathlib import Path
from typing import BinaryIO

import fastexcel
import numpy as np
import polars as pl

from mpcfed.tables.header import HEAD_ROWS, column_names, find_header
from mpcfed.tables.limits import check_limits, check_shape, file_error
from mpcfed.tables.names import listed, name_key, quoted
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.spellings import stored_number_text
from mpcfed.tables.table import Grid
from mpcfed.tables.workbook_xml import UNCALCULATED, CellRewriter, extent, merged_rows

_NEVER_CALCULATED = (
    "a formula was never calculated, so the file does not hold its result; open the workbook in a"
    " spreadsheet program, recalculate it and save it"
)


def read_workbook(path: Path, file: BinaryIO, options: ReadOptions) -> Grid:
    prepared = _prepared(path, file)
    book = fastexcel.read_excel(prepared)
    name = _choose_sheet(path, book, options.sheet)
    merged = merged_rows(zipfile.ZipFile(io.BytesIO(prepared)), name)

    def load(kind: fastexcel.DType) -> pl.DataFrame:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)
        return _filled_down(path, sheet, merged)

    text = load("string")
    head = [list(row) for row in text.head(HEAD_ROWS).fill_null("").rows()]
    header = find_header(path, head, options.header_row)
    names = column_names(head, header)
    if UNCALCULATED in names:
        raise file_error(path, f"row {header + 1}: {_NEVER_CALCULATED}")
    views = [view.slice(header + 1) for view in (text, load("float"), load("boolean"))]
    cells = pl.DataFrame([_merge(*column) for column in zip(*views, strict=True)])
    faults = {
        place: f"row {header + 2 + row}, column {quoted(names[place])}: {_NEVER_CALCULATED}"
        for place, column in enumerate(views[0])
        if (row := column.index_of(UNCALCULATED)) is not None
    }
    return Grid(names, cells, header + 2, faults=faults)


def _prepared(path: Path, file: BinaryIO) -> bytes:
    """The workbook, within the limits, and with the cells that calamine would misread as text.

    The limits are checked here because calamine allocates the rectangle around a sheet's cells.
    """
    prepared = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(prepared, "w") as target:
        check_limits(path, unpacked_bytes=sum(member.file_size for member in source.infolist()))
        rewriter = CellRewriter(source)
        for name in set(source.namelist()):
            part = source.read(name)
            if "worksheets/" in name:
                check_shape(path, *extent(part))
                part = rewriter.rewrite(part)
            target.writestr(name, part)
    return prepared.getvalue()


def _filled_down(
    path: Path, sheet: fastexcel.ExcelSheet, merged: list[tuple[int, int, int]]
) -> pl.DataFrame:
    """The sheet's cells, with the value of a merged cell in each row that it covers."""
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
    """One column from three views of it, as the text view rounds numbers to nine decimals.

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
