"""One group's Kaplan-Meier curve: first where its points may be, and then their values.

A curve's values show roughly how many people had an event or were censored between two points. So
the first must be enough people, and the second nobody or enough.

An event moves the curve by one over its risk set. A site that has many rows censored just before a
point would thus see the few events after that time alone, so such a point is put off.
"""

from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from mpcfed.analysis.survival.digits import significant
from mpcfed.analysis.survival.follow_up import FollowUp, People
from mpcfed.analysis.survival.grid import TimeGrid
from mpcfed.compute import assume
from mpcfed.jobs.script import Ask, Script

DECIMALS = 4
# With all its digits, Greenwood's sum would give each risk set. This leaves 3% to 6% of doubt.
_GREENWOOD_BITS, _GREENWOOD_FINEST = 5, 36
_NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)

POINTS, VALUES = "points of a curve", "values of a curve"
OPENED = {
    POINTS: "The sites learn at which round times each curve has a point.",
    "greenwood": "For each point's band they learn Greenwood's sum, to within about 3%.",
}


class CurvePoint(NamedTuple):
    time: float
    survival: float
    se: float
    low: float
    high: float


def estimate_curve(
    rows: FollowUp, grid: TimeGrid, people: People, most_rows: int, *, totals_are_known: bool
) -> Script[list[CurvePoint]]:
    """Return the curve of these rows, which may have no point at all."""
    choose = partial(_choose_points, people, totals_are_known)
    bounds = {"censored rows squared": (0, most_rows**2), "remaining rows": (0, most_rows)}
    chosen = (yield Ask(POINTS, choose, _point_tallies(rows, grid, people), bounds))["chosen"]
    if not len(steps := (np.flatnonzero(chosen) + 1) * grid.spacing):
        return []
    at_risk, events = rows.counts(grid.steps_of(rows.times), grid.last)[:, : steps[-1] + 1]
    own = np.stack([at_risk, at_risk - events])
    opened = yield Ask(VALUES, partial(_values, most_rows, steps), own, (0, most_rows))
    points = zip(steps.tolist(), opened["survival"], opened["greenwood"], strict=True)
    return [_with_band(grid.time_of(step), *values) for step, *values in points]


