"""From a table's rows to a model's inputs, by pooled statistics."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel

from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

_BLOCK_ROWS = 8192  # so that the float64 intermediates stay small


class Preprocessing(BaseModel):
    """Numbers are scaled and categories one-hot. All are centred, so a missing value is 0."""

    mean: list[float]  # of the numbers and dates, then of a regression label
    scale: list[float]  # 0 if it was constant: the model knows nothing of it, and gets 0
    frequencies: list[list[float]]  # of each category column's values
    class_counts: list[int]

    @classmethod
    def from_sums(cls, sums: Arrays, schema: Schema) -> Self:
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

    def features(self, rows: Rows) -> np.ndarray:
        count = rows.numbers.shape[1]
        features = np.zeros((len(rows), count + sum(map(len, self.frequencies))), np.float32)
        mean, scale = np.array(self.mean[:count]), np.array(self.scale[:count])
        scale[scale == 0] = np.inf
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            features[block, :count] = statistics.centre(rows.numbers[block], mean) / scale
        for codes, frequencies in zip(rows.categories.T, self.frequencies, strict=True):
            size, known = len(frequencies), np.flatnonzero(codes >= 0)
            features[known, count : count + size] = -np.array(frequencies, np.float32)
            features[known, count + codes[known]] += 1
            count += size
        return features

    def targets(self, labels: np.ndarray) -> np.ndarray:
        if self.class_counts:
            return labels
        return np.asarray((labels - self.mean[-1]) / (self.scale[-1] or 1), np.float32)[:, None]

    def label_values(self, outputs: np.ndarray) -> np.ndarray:
        """A regression model's outputs, in the label's own units."""
        return np.asarray(outputs.astype(np.float64) * self.scale[-1] + self.mean[-1])


def frequencies_of(counts: np.ndarray, schema: Schema) -> list[list[float]]:
    columns = statistics.by_category(counts, schema)
    return [(column / max(math.fsum(column), 1)).tolist() for column in columns]
