"""Callers' values as named NumPy arrays, and back.

A value is an array, a tensor or a number, or lists, tuples and mappings of values. An array that
stands directly in a mapping has its key as its name. Any other is named by the way to it, as in
`(value)["encoder"][0]`, where `{0}` would stand for a mapping's integer key.
"""

import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.errors import InputError, RangeError
from mpcfed.protocol.state import Arrays

LONE = "(value)"  # the name of a value that is a single array
RESERVED = "(mpcfed "  # no key may begin so, which leaves such names for notes in a state
PROGRAM_NOTE = f"{RESERVED}program)"  # the array that marks a result as that of a program
MAX_NESTING = 32
_NUMBERS = int, float, np.number, np.bool_
_BYTES = bytes, bytearray, memoryview
_STEP = re.compile(r'\[("(?:[^"\\]|\\.)*")\]|\[(\d+)\]|\{(-?\d+)\}')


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
    """Return the arrays and their layout, in order of name. They may share the value's memory."""
    return as_arrays(leaves(value))


def as_arrays(items: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, Entry]]:
    """Do as `flatten`, for leaves that already have their names."""
    names = sorted(name for name, item in items.items() if not is_text(item))
    arrays, layout = {}, {}
    for name in names or items:  # a value that is nothing but text is refused
        arrays[name], dtype = _as_array(name, items[name])
        layout[name] = Entry(dtype, arrays[name].shape)
    return arrays, layout


def layout_of(items: Mapping[str, Any]) -> dict[str, Entry]:
    """Return the layout of a value's leaves, without fetching any tensor from its device."""
    tensors = {name: item for name, item in items.items() if is_tensor(item)}
    rest = {n: item for n, item in items.items() if n not in tensors and not is_text(item)}
    layout = {name: Entry(_name_of(t.dtype), tuple(t.shape)) for name, t in tensors.items()}
    return layout | as_arrays(rest)[1]


def unflatten(arrays: Arrays, like: Any) -> Any:
    """Return the arrays in the form of `like`, with its types, its devices and its text."""
    return map_leaves(
        lambda name, item: item if is_text(item) else _as_given(name, arrays[name], item), like
    )


def nest(arrays: Arrays) -> Any:
    """Return the arrays in the lists and dicts that their names describe."""
    root: dict[Any, Any] = {}
    for name, array in arrays.items():
        steps = _STEP.findall(name) if name.startswith(LONE) else [(json.dumps(name), "", "")]
        parent: Any = root
        place: Any = LONE
        for text, position, number in steps:
            if isinstance(parent, dict):
                parent.setdefault(place, None)
            if parent[place] is None:
                parent[place] = [] if position else {}
            parent, place = parent[place], json.loads(text or position or number)
            if position:
                parent += [None] * (place + 1 - len(parent))
        parent[place] = array
    return root.get(LONE, {})


def leaves(value: Any) -> dict[str, Any]:
    """Return by name the parts of a value that are not lists, tuples or mappings of others."""
    found: dict[str, Any] = {}
    map_leaves(found.__setitem__, value)
    return found


def map_leaves(function: Callable[[str, Any], Any], value: Any) -> Any:
    """Return a value of the same form, with `function(name, leaf)` in place of each leaf."""
    return _walk(function, value, LONE, 0)


