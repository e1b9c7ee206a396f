"""From a table to arrays, by a schema. A cell that does not fit is an error, never a gap."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from mpcfed.errors import InputError
from mpcfed.tables.column import Column, Doubt
from mpcfed.tables.names import MISSING_QUANTITY, listed, value_key
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema
from mpcfed.tables.spellings import SHORT_YEAR, is_missing
from mpcfed.tables.table import MOST_PROBLEMS, Table, raise_problems

_UNKNOWN = -2
_AMBIGUOUS = {
    "decimal": 'could have a decimal mark or a thousands mark; set decimal = "." or ","',
    "date_order": 'could be either of two dates; set date_order = "day-first" or "month-first"',
}


def encode(table: Table, schema: Schema, *, labelled: bool = True) -> Rows:
    """The table's rows in the schema's order. Without labels, no person column is needed either."""
    # A column at a time is how the cells arrive.
    numbers = np.empty((len(table), len(schema.numeric_names)), np.float64, order="F")
    categories = np.empty((len(table), len(schema.categories)), np.int32, order="F")
    label_type = np.int64 if schema.label.classes else np.float64
    labels = np.empty(len(table), label_type) if labelled else None
    persons = np.empty(len(table), np.int64) if labelled and schema.person else None

    jobs: list[tuple[np.ndarray, Callable[[], np.ndarray]]] = []
    if labels is not None:
        jobs.append((labels, partial(_labels, table, schema)))
    if persons is not None and schema.person:
        jobs.append((persons, partial(group_codes, table, schema.person)))
    out: np.ndarray
    for out, name in zip(numbers.T, schema.numeric_names, strict=True):
        doubt: Doubt = "date_order" if name in schema.dates else "decimal"
        jobs.append((out, partial(quantities, table, name, doubt, schema.bounds.get(name))))
    for out, (name, values) in zip(categories.T, schema.categories.items(), strict=True):
        indices = {value: index for index, value in enumerate(values)}
        jobs.append((out, partial(_categories, table, name, indices)))

    problems = []
    for out, job in jobs:
        try:
            np.add(job(), 0, out=out, casting="unsafe")  # adding 0 turns -0.0 into 0.0
        except InputError as problem:
            problems.append(problem)
            if len(problems) > MOST_PROBLEMS:
                break
    raise_problems(problems)
    return Rows(numbers, categories, labels, persons)


def quantities(
    table: Table, name: str, doubt: Doubt, bounds: tuple[float, float] | None = None
) -> np.ndarray:
    """A column of numbers, or of dates in Unix seconds, with NaN where a value is missing."""
    column = table.column(name)
    if (plain := column.plain(doubt)) is not None:
        values = table.own(plain.to_numpy())
    else:
        parsed = column.numbers if doubt == "decimal" else column.dates
        codes = table.own(column.codes)
        bad = (parsed.is_null() & ~is_missing(column.values, MISSING_QUANTITY)).to_numpy()[codes]
        if bad.any():
            raise table.error(name, bad, _why_unreadable(column, int(codes[bad.argmax()]), doubt))
        values = parsed.to_numpy()[codes]
    if np.isinf(values).any():
        raise table.error(name, np.isinf(values), "is not a finite number")
    if bounds and (outside := (values < bounds[0]) | (values > bounds[1])).any():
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


def _labels(table: Table, schema: Schema) -> np.ndarray:
    name = schema.label.name
    if schema.label.classes:
        labels = _categories(table, name, schema.label.indices)
        _require_all(table, name, labels < 0)
    else:
        labels = quantities(table, name, "decimal", schema.bounds.get(name))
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
    found = np.array([index(*value) for value in spelled], np.int32)[table.own(column.codes)]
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
