"""Protects the rare values of a column that has only a few, whether or not the schema lists them.

A count, a mean and a deviation are three equations for how often each of three values occurs.
"""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mpcfed.privacy.disclosure import Rule

_FIRST_ROWS = 512  # which are enough to tell most columns of many values
# Sites match their values by two remainders, so a rare one is missed only if it shares each with a
# usual one. Beside two neighbours, such as 0 and 1, such a whole number is so far out that it fails
# the test for a dominant person.
_MODULI, _DECIMALS = (17, 19), 3
_PLACES = [slice(start, stop) for start, stop in pairwise(accumulate(_MODULI, initial=2))]
_FLAGS = 2 + sum(_MODULI)


def tally_third_values(rule: Rule, values: np.ndarray, persons: np.ndarray | None) -> np.ndarray:
    """Tally, for each column, the people who have neither of this site's two commonest values.

    Flags come first: that its values are few and mostly recur, that it then has a third, and which
    remainders they have. A site's second value can be a third one among all sites.
    """
    people = np.full(values.shape[1], rule.smallest)
    flags = np.zeros((values.shape[1], _FLAGS), bool)
    for place, column in enumerate(values.T):
        if ranked := _commonest_first(column, rule.smallest + 2):
            distinct, rows = ranked
            people[place] = _count_people(np.isin(column, distinct[2:]), persons)
            recurs = rows.sum() >= 2 * len(distinct) > 0
            flags[place, :2] = recurs, recurs and people[place] > 0
            for modulus, own in zip(_MODULI, _PLACES, strict=True):
                remainders = np.rint(distinct * 10**_DECIMALS) % modulus
                flags[place, own.start + remainders.astype(int)] = True
    return np.column_stack([flags, rule.tally(people)])


def no_rare_third_value(rule: Rule, tallies: Any) -> Any:
    """Tell on shares whether the people with a third value are nobody or enough."""
    flags = tallies[..., :_FLAGS] > 0
    first, second = (flags[..., own].sum(axis=-1) > 2 for own in _PLACES)
    has_third = flags[..., 1] | (flags[..., 0] & (first | second))
    return ~has_third | rule.enough(tallies[..., _FLAGS:])


def merge_rare_values(rule: Rule, values: np.ndarray, persons: np.ndarray | None) -> np.ndarray:
    """Give the few people beyond a column's two or three usual values the nearest of those.

    This serves sums that need not be exact, and that have a fourth equation in the mean distance.
    """
    merged = values.copy()
    for column in merged.T:
        distinct, rows = _commonest_first(column, rule.smallest + 3) or (np.zeros(0), np.zeros(0))
        for usual in range(2, min(len(distinct), 4)):
            is_rare = np.isin(column, distinct[usual:])
            # A value that does not recur may be one person's own, and must not gain weight.
            if rows[usual - 1] > 1 and _count_people(is_rare, persons) < rule.smallest:
                nearest = np.abs(column[is_rare, None] - distinct[:usual]).argmin(axis=1)
                column[is_rare] = distinct[nearest]
                break
    return merged


def _commonest_first(column: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the distinct values and how many rows have each, or None if there are over `most`."""
    present = column[~np.isnan(column)]
    if len(np.unique(present[:_FIRST_ROWS])) > most:
        return None
    distinct, rows = np.unique(present, return_counts=True)
    order = np.argsort(-rows, kind="stable")
    return (distinct[order], rows[order]) if len(distinct) <= most else None


def _count_people(members: np.ndarray, persons: np.ndarray | None) -> int:
    return int(members.sum()) if persons is None else len(np.unique(persons[members]))
