"""Works out epsilon from a ledger's charges, for data that differ by one added or removed row."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, log_ndtr

from mpcfed.errors import InputError
from mpcfed.privacy.ledger import Charge
from mpcfed.privacy.loss_distribution import composed_epsilon

_ORDERS = np.array([*range(2, 16), *range(16, 32, 2), *range(32, 64, 4), 64, 80, 96, 128, 256, 512])
_MARGIN = 1 + 1e-9  # for the rounding of floating point


def epsilon_of(charges: Sequence[Charge], delta: float) -> float:
    """Return the epsilon that these charges add up to, at this delta. It is never too low.

    Without sampling it is exact. With sampling it comes from privacy loss distributions, or from
    the Rényi bound if that is smaller, as at a tiny delta or after many millions of steps.
    """
    steps: dict[tuple[float, float], int] = {}
    for noise, rate, count in charges:
        if count:  # the latest kind goes last, so that the work on the others can be used again
            steps[noise, rate] = steps.pop((noise, rate), 0) + count
    sampled = [Charge(noise, rate, count) for (noise, rate), count in steps.items() if rate < 1]
    # Steps on all the rows add up to one such step, in which a row moves the mean by `shift`.
    shift = math.sqrt(math.fsum(n / noise**2 for (noise, rate), n in steps.items() if rate == 1))
    if not sampled:
        return _gaussian_epsilon(shift, delta) * _MARGIN if shift else 0.0
    if shift:
        is_latest = next(reversed(steps))[1] == 1
        sampled.insert(len(sampled) if is_latest else 0, Charge(1 / shift, 1, 1))
    return _sampled_epsilon(tuple(sampled), delta) * _MARGIN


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


def _gaussian_epsilon(shift: float, delta: float) -> float:
    """Solve the exact curve of the Gaussian mechanism (Balle and Wang, 2018) from above."""

    def meets_delta(epsilon: float) -> bool:
        with_row, without = log_ndtr(np.array([shift, -shift]) / 2 - epsilon / shift)
        return bool(math.exp(with_row) * -math.expm1(epsilon + without - with_row) <= delta)

    # It is never 0, so that every charge shows.
    unit = shift * (shift / 2 + math.sqrt(-2 * math.log(delta))) / 2**40
    return unit * bisect_left(range(2**40), True, lo=1, key=lambda n: meets_delta(n * unit))


@lru_cache(maxsize=256)
def _sampled_epsilon(charges: tuple[Charge, ...], delta: float) -> float:
    divergences = np.sum([n * _divergences(noise, rate) for noise, rate, n in charges], axis=0)
    # The grid is fine beside one step's deviation, as far as its length allows.
    deviation = math.sqrt(divergences[0] / sum(each.steps for each in charges))
    width = _renyi_epsilon(divergences, 1e-9)
    spacing = max(min(deviation / 8, width / 2**9), width / 2**16)
    # A power of two seldom changes from one round to the next.
    tight = composed_epsilon(charges, delta, 2.0 ** math.floor(math.log2(spacing)))
    return min(tight, _renyi_epsilon(divergences, delta))


def _renyi_epsilon(divergences: np.ndarray, delta: float) -> float:
    """Return the best bound of any order, by the conversion of Balle and others (2020)."""
    slack = np.log1p(-1 / _ORDERS) - (math.log(delta) + np.log(_ORDERS)) / (_ORDERS - 1)
    return max(0.0, float((divergences + slack).min()))


@lru_cache(maxsize=4096)
def _divergences(noise: float, rate: float) -> np.ndarray:
    """Return one step's Rényi divergence of each order (Mironov, Talwar and Zhang, 2019)."""
    if rate == 1:
        return np.asarray(_ORDERS / (2 * noise**2))
    # The moment of order n is a binomial mean of exp(k (k - 1) / 2s²). Its excess over 1 is
    # summed, which keeps the digits of a tiny divergence.
    n, k = np.repeat(_ORDERS, _ORDERS - 1), np.concatenate([np.arange(2, n + 1) for n in _ORDERS])
    exponents = k * (k - 1) / (2 * noise**2)
    terms = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    terms += k * math.log(rate) + (n - k) * math.log1p(-rate)
    terms += exponents + np.log(-np.expm1(-exponents))
    excess = np.logaddexp.reduceat(terms, np.flatnonzero(k == 2))
    return np.asarray(np.logaddexp(0, excess) / (_ORDERS - 1))
