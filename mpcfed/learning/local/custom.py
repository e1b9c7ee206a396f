"""A site's own PyTorch model and data, from the factory that its site.toml names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from mpcfed.errors import InputError
from mpcfed.federation.factories import import_factory
from mpcfed.learning.local.batches import Batch, collate, default_loss
from mpcfed.learning.local.workload import Loss, Workload
from mpcfed.learning.plans.plan import Plan

_torch_uniform = Tensor.uniform_


@dataclass(frozen=True)
class Context:
    """What a factory is told about its site.

    The factory is called with torch's generator seeded alike at every site.
    """

    name: str
    index: int
    sites: int
    folder: Path
    data: Path | None  # `data` in site.toml


@dataclass(frozen=True, repr=False)
class Custom:
    """What a factory returns. The datasets yield (input, target) pairs, or dicts with `labels`.

    `loss` gives the mean over a batch. With `classes`, the outputs are logits and the targets class
    indices, and accuracy and AUC are pooled too; `classes=0` pools the errors of a regression.
    """

    model: nn.Module
    training: Dataset[Any]
    held_out: Dataset[Any] | None = None
    loss: Loss = default_loss
    classes: int | None = None


class CustomWorkload(Workload):
    """The model and the datasets that a site's own factory returns."""

    def __init__(self, factory: str, context: Context, plan: Plan, device: torch.device) -> None:
        make = import_factory(factory, context.folder)
        torch.manual_seed(plan.seed)
        custom = make(context)
        if not isinstance(custom, Custom):
            raise InputError(f"{factory} must return an mpcfed.Custom")
        needs_rows = context.index < context.sites  # a holder without data comes after the sites
        if not hasattr(custom.training, "__len__") or (needs_rows and not len(custom.training)):
            raise InputError(f"the training data of {factory} must have a length, and not be empty")
        self._custom, self.batch_size, self._device = custom, plan.batch_size, device
        self.model = custom.model.to(device)
        self.classes, self.rows = custom.classes, len(custom.training)
        self.loss = custom.loss.to(device) if isinstance(custom.loss, nn.Module) else custom.loss

    def epoch(self) -> Iterator[Batch]:
        # BatchNorm cannot train on a last batch of one row. Each shuffle leaves out another.
        lone_row = self.rows > self.batch_size > 1 and self.rows % self.batch_size == 1
        return self._batches(self._custom.training, shuffle=True, drop_last=lone_row)

    def examples(self, indices: torch.Tensor) -> Batch:
        return self._collate([self._custom.training[i] for i in indices.tolist()])

    def held_out(self) -> Iterator[Batch]:
        return iter(()) if self._custom.held_out is None else self._batches(self._custom.held_out)

    def _batches(
        self, data: Dataset[Any], *, shuffle: bool = False, drop_last: bool = False
    ) -> Iterator[Batch]:
        size, stack = self.batch_size, self._collate
        return iter(DataLoader(data, size, shuffle, collate_fn=stack, drop_last=drop_last))

    def _collate(self, examples: list[Any]) -> Batch:
        inputs, targets = collate(examples, self.model, lambda tensor: tensor.to(self._device))
        if self.classes is not None and not isinstance(targets, Tensor):
            raise InputError("with a target of several parts, leave `classes` out of mpcfed.Custom")
        return inputs, targets


@contextmanager
def portable_draws() -> Iterator[None]:
    """Make a factory's seeded first weights the same on every processor.

    Torch's `uniform_` and `normal_` round differently in the kernels of different vector units, so
    sites would build models that differ in their last bits. While this context is entered, it
    replaces the draws on which `torch.nn.init` and `torch.randn` rest. They are no secret.
    """
    with patch.multiple(Tensor, uniform_=_uniform, normal_=_normal), patch("torch.randn", _randn):
        yield


def _uniform(tensor: Tensor, low: float = 0, to: float = 1, **options: Any) -> Tensor:
    # From 0 to 1 the draw is exact. Two operations round twice, where a kernel may fuse them.
    low = options.pop("from", low)
    return _torch_uniform(tensor, **options).mul_(to - low).add_(low)


def _normal(
    tensor: Tensor, mean: float = 0, std: float = 1, *, generator: torch.Generator | None = None
) -> Tensor:
    if tensor.is_meta:  # which has no values
        return tensor
    device = generator.device if generator else "cpu"
    seed = int(torch.randint(2**62, (), generator=generator, device=device))
    target = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    draws = np.random.default_rng(seed).standard_normal(target.shape, np.float32)
    target.copy_(torch.as_tensor(draws)).mul_(std * (0.5**0.5 if tensor.is_complex() else 1))
    return tensor.add_(mean)


def _randn(*size: Any, generator: torch.Generator | None = None, **options: Any) -> Tensor:
    tensor = torch.empty(*size, **options)
    with torch.no_grad():
        return _normal(tensor, generator=generator)
