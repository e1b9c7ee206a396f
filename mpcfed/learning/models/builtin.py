"""The built-in models: their layers, and how a table's rows become their inputs and targets."""

import math
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from mpcfed.errors import InputError
from mpcfed.learning.plans.plan import Plan, layer_sizes
from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.schema import Rows, Schema

_BLOCK_ROWS = 8192  # so that the float64 intermediates stay small


def build_model(plan: Plan, schema: Schema) -> nn.Sequential:
    """Build the plan's model with its seeded first weights.

    Each hidden layer is a Linear, a ReLU and a Dropout. The last layer is a Linear with an output
    for each class, or with one output for a regression.
    """
    sizes = layer_sizes(plan, schema)
    if not sizes[0]:
        raise InputError("the schema has no column to learn from")
    # Unlike torch's, these draws have the same bits on every machine. They are no secret.
    generator = np.random.default_rng(plan.seed)
    layers: list[nn.Module] = []
    for depth, (inputs, outputs) in enumerate(pairwise(sizes)):
        # He's bound keeps the signal's size through ReLUs; a linear model is best begun at zero.
        bound = np.sqrt(6 / inputs) if plan.hidden_sizes else 0
        weights = (2 * generator.random((outputs, inputs)) - 1) * bound
        if plan.privacy and plan.hidden_sizes:
            weights = _for_noise(weights, first=depth == 0, last=depth == len(plan.hidden_sizes))
        linear = nn.Linear(inputs, outputs)
        linear.load_state_dict({"weight": torch.from_numpy(weights), "bias": torch.zeros(outputs)})
        layers += [linear, nn.ReLU(), nn.Dropout(plan.dropout)]
    return nn.Sequential(*layers[:-2])


def _for_noise(weights: np.ndarray, *, first: bool, last: bool) -> np.ndarray:
    """Reshape first weights so that a network learns the most in few and noisy steps.

    Hidden units come in opposite pairs, so it starts out linear. The first layer starts small,
    since its random part would be noise too, and so gets most of each clipped gradient.
    """
    outputs, inputs = weights.shape
    if not last:
        weights[1::2] = -weights[: outputs - 1 : 2]
    if not first:
        weights[:, 1::2] = -weights[:, : inputs - 1 : 2]
    weights *= 0.1 if first else 1 if last else 2
    return weights


class Preprocessing(BaseModel):
    """Turns rows into a model's inputs, by statistics that are pooled over all sites.

    Numbers are scaled and categories are one-hot. All are centred, so a missing value becomes 0.
    """

    mean: list[float]  # the means of the numbers and dates, then of a regression label
    scale: list[float]  # 0 marks a constant column, whose input is then always 0
    frequencies: list[list[float]]  # how common each value of each category column is
    class_counts: list[int]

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
            size, known = len(frequencies), np.flatnonzero(codes >= 0)
            features[known, count : count + size] = -np.array(frequencies, np.float32)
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


def frequencies_of(counts: np.ndarray, schema: Schema) -> list[list[float]]:
    """Return the frequency of each value in each column of categories, given their counts."""
    columns = statistics.by_category(counts, schema)
    return [(column / max(math.fsum(column), 1)).tolist() for column in columns]


def class_weights(plan: Plan, preprocessing: Preprocessing) -> Tensor | None:
    """Return the inverse of each class's frequency, or None if the plan weighs no classes."""
    counts = np.array(preprocessing.class_counts)
    if not (plan.class_weights and counts.any()):
        return None
    balanced = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    return torch.tensor(balanced, dtype=torch.float32)


def calibrated(outputs: Tensor, weights: Tensor | None) -> Tensor:
    """Turn a model's outputs into logits whose softmax estimates each class's real chance.

    Training with a weight for each class multiplies the model's odds of each class by that weight.
    The stored model keeps this shift, and its largest output is the predicted class. Whatever is
    shown as a probability must first go through this function.
    """
    return outputs if weights is None else outputs - weights.to(outputs).log()
