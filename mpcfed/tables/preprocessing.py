"""How a table's rows become a model's inputs and targets."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.names import left_out_name
from mpcfed.tables.schema import Rows, Schema

_BLOCK_ROWS = 8192  # so that the float64 intermediates stay small
DATE_BOUNDS = -2_208_988_800, 4_102_444_800  # the years 1900 and 2100


class Preprocessing(BaseModel):
    """Turns rows into a model's inputs, by statistics that are pooled over all sites.

    Numbers are scaled and categories are one-hot. All are centred, so a missing value becomes 0.
    """

    mean: list[float]  # the means of the numbers and dates, then of a regression label
    scale: list[float]  # 0 marks a column that is constant or left out: its input is always 0
    # How common each value of each category column is. None marks a value that is left out, which
    # counts as missing.
    frequencies: list[list[float | None]]
    class_counts: list[int]  # zeros, unless the plan weighs the classes

    @classmethod
    def from_sums(cls, sums: Arrays, schema: Schema) -> Self:
        """Make the preprocessing from the two pooled sums of `tables.statistics`."""
        statistics.require_spread(sums, schema)
        mean, deviation = statistics.mean_and_deviation(sums)
        varies = deviation > abs(mean) * 1e-14
        # The standard deviation for a normal column. Unlike it, this does not shrink when a column
        # is seldom non-zero, as an edge pixel or a rare flag is, so such values do not blow up.
        scale = sums["squares"] / np.where(varies, sums["distances"], np.inf) * np.sqrt(2 / np.pi)
        return cls(
            mean=mean.tolist(),
            scale=scale.tolist(),
            frequencies=frequencies_of(sums["categories"], schema),
            class_counts=sums["classes"].tolist(),
        )

    @classmethod
    def from_bounds(cls, schema: Schema, spread: float, *, keeps_zero: bool = True) -> Self:
        """Make the preprocessing from the schema's public bounds alone, which become ±`spread`.

        By default zero stays zero where the bounds hold it, so that a sparse row has a small norm.
        """
        low, high = public_bounds(schema)
        mean = np.where((low <= 0) & (high >= 0) & keeps_zero, 0, low + (high - low) / 2)
        return cls(
            mean=mean.tolist(),
            scale=(np.maximum(high - mean, mean - low) / spread).tolist(),
            frequencies=[[0] * len(values) for values in schema.categories.values()],
            class_counts=[0] * len(schema.classes),
        )

    @classmethod
    def of_rows(cls, rows: Rows, schema: Schema) -> Self:
        """Make the preprocessing of rows that are all in one place."""
        first = statistics.first_sums(rows, schema)
        return cls.from_sums(first | statistics.second_sums(rows, schema, first), schema)

    def keeping(self, numbers: np.ndarray, categories: Sequence[np.ndarray]) -> Self:
        """Return a copy with only these numbers and categories, and no figure of the rest."""
        columns = zip(self.frequencies, categories, strict=True)
        kept = {
            "mean": np.where(numbers, self.mean, 0).tolist(),
            "scale": np.where(numbers, self.scale, 0).tolist(),
            "frequencies": [_only(passed, frequencies) for frequencies, passed in columns],
        }
        return self.model_copy(update=kept)

    def left_out(self, schema: Schema) -> list[str]:
        """Return the columns whose inputs are always 0."""
        numbers = zip(schema.numeric_names, self.scale, strict=False)
        categories = zip(schema.categories, self.frequencies, strict=True)
        return [name for name, scale in numbers if not scale] + [
            name for name, values in categories if set(values) == {None}
        ]

    def without_rare_names(self, schema: Schema) -> Schema:
        """Return the schema for a model's file, which names no value that is left out."""
        columns = zip(schema.categories.items(), self.frequencies, strict=True)
        categories = {
            name: tuple(
                left_out_name(place) if frequencies[place] is None else value
                for place, value in enumerate(values)
            )
            for (name, values), frequencies in columns
        }
        # Only its values may have shown that a column holds codes.
        changed = [name for name, values in categories.items() if values != schema.categories[name]]
        codes = tuple(dict.fromkeys([*schema.codes, *filter(schema.holds_codes, changed)]))
        return schema.model_copy(update={"categories": categories, "codes": codes})

    def features(self, rows: Rows) -> np.ndarray:
        """Return the model's inputs for these rows, as float32."""
        count = rows.numbers.shape[1]
        features = np.zeros((len(rows), count + sum(map(len, self.frequencies))), np.float32)
        mean, scale = np.array(self.mean[:count]), np.array(self.scale[:count])
        scale[scale == 0] = np.inf
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            features[block, :count] = statistics.centre(rows.numbers[block], mean) / scale
        for codes, frequencies in zip(rows.categories.T, self.frequencies, strict=True):
            size, usual = len(frequencies), np.array(frequencies, np.float32)  # None becomes NaN
            known = np.flatnonzero((codes >= 0) & ~np.isnan(usual[codes]))
            features[known, count : count + size] = -np.nan_to_num(usual)
            features[known, count + codes[known]] += 1
            count += size
        return features

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Return what the model should predict: class indices, or the scaled label as a column."""
        if self.class_counts:
            return labels
        return np.asarray((labels - self.mean[-1]) / (self.scale[-1] or 1), np.float32)[:, None]

    def label_values(self, outputs: np.ndarray) -> np.ndarray:
        """Return a regression model's outputs in the label's own units."""
        return np.asarray(outputs.astype(np.float64) * self.scale[-1] + self.mean[-1])


def public_bounds(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of the numbers, the dates and a numeric label."""
    bounds = [schema.bounds[name] for name in schema.bounded_names]
    bounds[len(schema.numbers) : len(schema.numbers)] = [DATE_BOUNDS] * len(schema.dates)
    low, high = np.array(bounds, np.float64).reshape(-1, 2).T
    return low, high


def frequencies_of(counts: np.ndarray, schema: Schema) -> list[list[float | None]]:
    """Return the frequency of each value in each column of categories, given their counts."""
    columns = statistics.by_category(counts, schema)
    return [(column / max(math.fsum(column), 1)).tolist() for column in columns]


def _only(passed: np.ndarray, frequencies: Sequence[float | None]) -> list[float | None]:
    """Return the frequencies among the values that have passed.

    They must add up to 1. Otherwise the sum of the inputs would mark the rows of the other values.
    """
    kept = [share if is_kept else None for share, is_kept in zip(frequencies, passed, strict=True)]
    total = math.fsum(filter(None, kept))
    return kept if kept == frequencies else [share and share / total for share in kept]