def _point_tallies(rows: FollowUp, grid: TimeGrid, people: People) -> dict[str, np.ndarray]:
    """Tally the people between any two possible points, the start and the end among them."""
    steps, end = grid.steps_of(rows.times), grid.points + 1
    # Whoever is censored right at a point is still at risk there, and so counts as after it.
    cells = np.where(rows.events, -(-steps // grid.spacing), steps // grid.spacing + 1).clip(1, end)
    persons = np.arange(len(cells)) if rows.persons is None else rows.persons
    pairs = np.triu_indices(end + 1, 1)

    def between(chosen: np.ndarray) -> np.ndarray:
        return _people_between(cells[chosen], persons[chosen], end)

    rows_by = np.bincount(cells, minlength=end + 1).cumsum()
    censored_by = np.bincount(cells[~rows.events], minlength=end + 1).cumsum()
    return {
        "censored rows squared": (censored_by[pairs[1]] - censored_by[pairs[0]]) ** 2,
        "remaining rows": len(cells) - rows_by[1:end],
        "events": people.rule.tally(between(rows.events)[pairs]),
        "censored": people.rule.tally(between(~rows.events)[pairs]),
        "remaining": people.rule.tally(between(np.ones(len(cells), bool))[1:end, end]),
    }


def _choose_points(people: People, totals_are_known: bool, tallies: Any) -> dict[str, Any]:
    """Return on shares which of the possible points the curve has.

    Its last point is the latest to pass, so that it reaches as far as it can. Each of the others is
    the earliest that passes and leaves a step to the last that does too.
    """
    end = len(tallies["remaining"]) + 1
    pair = np.zeros((end + 1, end + 1), int)
    pair[np.triu_indices(end + 1, 1)] = np.arange(len(tallies["events"]))
    censoring_passes = people.empty_or_enough(tallies["censored"])
    may_end = people.enough(tallies["remaining"])
    if totals_are_known:  # so what is left after a point follows by subtraction
        rest = pair[1:end, end]
        may_end &= people.empty_or_enough(tallies["events"][rest]) & censoring_passes[rest]
    step = pair[:end, 1:end]  # at [a, b - 1], the step from point a to point b
    has_events = people.enough(tallies["events"])[step] & np.triu(np.ones(step.shape, bool))
    if people.rule.smallest:
        # The sum bounds each site's square, so no site's censoring more than halves the risk set.
        remaining = tallies["remaining rows"]
        weigh_alike = tallies["censored rows squared"][step] <= remaining * remaining
        may_end &= (has_events & weigh_alike).any(axis=0)
    passes = has_events & censoring_passes[step] & may_end
    is_last = np.arange(end - 1) == end - 2 - np.argmax(passes[0][::-1])
    is_last &= passes[0]
    leads_to_last = (passes[1:] & is_last).any(axis=1)
    allowed = passes & leads_to_last
    from_latest, chosen = allowed[0], []
    for point in range(1, end):
        chosen.append(from_latest[point - 1])
        from_latest = np.where(chosen[-1], allowed[point], from_latest)
    return {"chosen": np.stack(chosen) | is_last}


def _values(rows: int, steps: np.ndarray, counts: Any) -> dict[str, Any]:
    """Return on shares the estimate and Greenwood's sum at the points' steps.

    `counts` holds the rows at risk at each step, and those of them that have no event in it.
    """
    counts = assume(counts, 1, rows)  # somebody remains after the last point
    inverses = assume(1 / counts, 0, 1)
    greenwood = assume((inverses[1] - inverses[0]).cumsum()[steps], 0, 1)
    factors = assume(counts[1] * inverses[0], 0, 1)
    return {
        "survival": np.round(_running_products(factors, steps), DECIMALS),
        "greenwood": significant(greenwood, _GREENWOOD_BITS, _GREENWOOD_FINEST),
    }


def _with_band(time: float, survival: float, greenwood: float) -> CurvePoint:
    """Add the 95% band, which is found for log(-log S) so that it stays within 0 and 1."""
    spread = np.sqrt(greenwood)
    power = np.exp(_NORMAL_QUANTILE * spread / -np.log(survival)) if 0 < survival < 1 else 1
    figures = survival, survival * spread, survival**power, survival ** (1 / power)
    return CurvePoint(time, *(round(float(figure), DECIMALS) for figure in figures))


def _people_between(cells: np.ndarray, persons: np.ndarray, end: int) -> np.ndarray:
    """Return at [a, b] how many persons have a row in the cells a + 1 to b."""
    order = np.lexsort((cells, persons))
    cells, persons = cells[order], persons[order]
    before = np.zeros_like(cells)  # the cell of the same person's previous row
    before[1:] = np.where(persons[1:] == persons[:-1], cells[:-1], 0)
    rows = np.zeros((end + 1, end + 1), np.int64)
    np.add.at(rows, (before, cells), 1)
    # A person is counted at their first row after a, which is the one whose previous is not.
    return np.triu(rows.cumsum(axis=0), 1).cumsum(axis=1)


def _running_products(factors: Any, ends: np.ndarray) -> Any:
    """Return the product of the factors up to each of the ends, which are multiples of one step."""
    spacing = np.gcd.reduce(ends)
    blocks = factors[1:].reshape(-1, spacing)
    while half := blocks.shape[1] // 2:
        paired = assume(blocks[:, :half] * blocks[:, half : 2 * half], 0, 1)
        blocks = np.hstack([paired, blocks[:, 2 * half :]])
    products, span = np.concatenate([factors[:1], blocks[:, 0]]), 1
    while span < len(products):
        later = assume(products[span:] * products[:-span], 0, 1)
        products, span = np.concatenate([products[:span], later]), 2 * span
    return products[ends // spacing]
