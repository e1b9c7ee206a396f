"""Turns a table into arrays by a schema. A cell that does not fit is an error, never a gap."""

import logging
import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from mpcfed.errors import InputError
from mpcfed.tables.categories import (
    GAP,
    MOST_SHOWN,
    UNKNOWN,
    advice_to_map,
    category_indices,
    unknown_values,
    written_values,
)
from mpcfed.tables.column import Column, Doubt
from mpcfed.tables.limits import file_error
from mpcfed.tables.names import MISSING_QUANTITY, listed, quoted
from mpcfed.tables.people import person_codes
from mpcfed.tables.placeholders import date_placeholders, number_placeholders
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.spellings import BOUND, NAMED_ZONE, SHORT_YEAR, is_missing
from mpcfed.tables.table import MOST_PROBLEMS, Table, raise_problems

log = logging.getLogger("mpcfed")

_LONGEST_WORD = 60  # that a site might have for a number, as `Ja` is for 1
_AMBIGUOUS = {
    "decimal": 'could have a decimal mark or a thousands mark; set decimal = "." or ","',
    "date_order": 'could be either of two dates; set date_order = "day-first" or "month-first"',
}


def labelled_rows(table: Table, schema: Schema) -> Table:
    """Return the table without the rows that lack a label, and say how many those are."""
    table = table.as_written(schema.code_columns)
    if not schema.label:
        return table
    name = schema.label.name
    try:
        if schema.classes:
            missing = category_indices(table, name, schema) == GAP
        else:
            missing = np.isnan(quantities(table, name, "decimal").to_numpy())
    except InputError:
        return table  # `encode` reports this among the problems of the other columns
    if not missing.any():
        return table
    if missing.all():
        raise file_error(table.path, f"no row has a value for the label {quoted(name)}")
    log.warning(
        "Skipped %s of %s rows, which have no value for the label %s. The first is row %d.",
        f"{missing.sum():,}",
        f"{len(table):,}",
        quoted(name),
        table.row_numbers[missing.argmax()],
    )
    return table.take(np.flatnonzero(~missing))


def unlisted_categories(table: Table, schema: Schema) -> dict[str, np.ndarray]:
    """Return, by column, which rows hold a value that the schema does not list."""
    table = table.as_written(name for name in schema.code_columns if name in schema.categories)
    found = {
        name: category_indices(table, name, schema) == UNKNOWN
        for name in schema.categories
        if table.has(name)
    }
    return {name: rows for name, rows in found.items() if rows.any()}


def encode(table: Table, schema: Schema, *, labelled: bool = True) -> Rows:
    """Return the table's rows as arrays, in the schema's order.

    If `labelled` is false, the table needs neither the label nor the person column.
    """
    table = table.as_written(schema.code_columns)
    problems: list[InputError] = []
    wanted = [*schema.column_names, schema.person or ""]

    def attempt[Cells](read: Callable[..., Cells], name: str, *arguments: object) -> Cells | None:
        if len(problems) > MOST_PROBLEMS:
            return None
        try:
            table.require(name, wanted)
            return read(table, name, *arguments)
        except InputError as problem:
            problems.append(problem)
            return None

    labels = attempt(_labels, schema.label.name, schema) if labelled and schema.label else None
    persons = attempt(_persons, schema.person) if labelled and schema.person else None
    numbers = [attempt(measurements, n, "decimal", schema.bounds.get(n)) for n in schema.numbers]
    numbers += [attempt(measurements, name, "date_order") for name in schema.dates]
    categories = [attempt(category_indices, name, schema) for name in schema.categories]
    indices = dict(zip(schema.categories, categories, strict=True))
    if schema.label and schema.classes:
        indices = {schema.label.name: labels} | indices
    raise_problems(problems, unknown_values(table, schema, indices))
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


def quantities(table: Table, name: str, doubt: Doubt) -> pl.Series:
    """Return a column of numbers, or of dates in Unix seconds. A missing one is null or NaN."""
    return table.own(_whole_column(table, name, doubt))


