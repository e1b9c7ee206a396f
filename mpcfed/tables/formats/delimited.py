"""Reads CSV and TSV. The standard library reads the head for the layout, and polars the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from mpcfed.federation.files import as_text
from mpcfed.tables.layout import HEAD_ROWS, column_names, find_header
from mpcfed.tables.limits import check_limits, check_shape, file_error
from mpcfed.tables.names import MISSING, printable
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.table import POLARS_FAILURES, Grid

SEPARATORS = "\t;|,"
_HEAD_BYTES = 2**20
_PLAIN_QUOTES = 'if `"` is a character like any other in this file, set quotes = false'
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})", re.ASCII)
_DECIMAL = re.compile(r"-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]\d+)?", re.ASCII)
_PERHAPS_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_WITH_COMMA = re.compile(r"[-+\d. ]*,\d[\d.,]*")


class _Dialect(NamedTuple):
    """How a file separates its cells, and whether quotes enclose them."""

    separator: str
    quoted: bool

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=True, quoting=quoting, strict=strict
        )


def read_delimited(path: Path, file: BinaryIO, options: ReadOptions) -> Grid:
    lines, all_ascii = _count_in_file(file, "\n")
    check_limits(path, rows=lines - HEAD_ROWS)
    if options.encoding or not all_ascii:
        file = _as_utf8(path, file, options.encoding)
    first = _rewound(file).read(_HEAD_BYTES)
    if re.search(rb"\r[^\n]", first):
        file = io.BytesIO(_rewound(file).read().replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        lines, _ = _count_in_file(file, "\n")
    file.seek(max(0, file.seek(0, io.SEEK_END) - 1))
    lines += file.read(1) not in b"\n"  # the last line may have no end
    start = first.decode(errors="ignore")
    quoted = options.quotes is not False
    dialects = [_Dialect(mark, quoted) for mark in options.separator or SEPARATORS]
    dialect = max(dialects, key=lambda dialect: _regularity(start, dialect))
    separator = dialect.separator
    head, line_ends = _head(start, dialect, len(first) == _HEAD_BYTES)
    if not head and start:
        raise file_error(path, "it does not start as a table does")
    header = find_header(path, head, options.header_row)
    names, sample, skip = column_names(head, header), head[header + 1 :], line_ends[header]
    check_shape(path, lines - skip, len(names))

    # Where commas separate the cells and no number holds one, `1.234` is not a thousand.
    point = options.decimal == "." or (
        options.decimal is None
        and separator == ","
        and not any(_WITH_COMMA.fullmatch(cell) for row in sample for cell in row if "," in cell)
    )
    parser = _Parser(dialect, len(names), sample, point)
    cells = ragged = None
    if f'{separator} "' not in start:  # polars would keep such quotes as text
        with suppress(*POLARS_FAILURES):
            cells = parser.read(file, skip)
    # polars pads a short row in silence, and does not say which row it could not read.
    if cells is None or (cells[:, -1].has_nulls() and parser.has_short_rows(file, skip, cells)):
        (file, ragged), skip = _as_strict_csv(path, file, dialect, header, names), 0
        cells = parser.read(file, skip)
    if options.quotes is None and cells.height < lines - line_ends[header]:
        _refuse_swallowed_rows(path, cells, separator, header + 2)
    text = parser.scan(file, skip)
    return Grid(names, cells, header + 2, text, "." if point else None, ragged=ragged)


def count_of(block: bytes, sign: str) -> int:
    """Count a character in the block, which NumPy does faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(sign)))


def _refuse_swallowed_rows(path: Path, cells: pl.DataFrame, separator: str, first_row: int) -> None:
    """Refuse a quoted cell whose lines would each be a whole row if the quotes were plain text."""
    for place, column in enumerate(cells):
        if column.dtype.is_numeric() or cells.width < 2:
            continue
        for row in column.str.contains("\n", literal=True).arg_true():
            first, *middle, last = (line.count(separator) for line in column[row].split("\n"))
            whole = cells.width - 1
            if (first, last) == (whole - place, place) and set(middle) <= {0, whole}:
                raise file_error(
                    path,
                    f"a quote in row {first_row + row} makes one cell of {len(middle) + 2} lines"
                    f" that look like rows; {_PLAIN_QUOTES}, and otherwise quotes = true",
                )


def _rewound(file: BinaryIO) -> BinaryIO:
    file.seek(0)
    return file


def _count_in_file(file: BinaryIO, sign: str) -> tuple[int, bool]:
    """Return how often the sign occurs, and whether all is ASCII, without copying the file."""
    count, all_ascii = 0, True
    file.seek(0)
    while block := file.read(2**18):
        count += count_of(block, sign)
        all_ascii &= block.isascii()
    return count, all_ascii


def _as_utf8(path: Path, file: BinaryIO, encoding: str | None) -> BinaryIO:
    text = as_text(_rewound(file).read(), encoding)
    if text is None:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise file_error(path, f"it is not text in {expected}; save it as UTF-8, or set encoding")
    return io.BytesIO(text.encode())


