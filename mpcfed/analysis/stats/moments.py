"""Means and standard deviations under the disclosure rule. A hidden one is NaN.

Programs open only verdicts. Two exact sums then hold the figures that passed, and zeros elsewhere.
The second is of squares about the mean, since raw squares of large, similar numbers would cancel.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpcfed.analysis.stats.steps import VERDICTS, added_up, batches
from mpcfed.analysis.stats.strata import Strata
from mpcfed.jobs.script import Ask, MixedScript
from mpcfed.jobs.state import as_part, part_of
from mpcfed.privacy.disclosure import Rule
from mpcfed.privacy.few_values import no_rare_third_value, tally_third_values
from mpcfed.protocol.state import Arrays

# A count, a mean and a deviation are three equations for how often each of three values occurs.
SOLVABLE_LEVELS = 3
_MOST_FURTHER_GROUPS = 2  # that are hidden to protect a rest, before all are
_TALLIES_FOR_A_FIGURE = 135
_HAS_A_MEDIAN = Rule(3)


class Moments(NamedTuple):
    """Means and deviations, in a line for each part with an entry for each column."""

    means: np.ndarray
    deviations: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class NumberColumns:
    """A site's columns of numbers, with NaN for a gap."""

    values: np.ndarray
    levels: np.ndarray  # a line for each column: its values if it has at most three, or else NaN
    # For a derived column: the terms by which its total differs from the totals of its sources.
    leftovers: np.ndarray | None = None


def means_and_deviations(
    strata: Strata, numbers: NumberColumns, counts: np.ndarray
) -> MixedScript[Moments]:
    """Return the moments of each part and column, as far as they pass the rule.

    `counts` has each part's number of values in each column, or NaN if that is hidden.
    """
    shown = (counts > 0) & (counts[0] > 0)
    work = _TALLIES_FOR_A_FIGURE * max(strata.rule.smallest, 1) * (len(strata.sides) + 1)
    for columns in batches(np.flatnonzero(shown[0]), work * strata.parts):
        verdicts = yield from _judge_parts(strata, numbers, columns, shown[:, columns])
        if verdicts[1:].any():
            sizes = np.where(verdicts, counts[:, columns], 0)[1:]
            verdicts[1:] = yield from _judge_rests(strata, numbers, columns, sizes)
        shown[:, columns] = verdicts
    if not shown.any():
        return Moments(*np.full((2, *counts.shape), np.nan))

    def own(name: str, means: np.ndarray | None) -> Arrays:
        sums = np.zeros(counts.shape)
        for part, columns in enumerate(shown):
            values = numbers.values[np.ix_(strata.rows_of(part), columns)]
            terms = values if means is None else (values - means[part, columns]) ** 2
            divisors = np.maximum(counts[part, columns] - (means is not None), 1)
            sums[part, columns] = np.nansum(np.asfortranarray(terms), axis=0) / divisors
        return {name: sums}

    means = (yield added_up("means", own("means", None)))["means"]
    variances = (yield added_up("variances", own("variances", means)))["variances"]
    deviations = np.where(shown & (counts > 1), np.sqrt(variances), np.nan)
    return Moments(np.where(shown, means, np.nan), deviations)


def _judge_parts(
    strata: Strata, numbers: NumberColumns, columns: np.ndarray, allowed: np.ndarray
) -> MixedScript[np.ndarray]:
    """Return which figures pass, and leave nothing that could harm of the figure for all rows."""

    groups, tally = np.arange(strata.groups + 1), _Tallier(strata, numbers, columns)
    own = as_part("whole", tally([groups[:, None] >= 0]))
    if strata.groups:
        own |= as_part("groups", tally([groups[:, None] == each for each in groups[:-1]]))
    del tally  # it holds a copy of the columns, which the round does not need

    def program(sums: Any) -> dict[str, Any]:
        verdicts = []
        for name, rule in ("whole", strata.rule), ("groups", strata.group_rule):
            if tallies := part_of(sums, name):
                passes, harmless = _judge(rule, tallies)
                verdicts.append(passes[0] & harmless[1:].all(0) if len(passes) > 1 else passes[0])
        return {VERDICTS: np.concatenate(verdicts) & allowed}

    return np.array((yield Ask("rule for means", program, own))[VERDICTS])


