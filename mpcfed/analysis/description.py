"""`mpcfed stats`: the job that describes the pooled table."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpcfed.analysis import quantiles
from mpcfed.analysis.summary import BINS, bin_edges, summarise
from mpcfed.federation.configuration import as_terms
from mpcfed.federation.folder import Folder
from mpcfed.jobs.job import Job, RunSetup, Turn
from mpcfed.jobs.runner import Run, Runner
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.division import Division
from mpcfed.tables.encoding import encode
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema, agreed_schema
from mpcfed.tables.site_table import read_site_rows
from mpcfed.tables.source import Source

MAX_CORRELATED_COLUMNS = 200  # the pairs grow with the square of their number


@dataclass(frozen=True, repr=False, eq=False)
class SurveyState(JobState):
    sums: Arrays = field(default_factory=dict)  # of counts, values, squares, pairs and bins
    quantile_keys: np.ndarray | None = None  # with as many bits as the search has settled
    searches: int = 0  # how many sums that search has taken


class Survey(Job[SurveyState, dict[str, Any]]):
    """Its schema has no label: `Schema.unlabelled` makes that a column like any other.

    A figure that rests on fewer than `smallest` rows is None in the answer.
    """

    state_type = SurveyState

    def __init__(self, rows: Rows, schema: Schema, smallest: int) -> None:
        self._rows, self._schema, self._smallest = rows, schema, smallest
        self.setup = RunSetup(as_terms("schema", schema.model_dump(mode="json")) | {"use": "stats"})

    def next_step(self, turn: Turn[SurveyState]) -> Step | None:
        state, known, rows, schema = turn.state, turn.state.sums, self._rows, self._schema
        if turn.shared.step == 0:
            own = statistics.first_sums(rows, schema)
        elif turn.shared.step == 1:
            own = statistics.second_sums(rows, schema, known) | self._pairs(known)
        elif turn.shared.step == 2:
            own = {"histograms": self._histograms(known)}
        else:
            return self._search_step(turn) if state.searches < quantiles.SUMS else None
        return turn.exact_sum("statistics", own, lambda new: replace(state, sums={**known, **new}))

    def answer(self, turn: Turn[SurveyState]) -> dict[str, Any]:
        return summarise(
            turn.state.sums, self._known_keys(turn.state), self._schema, self._smallest
        )

    def _search_step(self, turn: Turn[SurveyState]) -> Step:
        state, keys, done = turn.state, self._known_keys(turn.state), turn.state.searches

        def narrow(pooled: Arrays) -> SurveyState:
            wanted = quantiles.ranks(state.sums["count"])
            return SurveyState(
                state.sums, quantiles.settle(keys, done, pooled["below"], wanted), done + 1
            )

        own = {"below": quantiles.count_below(self._keys, keys, done)}
        return turn.exact_sum("statistics", own, narrow)

    def _known_keys(self, state: SurveyState) -> np.ndarray:
        if state.quantile_keys is None:
            return np.zeros(quantiles.ranks(state.sums["count"]).shape, np.uint64)
        return state.quantile_keys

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


def stats_of_federation(folder: Folder, smallest: int) -> dict[str, Any]:
    """Describe all sites' rows as one of them. A run stored in the folder stays as it is."""
    with Runner(folder) as runner:
        schema = agreed_schema(folder.agreement).unlabelled()
        rows = read_site_rows(folder.path, folder.settings, schema)
        return runner.run(Survey(rows, schema, smallest))


def stats_of_table(source: Source, division: Division, smallest: int) -> dict[str, Any]:
    """Describe one table, which is divided among sites in this process."""
    table, labelled = source.read_all([division.column] if division.column else [])
    schema = labelled.unlabelled()
    rows = encode(table, schema)
    parts = division.divide(table, rows, seed=0)
    surveys = [Survey(rows.take(part), schema, smallest) for part in parts.values()]
    return Run.in_process(Parameters.choose(list(parts))).answer(*surveys)