def _head(start: str, dialect: _Dialect, cut: bool = False) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and the line on which each ends. If `cut`, the last may be partial."""
    reader = dialect.reader(io.StringIO(start, newline=""))
    rows, line_ends = [], []
    with suppress(csv.Error):  # a later pass names the row
        for row in islice(reader, HEAD_ROWS):
            rows.append(row)
            line_ends.append(reader.line_num)
    return rows[: -1 if cut and len(rows) > 1 else None], line_ends


def _regularity(start: str, dialect: _Dialect) -> int:
    """Return how many of the first rows this separator splits into the same number of cells."""
    rows = _head(start, dialect)[0]
    widths = Counter(len(row) for row in rows if len(row) > 1 and not row[0].startswith("# "))
    return max(widths.values(), default=0)


class _Parser:
    """Reads the rows below the header with polars.

    Columns that hold plain numbers in the sample are parsed as they are read, which takes a third
    of the time that text does.
    """

    def __init__(self, dialect: _Dialect, width: int, sample: list[list[str]], point: bool) -> None:
        self._separator, self._quoted = dialect
        self._text: dict[str, type[pl.DataType]] = {str(i): pl.String for i in range(width)}
        self._typed = dict(self._text)
        self._nulls: dict[str, str] = {}
        gaps = Counter(cell for row in sample for cell in row if cell and cell.lower() in MISSING)
        # polars takes one mark for a column. A column with none so far may get the file's later.
        usual = [mark for mark, _ in gaps.most_common(1)]
        for name, cells in zip(self._text, zip_longest(*sample, fillvalue=""), strict=False):
            marks = [mark for mark in set(cells) if mark in gaps] or usual
            values = set(cells) - {"", *marks}
            if values and len(marks) <= 1 and (kind := _number_type(values, point)):
                self._typed[name] = kind
                if marks:
                    self._nulls[name] = marks[0]

    def scan(self, file: BinaryIO, skip: int, *, typed: bool = False) -> pl.LazyFrame:
        if _rewound(file).read(2) == b"x^":  # polars would take it for a zlib stream
            file, skip = io.BytesIO(b"\nx^" + file.read()), skip + 1
        return pl.scan_csv(
            _rewound(file),
            has_header=False,
            separator=self._separator,
            quote_char='"' if self._quoted else None,
            skip_lines=skip,
            schema=self._typed if typed else self._text,
            null_values=self._nulls if typed and self._nulls else None,
            missing_columns="insert",
            raise_if_empty=False,
        )

    def read(self, file: BinaryIO, skip: int) -> pl.DataFrame:
        try:
            return self.scan(file, skip, typed=True).collect()
        except POLARS_FAILURES:  # further down, a cell is not as plain as the sample
            return self.scan(file, skip).collect()

    def has_short_rows(self, file: BinaryIO, skip: int, cells: pl.DataFrame) -> bool:
        """Return whether the file has fewer separators than its rows need."""
        mark = self._separator.encode()
        above = sum(line.count(mark) for line in islice(_rewound(file), skip))
        in_cells = pl.col(pl.String).str.count_matches(self._separator, literal=True).sum()
        quoted = sum(count.item() for count in cells.select(in_cells))
        blank = cells.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
        found = _count_in_file(file, self._separator)[0] - above - quoted
        return bool(found != (cells.height - blank) * (cells.width - 1))


def _number_type(values: set[str], point: bool) -> type[pl.DataType] | None:
    """Return the type in which polars can parse these cells, or None if they must stay text."""
    if all(map(_INTEGER.fullmatch, values)):
        # Fractions may follow short ones; long ones may be identifiers, which float64 would round.
        return pl.Float64 if point and max(map(len, values)) < 7 else pl.Int64
    if all(map(_DECIMAL.fullmatch, values)) and (
        point or any("." in value and not _PERHAPS_THOUSANDS.fullmatch(value) for value in values)
    ):
        return pl.Float64
    return None


def _as_strict_csv(
    path: Path, file: BinaryIO, dialect: _Dialect, header: int, names: list[str]
) -> tuple[BinaryIO, tuple[int, str] | None]:
    """Rewrite the rows below the header as strict CSV.

    Also return the place of the first row with too few or too many cells, and a message for it.
    Such a row is an error unless it proves to be a note below the table.
    """
    source = io.TextIOWrapper(io.BytesIO(_rewound(file).read()), encoding="utf-8", newline="")
    regular = io.StringIO()
    quote = '"' if dialect.quoted else None
    writer = csv.writer(regular, delimiter=dialect.separator, quotechar=quote)
    number, width, ragged = header + 1, len(names), None
    named = max(place for place, name in enumerate(names, 1) if name.strip())
    try:
        for _ in islice(dialect.reader(source), number):
            pass
        for row in dialect.reader(source, strict=True):
            number += 1
            if not ragged and "".join(row[width:] if len(row) >= named else row).strip():
                cause = (
                    f"row {number} has {len(row)} cell(s), but the header has {named}; look for a"
                    f" stray or missing {dialect.separator!r}. If it is a note below the table,"
                    " set footer_rows"
                )
                if any("\n" in cell for cell in row):
                    cause += f"; {_PLAIN_QUOTES}"
                ragged = number - header - 2, cause
            writer.writerow(row[:width] if any(row) else [])
    except csv.Error as error:
        cause = (
            f"row {number + 1} has a quote out of place ({printable(str(error))}); {_PLAIN_QUOTES}"
        )
        raise file_error(path, ragged[1] if ragged else cause) from None
    return io.BytesIO(regular.getvalue().encode()), ragged