def _judge_rests(
    strata: Strata, numbers: NumberColumns, columns: np.ndarray, sizes: np.ndarray
) -> MixedScript[np.ndarray]:
    """Return which groups stay shown. `sizes` has their counts, and 0 for those that have failed.

    The total less the groups that are shown is a figure of all the other rows together. While that
    could harm, the least of the groups joins them.
    """
    ranks = sizes.argsort(axis=0, kind="stable").argsort(axis=0) - (sizes == 0).sum(axis=0)
    choices = np.array([ranks < further for further in range(_MOST_FURTHER_GROUPS + 1)])
    rests = np.pad(choices, [(0, 0), (0, 1), (0, 0)], constant_values=True)
    own = _Tallier(strata, numbers, columns)(list(rests))

    def program(sums: Any) -> dict[str, Any]:
        will_do = _judge(strata.rule, sums)[1].all(0)
        return {VERDICTS: (will_do[:, None] & ~choices).any(0)}

    return (yield Ask("rule for means", program, own))[VERDICTS]


def _judge(rule: Rule, tallies: Any) -> tuple[Any, Any]:
    """Tell on shares which figures may be shown, and which may follow by subtraction.

    The latter may also be of nobody, or of enough people who all have the value 0.
    """
    passes = rule.no_dominant_person(tallies["spread"])
    passes = passes & no_rare_third_value(rule, tallies["third values"])
    if "levels" in tallies:
        passes = passes & rule.empty_or_enough(tallies["levels"]).all(-1)
    adds_nothing = rule.empty_or_enough(tallies["people"]) & ~(tallies["nonzero"] > 0)
    return passes, passes | adds_nothing


class _Tallier:
    """Tallies sets of groups in layers: the rows kept, any removed, and any leftovers."""

    def __init__(self, strata: Strata, numbers: NumberColumns, columns: np.ndarray) -> None:
        self._strata, self._levels = strata, numbers.levels[columns]
        values = numbers.values[:, columns]
        self._usual = np.zeros(len(columns))
        if strata.groups or strata.kept is not None:
            has_median = _HAS_A_MEDIAN.tally_rows(~np.isnan(values), strata.persons)[:, -1]
            with warnings.catch_warnings(action="ignore"):  # that a column is empty
                self._usual[has_median] = np.nanmedian(values[:, has_median], axis=0)
        self._layers = [(values, side, True) for side in strata.sides]
        if numbers.leftovers is not None:
            self._layers.append((numbers.leftovers[:, columns], strata.sides[0], False))

    def __call__(self, sets: list[np.ndarray]) -> dict[str, np.ndarray]:
        """A set says for each group, and for each column or for all, whether it belongs."""
        found = [[self._tally(*layer, members) for members in sets] for layer in self._layers]
        return {
            name: np.array([[each[name] for each in layer] for layer in found])
            for name in found[0][0]
        }

    def _tally(
        self, values: np.ndarray, side: np.ndarray, are_values: bool, members: np.ndarray
    ) -> dict[str, np.ndarray]:
        rule, groups = self._strata.rule, self._strata.group_of_row
        rows = np.flatnonzero(side & members.any(axis=1)[groups])
        values = np.where(members[groups[rows]], values[rows], np.nan)
        persons, present = self._strata.persons_of(rows), ~np.isnan(values)
        has_levels = ~np.isnan(self._levels[:, 0])
        unlisted = np.where(has_levels, np.nan, values)
        tallies = {
            "third values": tally_third_values(rule, unlisted, persons),
            "spread": rule.tally_spread(values, persons, self._usual * are_values),
            "people": rule.tally_rows(present, persons),
            "nonzero": (present & (values != 0)).any(axis=0),
        }
        if has_levels.any():
            at_level = values[:, :, None] == self._levels
            elsewhere = present & has_levels & ~at_level.any(axis=2)
            cells = np.dstack([at_level, elsewhere]) & are_values
            tallies["levels"] = rule.tally_rows(cells, persons)
        return tallies
