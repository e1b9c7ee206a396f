"""`mpcfed stats` at one site: the sequence of secure sums that describes the pooled table."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from mpcfed.analysis import quantiles
from mpcfed.jobs.step import Step, sum_step
from mpcfed.protocol.state import Arrays, State
from mpcfed.tables import statistics
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

BINS = 10
MAX_CORRELATED_COLUMNS = 200  # the pairs grow with the square of their number


class Survey:
    """The schema has no label: `Schema.unlabelled` makes that a column like any other."""

    def __init__(self, rows: Rows, schema: Schema, sites: int) -> None:
        self._rows, self._schema, self._sites = rows, schema, sites

    def next_step(self, state: State) -> Step | None:
        known, rows, schema = state.arrays, self._rows, self._schema
        keep: Callable[[Arrays], Arrays] = partial(_joined, known)
        if state.step == 0:
            sums = statistics.first_sums(rows, schema)
        elif state.step == 1:
            sums = statistics.second_sums(rows, schema, known) | self._pairs(known)
        elif state.step < 2 + quantiles.SUMS:
            done = state.step - 2
            wanted = quantiles.ranks(known["count"])
            keys = known.get("keys", np.zeros(wanted.shape, np.uint64))
            sums = {"below": quantiles.count_below(self._keys, keys, done)}

            def keep(pooled: Arrays) -> Arrays:
                return {**known, "keys": quantiles.settle(keys, done, pooled["below"], wanted)}

        elif state.step == 2 + quantiles.SUMS:
            sums = {"histograms": self._histograms(known)}
        else:
            return None
        return sum_step("statistics", sums, self._sites, keep)

    @cached_property
    def _keys(self) -> list[np.ndarray]:
        return [quantiles.sorted_keys(column) for column in self._rows.numbers.T]

    def _pairs(self, first: Arrays) -> dict[str, np.ndarray]:
        """Entry (i, j) is over the rows that have both columns."""
        numbers = self._rows.numbers
        if numbers.shape[1] > MAX_CORRELATED_COLUMNS:
            return {}
        present = (~np.isnan(numbers)).astype(np.float64)
        centred = statistics.centre(numbers, statistics.rough_mean(first))
        return {
            "pair counts": (present.T @ present).astype(np.int64),
            "pair totals": centred.T @ present,
            "pair squares": (centred**2).T @ present,
            "pair products": centred.T @ centred,
        }

    def _histograms(self, known: Arrays) -> np.ndarray:
        counts = np.zeros((len(self._keys), BINS + 2), np.int64)
        for row, column, cuts in zip(counts, self._rows.numbers.T, bin_edges(known), strict=True):
            places = np.searchsorted(cuts, column[~np.isnan(column)], side="right")
            row[:] = np.bincount(places, minlength=BINS + 2)
        return counts


def bin_edges(sums: Arrays) -> np.ndarray:
    """Equal bins over 2.5 deviations either side of the mean. An open bin lies at each end."""
    mean, deviation = statistics.mean_and_deviation(sums)
    steps = np.linspace(-2.5, 2.5, BINS + 1)
    return np.asarray(mean[:, None] + np.where(deviation > 0, deviation, 1)[:, None] * steps)


def _joined(known: Arrays, more: Arrays) -> Arrays:
    return {**known, **more}
