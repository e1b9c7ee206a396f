"""The public value from which a private or a checked average measures each site's change."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.errors import InputError
from mpcfed.jobs.values import as_arrays, describe, flatten
from mpcfed.protocol.messages import differences
from mpcfed.protocol.state import Arrays


def start_of(start: Any, items: Mapping[str, Any], sent: Arrays) -> dict[str, Array]:
    """Return the start of each array that is `sent` for a value with these leaves.

    It refuses a start that cannot be this value's. The arrays that stand for ties are empty.
    """
    given = _checked(start, items)
    return {name: given.get(name, array) for name, array in sent.items()}


def _checked(start: Any, items: Mapping[str, Any]) -> dict[str, Array]:
    own, layout = as_arrays(items)
    if isinstance(start, Real) and start == 0:
        return {name: np.zeros(array.shape, array.dtype) for name, array in own.items()}
    origin, origin_layout = flatten(start)
    if layout != origin_layout:
        changed = differences(describe(layout), describe(origin_layout))
        raise InputError(f"the start (there) is not like the value (here): {changed}")
    if any(np.may_share_memory(own[name], origin[name]) for name in own):
        raise InputError(
            "the start shares its memory with the value, so training has changed it too. Take it"
            " with copy.deepcopy(model.state_dict()) before the round"
        )
    if not all(np.isfinite(array).all() for array in origin.values()):
        raise InputError("the start of an average must be finite")
    return origin
