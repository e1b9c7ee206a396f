"""The steps of a description without noise, each of which opens only what passes the rule."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from mpcfed.analysis.stats import correlations
from mpcfed.analysis.stats.described import DescribedRows
from mpcfed.analysis.stats.frequencies import count_cells, count_values, has_small_cell
from mpcfed.analysis.stats.moments import (
    SOLVABLE_LEVELS,
    Moments,
    NumberColumns,
    means_and_deviations,
)
from mpcfed.analysis.stats.quantiles import quantiles
from mpcfed.analysis.stats.steps import VERDICTS
from mpcfed.analysis.stats.strata import Strata
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, MixedScript
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.expressions import Condition, Derivation, Quantity, sources_of
from mpcfed.tables.names import listed, quoted

BINS = 10
_MOST_CELLS_BY_GROUP = 20_000  # a column's categories times the groups
_LEAST_DEVIATION = 2e-21  # a sum of smaller variances would keep fewer than three digits


class ExactDescription:
    """One site's part in a description without noise.

    The cohort has all the site's rows, and `strata` says which of them a filter keeps.
    """

    def __init__(
        self, cohort: Cohort, strata: Strata, by: str | None, derived: Mapping[str, Derivation]
    ) -> None:
        self._cohort, self._strata, self._by, self._derived = cohort, strata, by, derived
        self._names, self._values = cohort.schema.numeric_names, cohort.rows.numbers

    def script(self) -> MixedScript[DescribedRows]:
        strata, schema, width = self._strata, self._cohort.schema, len(self._names)
        if self._by in self._names:
            yield from self._require_groups(self._by)
            if (yield from self._mean_counts_a_small_group(self._by)):
                strata = replace(strata, least_partners=SOLVABLE_LEVELS)
        names = [*self._names, *schema.categories]
        counts = yield from count_values(strata, self._present, len(names))
        usable = counts[:, 1:].copy()
        usable[1:, [name == self._by for name in names]] = np.nan
        for name in (yield from self._too_close()):
            usable[:, names.index(name)] = np.nan

        sizes = [len(values) for values in schema.categories.values()]
        is_split = np.array(sizes, int) * strata.parts <= _MOST_CELLS_BY_GROUP
        codes, allowed = self._cohort.rows.categories, ~np.isnan(usable[:, width:])
        categories = yield from count_cells(
            strata, lambda i: codes[:, i], sizes, allowed & is_split
        )
        if not is_split.all():
            alone = allowed[:1] & ~is_split
            totals = yield from count_cells(self._ungrouped, lambda i: codes[:, i], sizes, alone)
            for column in np.flatnonzero(~is_split):
                categories[column][0] = totals[column][0]

        sized = usable[:, :width]
        self._follow_hidden_cells(sized, dict(zip(schema.categories, categories, strict=True)))
        moments = yield from means_and_deviations(strata, self._numbers, sized)
        self._require_spread(moments)
        is_date = np.arange(width) >= len(schema.numbers)
        ranked = yield from quantiles(strata, self._values, sized, moments, is_date)
        histograms = yield from self._histograms(moments)
        matrix = None
        if width <= correlations.MOST_COLUMNS:
            means, deviations, rows = moments.means[0], moments.deviations[0], counts[0, 0]
            two = np.array([len(self._cohort.levels(name)) == 2 for name in self._names], bool)
            pairs = correlations.Pairs(strata, self._values, sized[0], means, deviations, rows, two)
            matrix = yield from pairs.correlations()
        return DescribedRows(counts, moments, ranked, categories, histograms, matrix)

    def _require_groups(self, by: str) -> MixedScript[None]:
        """Refuse a column of numbers with other values than its groups, unless few people have."""
        strata = self._strata
        stray = (strata.group_of_row == strata.groups) & ~np.isnan(self._cohort.numbers(by))
        own = {"tallies": strata.rule.tally_rows(stray & strata.sides[0], strata.persons)}

        def program(sums: Any) -> dict[str, Any]:
            return {VERDICTS: strata.rule.some_and_enough(sums["tallies"])}

        if (yield Ask("values of the groups", program, own))[VERDICTS]:
            raise InputError(
                f"--by needs categories, and {quoted(by)} holds other numbers than 0 and 1, or than"
                f" its levels in the schema. Make groups of it, as in --derive 'band=cut({by}, 40,"
                " 65)' --by band"
            )

    def _mean_counts_a_small_group(self, by: str) -> MixedScript[bool]:
        """Tell whether a column of numbers has too many levels to hide its mean, and a rare value.

        Its count, mean and deviation would then give the sizes of up to three hidden groups.
        """
        groups = self._strata.groups
        cells = np.where(np.isnan(self._cohort.numbers(by)), -1, self._strata.group_of_row)
        if groups <= SOLVABLE_LEVELS:
            return False
        return (yield from has_small_cell(self._ungrouped, cells, groups + 1))

    def _too_close(self) -> MixedScript[set[str]]:
        """Return derived columns to hide, since they divide a column almost as another one does.

        The counts of age > 60 and of age > 61 differ by the people between the two.
        """
        dividing = [name for name, made in self._derived.items() if not isinstance(made, Quantity)]
        dividing.sort(key=lambda name: name != self._by)
        hidden = set()
        for first, second in combinations(dividing, 2):
            if second not in hidden and self._sources(first) == self._sources(second):
                size = self._size(first) * self._size(second)
                cells = self._crossed(first, second)
                if (yield from has_small_cell(self._strata, cells, size)):
                    hidden.add(second)
        return hidden

    def _size(self, name: str) -> int:
        return 2 if name in self._names else len(self._cohort.schema.categories[name])

    def _crossed(self, *names: str) -> np.ndarray:
        first, second = (
            np.nan_to_num(self._cohort.numbers(name), nan=-1).astype(int)
            if name in self._names
            else self._cohort.categories(name)[1]
            for name in names
        )
        return np.where((first < 0) | (second < 0), -1, first * self._size(names[1]) + second)

    def _sources(self, derived: str) -> list[str]:
        return [self._cohort.name(name) for name in sources_of(self._derived[derived])]

    def _follow_hidden_cells(self, counts: np.ndarray, tables: Mapping[str, np.ndarray]) -> None:
        """Hide a number that is derived from categories where its mean would count a hidden one."""
        for name, made in self._derived.items():
            for source in tables.keys() & self._sources(name) if name in self._names else ():
                cells = tables[source]
                if isinstance(made, Condition) and made.comparison in ("==", "!="):
                    cells = cells[:, [self._cohort.place_of(source, made.value)]]
                counts[np.isnan(cells).any(axis=1), self._names.index(name)] = np.nan

    def _present(self, column: int) -> np.ndarray:
        if column < len(self._names):
            return (~np.isnan(self._values[:, column])).astype(int)
        return (self._cohort.rows.categories[:, column - len(self._names)] >= 0).astype(int)

    @cached_property
    def _ungrouped(self) -> Strata:
        none = np.zeros_like(self._strata.group_of_row)
        return replace(self._strata, group_of_row=none, groups=0, by_site=False)

    @cached_property
    def _numbers(self) -> NumberColumns:
        levels, leftovers = np.full((len(self._names), SOLVABLE_LEVELS), np.nan), None
        for column, name in enumerate(self._names):
            if len(few := self._cohort.levels(name)) <= SOLVABLE_LEVELS:
                levels[column, : len(few)] = few
            if (terms := self._leftover(name)) is not None:
                leftovers = np.full_like(self._values, np.nan) if leftovers is None else leftovers
                leftovers[:, column] = terms
        return NumberColumns(self._values, levels, leftovers)

    def _leftover(self, name: str) -> np.ndarray | None:
        """Return what the totals of a derived column and of its sources leave of each other."""
        made = self._derived.get(name)
        if not isinstance(made, Quantity) or made.function not in ("-", "abs"):
            return None
        sources = [self._cohort.numbers(column) for column in made.columns]
        if made.function == "abs":
            return np.where(sources[0] < 0, sources[0], np.nan)
        first, second = sources
        return np.where(np.isnan(first), -second, np.where(np.isnan(second), first, np.nan))

    def _require_spread(self, moments: Moments) -> None:
        """Refuse columns that vary, but so little that the sum of their squares has vanished."""
        sizes = abs(moments.means[0])
        # The rule shows no mean of a constant column. Without it, only the size can tell.
        varies = (self._strata.rule.smallest > 0) | ((sizes > 0) & (sizes < 1e-18))
        if len(lost := np.flatnonzero(varies & (moments.deviations[0] < _LEAST_DEVIATION))):
            raise InputError(
                f"the values in column {listed([self._names[i] for i in lost])} are too small to be"
                " added up securely. Sizes from 1e-18 to 1e18 always work: give the column another"
                " unit at every site, or leave it out"
            )

    def _histograms(
        self, moments: Moments
    ) -> MixedScript[dict[int, tuple[np.ndarray, np.ndarray]]]:
        """Count equal bins that reach 2.5 deviations from the mean, and an open one at each end.

        With other edges, a second histogram of the same people would show the few between two
        edges. So a filter has none, and neither has a derived column or one of its sources.
        """
        if self._strata.kept is not None:
            return {}
        means, deviations = moments.means[0], moments.deviations[0]
        widths = np.where(deviations > 0, deviations, 1)
        edges = means[:, None] + widths[:, None] * np.linspace(-2.5, 2.5, BINS + 1)
        left_out = set(self._derived).union(*map(self._sources, self._derived))
        allowed = ~np.isnan(means) & np.array([name not in left_out for name in self._names], bool)

        def bins(column: int) -> np.ndarray:
            values = self._values[:, column]
            return np.where(np.isnan(values), -1, edges[column].searchsorted(values, "right"))

        def above_least_of_bin(column: int) -> np.ndarray:
            values, places, least = self._values[:, column], bins(column), np.full(BINS + 3, np.nan)
            np.fmin.at(least, places, values)
            has_levels = self._names[column] in self._cohort.schema.levels
            return np.asarray((values > least[places]) & (not has_levels))

        tally, persons = self._strata.rule.tally_rows, self._strata.persons
        mixed = np.array([tally(above_least_of_bin(i), persons) for i in range(len(means))])
        sizes = [BINS + 2] * len(means)
        tables = yield from count_cells(self._ungrouped, bins, sizes, allowed[None], mixed)
        return {int(i): (edges[i], tables[i][0]) for i in np.flatnonzero(allowed)}
