"""Quantiles under the disclosure rule, rounded to the points of a public grid. A hidden one is NaN.

Each site counts its values up to every point. A program finds the point at which the pooled count
reaches the quantile's rank, and opens it only if there are enough people on each side.
"""

import math
from decimal import Decimal
from functools import cache, partial
from typing import Any

import numpy as np

from mpcfed.analysis.stats.moments import Moments
from mpcfed.analysis.stats.steps import COUNT_BOUNDS, VERDICTS, batches
from mpcfed.analysis.stats.strata import Strata
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.state import Arrays
from mpcfed.tables.cohort import SECONDS_IN_A_DAY
lazy from mpcfed.compute import assume

PERCENTS = np.array([5, 25, 50, 75, 95])
PLACES = "places"
_REACH = 4.4  # by Cantelli's inequality, all these quantiles lie within so many deviations
_FINER_POWERS = 3  # near zero, the grid goes on to a thousandth of its step
_ALL_POWERS = range(-19, 21)


def quantiles(
    strata: Strata, values: np.ndarray, counts: np.ndarray, moments: Moments, is_date: np.ndarray
) -> Script[np.ndarray]:
    """Return the quantiles of each part and column, as far as `counts` are not hidden."""
    found = np.full((*counts.shape, len(PERCENTS)), np.nan)
    has_grid = ~(is_date & np.isnan(moments.deviations))
    figures = np.argwhere((counts > 0) & has_grid)
    grids = [
        grid_for(moments.means[part, column], moments.deviations[part, column], is_date[column])
        for part, column in figures
    ]
    # A grid is laid out as a square. Those of about one size share a program.
    sides = np.array([8 * math.ceil(math.sqrt(len(grid)) / 8) for grid in grids], int)
    of_site = (figures[:, 0] > 0) & strata.by_site

    def own(batch: np.ndarray, side: int) -> Arrays:
        each = [_count(strata, values, figures[i], grids[i], side) for i in batch]
        return {name: np.array([one[name] for one in each]) for name in each[0]}

    for side, is_own in sorted(set(zip(sides.tolist(), of_site.tolist(), strict=True))):
        rule = strata.group_rule if is_own else strata.rule
        alike = np.flatnonzero((sides == side) & (of_site == is_own))
        for batch in batches(alike, side * side * (3 + 2 * rule.smallest)):
            sizes = counts[tuple(figures[batch].T)].astype(np.int64)
            search = partial(_search, rule, -(-sizes[:, None] * PERCENTS // 100))
            opened = yield Ask("quantiles", search, own(batch, side), {"counts": COUNT_BOUNDS})
            for i, shown, places in zip(batch, opened[VERDICTS], opened[PLACES], strict=True):
                found[tuple(figures[i])] = np.where(shown, grids[i][places], np.nan)
    return found


def grid_for(mean: float, deviation: float, is_date: bool) -> np.ndarray:
    """Return numbers of two significant digits, and more where the spread would vanish in those."""
    if math.isnan(deviation):
        return _two_digits(_ALL_POWERS)
    if not deviation:
        return np.array([mean])
    unit = SECONDS_IN_A_DAY if is_date else 1
    mean, deviation = mean / unit, deviation / unit
    power = Decimal(deviation).adjusted() - int(is_date)
    step = float(f"1e{power}")
    low, high = ((mean + sign * _REACH * deviation) / step for sign in (-1, 1))
    steps = _times_ten_to(np.arange(math.floor(low), math.ceil(high) + 1), power)
    finer = _two_digits(range(power - _FINER_POWERS, power))
    return np.asarray(np.union1d(steps, finer[(finer > steps[0]) & (finer < steps[-1])]) * unit)


@cache
def _two_digits(powers: range) -> np.ndarray:
    return np.unique([[float(f"{n}e{power}") for n in range(-99, 100)] for power in powers])


def _times_ten_to(numbers: np.ndarray, power: int) -> np.ndarray:
    return np.array([float(f"{number}e{power}") for number in numbers.tolist()])


def _count(
    strata: Strata, values: np.ndarray, figure: np.ndarray, grid: np.ndarray, side: int
) -> Arrays:
    """Count the rows that round to each point or below it, and tally the people on each side."""
    part, column = figure
    rows = strata.rows_of(part)
    rows = rows[~np.isnan(values[rows, column])]
    places = np.searchsorted((grid[1:] + grid[:-1]) / 2, values[rows, column], side="right")
    least = most = places
    if (persons := strata.persons_of(rows)) is not None:
        order = places.argsort()
        least, most = (
            places[way][np.unique(persons[way], return_index=True)[1]]
            for way in (order, order[::-1])
        )
    counts, below, above = (np.bincount(x, minlength=side * side) for x in (places, least, most))
    tallies = strata.rule.tally(np.stack([below.cumsum(), above[::-1].cumsum()[::-1]], axis=1))
    return {
        "counts": counts.cumsum().reshape(side, side),
        "tallies": tallies.reshape(side, -1),
    }


def _search(rule: Rule, ranks: np.ndarray, sums: Any) -> dict[str, Any]:
    """Find each rank's line of its square, and then its place in that line."""
    counts, tallies = sums["counts"], sums["tallies"]
    side = counts.shape[-1]

    def first_to_reach(rising: Any) -> Any:
        reached = (rising >= ranks[..., None]) * 1
        first: Any = np.diff(np.concatenate([reached[..., :1] * 0, reached], axis=2))
        return assume(first, 0, 1)

    def lines_of(squares: Any) -> Any:
        lines: Any = np.stack(
            [choice @ square for choice, square in zip(line, squares, strict=True)]
        )
        return assume(lines, *squares.bounds)

    line = first_to_reach(counts[:, None, :, -1])
    place = first_to_reach(lines_of(counts))
    sides = (place[..., None] * lines_of(tallies).reshape(*place.shape, -1)).sum(axis=2)
    shown = rule.enough(assume(sides, *tallies.bounds).reshape(*ranks.shape, 2, -1)).all(-1)
    number = ((line * side + place) * np.arange(side)).sum(axis=2)
    return {VERDICTS: shown, PLACES: shown * number}
