"""Pooled means and deviations, from two sums over the sites.

The second sum is of squares about the pooled mean. Raw squares would cancel, and lose the spread
of a column of large and similar numbers, such as timestamps.
"""

import numpy as np

from mpcfed.arithmetic.integers import FLOAT_EXPONENT
from mpcfed.errors import InputError
from mpcfed.protocol.state import Arrays
from mpcfed.tables.names import listed
from mpcfed.tables.schema import Rows, Schema

_LARGEST_SUM = 2.0**FLOAT_EXPONENT
_SMALLEST_SQUARES = 1000 / _LARGEST_SUM  # below it, a sum keeps fewer than three digits
_ALWAYS_FITS = 1e18  # values of this size can be summed even in the largest table

OTHER_COLUMNS = (
    "the sites hold different columns, as if each had its own part of the same people's records."
    " mpcfed needs the same columns for different people, and cannot join records across sites"
)


def numeric_values(rows: Rows, schema: Schema) -> np.ndarray:
    """Return the columns of numbers and of dates, and then the label if it is a number."""
    if schema.classes or rows.labels is None:
        return rows.numbers
    return np.column_stack([rows.numbers, rows.labels])


def first_sums(rows: Rows, schema: Schema) -> dict[str, np.ndarray]:
    """Return a site's counts of rows, values, categories and classes, and its totals."""
    require_summable(rows, schema)
    numbers, classes = numeric_values(rows, schema), len(schema.classes)
    present = ~np.isnan(numbers)
    labels = rows.labels if classes and rows.labels is not None else np.zeros(0, np.int64)
    return {
        "rows": np.array(len(rows), np.int64),
        "count": present.sum(axis=0, dtype=np.int64),
        "total": numbers.sum(axis=0, where=present),
        "categories": category_counts(rows, schema),
        "classes": np.bincount(labels, minlength=classes).astype(np.int64),
    }


def second_sums(rows: Rows, schema: Schema, first: Arrays) -> dict[str, np.ndarray]:
    """Return a site's sums of deviations from the pooled mean, which the first sums give."""
    centred = centre(numeric_values(rows, schema), rough_mean(first))
    squares = np.einsum("ij,ij->j", centred, centred)
    _refuse(squares >= _LARGEST_SUM, schema, "large")
    return {
        "residual": centred.sum(axis=0),
        "squares": squares,
        "distances": np.abs(centred, out=centred).sum(axis=0),
    }


def require_summable(rows: Rows, schema: Schema) -> None:
    """Refuse columns whose values or squares no secure sum can hold, whatever other sites have."""
    numbers = numeric_values(rows, schema)
    ends = (end.reduce(numbers, axis=None, initial=0) for end in (np.fmin, np.fmax))
    if max(map(abs, ends)) <= _ALWAYS_FITS:
        return
    with np.errstate(all="ignore"):
        total = np.nansum(numbers, axis=0)
        mean = total / np.maximum((~np.isnan(numbers)).sum(axis=0), 1)
        squares = np.square(centre(numbers, mean)).sum(axis=0)
        _refuse(~(np.maximum(abs(total), squares) < _LARGEST_SUM), schema, "large")


def require_spread(sums: Arrays, schema: Schema) -> None:
    """Refuse columns that vary, but so little that their pooled squares have vanished."""
    varies = sums["distances"] > abs(sums["total"]) * 1e-12
    _refuse(varies & (sums["squares"] < _SMALLEST_SQUARES), schema, "small")


def _refuse(is_faulty: np.ndarray, schema: Schema, size: str) -> None:
    if is_faulty.any():
        names = [*schema.numeric_names, *([schema.label.name] if schema.label else [])]
        raise InputError(
            f"the values in column {listed([names[i] for i in np.flatnonzero(is_faulty)])} are too"
            f" {size} to be added up securely. Sizes from 1e-18 to 1e18 always work: mend any that"
            " are wrong, give the column another unit at every site, or leave it out"
        )


def centre(numbers: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Subtract the mean from each column. A missing value becomes 0."""
    centred: np.ndarray = numbers - mean
    centred[np.isnan(centred)] = 0
    return centred


def rough_mean(first: Arrays) -> np.ndarray:
    """Return each column's mean by the first sums alone, which rounding may have moved."""
    return np.asarray(first["total"] / np.maximum(first["count"], 1))


def mean_and_deviation(sums: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation, from both pooled sums.

    The deviation divides by n - 1, and is 0 for fewer than two values.
    """
    count = sums["count"]
    correction = sums["residual"] / np.maximum(count, 1)  # what rounding did to the rough mean
    squares = np.maximum(sums["squares"] - correction * sums["residual"], 0)
    return rough_mean(sums) + correction, np.sqrt(squares / np.maximum(count - 1, 1))


def category_counts(rows: Rows, schema: Schema) -> np.ndarray:
    """Count the rows in each category, for all the columns in one vector."""
    counts = [
        np.bincount(codes + 1, minlength=len(values) + 1)[1:]
        for codes, values in zip(rows.categories.T, schema.categories.values(), strict=True)
    ]
    return np.concatenate([np.zeros(0, np.int64), *counts])


def by_category(counts: np.ndarray, schema: Schema) -> list[np.ndarray]:
    """Split a vector of counts into the part for each column of categories."""
    ends = np.cumsum([len(values) for values in schema.categories.values()], dtype=np.int64)
    return np.split(counts, ends)[:-1]
