"""Procedures of several sums and programs, which a job can embed or a site can run on its own."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpcfed.jobs.job import Turn
from mpcfed.jobs.script import MixedScript
from mpcfed.jobs.state import JobState, as_part, part_of
from mpcfed.jobs.step import Step
from mpcfed.privacy.subtraction import OwnFigures
from mpcfed.protocol.state import Arrays
lazy from mpcfed.compute import assume
lazy from mpcfed.jobs.computation import Computation

Totals = Mapping[str, Any]  # secret arrays in a program, and plain ones at a site on its own
type Traces = dict[str, tuple[Hashable, Computation]]  # by purpose, with the `constants`


@dataclass(frozen=True, repr=False)
class Release:
    """One stage of a procedure: this site's arrays, and the program to run on their sum.

    If there is no program, the sum itself is opened.
    """

    purpose: str
    own: Arrays
    program: Callable[[Totals], Totals] | None = None
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # For a stage that recurs: all that its program, shapes and bounds depend on, besides its job.
    constants: Hashable = None

    def step[Known: JobState](
        self, turn: Turn[Known], then: Callable[[Arrays], Known], earlier: Traces | None = None
    ) -> Step:
        """Return the stage as a step of a job.

        If the job passes the same `earlier` each time, a recurring stage is traced only once.
        """
        if self.program is None:
            return turn.exact_sum(self.purpose, self.own, then)
        constants, traced = (earlier or {}).get(self.purpose, (None, None))
        if traced is None or constants != self.constants:
            traced = turn.trace(self.purpose, self.program, self.own, self.bounds)
            if earlier is not None and self.constants is not None:
                earlier[self.purpose] = self.constants, traced
        return turn.compute(self.purpose, traced, self.own, then)


def as_script[Result](
    next_stage: Callable[[Arrays], Release | None], result: Callable[[Arrays], Result]
) -> MixedScript[Result]:
    """Take one stage after another, and return the result of all that they have opened."""
    known: dict[str, np.ndarray] = {}
    while stage := next_stage(known):
        known |= yield stage.step
    return result(known)


def side_by_side(purpose: str, stages: Mapping[str, Release]) -> Release:
    """Join programs into one, so that they share their flights. Each opens under its own name."""

    def program(totals: Totals) -> Totals:
        return {
            f"{name}/{key}": value
            for name, stage in stages.items()
            for key, value in (stage.program or dict)(part_of(totals, name)).items()
        }

    own: dict[str, np.ndarray] = {}
    for name, stage in stages.items():
        own |= as_part(name, stage.own)
    bounds = {f"{n}/{key}": ends for n, each in stages.items() for key, ends in each.bounds.items()}
    return Release(purpose, own, program, bounds)


def run_alone(next_stage: Callable[[Arrays], Release | None]) -> Arrays:
    """Carry out a procedure on one site's own rows, and return all that its stages have found."""
    known: dict[str, np.ndarray] = {}
    while stage := next_stage(known):
        known |= {name: np.asarray(x) for name, x in (stage.program or dict)(stage.own).items()}
    return known


def at_most(values: Any, most: float) -> Any:
    """Say that values lie from 0 to `most` whatever the rows are, which leaves a program room."""
    if isinstance(values, np.ndarray | np.generic):
        return values
    return assume(values, 0, most)


class LocalRule(OwnFigures):
    """The disclosure rule on plain tallies, for figures that a site makes of its own rows."""

    def no_dominant_person(self, tallies: Any) -> Any:
        return self.enough(tallies[..., 0, :])
