"""Composes sampled Gaussian steps through their privacy loss distributions.

A step's output follows P = (1 - q) N(0, s²) + q N(1, s²) if the row is in the data, and
Q = N(0, s²) if it is not. The loss of an output x is log(P(x) / Q(x)), and losses add up over
steps. At any epsilon, delta is the mean of max(0, 1 - exp(epsilon - loss)) under P. The same is
done with P and Q exchanged, since a row may be added as well as removed.

Losses are put on a grid as by Doroshenko and others (2022), and added up by a Fourier transform.
Every approximation raises delta. protocols/privacy.md has the argument.
"""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from mpcfed.privacy.ledger import Charge

_TAIL = 1e-4  # the part of delta that each cut-off tail may take
_ROUNDING = 1e-14  # well above the error that one step adds to a Fourier coefficient
_TILTS = 2.0 ** np.arange(-8, 14)  # the exponents that Chernoff's bound is tried with
_MOST_POINTS = 1 << 21


class LossGrid(NamedTuple):
    """How the steps of one composition are made discrete."""

    spacing: float
    deviations: int  # outputs are followed this far into the noise's tails
    is_exchanged: bool  # whether P and Q have changed places


class StepLosses(NamedTuple):
    """One step's distribution. The loss `(first + i) * spacing` has the chance `chances[i]`."""

    first: int
    chances: np.ndarray
    infinite: float  # the chance of a loss beyond the last point


def composed_epsilon(charges: tuple[Charge, ...], delta: float, spacing: float) -> float:
    """Return an upper bound of epsilon, or infinity if this method cannot give one.

    The work on all charges but the last is remembered, so put the one that grows there.
    """
    tail = _TAIL * delta / sum(charge.steps for charge in charges)
    if tail < _TAIL * _ROUNDING:
        return math.inf
    grids = (LossGrid(spacing, math.ceil(-ndtri(tail)), each) for each in (False, True))
    return max(_one_direction(charges, delta, grid) for grid in grids)


def _one_direction(charges: tuple[Charge, ...], delta: float, grid: LossGrid) -> float:
    parts = charges[:-1], charges[-1:]
    # By Chernoff's bound, the total loss passes each end of the window with at most this chance.
    beyond = _TAIL * delta
    moments, infinite = zip(*(_tails(part, grid) for part in parts), strict=True)
    ends = ((sum(moments) - math.log(beyond)) / _TILTS).min(axis=1) / grid.spacing
    top, depth = map(math.ceil, ends)
    if (size := 1 << (top + depth).bit_length()) > _MOST_POINTS:
        return math.inf
    spectrum = _spectrum(parts[0], grid, size) * _spectrum(parts[1], grid, size)
    # The transform adds losses modulo its size. Those below the window come out too high, which
    # is safe. Those above it come out too low, so their whole chance is taken from delta.
    chances = np.roll(np.fft.irfft(spectrum, size), -top - 1).clip(min=0)
    steps = sum(charge.steps for charge in charges)
    rounding = _ROUNDING * steps * math.sqrt(size)
    if (left := delta - beyond - sum(infinite) - rounding) <= 0:
        return math.inf
    return max(0, (top + 1 - size) * grid.spacing + _least_epsilon(chances, grid.spacing, left))


def _least_epsilon(chances: np.ndarray, spacing: float, delta: float) -> float:
    """Return the least epsilon that meets delta, if the losses are 0, `spacing` and so on."""
    weights = -np.expm1(-spacing * np.arange(len(chances)))

    def delta_at(point: int) -> float:
        return float((chances[point:] * weights[: len(chances) - point]).sum())

    point = bisect_left(range(len(chances)), True, key=lambda point: delta_at(point) <= delta)
    if point == 0:
        return 0
    # Between two points, delta is linear in exp(epsilon).
    before, after = delta_at(point - 1), delta_at(point)
    return point * spacing + math.log1p(math.expm1(-spacing) * (delta - after) / (before - after))


