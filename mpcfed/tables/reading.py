"""The one reader of tables. A file's first bytes, not its name, tell its format."""

import gzip
import io
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import ParseError

import fastexcel
from pydantic import ValidationError

from mpcfed.tables.formats.delimited import SEPARATORS, count_of, read_delimited
from mpcfed.tables.formats.parquet import read_parquet
from mpcfed.tables.formats.workbook import read_workbook
from mpcfed.tables.layout import HEAD_ROWS
from mpcfed.tables.limits import check_limits, file_error
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.table import POLARS_FAILURES, Grid, Table

_DAMAGE = (
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
    RuntimeError,  # zipfile, on a password or an unknown method
    ValidationError,
    ParseError,
    zipfile.BadZipFile,
    fastexcel.FastExcelError,
    *POLARS_FAILURES,
)


def read_table(path: Path, options: ReadOptions | None = None) -> Table:
    """Read a CSV, TSV, xlsx or Parquet file, gzipped or not."""
    options = options or ReadOptions()
    try:
        check_limits(path, bytes=path.stat().st_size)
        if not path.is_file():
            raise file_error(path, "it is not a file")
        # The libraries get an open file, for they would take a path as a pattern or a URL.
        with path.open("rb") as file:
            grid = _grid(path, _unpacked(path, file), options)
    except _DAMAGE:
        # The libraries' own messages can quote cells.
        raise file_error(path, "it is damaged, or not CSV, TSV, xlsx or Parquet") from None
    except OSError as error:
        raise file_error(path, f"it cannot be read: {error.strerror or 'it is damaged'}") from None
    return Table(path, grid, options)


def _starts_with(file: BinaryIO, magic: bytes) -> bool:
    start = file.read(len(magic))
    file.seek(0)
    return start == magic


def _unpacked(path: Path, file: BinaryIO) -> BinaryIO:
    """Return the file's content, which is unpacked within the limits if it is gzipped."""
    if not _starts_with(file, b"\x1f\x8b"):
        return file
    with gzip.open(file) as packed:
        block = packed.read(2**20)
        line_end = "\n" if b"\n" in block else "\r"
        separator = max(SEPARATORS, key=partial(count_of, block))
        rows = cells = 0
        while block:  # measured before any of it is kept
            rows += count_of(block, line_end)
            cells += count_of(block, separator)
            check_limits(path, unpacked_bytes=packed.tell(), rows=rows - HEAD_ROWS, cells=cells)
            block = packed.read(2**20)
        packed.seek(0)
        return io.BytesIO(packed.read())


def _grid(path: Path, file: BinaryIO, options: ReadOptions) -> Grid:
    if _starts_with(file, b"PAR1\x15"):
        return read_parquet(path, file)
    if _starts_with(file, b"PK\x03\x04"):
        return read_workbook(path, file, options)
    if _starts_with(file, b"\xd0\xcf\x11\xe0"):
        raise file_error(path, "it is an old or password-protected workbook; save it as plain xlsx")
    return read_delimited(path, file, options)
