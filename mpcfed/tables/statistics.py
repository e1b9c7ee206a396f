"""Pooled means and deviations, from two sums over the sites.

The second sum is of squares about the pooled mean. Raw squares would cancel, and lose the spread
of a column of large and similar numbers, such as timestamps.
"""

import numpy as np

from mpcfed.errors import RunError
from mpcfed.protocol.state import Arrays
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

OTHER_COLUMNS = (
    "the sites hold different columns, as if each had its own part of the same people's records."
    " mpcfed needs the same columns for different people, and cannot join records across sites"
)


def require_shared_columns(own: Arrays, pooled: Arrays, schema: Schema) -> None:
    """Refuses to go on if, by the first sums, no other site has any of this site's features."""

    def counts(sums: Arrays) -> np.ndarray:
        categories = [column.sum() for column in by_category(sums["categories"], schema)]
        return np.array([*sums["count"][: len(schema.numeric_names)], *categories])

    mine, all_sites = counts(own), counts(pooled)
    if all_sites[mine == 0].any() and mine.any() and (mine == all_sites)[mine > 0].all():
        raise RunError(OTHER_COLUMNS)


def quantities(rows: Rows, schema: Schema) -> np.ndarray:
    """The numbers and dates, then the label if it is a number."""
    if schema.classes or rows.labels is None:
        return rows.numbers
    return np.column_stack([rows.numbers, rows.labels])


def first_sums(rows: Rows, schema: Schema) -> dict[str, np.ndarray]:
    numbers, classes = quantities(rows, schema), len(schema.classes)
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
    centred = centre(quantities(rows, schema), rough_mean(first))
    return {
        "residual": centred.sum(axis=0),
        "squares": np.einsum("ij,ij->j", centred, centred),
        "distances": np.abs(centred, out=centred).sum(axis=0),
    }


def centre(numbers: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """A missing value counts as the mean."""
    centred: np.ndarray = numbers - mean
    centred[np.isnan(centred)] = 0
    return centred


def rough_mean(first: Arrays) -> np.ndarray:
    return np.asarray(first["total"] / np.maximum(first["count"], 1))


def mean_and_deviation(sums: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """From both sums. The deviation divides by n - 1, and is 0 for fewer than two values."""
    count = sums["count"]
    correction = sums["residual"] / np.maximum(count, 1)  # what rounding did to the rough mean
    squares = np.maximum(sums["squares"] - correction * sums["residual"], 0)
    return rough_mean(sums) + correction, np.sqrt(squares / np.maximum(count - 1, 1))


def category_counts(rows: Rows, schema: Schema) -> np.ndarray:
    counts = [
        np.bincount(codes + 1, minlength=len(values) + 1)[1:]
        for codes, values in zip(rows.categories.T, schema.categories.values(), strict=True)
    ]
    return np.concatenate([np.zeros(0, np.int64), *counts])


def by_category(counts: np.ndarray, schema: Schema) -> list[np.ndarray]:
    """The entries for each category column, out of one vector for all."""
    ends = np.cumsum([len(values) for values in schema.categories.values()], dtype=np.int64)
    return np.split(counts, ends)[:-1]
