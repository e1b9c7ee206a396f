"""Pearson's correlations under the disclosure rule, to two decimals. A hidden one is NaN.

Each is over the rows that have both values. The sums over those rows stay shared, since a column's
own total less one of them would be the few people who lack the other value.
"""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from mpcfed.analysis.stats.steps import VERDICTS, batches
from mpcfed.analysis.stats.strata import Strata
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import CORRELATION_DECIMALS, Rule
from mpcfed.protocol.state import Arrays
lazy from mpcfed.compute import assume

MOST_COLUMNS = 200  # the pairs grow with the square of their number
HUNDREDTHS = "hundredths"
_STEPS = 10**CORRELATION_DECIMALS
_ONE = 2**26  # the sums are scaled to lie within ±1, and are dealt as multiples of 1 / _ONE
_LEAST_SPREAD = 2**13  # below it, as when under 1% of both columns overlap, digits would be lost
_WORK_FOR_A_PAIR = 300


class Pairs:
    """A site's sums and tallies for the pairs of some columns, whose moments are known."""

    def __init__(
        self,
        strata: Strata,
        values: np.ndarray,
        counts: np.ndarray,
        means: np.ndarray,
        deviations: np.ndarray,
        rows: float,
        has_two_levels: np.ndarray,
    ) -> None:
        self.columns = np.flatnonzero(deviations > 0)
        self._strata, self._values = strata, values
        self._counts, self._means = counts[self.columns], means[self.columns]
        self._deviations = deviations[self.columns]
        self._has_gaps = self._counts < rows
        # Two neighbouring whole numbers, such as 0 and 1, have a variance that their mean fixes.
        variances, shares = self._deviations**2 * (1 - 1 / self._counts), self._means % 1
        is_flag = np.isclose(variances, shares * (1 - shares), rtol=1e-9, atol=0)
        self._has_two_values = has_two_levels[self.columns] | is_flag
        # Distances from a quarter of a deviation to the greatest that a row can have.
        self._ladder = 4.0 ** np.arange(-1, math.ceil(np.fmax(np.log2(rows + 1), 0) / 4 + 0.5))

    def correlations(self) -> Script[np.ndarray]:
        """Return the matrix for all columns, with NaN for those whose deviation is hidden."""
        matrix = np.full((self._values.shape[1],) * 2, np.nan)
        matrix[self.columns, self.columns] = 1
        pairs = np.column_stack(np.triu_indices(len(self.columns), 1))
        for batch in batches(pairs, _WORK_FOR_A_PAIR + 20 * self._strata.rule.smallest):
            program = partial(_correlate, self._strata.rule, self._has_gaps[batch.T[::-1]])
            own = self._own(*batch.T)
            opened = yield Ask("correlations", program, own, {"sums": (-_ONE, _ONE)})
            found = np.where(opened[VERDICTS], opened[HUNDREDTHS] / _STEPS, np.nan)
            first, second = self.columns[batch.T]
            matrix[first, second] = matrix[second, first] = found
        return matrix

    def _own(self, x: np.ndarray, y: np.ndarray) -> Arrays:
        values = self._side(0)
        present = (~np.isnan(values)).astype(np.float64)
        units = np.nan_to_num((values - self._means) / self._deviations / (self._counts - 1) ** 0.5)
        totals, squares = units.T @ present, (units**2).T @ present
        fewer = np.minimum(self._counts[x], self._counts[y])
        sums = [
            (present.T @ present)[x, y] / fewer,
            *(totals[x, y] / fewer**0.5, totals[y, x] / fewer**0.5),
            *(squares[x, y], squares[y, x], (units.T @ units)[x, y]),
        ]
        own = {"sums": np.rint(np.clip(sums, -1, 1) * _ONE).astype(np.int64)}
        if self._has_gaps.any():
            own["distances"] = self._tally_distances(values)[[x, y], [y, x]]
        if (are_flags := self._has_two_values[x] & self._has_two_values[y]).any():
            own["cells"] = self._tally_cells(values, x, y, are_flags)
        if self._strata.kept is not None:
            removed, persons = ~np.isnan(self._side(1)), self._persons(1)
            tally = self._strata.rule.tally_rows
            both = [tally(removed & other[:, None], persons) for other in removed.T]
            own["removed"] = np.array(both)[x, y]
        return own

    def _tally_cells(
        self, values: np.ndarray, x: np.ndarray, y: np.ndarray, are_flags: np.ndarray
    ) -> np.ndarray:
        """Tally the four cells of each pair of two-valued columns, which its correlation counts."""
        rule, persons = self._strata.rule, self._persons(0)
        sides = np.where(np.isnan(values), -4, values > self._means).astype(np.int8).T.copy()
        tallies = rule.tally(np.zeros((len(x), 4), int))
        for pair in np.flatnonzero(are_flags):
            tallies[pair] = rule.tally_cells(2 * sides[x[pair]] + sides[y[pair]], 4, persons)
        return tallies

    def _tally_distances(self, values: np.ndarray) -> np.ndarray:
        """Tally at [x, y] the people with a y whose x is each distance from the site's median."""
        people = np.zeros((len(self.columns), len(self.columns), len(self._ladder)), np.int64)
        present = ~np.isnan(values)
        medians = [
            np.median(c[has]) if has.any() else 0
            for c, has in zip(values.T, present.T, strict=True)
        ]
        distances = np.nan_to_num(np.abs(values - medians) / self._deviations).astype(np.float32)
        for y in np.flatnonzero(self._has_gaps):
            apart = distances[present[:, y]]
            if self._person_numbers is not None:
                summed = np.zeros_like(distances)
                np.add.at(summed, self._person_numbers[present[:, y]], apart)
                apart = summed
            for rung, least in enumerate(self._ladder):
                reaches = apart >= np.float32(least)
                if not reaches.any():
                    break
                people[:, y, rung] = reaches.sum(axis=0, dtype=np.int32)
        return self._strata.rule.tally(people)

    def _side(self, side: int) -> np.ndarray:
        return self._values[np.ix_(self._strata.rows_of(0, side), self.columns)]

    def _persons(self, side: int) -> np.ndarray | None:
        return self._strata.persons_of(self._strata.rows_of(0, side))

    @cached_property
    def _person_numbers(self) -> np.ndarray | None:
        persons = self._persons(0)
        return None if persons is None else np.unique(persons, return_inverse=True)[1]


