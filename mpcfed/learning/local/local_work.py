"""One round's work on a site's own rows, as a strategy sees it."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mpcfed.errors import InputError
from mpcfed.learning.local.gradients import Gradients, trainable
from mpcfed.learning.local.optimizers import OPTIMIZERS
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.models.weights import change_since, read_arrays
from mpcfed.learning.plans.plan import Plan
from mpcfed.protocol.state import Arrays


class LocalWork:
    """Does what `SiteWork` describes. It is made with the shared weights in the model."""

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
            if offsets:
                gradients = [
                    offset.add(parameter, alpha=pull).add_(0 if gradient is None else gradient)
                    for gradient, parameter, offset in zip(
                        gradients, parameters, offsets, strict=True
                    )
                ]
            for optimizer, gradient in zip(optimizers, gradients, strict=True):
                if gradient is not None:
                    optimizer(gradient)
        return change_since(self.weights, read_arrays(self._parameters))

    def gradient(self) -> Arrays:
        if self._plan.privacy and self._plan.privacy.mode == "local":
            raise InputError("an exact gradient has no noise, so the local mode cannot release it")
        differentiate, rows = self._workload.differentiator(), 0
        totals = {name: np.zeros_like(weights) for name, weights in self.weights.items()}
        for inputs, targets in self._workload.epoch():
            rows += len(targets)
            for total, each in zip(totals.values(), differentiate(inputs, targets), strict=True):
                if each is not None:
                    torch.from_numpy(total).add_(each.cpu(), alpha=len(targets))
        return {name: total / rows for name, total in totals.items()}

    def _offsets(self, pull: float, shift: Arrays) -> list[Tensor]:
        return [
            torch.as_tensor(shift.get(name, 0) - pull * self.weights[name]).to(parameter)
            for name, parameter in self._parameters.items()
        ]
