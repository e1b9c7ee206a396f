"""The built-in models: their layers, and the weights of their classes."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from mpcfed.errors import InputError
from mpcfed.learning.plans.plan import Plan, layer_sizes
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Schema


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
