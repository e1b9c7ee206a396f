"""Parquet, whose columns have types of their own."""

from pathlib import Path
from typing import BinaryIO

import polars as pl
from pydantic import TypeAdapter

from mpcfed.tables.limits import check_shape
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.spellings import clock_text
from mpcfed.tables.table import Grid

# A part of a table may no longer show how `1,234` is meant, so `write_table` notes it here.
SETTLED_KEY = "mpcfed.settled"
SETTLED = TypeAdapter(dict[str, ReadOptions])


def read_parquet(path: Path, file: BinaryIO) -> Grid:
    scan = pl.scan_parquet(file)
    check_shape(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    notes = pl.read_parquet_metadata(file).get(SETTLED_KEY)
    frame = scan.collect()
    # By place, for polars takes a name such as `*` as a pattern.
    cells = pl.DataFrame([_plain(column.alias(str(place))) for place, column in enumerate(frame)])
    settled = SETTLED.validate_json(notes or "{}")
    return Grid(frame.columns, cells, 1, settled=settled, checked=notes is not None)


def _plain(column: pl.Series) -> pl.Series:
    """The column as Int64, Float64 or text."""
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
