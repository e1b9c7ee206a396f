"""The part of a model that the sites share."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import nn

from mpcfed.jobs.values import flatten
from mpcfed.protocol.state import Arrays, digest_arrays


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in model.named_parameters() if each.requires_grad}


def is_frozen(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad


def tensors_in(state_dict: Mapping[str, object]) -> dict[str, torch.Tensor]:
    """Leave out a module's extra state, which is neither shared nor saved."""
    return {name: each for name, each in state_dict.items() if isinstance(each, torch.Tensor)}


def padding_rows(model: nn.Module) -> dict[str, int]:
    """Return the row of each trainable embedding that training never moves, by the weight's name.

    A weight that another layer uses too has no such row.
    """
    uses = Counter(id(each) for part in model.modules() for each in part.parameters(recurse=False))
    rows = {
        module.weight: module.padding_idx
        for module in model.modules()
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and uses[id(module.weight)] == 1
    }
    found = {name: rows.get(each) for name, each in trainable(model).items()}
    return {name: row for name, row in found.items() if row is not None}


class SharedWeights:
    """A model's trainable parameters and its buffers, with tied ones counted once.

    Between rounds, half-precision tensors are kept as float32, so that small steps add up.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        first_names: dict[int, str] = {}
        for name, tensor in tensors_in(model.state_dict(keep_vars=True)).items():
            if not is_frozen(tensor):
                first_names.setdefault(id(tensor), name)
        self._names = list(first_names.values())

    def read(self, but_for: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Return copies of the shared tensors, except for those named in `but_for`."""
        names = [name for name in self._names if name not in but_for]
        tensors = self._tensors() if names else {}
        return read_arrays({name: tensors[name] for name in names})

    def write(self, arrays: Arrays) -> None:
        with torch.no_grad():
            for name, tensor in self._tensors().items():
                tensor.copy_(torch.from_numpy(arrays[name]))

    def _tensors(self) -> dict[str, torch.Tensor]:
        state = self._model.state_dict(keep_vars=True)  # afresh: a module may replace a buffer
        return {name: state[name] for name in self._names}


def read_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Copy the tensors into arrays, in the same order. Half precision becomes float32."""
    arrays, _ = flatten(tensors)
    return {
        name: arrays[name].astype(np.float32 if each.dtype == torch.half else arrays[name].dtype)
        for name, each in tensors.items()
    }


def change_since(before: Arrays, after: Arrays) -> dict[str, np.ndarray]:
    """Return the change in each real array, and the new value of each integer one."""
    # An attention mask of -inf that stays as it is has not changed by NaN.
    return {
        name: np.subtract(new, before[name], np.zeros_like(new), where=new != before[name])
        if new.dtype.kind == "f"
        else new
        for name, new in after.items()
    }


def model_digest(state_dict: Mapping[str, object]) -> str:
    return digest_arrays(flatten(tensors_in(state_dict))[0]).hex()
