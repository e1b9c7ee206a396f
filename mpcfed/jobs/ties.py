"""Tied weights are one tensor under several names. An average sends them once.

Each further name becomes an empty array whose own name says what it is tied to. The sites thus
compare their ties along with their shapes, and the ties are stored with the result.
"""

import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.jobs.values import RESERVED, is_tensor
from mpcfed.protocol.state import Arrays

_TIED = f"{RESERVED}tied weights) "


def tie(items: Mapping[str, Any]) -> dict[str, Any]:
    """Return the leaves of a value, with an empty array in place of each repeat of a weight.

    A state dict holds a tied weight as several tensors on the same memory. One and the same plain
    tensor under two names is no tie, since that may be so at this site alone.
    """
    first_names: dict[object, str] = {}
    tied = dict(items)
    for name in sorted(items):
        item = items[name]
        if is_tensor(item) and item.layout == sys.modules["torch"].strided and item.numel():
            memory = item.device, item.data_ptr(), item.dtype, item.shape, item.stride()
            first = first_names.setdefault(memory, name)
            is_parameter = isinstance(item, sys.modules["torch"].nn.Parameter)
            if first != name and (is_parameter or items[first] is not item):
                del tied[name]
                tied[_TIED + json.dumps([name, first])] = np.empty(0, np.float32)
    return tied


def untie(arrays: Arrays) -> dict[str, Array]:
    """Return the arrays with each tied one under all of its names."""
    ties = [json.loads(name.removeprefix(_TIED)) for name in arrays if name.startswith(_TIED)]
    own = {name: array for name, array in arrays.items() if not name.startswith(_TIED)}
    return own | {name: own[first] for name, first in ties}