def copy_together(arrays: Arrays) -> dict[str, Array]:
    """Copy the arrays into one block, which the system takes back as a whole once it is freed."""
    ends = np.cumsum([0, *(-(-array.nbytes // 64) * 64 for array in arrays.values())]).tolist()
    block, copies = np.empty(ends[-1], np.uint8), {}
    for (name, array), start in zip(arrays.items(), ends, strict=False):
        copies[name] = np.ndarray(array.shape, array.dtype, block, start)
        np.copyto(copies[name], array)
    return copies


def describe(layout: Layout) -> dict[str, str]:
    return {name: f"{dtype}{list(shape)}" for name, (dtype, shape) in layout.items()}


def labels(items: Mapping[str, Any]) -> list[Any]:
    """Return the axes of the labelled pandas tables among the leaves, which `flatten` leaves out.

    They never leave a site: the labels of a count, and their order, tell of its rows.
    """
    pandas = sys.modules.get("pandas")  # whoever has such a table has imported it
    kinds = (pandas.Series, pandas.DataFrame) if pandas else ()
    tables = [items[name].axes for name in sorted(items) if isinstance(items[name], kinds)]
    return [
        axis
        for axes in tables
        if not all(np.array_equal(each, np.arange(len(each))) for each in axes)
        for axis in axes
    ]


def is_text(item: object) -> bool:
    """Return whether a leaf is text or None. Those are not added up, and stay at their site."""
    return item is None or isinstance(item, str)


def is_tensor(item: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    return torch is not None and isinstance(item, torch.Tensor)


def _walk(
    function: Callable[[str, Any], Any], item: Any, name: str, depth: int, key: object = None
) -> Any:
    # As an inner function it would refer to itself, and keep whole models in memory as garbage.
    if not _is_container(item):
        return function(key if depth == 1 and isinstance(key, str) else name, item)
    if depth >= MAX_NESTING:
        raise InputError(f"a value may be nested at most {MAX_NESTING} deep")
    if isinstance(item, Mapping):
        return {k: _walk(function, v, name + _step_to(k), depth + 1, k) for k, v in item.items()}
    parts = [_walk(function, part, f"{name}[{n}]", depth + 1) for n, part in enumerate(item)]
    if isinstance(item, list):
        return parts
    return item._make(parts) if hasattr(item, "_make") else tuple(parts)


def _is_container(item: object) -> bool:
    if isinstance(item, (list, tuple)):
        return hasattr(item, "_make") or _shape_of_numbers(item) is None
    return isinstance(item, Mapping)


def _shape_of_numbers(items: Any, depth: int = 0) -> tuple[int, ...] | None:
    """Return the shape of lists of plain numbers that make up one array, and otherwise None."""
    kinds = set(map(type, items))
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return (len(items),)
    if not kinds <= {list, tuple} or depth >= MAX_NESTING:
        return None
    shape = _shape_of_numbers(items[0], depth + 1)
    if shape is None or any(_shape_of_numbers(row, depth + 1) != shape for row in items[1:]):
        return None
    return len(items), *shape


def _step_to(key: object) -> str:
    if not (isinstance(key, str) and key):
        if isinstance(key, int | np.integer):
            return f"{{{int(key)}}}"
        raise InputError("the keys of a mapping of values must be non-empty strings or integers")
    # With the first, safetensors would write a state that it cannot read back.
    if key == "__metadata__" or key.startswith((LONE, RESERVED)):
        raise InputError(f"a value cannot be named {key!r}")
    return f"[{json.encoder.encode_basestring(key)}]"


def _as_array(name: str, item: Any) -> tuple[Array, str]:
    if isinstance(item, _BYTES):
        raise InputError(
            f"{name!r} is bytes, such as a saved model, and adding them up would make nonsense of"
            " them. Only arrays of numbers can be added up or averaged"
        )
    try:
        if is_tensor(item):
            dtype = _name_of(item.dtype)
            array = (item.float() if dtype == "bfloat16" else item).numpy(force=True)
        else:
            array = np.asarray(item)
            dtype = _name_of(array.dtype)
        usable = array.dtype.kind in "biuf" and array.itemsize <= 8 and not np.ma.is_masked(item)
    except TypeError, ValueError, RuntimeError:
        usable = False
    if not usable:
        hint = ". Pass a model's `state_dict()`" if hasattr(item, "state_dict") else ""
        raise InputError(
            f"{name!r}, of type {type(item).__name__}, is not a dense array or tensor of real"
            f" numbers of up to 64 bits{hint}"
        )
    return array, dtype


@cache  # NumPy takes longer over the name than over a short array
def _name_of(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def _as_given(name: str, array: Array, like: Any) -> Any:
    if type(like) in (bool, int, float):
        return array.item()
    if not is_tensor(like):
        return array if isinstance(like, np.ndarray) or array.ndim else array[()]
    tensor = sys.modules["torch"].from_numpy(array).to(like.device, like.dtype)
    if tensor.element_size() < array.itemsize and not tensor.isfinite().all():
        raise RangeError(f"{name!r}: the result overflows {like.dtype}")
    return tensor
