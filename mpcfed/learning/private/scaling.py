"""Preprocessing under privacy: from public bounds, and from noised sums if the plan has them."""

import math

import numpy as np

from mpcfed.learning.plans.plan import require_bounds
from mpcfed.protocol.state import Arrays
from mpcfed.tables.preprocessing import Preprocessing, frequencies_of, public_bounds
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.statistics import category_counts, centre, numeric_values

SPREAD = 1.5  # what the greatest magnitude becomes when nothing but the bounds is known


class PrivateScaling:
    """Works out a table's preprocessing without opening any exact statistic."""

    def __init__(self, schema: Schema, rows: Rows) -> None:
        require_bounds(schema)
        self._schema, self._rows = schema, rows
        self._low, self._high = public_bounds(schema)
        self._width = self._high - self._low

    def first_sums(self) -> tuple[np.ndarray, float]:
        """Return this site's part of the first sum, and the greatest norm that one row can add.

        The sum holds the counts, the totals on a scale from -1 to 1, and the counts of categories.
        """
        places = self._places()
        counts, totals = (~np.isnan(places)).sum(axis=0), 2 * np.nansum(places - 0.5, axis=0)
        sums = np.concatenate([counts, totals, category_counts(self._rows, self._schema)])
        return sums, math.sqrt(2 * len(counts) + len(self._schema.categories))

    def second_sums(self, first: np.ndarray) -> tuple[np.ndarray, float]:
        """Return each column's total distance from the noised mean, and one row's greatest norm."""
        sums = abs(centre(self._places(), self._read(first)[1])).sum(axis=0)
        return sums, math.sqrt(max(len(sums), 1))

    def from_bounds(self) -> Preprocessing:
        return Preprocessing.from_bounds(self._schema, SPREAD)

    def from_sums(self, sums: Arrays, noise: float) -> Preprocessing:
        """Scale by the two noised sums, whose noise multiplier is given."""
        count, mean, categories = self._read(sums["first"])
        # A distance that may be mere noise would blow the column up.
        distance = np.maximum(sums["second"], 3 * noise * math.sqrt(len(count))) / count
        # Three deviations of a normal column, or the numbers would take most of a clipped gradient.
        scale = 3 * math.sqrt(math.pi / 2) * np.minimum(distance, 0.5)
        return self._preprocessing(self._low + mean * self._width, scale * self._width, categories)

    def _places(self) -> np.ndarray:
        """Return each value's place between its bounds, clipped to 0 to 1. NaN is missing."""
        places = (numeric_values(self._rows, self._schema) - self._low) / self._width
        return np.asarray(places.clip(0, 1))

    def _read(self, first: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split the first sum into the counts, the means from 0 to 1, and the category counts."""
        count, total, categories = np.split(first, [len(self._low), 2 * len(self._low)])
        count = np.maximum(count, 1)
        return count, (0.5 + total / 2 / count).clip(0, 1), np.maximum(categories, 0)

    def _preprocessing(
        self, mean: np.ndarray, scale: np.ndarray, categories: np.ndarray
    ) -> Preprocessing:
        return Preprocessing(
            mean=mean.tolist(),
            scale=scale.tolist(),
            frequencies=frequencies_of(categories, self._schema),
            class_counts=[0] * len(self._schema.classes),
        )