def _correlate(rule: Rule, other_has_gaps: np.ndarray, sums: Any) -> dict[str, Any]:
    most = _ONE + _ONE // 64  # with what the sites' rounding may add
    rows, x, y, xx, yy, xy = assume(sums["sums"], -most, most)
    spreads = np.stack([rows * xx - x * x, rows * yy - y * y]) // 2**25
    shown = (spreads >= _LEAST_SPREAD).all(0)
    if "distances" in sums:
        # Where a column overlaps the other only in part, its own verdict does not hold. Enough must
        # reach the lowest rung, and the one below any that a person reaches: a sixteenth of theirs.
        enough, reached = rule.enough(sums["distances"]), sums["distances"][..., 1:, 0] > 0
        fails = np.concatenate([~enough[..., :1], reached & ~enough[..., :-1]], axis=2).any(2)
        shown = shown & ~(fails & other_has_gaps).any(0)
    if "cells" in sums:
        shown = shown & rule.empty_or_enough(sums["cells"]).all(-1)
    if "removed" in sums:
        shown = shown & rule.empty_or_enough(sums["removed"])
    # |r| rounds to at least j hundredths if (200 covariance)² ≥ (2j - 1)² times both spreads. The
    # two sides are divided by 256², and a search for j needs neither a root nor a division.
    covariance = (rows * xy - x * y) * (2 * _STEPS // 8) // 2**30
    square, product = covariance * covariance, spreads[0] * spreads[1] // 2**16
    size: Any = 0
    for power in reversed(range(_STEPS.bit_length())):
        odd = 2 * (size + 2**power) - 1
        size = size + 2**power * (square >= odd * odd * product)
    signed = np.minimum(size, _STEPS) * (1 - 2 * (covariance < 0))
    return {VERDICTS: shown, HUNDREDTHS: shown * signed}
