"""Reads and writes Parquet, whose columns have types of their own."""

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from mpcfed.tables.column import DOUBTS
from mpcfed.tables.limits import check_shape
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.spellings import clock_text
from mpcfed.tables.table import Grid, Table

# A part of a table may no longer show how `1,234` is meant, so `as_parquet` notes it here.
_SETTLED_KEY = "mpcfed.settled"
_SETTLED = TypeAdapter(dict[str, ReadOptions])


def read_parquet(path: Path, file: BinaryIO) -> Grid:
    scan = pl.scan_parquet(file)
    check_shape(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    notes = pl.read_parquet_metadata(file).get(_SETTLED_KEY)
    frame = scan.collect()
    # By place, for polars takes a name such as `*` as a pattern.
    cells = pl.DataFrame([_plain(column.alias(str(place))) for place, column in enumerate(frame)])
    settled = _SETTLED.validate_json(notes or "{}")
    return Grid(frame.columns, cells, 1, settled=settled, checked=notes is not None)


def _plain(column: pl.Series) -> pl.Series:
    """Return the column as Int64, Float64 or text."""
    kind = column.dtype
    if kind in (pl.Int64, pl.Float64):
        return column
    if kind.is_integer() and kind.base_type() not in (pl.UInt64, pl.Int128, pl.UInt128):
        return column.cast(pl.Int64)
    if kind.is_float() or (isinstance(kind, pl.Decimal) and kind.scale):
        # By way of text, so that the float32 nearest 0.1 gives the 0.1 that a CSV would.
        return column.cast(pl.String).cast(pl.Float64)
    if kind == pl.Duration:
        milliseconds = column.dt.total_milliseconds()
        texts = {span: clock_text(span / 1000) for span in milliseconds.drop_nulls().unique()}
        return milliseconds.replace_strict(texts, default=None, return_dtype=pl.String)
    if kind.is_nested() or kind == pl.Binary:
        unreadable = pl.when(column.is_not_null()).then(pl.lit(f"<{kind.base_type()}>"))
        return pl.select(unreadable.alias(column.name)).to_series()
    return column.cast(pl.String)


def as_parquet(table: Table) -> bytes:
    """Return the table's rows as a Parquet file that encodes exactly as they do."""
    names = [name for name in table.names if name not in table.faults]
    settled = {
        column.name: ReadOptions.model_validate({doubt: column.choice(doubt) for doubt in DOUBTS})
        for column in map(table.column, names)
        if not column.holds_numbers
    }
    whole = pl.DataFrame({name: table.column(name).cells for name in names})
    cells = whole[table.own(np.arange(whole.height))]  # far quicker than column by column
    notes = _SETTLED.dump_json(settled, exclude_defaults=True).decode()
    with io.BytesIO() as file:
        cells.write_parquet(file, metadata={_SETTLED_KEY: notes})
        return file.getvalue()
