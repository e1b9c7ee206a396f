"""A description with differential privacy: one noised sum, from which every figure follows.

A person adds a vector of bounded length to the line of their group. It has a 1 for the person, a 1
for each category, and for each number a 1, a 1 for its bin, and its value and square scaled to ±1.
Each of a person's m rows at a site has the weight 1/m, so the length is bounded for the whole
person. Adding or removing one row of several moves the sum no further than that.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mpcfed.analysis.stats.described import DescribedRows
from mpcfed.analysis.stats.moments import Moments
from mpcfed.analysis.stats.quantiles import PERCENTS, grid_for
from mpcfed.analysis.stats.strata import Strata
from mpcfed.errors import InputError
from mpcfed.federation.configuration import DEFAULT_DELTA
from mpcfed.jobs.job import Turn
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.script import MixedScript
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE
from mpcfed.privacy.ledger import Charge
from mpcfed.protocol.state import Arrays
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.expressions import Condition, Derivation
from mpcfed.tables.names import listed
lazy from mpcfed.privacy.accounting import calibrate, epsilon_of

PURPOSE = "noised description"
BINS = 10
_MOMENTS = 3  # a count, a total and a total of squares
_CLEAR_OF_NOISE = 3  # a count within so many deviations of 0 says nothing, and is left out


class NoisedDescription:
    """One site's part in a description with noise. Dates have no bounds, so they get no figures."""

    def __init__(
        self, cohort: Cohort, strata: Strata, derived: Mapping[str, Derivation], epsilon: float
    ) -> None:
        self._cohort, self._strata, self._epsilon = cohort, strata, epsilon
        schema = cohort.schema
        self._conditions = [name for name, made in derived.items() if isinstance(made, Condition)]
        bounds = schema.bounds | dict.fromkeys(self._conditions, (0, 1))
        if lacking := [name for name in schema.numbers if name not in bounds]:
            raise InputError(
                f"--epsilon needs public bounds for every number, and {listed(lacking)} has none."
                " Give them under [schema.bounds]. A derived column must be a comparison or a cut"
            )
        self._low, self._high = np.reshape([bounds[name] for name in schema.numbers], (-1, 2)).T
        sizes = [len(values) for values in schema.categories.values()]
        self._sizes = [1, *[_MOMENTS + BINS] * len(self._low), *sizes]

    @property
    def sensitivity(self) -> float:
        return math.sqrt(1 + (_MOMENTS + 1) * len(self._low) + len(self._cohort.schema.categories))

    @cached_property
    def charge(self) -> Charge:
        def cost(noise: float) -> float:
            return epsilon_of([Charge(noise, 1, 1)], DEFAULT_DELTA)

        return Charge(calibrate(cost, self._epsilon), 1, 1)

    def deviation(self, sites: int) -> float:
        """Return the noise's deviation in each sum, which suffices without the colluders' parts."""
        honest = sites - self._colluders(sites)
        return self.charge.noise * self.sensitivity * math.sqrt(sites / honest)

    def script(self) -> MixedScript[DescribedRows]:
        lines = self._strata.groups + 1

        def step(turn: Turn[Any], then: Callable[[Arrays], Any]) -> Step:
            sites, deviation = len(turn.weights), self.charge.noise * self.sensitivity
            size, colluders = lines * sum(self._sizes), self._colluders(sites)
            return Step(
                PURPOSE,
                NoisedSum(size, deviation, range(sites), sites, colluders),
                lambda: {LONE: self.own().reshape(-1)},
                lambda total, _: then({"sums": total[LONE]}),
                self.charge,
            )

        sums = (yield step)["sums"].reshape(lines, -1)
        noise = self.deviation(len(self._cohort.sites)) * np.sqrt([lines, *[1] * (lines - 1)])
        return self._figures(np.vstack([sums.sum(axis=0), sums[:-1]]), noise[:, None])

    def own(self) -> np.ndarray:
        """Return this site's sums, in a line for each group and one for the rows without any."""
        strata, rows = self._strata, self._strata.rows_of(0)
        groups, lines, weights = strata.group_of_row[rows], strata.groups + 1, np.ones(len(rows))
        if (persons := strata.persons_of(rows)) is not None:
            _, person, times = np.unique(persons, return_inverse=True, return_counts=True)
            weights = 1 / times[person]

        def add_up(cells: Any, size: int, terms: Any = 1) -> np.ndarray:
            amounts = np.where(cells >= 0, weights * terms, 0)
            places = groups * size + np.maximum(cells, 0)
            return np.bincount(places, amounts, lines * size).reshape(lines, size)

        parts = [add_up(0, 1)]
        for column, (low, high) in enumerate(zip(self._low, self._high, strict=True)):
            values = self._cohort.rows.numbers[rows, column]
            gaps = -np.isnan(values).astype(int)
            share = (np.nan_to_num(values).clip(low, high) - low) / (high - low)
            scaled, bins = 2 * share - 1, (share * BINS).astype(int).clip(max=BINS - 1)
            parts += [add_up(gaps, 1, terms) for terms in (1, scaled, 2 * scaled**2 - 1)]
            parts.append(add_up(np.where(gaps, -1, bins), BINS))
        codes = self._cohort.rows.categories[rows].T
        parts += map(add_up, codes, self._sizes[1 + len(self._low) :], strict=True)
        return np.hstack(parts, dtype=np.float64)

    def _colluders(self, sites: int) -> int:
        known = self._cohort.colluders
        return sites - 1 if known is None else known

    def _figures(self, sums: np.ndarray, noise: np.ndarray) -> DescribedRows:
        width, all_numeric = len(self._low), len(self._cohort.schema.numeric_names)
        rows, *columns = np.split(sums, np.cumsum(self._sizes)[:-1], axis=1)
        least = np.maximum(_CLEAR_OF_NOISE * noise, max(self._strata.rule.smallest, 1))

        def clear(counts: np.ndarray) -> np.ndarray:
            return np.where(counts >= least, counts, np.nan)

        counts, means, deviations = np.full((3, len(sums), all_numeric), np.nan)
        ranked, histograms = np.full((*counts.shape, len(PERCENTS)), np.nan), {}
        for i, (low, high) in enumerate(zip(self._low, self._high, strict=True)):
            counts[:, i] = clear(columns[i][:, :1])[:, 0]
            mean, square = (columns[i][:, 1:_MOMENTS] / counts[:, i, None]).clip(-1, 1).T
            variance, half = (square + 1) / 2 - mean**2, (high - low) / 2
            means[:, i] = low + half * (mean + 1)
            deviations[:, i] = half * np.sqrt(np.where(variance > 0, variance, np.nan))
            edges, bins = np.linspace(low, high, BINS + 1), clear(columns[i][:, _MOMENTS:])
            histograms[i] = edges, np.pad(bins[0], 1)
            points = self._quantile_points(i)
            for part in np.flatnonzero(counts[:, i] > 0):
                found = _interpolated(edges, columns[i][part, _MOMENTS:])
                ranked[part, i] = points[np.abs(found[:, None] - points).argmin(axis=1)]
        present = [clear(table.sum(axis=1, keepdims=True)) for table in columns[width:]]
        rows = clear(rows)
        counts = np.minimum(np.hstack([rows, counts, *present]), rows)
        categories = [clear(table) for table in columns[width:]]
        moments, least_missing = Moments(means, deviations), least[:, 0] * math.sqrt(2)
        return DescribedRows(counts, moments, ranked, categories, histograms, None, least_missing)

    def _quantile_points(self, column: int) -> np.ndarray:
        """Return what a quantile is rounded to: the column's levels, or about two digits."""
        name, low, high = self._cohort.schema.numbers[column], self._low[column], self._high[column]
        levels = np.array([0, 1] if name in self._conditions else self._cohort.levels(name), float)
        if len(levels) and np.isfinite(levels).all():
            return levels
        return grid_for((low + high) / 2, (high - low) / 8, is_date=False).clip(low, high)


def _interpolated(edges: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return the quantiles of a noised histogram, whose running total is first made to rise."""
    running = np.concatenate([[0], bins.cumsum()])
    rising = (np.maximum.accumulate(running) + np.minimum.accumulate(running[::-1])[::-1]) / 2
    return np.asarray(np.interp(PERCENTS / 100 * running[-1], rising, edges))
