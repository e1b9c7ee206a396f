"""Makes a factory's seeded first weights the same on every processor.

Torch's `uniform_` and `normal_` round differently in the kernels of different vector units, so
sites would build models that differ in their last bits. These draws are no secret.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

_torch_uniform = Tensor.uniform_


@contextmanager
def portable_draws() -> Iterator[None]:
    """Replaces the draws on which `torch.nn.init` and `torch.randn` rest, while it is entered."""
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
