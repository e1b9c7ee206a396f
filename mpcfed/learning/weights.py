"""The part of a model that the sites share."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from mpcfed.errors import InputError
from mpcfed.federation.values import flatten
from mpcfed.protocol.state import Arrays, digest_arrays


class SharedWeights:
    """A model's trainable parameters and its buffers, with tied ones counted once.

    Between rounds, half-precision tensors are kept as float32, so that small steps add up.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        first_names: dict[int, str] = {}
        for name, tensor in model.state_dict(keep_vars=True).items():
            if not isinstance(tensor, torch.Tensor):
                raise InputError(f"{name!r} in the model's state is not a tensor")
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter):
                first_names.setdefault(id(tensor), name)
        self._names = list(first_names.values())

    def read(self) -> dict[str, np.ndarray]:
        arrays, _ = flatten(self._tensors())
        return {
            n: a.astype(np.float32 if a.dtype == np.float16 else a.dtype) for n, a in arrays.items()
        }

    def write(self, arrays: Arrays) -> None:
        with torch.no_grad():
            for name, tensor in self._tensors().items():
                tensor.copy_(torch.from_numpy(arrays[name]))

    def _tensors(self) -> dict[str, torch.Tensor]:
        state = self._model.state_dict(keep_vars=True)  # afresh: a module may replace a buffer
        return {name: state[name] for name in self._names}


def model_digest(state_dict: Mapping[str, torch.Tensor]) -> str:
    return digest_arrays(flatten(state_dict)[0]).hex()
