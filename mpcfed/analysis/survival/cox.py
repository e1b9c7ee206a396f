"""A Cox model with Breslow's ties, fitted by Newton's method on shares."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpcfed.analysis.regression import newton
from mpcfed.analysis.regression.design import Design
from mpcfed.analysis.regression.inference import Figures
from mpcfed.analysis.regression.newton import Derivatives, Likelihood, SeparationError
from mpcfed.analysis.regression.precision import Reals
from mpcfed.analysis.survival.follow_up import FollowUp
from mpcfed.analysis.survival.grid import TimeGrid
from mpcfed.analysis.survival.risk_sets import LARGEST_MOMENT, PooledRisk, RiskSums, own_moments
from mpcfed.compute import assume
from mpcfed.errors import InputError
from mpcfed.jobs.script import Script

_SHORT_STEP = 4  # units of Newton's grid. Rounding alone may turn such a step downhill.
_NOISE = -(2.0**-24)


def fit_cox(
    design: Design, rows: FollowUp, grid: TimeGrid, events: int, sites: int, *, stratified: bool
) -> Script[dict[str, Figures]]:
    """Return the terms' figures. `events` need only be about the pooled number of events."""
    if not design.names:
        return design.terms(np.empty(0), np.empty(0))
    kind = _StratifiedLikelihood if stratified else _PooledLikelihood
    likelihood = kind(design, rows.take(design.kept), grid, events, sites)
    try:
        beta = yield from newton.maximise(likelihood)
    except SeparationError as error:
        raise InputError(
            f"{error}. A column with extreme values has the same effect, if they put someone's"
            " hazard at over 1e19 times the average or under 1e-19: take its logarithm"
        ) from None
    weight = 2.0**likelihood.shift
    return design.terms(*(yield from newton.conclude(likelihood, beta, design.transform, weight)))


class _PartialLikelihood(Likelihood):
    def __init__(
        self, design: Design, rows: FollowUp, grid: TimeGrid, events: int, sites: int
    ) -> None:
        self.names, self.shift = design.names, round(math.log2(events))
        self._matrix, self._events = design.matrix, rows.events
        self._steps, self._last = grid.steps_of(rows.times), grid.last
        self._sites = sites

    @abstractmethod
    def _deal(self, linear: np.ndarray) -> Mapping[str, Any]:
        """Return this site's value, given x b for each row."""

    @abstractmethod
    def _moments(self, total: Any) -> tuple[Any, Any, Any]:
        """Return on shares the score and the information over 2**shift, and whether they hold."""

    def contribution(self, beta: np.ndarray, previous: np.ndarray | None) -> Mapping[str, Any]:
        step = beta - (beta if previous is None else previous)
        step *= np.abs(step).max() > _SHORT_STEP * self.grid
        length = max(np.abs(step).sum(), 1)
        # The step is public. It is an input so that one traced program serves every step.
        lines = np.stack([step / length, step / length**2]) / self._sites
        return {**self._deal(self._matrix @ beta), "lines": lines}

    def derivatives(self, total: Any) -> Derivatives:
        """A step went too far if Newton's method, kept to its line, would take half of it back.

        That stands in for comparing likelihoods, which would need a logarithm for each time step.
        """
        score, information, usable = self._moments(total)
        line, shorter = assume(total["lines"], -1, 1)
        curvature = line @ assume(information @ line, *information.bounds)
        return Derivatives(
            score, information, usable & (curvature + 2 * (score @ shorter) > _NOISE)
        )

    def _sums(self, linear: np.ndarray) -> RiskSums:
        return RiskSums.at(linear, self._matrix, self._steps, self._events, self._last)


class _PooledLikelihood(_PartialLikelihood):
    def __init__(
        self, design: Design, rows: FollowUp, grid: TimeGrid, events: int, sites: int
    ) -> None:
        super().__init__(design, rows, grid, events, sites)
        self._risk = PooledRisk(design.rows, sites, math.sqrt(2 * design.rows))
        self.bounds = self._risk.bounds | {"lines": 1}
        if grid.last > (most := self._risk.most_steps(len(self.names))):
            raise InputError(
                f"a Cox model with {len(self.names)} terms can have {most:,} steps of time, and"
                f" these times take {grid.last:,} steps of {grid.unit:g}. Give a larger"
                " --time-unit, or --strata site"
            )

    def _deal(self, linear: np.ndarray) -> Mapping[str, Any]:
        return self._risk.deal(self._sums(linear))

    def _moments(self, total: Any) -> tuple[Any, Any, Any]:
        return self._risk.moments(total, self.shift)


class _StratifiedLikelihood(_PartialLikelihood):
    """Each site's risk sets are its own, so it computes its part of the moments itself."""

    def __init__(
        self, design: Design, rows: FollowUp, grid: TimeGrid, events: int, sites: int
    ) -> None:
        super().__init__(design, rows, grid, events, sites)
        self._reals = Reals(LARGEST_MOMENT, sites)
        self.bounds = dict.fromkeys(("score", "information"), self._reals.bound) | {"lines": 1}

    def _deal(self, linear: np.ndarray) -> Mapping[str, Any]:
        moments = own_moments(self._sums(linear - linear.max(initial=0)))
        parts = [each / 2**self.shift for each in moments]
        fits = all(np.all(np.abs(part) < LARGEST_MOMENT) for part in parts)
        score, information = (part if fits else np.zeros_like(part) for part in parts)
        return {
            "score": self._reals.encode(score),
            "information": self._reals.encode_symmetric(information),
            "overflows": not fits,
        }

    def _moments(self, total: Any) -> tuple[Any, Any, Any]:
        information = self._reals.decode_symmetric(total["information"])
        return self._reals.decode(total["score"]), information, total["overflows"] < 1
