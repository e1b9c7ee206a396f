"""One round's work on a site's own rows, as a strategy sees it, and the optimizers that it uses.

The optimizers equal torch.optim's with its defaults, and each round starts them afresh. They are
written out because torch.optim takes seconds to import and slows small steps.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from mpcfed.errors import InputError
from mpcfed.learning.local.batches import rows_in
from mpcfed.learning.local.workload import Gradients, Workload
from mpcfed.learning.models.weights import change_since, read_arrays, trainable
from mpcfed.learning.plans.plan import Plan
from mpcfed.protocol.state import Arrays

Optimizer = Callable[[Tensor], object]  # moves one parameter, given its gradient
_EPSILON = 1e-8


class LocalWork:
    """Implements `SiteWork`. The model must hold the shared weights when this is made."""

    def __init__(
        self, plan: Plan, workload: Workload, gradients: Iterable[Gradients], memory: Arrays
    ) -> None:
        self._plan, self._workload, self._gradients = plan, workload, gradients
        self._parameters = {n: each.detach() for n, each in trainable(workload.model).items()}
        self.lr = plan.lr
        self.weights = read_arrays(self._parameters)
        self.memory = memory
        self.own: Arrays = {}
        self.steps = 0

    def train(self, pull: float = 0, shift: Arrays | None = None) -> Arrays:
        parameters = list(self._parameters.values())
        optimizers = [OPTIMIZERS[self._plan.optimizer](each, self.lr) for each in parameters]
        offsets = self._offsets(pull, shift or {}) if pull or shift else []
        for gradients in self._gradients:
            self.steps += 1
            for place, (optimizer, gradient) in enumerate(zip(optimizers, gradients, strict=True)):
                if offsets:
                    correction = offsets[place].add(parameters[place], alpha=pull)
                    gradient = correction.add_(0 if gradient is None else gradient)
                if gradient is not None:
                    optimizer(gradient)
        return change_since(self.weights, read_arrays(self._parameters))

    def gradient(self) -> Arrays:
        if self._plan.privacy and self._plan.privacy.mode == "local":
            raise InputError("an exact gradient has no noise, so the local mode cannot release it")
        differentiate, rows = self._workload.differentiator(), 0
        totals = {name: np.zeros_like(weights) for name, weights in self.weights.items()}
        for inputs, targets in self._workload.epoch():
            rows += rows_in(targets)
            for total, each in zip(totals.values(), differentiate(inputs, targets), strict=True):
                if each is not None:
                    torch.from_numpy(total).add_(each.cpu(), alpha=rows_in(targets))
        return {name: total / max(rows, 1) for name, total in totals.items()}

    def _offsets(self, pull: float, shift: Arrays) -> list[Tensor]:
        """Return the part of each gradient's correction that is the same in every step."""
        return [
            torch.as_tensor(shift.get(name, 0) - pull * self.weights[name]).to(parameter)
            for name, parameter in self._parameters.items()
        ]


def sgd(parameter: Tensor, lr: float) -> Optimizer:
    return lambda gradient: parameter.sub_(gradient, alpha=lr)


def rmsprop(parameter: Tensor, lr: float) -> Optimizer:
    square = _zeros(parameter)

    def step(gradient: Tensor) -> None:
        gradient = gradient.to_dense()
        parameter.addcdiv_(gradient, _root_mean_square(square, gradient, 0.99, 1), value=-lr)

    return step


def adam(parameter: Tensor, lr: float) -> Optimizer:
    mean, square, steps = _zeros(parameter), _zeros(parameter), 0

    def step(gradient: Tensor) -> None:
        nonlocal steps
        steps += 1
        gradient = gradient.to_dense().to(mean.dtype)
        mean.lerp_(gradient, 0.1)
        unbias = math.sqrt(1 - 0.999**steps)
        root = _root_mean_square(square, gradient, 0.999, unbias)
        parameter.addcdiv_(mean, root, value=-lr * unbias / (1 - 0.9**steps))

    return step


OPTIMIZERS = {"sgd": sgd, "rmsprop": rmsprop, "adam": adam}


def _root_mean_square(square: Tensor, gradient: Tensor, decay: float, scale: float) -> Tensor:
    """Update the running mean of squared gradients, and return its root plus epsilon."""
    square.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)
    return square.sqrt().add_(_EPSILON * scale)


def _zeros(parameter: Tensor) -> Tensor:
    """Return zeros of at least float32, since in half precision small squares would vanish."""
    return torch.zeros_like(parameter, dtype=torch.promote_types(parameter.dtype, torch.float32))
