"""From charges to epsilon, by Opacus's Rényi accountant."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
from opacus.accountants.analysis import rdp

from mpcfed.errors import InputError
from mpcfed.learning.privacy.settings import Charge

_ORDERS = [1.1, 1.25, 1.5, 1.75, 2, 2.25, 2.5, 2.75, 3, 3.5, 4, 4.5, 5, 5.5, *range(6, 16)]
_ORDERS += [*range(16, 32, 2), *range(32, 64, 4), *range(64, 128, 16), 128, 192, 256, 384, 512]


def epsilon_of(charges: Iterable[Charge], delta: float) -> float:
    divergence = sum(charge.steps * _divergence(charge.noise, charge.rate) for charge in charges)
    if not np.any(divergence):
        return 0.0
    with warnings.catch_warnings(action="ignore"):  # that another order might give a lower bound
        return max(
            0.0, float(rdp.get_privacy_spent(orders=_ORDERS, rdp=divergence, delta=delta)[0])
        )


def calibrate(cost: Callable[[float], float], target: float) -> float:
    """The least noise multiplier whose cost meets the target, in steps of a percent.

    It is rounded, so that sites whose arithmetic differs in the last bits still agree on it.
    """

    def multiplier(step: int) -> float:
        return float(f"{math.pow(1.01, step):.4g}")

    low, high = -200, 1200
    if cost(multiplier(high)) > target:
        raise InputError(f"no noise meets epsilon = {target:g}: the statistics alone cost more")
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if cost(multiplier(middle)) <= target else (middle, high)
    return multiplier(high)


@lru_cache(maxsize=1024)
def _divergence(noise: float, rate: float) -> np.ndarray:
    return np.asarray(rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS))