@lru_cache(maxsize=16)
def _tails(charges: tuple[Charge, ...], grid: LossGrid) -> tuple[np.ndarray, float]:
    """Return the total's log-moments at the tilts and their negatives, and its infinite part."""
    moments, infinite = np.zeros((2, len(_TILTS))), 0.0
    for noise, rate, steps in charges:
        step_moments, step_infinite = _step_tails(noise, rate, grid)
        moments += steps * step_moments
        infinite += steps * step_infinite
    return moments, infinite


@lru_cache(maxsize=4096)
def _step_tails(noise: float, rate: float, grid: LossGrid) -> tuple[np.ndarray, float]:
    step = _step_losses(noise, rate, grid)
    points = np.flatnonzero(step.chances)
    losses, logs = (step.first + points) * grid.spacing, np.log(step.chances[points])
    terms = np.multiply.outer([_TILTS, -_TILTS], losses) + logs
    largest = terms.max(axis=2)
    terms -= largest[..., None]
    return largest + np.log(np.exp(terms.clip(min=-100)).sum(axis=2)), step.infinite


@lru_cache(maxsize=8)
def _spectrum(charges: tuple[Charge, ...], grid: LossGrid, size: int) -> np.ndarray:
    """Return the Fourier transform of the total loss's distribution."""
    spectrum = np.ones(size // 2 + 1, complex)
    alive = np.arange(len(spectrum))  # most coefficients soon vanish, and powers are slow
    for noise, rate, steps in charges:
        step = _step_losses(noise, rate, grid)
        points = (step.first + np.arange(len(step.chances))) % size
        spectrum[alive] *= np.fft.rfft(np.bincount(points, step.chances, size))[alive] ** steps
        alive = alive[abs(spectrum[alive]) > _ROUNDING**2]
    return spectrum


@lru_cache(maxsize=16)
@np.errstate(divide="ignore", invalid="ignore", over="ignore")  # in intervals that hold nothing
def _step_losses(noise: float, rate: float, grid: LossGrid) -> StepLosses:
    spacing, log_in, log_out = grid.spacing, math.log(rate), np.log1p(-rate)
    reach = (grid.deviations * noise + 0.5) / noise**2
    least, most = np.logaddexp(log_out, log_in + np.array([-reach, reach])) / spacing
    points = np.arange(math.floor(least), math.ceil(most) + 1)
    # The outputs that have these losses. They bound the intervals, with a tail at each end.
    losses = points * spacing
    excess = losses + np.log(-np.expm1(np.minimum(log_out - losses, 0))) - log_in
    edges = np.concatenate([[-np.inf], noise**2 * excess + 0.5, [np.inf]])
    log_q = _log_normal_chances(edges / noise)
    log_p = np.logaddexp(log_out + log_q, log_in + _log_normal_chances((edges - 1) / noise))
    if grid.is_exchanged:
        log_p, log_q, points = log_q[::-1], log_p[::-1], -points[::-1]
    # Each interval's chance goes to its two ends, in the parts that keep its chance under Q too.
    upper = np.expm1(points[:-1] * spacing + (log_q - log_p)[1:-1]) / math.expm1(-spacing)
    intervals = np.exp(log_p)
    raised = intervals[1:-1] * np.nan_to_num(upper, nan=1).clip(0, 1)
    chances = np.append(intervals[1:-1] - raised, 0) + np.append(intervals[0], raised)
    return StepLosses(int(points[0]), chances, float(intervals[-1]))


def _log_normal_chances(edges: np.ndarray) -> np.ndarray:
    """Return the log of a standard normal's chance between each edge and the next."""
    # Mirroring an interval into the lower tail keeps its digits.
    is_high = edges[:-1] > 0
    low = log_ndtr(np.where(is_high, -edges[1:], edges[:-1]))
    high = log_ndtr(np.where(is_high, -edges[:-1], edges[1:]))
    return np.where(low < high, high + np.log(-np.expm1(low - high)), -np.inf)
