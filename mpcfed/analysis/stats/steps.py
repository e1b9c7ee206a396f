"""What the steps of a description have in common."""

from collections.abc import Iterator

import numpy as np

from mpcfed.jobs.script import MakeStep
from mpcfed.protocol.state import Arrays
from mpcfed.tables.limits import LIMITS

COUNT_BOUNDS = 0, LIMITS["rows"]
VERDICTS = "verdicts"  # the name of every opened array that says which figures are shown
_ELEMENTS_IN_A_STEP = 1_000_000  # so that a wide table needs more steps, and not more memory


def added_up(purpose: str, own: Arrays) -> MakeStep:
    """Return a step of a script that opens an exact sum."""
    return lambda turn, then: turn.exact_sum(purpose, own, then)


def batches(items: np.ndarray, elements_each: int) -> Iterator[np.ndarray]:
    """Divide items among steps, given how many elements a site deals for one of them."""
    size = max(_ELEMENTS_IN_A_STEP // elements_each, 1)
    return (items[start : start + size] for start in range(0, len(items), size))
