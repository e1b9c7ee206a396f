"""Works out epsilon from a ledger's charges, with Opacus's Rényi accountant."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from opacus.accountants.analysis import rdp

from mpcfed.errors import InputError
from mpcfed.privacy.ledger import Charge

_WHOLE_ORDERS = (
    *range(2, 16),
    *range(16, 32, 2),
    *range(32, 64, 4),
    64,
    80,
    96,
    128,
    192,
    256,
    512,
)
_FRACTIONAL_ORDERS = (1.1, 1.25, 1.5, 1.75, 2.25, 2.5, 2.75, 3.5, 4.5)


def epsilon_of(charges: Sequence[Charge], delta: float) -> float:
    """Return the epsilon that these charges add up to, at this delta.

    Every Rényi order gives a valid bound. The fractional orders are slow and help only when epsilon
    is large, so they are tried only then.
    """
    if not charges:
        return 0.0
    epsilon, order = _best_bound(charges, delta, _WHOLE_ORDERS)
    if order < 5:
        return min(epsilon, _best_bound(charges, delta, _FRACTIONAL_ORDERS)[0])
    return epsilon


def calibrate(cost: Callable[[float], float], target: float) -> float:
    """Return the least noise multiplier whose cost meets the target, in steps of one percent.

    It is rounded, so that sites whose arithmetic differs in the last bits still agree on it.
    """

    def multiplier(step: int) -> float:
        return float(f"{math.pow(1.01, step):.4g}")

    def meets_target(step: int) -> bool:
        return cost(multiplier(step)) <= target

    steps = range(-199, 1201)
    if not meets_target(steps[-1]):
        raise InputError(
            f"no noise meets epsilon = {target:g}: either the statistics alone cost more, or delta"
            " is too small, or the rounds are too many"
        )
    return multiplier(steps[bisect_left(steps, True, key=meets_target)])


def _best_bound(
    charges: Sequence[Charge], delta: float, orders: tuple[float, ...]
) -> tuple[float, float]:
    divergence = sum(each.steps * _divergence(each.noise, each.rate, orders) for each in charges)
    with warnings.catch_warnings(action="ignore"):  # that another order might give a lower bound
        epsilon, order = rdp.get_privacy_spent(orders=orders, rdp=divergence, delta=delta)
    return max(0.0, float(epsilon)), order


@lru_cache(maxsize=1024)
def _divergence(noise: float, rate: float, orders: tuple[float, ...]) -> np.ndarray:
    return np.asarray(rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=orders))
