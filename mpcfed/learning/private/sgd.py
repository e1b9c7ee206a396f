"""The steps of DP-SGD at one site."""

import numpy as np
import torch
from torch import Tensor

from mpcfed.learning.local.workload import TableWorkload, Workload
from mpcfed.learning.private.clipping import Clipper, LayerClipper, OpacusClipper
from mpcfed.privacy.noise import SecureRandom


class PrivateSGD:
    """Gradients are flat float32 vectors, in the order of the trainable parameters."""

    def __init__(self, workload: Workload, clip: float) -> None:
        self._workload, self._clip, self._random = workload, clip, SecureRandom()
        self._parameters = [p.detach() for p in workload.model.parameters() if p.requires_grad]
        self._sizes = [parameter.numel() for parameter in self._parameters]
        self._total = torch.zeros(sum(self._sizes), device=self._parameters[0].device)
        parts = zip(torch.split(self._total, self._sizes), self._parameters, strict=True)
        self._parts = [part.view_as(parameter) for part, parameter in parts]
        self._clipper: Clipper
        if isinstance(workload, TableWorkload) and self._total.is_cpu:
            self._clipper = LayerClipper(workload.model, self._random)
        else:
            self._clipper = OpacusClipper(workload.model, workload.loss)
        if not isinstance(workload, TableWorkload):
            for rows in 1, 2:  # so that a model that cannot be clipped fails before any charge
                batch = workload.examples(torch.zeros(rows, dtype=torch.int64))
                self._clipper.add_clipped(self._parts, *batch, clip)

    def clipped_sum(self, rate: float) -> Tensor:
        """Over a fresh Poisson sample of the rows. The next call overwrites it."""
        self._total.zero_()
        return self._add_sample(rate)

    def noised_mean(self, rate: float, noise: float, expected_rows: float) -> list[Tensor]:
        """For each parameter, until the next call. An empty sample is noised like any other."""
        normal = torch.from_numpy(self._random.normal(len(self._total), np.float32))
        torch.mul(normal.to(self._total.device), noise * self._clip, out=self._total)
        self._add_sample(rate).div_(expected_rows)
        return self._parts

    def _add_sample(self, rate: float) -> Tensor:
        sample, limit = (
            self._random.poisson_sample(self._workload.rows, rate),
            self._clipper.batch_limit,
        )
        for start in range(0, len(sample), limit):
            inputs, targets = self._workload.examples(
                torch.from_numpy(sample[start : start + limit])
            )
            self._clipper.add_clipped(self._parts, inputs, targets, self._clip)
        return self._total
