"""The built-in models."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from mpcfed.errors import InputError
from mpcfed.learning.plan import Plan
from mpcfed.learning.preprocessing import feature_count
from mpcfed.tables.schema import Schema


def build_model(plan: Plan, schema: Schema) -> nn.Sequential:
    """Linear, ReLU and Dropout for each hidden layer, then Linear with an output for each class."""
    sizes = [feature_count(schema), *plan.hidden_sizes, len(schema.classes) or 1]
    if not sizes[0]:
        raise InputError("the schema has no column to learn from")
    # Unlike torch's, these draws have the same bits on every machine. They are no secret.
    generator = np.random.default_rng(plan.seed)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        linear = nn.Linear(inputs, outputs)
        # He's bound keeps the signal's size through ReLUs; a linear model is best begun at zero.
        bound = np.sqrt(6 / inputs) if plan.hidden_sizes else 0
        weights = (2 * generator.random((outputs, inputs)) - 1) * bound
        linear.load_state_dict({"weight": torch.from_numpy(weights), "bias": torch.zeros(outputs)})
        layers += [linear, nn.ReLU(), nn.Dropout(plan.dropout)]
    return nn.Sequential(*layers[:-2])
