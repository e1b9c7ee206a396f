"""Class weights, and how to take them out of a model's probabilities again.

Training with a weight for each class multiplies the model's odds of each class by that weight.
The stored model keeps this shift, and its largest output is the predicted class. Whatever is shown
as a probability must first go through `calibrated`.
"""

import numpy as np
import torch
from torch import Tensor

from mpcfed.learning.models.preprocessing import Preprocessing
from mpcfed.learning.plans.plan import Plan


def class_weights(plan: Plan, preprocessing: Preprocessing) -> Tensor | None:
    """Returns the inverse of each class's frequency, or None if the plan weighs no classes."""
    counts = np.array(preprocessing.class_counts)
    if not (plan.class_weights and counts.any()):
        return None
    balanced = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    return torch.tensor(balanced, dtype=torch.float32)


def calibrated(outputs: Tensor, weights: Tensor | None) -> Tensor:
    """Turns a model's outputs into logits whose softmax estimates each class's real chance."""
    return outputs if weights is None else outputs - weights.to(outputs).log()
