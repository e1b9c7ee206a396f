"""`mpcfed stats`: the job that describes the pooled table, and the figures that it shows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpcfed.analysis import quantiles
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
from mpcfed.tables.schema import Rows, Schema, agreed_schema
from mpcfed.tables.source import Source, read_site_rows

MAX_CORRELATED_COLUMNS = 200  # the pairs grow with the square of their number


BINS = 10


@dataclass(frozen=True, repr=False, eq=False)
class SurveyState(JobState):
    """What all sites know alike while they describe their tables."""

    sums: Arrays = field(default_factory=dict)  # the pooled counts, moments and histograms
    quantile_keys: np.ndarray | None = None  # the bits that the search has settled so far
    searches: int = 0  # how many sums that search has taken


class Survey(Job[SurveyState, dict[str, Any]]):
    """The job that describes the pooled table, column by column.

    Three sums open the counts, the moments and the histograms, and further sums search for the
    quantiles. A figure that rests on fewer than `smallest` rows is None in the answer. The schema
    must have no label: `Schema.unlabelled` makes that a column like any other.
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
        sums, schema, smallest = turn.state.sums, self._schema, self._smallest
        rows, counts = int(sums["rows"]), sums["count"]
        statistics.require_spread(sums, schema)
        means, deviations = statistics.mean_and_deviation(sums)
        levels = np.array(quantiles.LEVELS)
        values, edges = quantiles.interpolate(self._known_keys(turn.state), counts), bin_edges(sums)

        def presence(count: int) -> dict[str, Any]:
            few = 0 < count < smallest
            return {"count": None if few else count, "missing": None if few else 1 - count / rows}

        columns: dict[str, dict[str, Any]] = {}
        for i, name in enumerate(schema.numeric_names):
            count = int(counts[i])
            # A quantile is somebody's value, so enough rows must lie on either side of it.
            hidden = np.minimum(levels, 1 - levels) * count < smallest
            enough = count >= max(smallest, 1)
            bins = _cells(sums["histograms"][i], smallest)
            columns[name] = presence(count) | {
                "kind": "number" if i < len(schema.numbers) else "date",
                "mean": float(means[i]) if enough else None,
                "std": float(deviations[i]) if enough and count > 1 else None,
                "quantiles": dict(zip(map(str, levels), _figures(values[i], hidden), strict=True)),
                "histogram": {"edges": edges[i].tolist(), "counts": bins} if enough else None,
            }
        frequencies = statistics.by_category(sums["categories"], schema)
        for (name, categories), cells in zip(schema.categories.items(), frequencies, strict=True):
            columns[name] = presence(int(cells.sum())) | {
                "kind": "category",
                "categories": dict(zip(categories, _cells(cells, smallest), strict=True)),
            }
        correlations = _correlations(sums, schema, smallest) if "pair counts" in sums else None
        return {"rows": rows, "columns": columns, "correlations": correlations}

    def _search_step(self, turn: Turn[SurveyState]) -> Step:
        """Return the next sum of the search for the quantiles."""
        state, keys, done = turn.state, self._known_keys(turn.state), turn.state.searches

        def narrow(pooled: Arrays) -> SurveyState:
            wanted = quantiles.ranks(state.sums["count"])
            settled = quantiles.settle(keys, done, pooled["below"], wanted)
            return SurveyState(state.sums, settled, done + 1)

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
        """Return the sums for correlations. Entry (i, j) is over the rows with both columns."""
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


def bin_edges(sums: Arrays) -> np.ndarray:
    """Return the edges of each column's histogram.

    The bins are equal, and reach 2.5 deviations to either side of the mean. An open bin lies beyond
    each end.
    """
    mean, deviation = statistics.mean_and_deviation(sums)
    steps = np.linspace(-2.5, 2.5, BINS + 1)
    return np.asarray(mean[:, None] + np.where(deviation > 0, deviation, 1)[:, None] * steps)


def _correlations(sums: Arrays, schema: Schema, smallest: int) -> dict[str, Any]:
    """Return Pearson's correlation of each pair of columns, over the rows that have both values."""
    counts, totals, squares = sums["pair counts"], sums["pair totals"], sums["pair squares"]
    with np.errstate(all="ignore"):
        spread = squares - totals**2 / counts
        matrix = (sums["pair products"] - totals * totals.T / counts) / np.sqrt(spread * spread.T)
    constant = ~(spread > squares * 1e-12)
    hidden = (counts < smallest) | constant | constant.T
    names = schema.numeric_names
    return {
        name: dict(zip(names, _figures(row.clip(-1, 1), hide), strict=True))
        for name, row, hide in zip(names, matrix, hidden, strict=True)
    }


def _cells(counts: np.ndarray, smallest: int) -> list[int | None]:
    """Return the counts with the small ones hidden, and one more if the total would show them."""
    hidden = (counts > 0) & (counts < smallest)
    others = np.flatnonzero(~hidden)
    cells, rows = hidden.sum(), counts[hidden].sum()
    if cells and len(others) and (cells == 1 or rows in (cells, cells * (smallest - 1))):
        hidden[min(others, key=lambda cell: (counts[cell] == 0, counts[cell]))] = True
    return [None if hide else int(count) for count, hide in zip(counts, hidden, strict=True)]


def _figures(values: np.ndarray, hidden: np.ndarray) -> list[float | None]:
    """Return the values as floats, with None for those that are hidden or not finite."""
    hidden = hidden | ~np.isfinite(values)
    return [None if hide else float(value) for value, hide in zip(values, hidden, strict=True)]
