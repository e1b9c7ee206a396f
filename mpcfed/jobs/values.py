"""Callers' values (an array, a tensor or a mapping of them) as named NumPy arrays, and back."""

import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.errors import InputError, RangeError
from mpcfed.protocol.state import Arrays

LONE = "(value)"  # the name of a value that is not a mapping
PROGRAM_NOTE = "(mpcfed program)"  # the array that marks a state as the result of a program


class Entry(NamedTuple):
    """bfloat16, which NumPy lacks, is held in float32 arrays."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.dtype == "bfloat16" else self.dtype)


Layout = Mapping[str, Entry]


def flatten(value: Any) -> tuple[dict[str, Array], dict[str, Entry]]:
    """The arrays and their layout, in order of name. They may share memory with the value."""
    items = value if isinstance(value, Mapping) else {LONE: value}
    if not all(isinstance(name, str) and name for name in items):
        raise InputError("the keys of a mapping of values must be non-empty strings")
    if "__metadata__" in items:  # safetensors would write a state that it cannot read back
        raise InputError("a value cannot be named '__metadata__'")
    arrays, layout = {}, {}
    for name in sorted(items):
        arrays[name], dtype = _as_array(name, items[name])
        layout[name] = Entry(dtype, arrays[name].shape)
    return arrays, layout


def unflatten(arrays: Arrays, like: Any) -> Any:
    """The arrays in the form of `like`: its keys and their order, its types and its devices."""
    if isinstance(like, Mapping):
        return {name: _as_given(name, arrays[name], item) for name, item in like.items()}
    return _as_given(LONE, arrays[LONE], like)


def describe(layout: Layout) -> dict[str, str]:
    return {name: f"{dtype}{list(shape)}" for name, (dtype, shape) in layout.items()}


def labels(value: Any) -> list[Any]:
    """Return the axes of the labelled pandas tables in a value, which `flatten` leaves out.

    They never leave a site: the labels of a count, and their order, tell of its rows.
    """
    pandas = sys.modules.get("pandas")  # whoever has such a table has imported it
    if pandas is None:
        return []
    if isinstance(value, pandas.Series | pandas.DataFrame):
        are_positions = all(axis.equals(pandas.RangeIndex(len(axis))) for axis in value.axes)
        return [] if are_positions else list(value.axes)
    if isinstance(value, Mapping):
        value = [value[name] for name in sorted(value)]
    if not isinstance(value, list | tuple):
        return []
    return [axis for part in value if not isinstance(part, int | float) for axis in labels(part)]


def _is_tensor(item: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    return torch is not None and isinstance(item, torch.Tensor)


def _as_array(name: str, item: Any) -> tuple[Array, str]:
    try:
        if _is_tensor(item):
            dtype = str(item.dtype).removeprefix("torch.")
            array = (item.float() if dtype == "bfloat16" else item).numpy(force=True)
        else:
            array = np.asarray(item)
            dtype = array.dtype.name
        usable = array.dtype.kind in "biuf" and array.itemsize <= 8 and not np.ma.is_masked(item)
    except TypeError, ValueError, RuntimeError:
        usable = False
    if not usable:
        raise InputError(
            f"{name!r} is not a dense array or tensor of real numbers of up to 64 bits"
        )
    return array, dtype


def _as_given(name: str, array: Array, like: Any) -> Any:
    if not _is_tensor(like):
        return array if isinstance(like, np.ndarray) or array.ndim else array[()]
    tensor = sys.modules["torch"].from_numpy(array).to(like.device, like.dtype)
    if tensor.element_size() < array.itemsize and not tensor.isfinite().all():
        raise RangeError(f"{name!r}: the result overflows {like.dtype}")
    return tensor