def measurements(
    table: Table, name: str, doubt: Doubt, bounds: tuple[float, float] | None = None
) -> pl.Series:
    """Return what `quantities` does, but refuse a placeholder or a value outside the bounds."""
    whole = _whole_column(table, name, doubt)
    values = table.own(whole)
    find = number_placeholders if doubt == "decimal" else date_placeholders
    # Judged on the whole file, since a few of its rows cannot show what is usual.
    placeholders = [] if table.is_genuine(name) else find(whole)
    if placeholders and (bad := np.isin(values.to_numpy(), placeholders)).any():
        cause = (
            "looks like a placeholder, far from the column's other values. If it means that the"
            " value is unknown, set {missing}; if it is real, set {genuine}"
        )
        raise table.error(name, bad, cause, advice=True)
    if bounds:
        array = values.to_numpy()
        if (outside := (array < bounds[0]) | (array > bounds[1])).any():
            cause = f"is outside the schema's bounds, {bounds[0]:.15g} to {bounds[1]:.15g}"
            raise table.error(name, outside, cause)
    return values


def _whole_column(table: Table, name: str, doubt: Doubt) -> pl.Series:
    """Return the quantities in all the file's rows."""
    column = table.column(name)
    if (plain := column.plain(doubt)) is not None:
        values = plain.cast(pl.Float64)
    else:
        parsed = column.numbers if doubt == "decimal" else column.dates
        codes = table.own(column.codes)
        bad = (parsed.is_null() & ~is_missing(column.values, MISSING_QUANTITY)).to_numpy()[codes]
        if bad.any():
            first = int(codes[bad.argmax()])
            cause = _why_unreadable(column, first, doubt)
            lone = bad.sum() == 1 and len(table) > 2 and not column.readable(doubt)[first]
            if lone and bad[0]:
                cause += ". If the row holds units or is part of the header, remove it"
            elif lone and bad[-1]:
                cause += ". If the row is a note below the table, set footer_rows"
            error = table.error(name, bad, cause, advice=True)
            if len(strays := written_values(table, name, bad)) > 1:
                error = InputError(f"{error}. All such values: {listed(strays, MOST_SHOWN)}")
            is_text = doubt == "decimal" and not column.readable(doubt).any()
            if is_text and max(map(len, strays), default=0) <= _LONGEST_WORD:
                error = InputError(f"{error}. {advice_to_map(name, strays)}")
            raise error
        values = parsed.gather(column.codes)
    if values.is_infinite().any() and (bad := np.isinf(table.own(values).to_numpy())).any():
        raise table.error(name, bad, "is not a finite number")
    return values


def group_codes(table: Table, name: str) -> np.ndarray:
    """Return each row's group, from 0, by the values of a column that may have no gaps."""
    ranks = table.column(name).ranks[_codes_without_gaps(table, name)]
    used = np.cumsum(np.bincount(ranks) > 0) - 1
    return np.asarray(used[ranks])


def _codes_without_gaps(table: Table, name: str) -> np.ndarray:
    column = table.column(name)
    codes = table.own(column.codes)
    _require_all(table, name, column.missing[codes])
    return codes


def _persons(table: Table, name: str) -> np.ndarray:
    _codes_without_gaps(table, name)
    return person_codes(table, name)


def _labels(table: Table, name: str, schema: Schema) -> np.ndarray:
    if schema.classes:
        labels = category_indices(table, name, schema).astype(np.int64)
        _require_all(table, name, labels == GAP)
    else:
        labels = measurements(table, name, "decimal", schema.bounds.get(name)).to_numpy() + 0.0
        _require_all(table, name, np.isnan(labels))
    return labels


def _require_all(table: Table, name: str, missing: np.ndarray) -> None:
    if missing.any():
        raise table.error(name, missing, "is a missing value, and every row needs one here")


def _why_unreadable(column: Column, code: int, doubt: Doubt) -> str:
    if column.readable(doubt)[code]:
        return _AMBIGUOUS[doubt]
    cell = column.values[code]
    if doubt == "decimal" and column.holds_times:
        return "is not a time in the form that the rest of its column has"
    if doubt == "decimal" and re.fullmatch(BOUND, cell):
        return (
            "is not a number. Say which number it stands for, as in {marks}, or that the value is"
            " unknown, with {missing}"
        )
    if pl.Series([cell.lower()]).str.contains(SHORT_YEAR).item() and doubt != "decimal":
        return "has a year that could be in either century; save it with four digits"
    if doubt != "decimal" and re.search(NAMED_ZONE, cell):
        return "is not a date in a known time zone; write the zone as an offset, such as -05:00"
    if doubt != "decimal" and re.search("[1-8]", cell):
        return "is not a date, such as 2024-01-31"
    kind = "a number" if doubt == "decimal" else "a date"
    return f"is not {kind}. If it means that the value is unknown, set {{missing}}"
