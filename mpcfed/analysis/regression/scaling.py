"""Public centres and scales for a model's columns, which open as coarsely as the arithmetic allows.

Only columns that have passed the disclosure rule come here.
"""

from typing import Any

import numpy as np

from mpcfed.analysis.regression.precision import Reals, rounded
from mpcfed.compute.balancing import Powers
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import Rule

_SIZES = 4.0 ** np.arange(-64, 64)
_FINEST_SCALE = -20  # a scale is at least this power of two times its column's size
_TAILS = 8 * 4.0 ** np.arange(4)  # in scales from the centre

SCALES = "scales"
OPENED = {
    SCALES: (
        "To scale the columns and the residuals, the sites learn the size of each to a power of"
        " four, its deviation to a power of two, its mean to the nearest such deviation, and"
        " whether enough people lie 8, 32, 128 or 512 deviations from that."
    )
}


def sizes(columns: np.ndarray, rows: int) -> Script[np.ndarray]:
    """Return powers of four, which bring each column's squares at any site to `rows` at most."""
    with np.errstate(over="ignore"):
        own = np.sqrt(np.square(columns).sum(axis=0) / rows)

    def program(exceeded: Any) -> dict[str, Any]:
        return {"size": (exceeded > 0).sum(axis=1)}

    places = (yield Ask(SCALES, program, ~(own[:, None] <= _SIZES)))["size"]
    if (places == len(_SIZES)).any():
        raise InputError(
            f"a column is beyond {_SIZES[-1]:.0e}. Give it a larger unit with --derive"
        )
    return np.asarray(_SIZES[places])


def standardise(
    columns: np.ndarray, rows: int, sites: int
) -> Script[tuple[np.ndarray, np.ndarray]]:
    """Return each column's centre, and a scale from one to two of its standard deviations."""
    size = yield from sizes(columns, rows)
    reals, small = Reals(2, sites), columns / size
    own = reals.encode(np.array([small.sum(axis=0), np.square(small).sum(axis=0)]) / rows)

    def program(total: Any) -> dict[str, Any]:
        mean, square = reals.decode(total)
        scale = Powers.above(square - mean * mean, 2 * _FINEST_SCALE, stride=2) ** 0.5
        centre = (scale**-1).times(mean, mean.bounds[1] * 2.0**-_FINEST_SCALE)
        return {"scale": scale.exponent, "centre": rounded(centre)}

    opened = yield Ask(SCALES, program, own, reals.bound)
    scales = size * 2.0 ** opened["scale"]
    return opened["centre"] * scales, scales


def tails(columns: np.ndarray, rule: Rule, persons: np.ndarray | None) -> Script[np.ndarray]:
    """Return a further scale for each column, which is above 1 if it has a long tail.

    Rounding a coefficient to the grid would otherwise move the rows in that tail too far.
    """
    own = np.stack([rule.tally_rows(np.abs(columns) >= far, persons) for far in _TAILS])

    def program(total: Any) -> dict[str, Any]:
        return {"tail": rule.some_and_enough(total).sum(axis=0)}

    return np.asarray(4.0 ** (yield Ask(SCALES, program, own))["tail"])
