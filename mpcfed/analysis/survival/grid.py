"""The public grid to which times are rounded up, and how the sites find one that fits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcfed.analysis.survival.follow_up import FollowUp, People
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script

MOST_STEPS = 4096
MOST_POINTS = 50  # of a curve

_FEWEST_STEPS = 8
_MARGIN, _GROWTH = 1.5, 8  # the first grid's length over the reach, and each next one's over that
_COARSEST_DEFAULT = 1 / 16  # of the reach
_ROUNDING = 1e-12  # so that 1.1 is eleven steps of 0.1, although the quotient is a little more


def _round_numbers(*leading: float) -> np.ndarray:
    return np.array([float(f"{digits}e{power}") for power in range(-9, 16) for digits in leading])


_REACHES = _round_numbers(1, 1.5, 2, 3, 5, 7)
_UNITS = _round_numbers(1, 2, 5)
_GRAINS = _UNITS[_UNITS <= 1][::-1]

GRID = "time grid"
OPENED = {
    GRID: (
        "To choose the steps of time, the sites learn a round time after which too few people have"
        " an event, and the unit in which nearly all times are whole. They learn whether a grid"
        " half as long again holds all events, and if not, how often it must grow eightfold."
    )
}


@dataclass(frozen=True)
class TimeGrid:
    unit: float
    last: int  # the steps are numbered from 0, which is time 0 itself, to this one
    spacing: int  # a curve may have a point at each multiple of this step
    points: int  # how many such multiples there are

    def steps_of(self, times: np.ndarray) -> np.ndarray:
        """Return each time's step. Being censored after the last is as good as being so at it."""
        return _in_units(times, self.unit).clip(max=self.last).astype(np.int64)

    def time_of(self, step: int) -> float:
        time = float(f"{step * self.unit:.12g}")
        return int(time) if time.is_integer() else time


def find_grid(rows: FollowUp, people: People, given_unit: float | None) -> Script[TimeGrid]:
    """Return the first of some ever longer grids that holds every event.

    The first nearly always does, and then nothing is learned of the latest event. The others are
    far apart, so that little is.
    """
    reach, grain = yield from _find_scale(rows, people)
    grids = list(_candidates(reach, given_unit or grain, may_coarsen=given_unit is None))
    latest = rows.times[rows.events].max(initial=0)
    overruns = np.array([*(_in_units(latest, grid.unit) > grid.last for grid in grids), False])
    opened = yield Ask(GRID, lambda total: {"first": np.argmin(total > 0)}, overruns)
    if opened["first"] < len(grids):
        return grids[int(opened["first"])]
    if given_unit is None:
        raise InputError(
            f"nearly all events are by time {reach:g}, but some are so much later that a grid"
            f" of {MOST_STEPS:,} steps would blur the others. Correct those times if they are"
            " mistakes or codes, or give a --time-unit"
        )
    raise InputError(
        f"some events are after {MOST_STEPS:,} steps of --time-unit {given_unit:g}. Give a larger"
        f" one, such as {_at_least(max(_MARGIN * reach / MOST_STEPS, 2 * given_unit)):g}, or leave"
        " the option out"
    )


def _find_scale(rows: FollowUp, people: People) -> Script[tuple[float, float]]:
    """Return the reach and the grain of the times. Enough people are behind each.

    The reach is the first round time after which too few have an event. The grain is the largest
    unit, up to 1, of which the times of all but a few are multiples.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        multiples = rows.times[:, None] / _GRAINS[:-1]
        is_off = np.abs(multiples - np.rint(multiples)) > _ROUNDING * multiples
    is_later = rows.events[:, None] & (rows.times[:, None] > _REACHES[:-1])
    own = {"later": is_later, "off": is_off}

    def program(total: Any) -> dict[str, Any]:
        fits = np.concatenate([~people.enough(total["off"]), [True]])
        return {"reach": people.enough(total["later"]).sum(), "grain": np.argmax(fits)}

    tallies = {name: people.rule.tally_rows(each, rows.persons) for name, each in own.items()}
    opened = yield Ask(GRID, program, tallies)
    return float(_REACHES[opened["reach"]]), float(_GRAINS[opened["grain"]])


def _candidates(reach: float, finest: float, *, may_coarsen: bool) -> Iterator[TimeGrid]:
    horizon = max(_MARGIN * reach, _FEWEST_STEPS * finest)
    while horizon < MOST_STEPS * finest:
        yield _grid(finest, horizon, reach)
        horizon *= _GROWTH
    if reach < _MARGIN * MOST_STEPS * finest:  # it is rounded up, so the events may just fit
        yield _grid(finest, MOST_STEPS * finest, reach)
    while may_coarsen and (unit := _at_least(horizon / MOST_STEPS)) <= _COARSEST_DEFAULT * reach:
        yield _grid(unit, horizon, reach)
        horizon *= _GROWTH


def _grid(unit: float, horizon: float, reach: float) -> TimeGrid:
    last = min(math.ceil(horizon / unit), MOST_STEPS)
    covered = min(math.ceil(reach / unit), last)
    spacing = round(_at_least(max(covered / MOST_POINTS, 1)))
    return TimeGrid(unit, last, spacing, min(math.ceil(covered / spacing), last // spacing))


def _at_least(value: float) -> float:
    """Return the next of 1, 2, 5, 10, 20 and so on."""
    return float(next(iter(_UNITS[value <= _UNITS]), value))


def _in_units(times: np.ndarray, unit: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(np.ceil(times / unit * (1 - _ROUNDING)))
