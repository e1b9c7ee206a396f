"""From a table to arrays, by a schema. A cell that does not fit is an error, never a gap."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from mpcfed.errors import InputError
from mpcfed.tables.column import Column, Doubt
from mpcfed.tables.identity import text_codes
from mpcfed.tables.names import MISSING_QUANTITY, listed, value_key
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Label, Schema
from mpcfed.tables.spellings import SHORT_YEAR, is_missing
from mpcfed.tables.table import MOST_PROBLEMS, Table, raise_problems

_Cells = TypeVar("_Cells")
_UNKNOWN = -2
_AMBIGUOUS = {
    "decimal": 'could have a decimal mark or a thousands mark; set decimal = "." or ","',
    "date_order": 'could be either of two dates; set date_order = "day-first" or "month-first"',
}


def encode(table: Table, schema: Schema, *, labelled: bool = True) -> Rows:
    """The table's rows in the schema's order. Without labels, no person column is needed either."""
    problems: list[InputError] = []

    def attempt(read: Callable[..., _Cells], *arguments: object) -> _Cells | None:
        try:
            return read(table, *arguments) if len(problems) <= MOST_PROBLEMS else None
        except InputError as problem:
            problems.append(problem)
            return None

    labels = attempt(_labels, schema.label, schema.bounds) if labelled and schema.label else None
    persons = attempt(_persons, schema.person) if labelled and schema.person else None
    numbers = [attempt(quantities, n, "decimal", schema.bounds.get(n)) for n in schema.numbers]
    numbers += [attempt(quantities, name, "date_order") for name in schema.dates]
    categories = [
        attempt(_categories, name, {value: index for index, value in enumerate(values)})
        for name, values in schema.categories.items()
    ]
    raise_problems(problems)
    return Rows(
        _matrix(numbers, len(table), np.float64),
        _matrix(categories, len(table), np.int32),
        labels,
        persons,
    )


def _matrix(columns: Sequence[object], rows: int, dtype: type[np.number]) -> np.ndarray:
    frame = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    matrix = frame.to_numpy(writable=True) if columns else np.empty((rows, 0), dtype)
    matrix += 0  # turns -0.0 into 0.0
    return matrix


def quantities(
    table: Table, name: str, doubt: Doubt, bounds: tuple[float, float] | None = None
) -> pl.Series:
    """A column of numbers, or of dates in Unix seconds: Float64, missing as null or NaN."""
    column = table.column(name)
    if (plain := column.plain(doubt)) is not None:
        values = table.own(plain).cast(pl.Float64)
    else:
        parsed = column.numbers if doubt == "decimal" else column.dates
        codes = table.own(column.codes)
        bad = (parsed.is_null() & ~is_missing(column.values, MISSING_QUANTITY)).to_numpy()[codes]
        if bad.any():
            raise table.error(name, bad, _why_unreadable(column, int(codes[bad.argmax()]), doubt))
        values = parsed.gather(codes)
    if not np.isfinite(float(values.sum())) and values.is_infinite().any():  # the sum is quicker
        raise table.error(name, np.isinf(values.to_numpy()), "is not a finite number")
    if bounds:
        array = values.to_numpy()
        if (outside := (array < bounds[0]) | (array > bounds[1])).any():
            cause = f"is outside the schema's bounds, {bounds[0]:.15g} to {bounds[1]:.15g}"
            raise table.error(name, outside, cause)
    return values


def group_codes(table: Table, name: str) -> np.ndarray:
    """A code from 0 for each distinct value of a column that may have no gaps."""
    column = table.column(name)
    codes = table.own(column.codes)
    _require_all(table, name, is_missing(column.values).to_numpy()[codes])
    ranks = column.canonical.str.to_lowercase().rank("dense").fill_null(0).to_numpy()[codes]
    used = np.cumsum(np.bincount(ranks) > 0) - 1
    return np.asarray(used[ranks])


def _persons(table: Table, name: str) -> np.ndarray:
    column = table.column(name)
    codes = table.own(column.codes)
    _require_all(table, name, is_missing(column.values).to_numpy()[codes])
    # A spreadsheet saves 007 as 7, and that must not make it another person.
    names = column.canonical.fill_null("").str.replace(r"^0+(\d+)$", "$1")
    return np.asarray(text_codes(names)[codes])


def _labels(table: Table, label: Label, bounds: Mapping[str, tuple[float, float]]) -> np.ndarray:
    name = label.name
    if label.classes:
        labels = _categories(table, name, label.indices).astype(np.int64)
        _require_all(table, name, labels < 0)
    else:
        labels = quantities(table, name, "decimal", bounds.get(name)).to_numpy() + 0.0
        _require_all(table, name, np.isnan(labels))
    return labels


def _categories(table: Table, name: str, indices: Mapping[str, int]) -> np.ndarray:
    column = table.column(name)
    by_key = {value_key(value): index for value, index in indices.items()}

    def index(text: str | None, canonical: str | None, missing: bool) -> int:
        if text is None or canonical is None:
            return -1
        # A value that the schema lists is a category, even if it is `NA`.
        otherwise = by_key.get(value_key(text), -1 if missing else _UNKNOWN)
        return by_key.get(value_key(canonical), otherwise)

    spelled = zip(column.values, column.canonical, is_missing(column.values), strict=True)
    found = np.array([index(*value) for value in spelled], np.int32).take(table.own(column.codes))
    if (unknown := found == _UNKNOWN).any():
        raise table.error(name, unknown, f"is not among the schema's values: {listed(indices)}")
    return np.asarray(found)


def _require_all(table: Table, name: str, missing: np.ndarray) -> None:
    if missing.any():
        raise table.error(name, missing, "is a missing value, and every row needs one here")


def _why_unreadable(column: Column, code: int, doubt: Doubt) -> str:
    if column.readable(doubt)[code]:
        return _AMBIGUOUS[doubt]
    if doubt == "decimal":
        return "is not a number"
    if pl.Series([column.values[code].lower()]).str.contains(SHORT_YEAR).item():
        return "has a year that could be in either century; save it with four digits"
    return "is not a date, such as 2024-01-31"
