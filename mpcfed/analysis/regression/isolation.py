"""Refuses a model in which some combination of terms singles out a person, or a few people.

Its estimates would give their outcomes, although each term by itself rests on many.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from mpcfed.analysis.regression.newton import ALL_DIGITS, collinear, in_null_space
from mpcfed.analysis.regression.precision import Reals
from mpcfed.compute import assume
from mpcfed.compute.balancing import Balanced
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.names import listed, quoted

MOST_LEVERAGE = 0.99  # about what the rule for a dominant person allows in one column
_LARGEST_GROUP = 4  # that is sought by leverage; pairs of terms are tested for any size
# In the rows that all sites together put forward. The largest models leave masks for fewer.
_MOST_SUSPECT_VALUES, _FEWER_SUSPECT_VALUES, _MANY_TERMS = 20_000, 10_000, 56

PAIRS, LEVERAGE = "pairs", "leverage"
OPENED = dict.fromkeys(
    (PAIRS, LEVERAGE),
    "The sites learn whether some terms together single out a few people, and if so, which terms.",
)


def require_distinct_pairs(
    rule: Rule,
    names: Sequence[str],
    columns: np.ndarray,
    are_own: Sequence[bool],
    persons: np.ndarray | None,
) -> Script[None]:
    """Refuse two columns that differ in some people, but too few outside any one site."""
    pairs = [p for p in combinations(range(len(names)), 2) if not all(are_own[i] for i in p)]
    if not pairs:
        return
    by_column = np.ascontiguousarray(columns.T)
    tallies = []
    for first, second in pairs:
        differ = by_column[first] != by_column[second]
        people = np.count_nonzero(differ) if persons is None else _few(persons[differ], rule)
        tallies.append(rule.tally(people))

    def program(total: Any) -> dict[str, Any]:
        return {"close": ~rule.empty_or_enough(total)}

    for place in np.flatnonzero((yield Ask(PAIRS, program, np.array(tallies)))["close"]):
        both = " and ".join(quoted(names[i]) for i in pairs[place])
        raise InputError(
            f"{both} differ in fewer than {rule.smallest} people outside any one"
            " site, whose outcomes the fit would show. Leave one of them out"
        )


def require_low_leverage(
    rule: Rule,
    terms: Sequence[str],
    outcome: str,
    matrix: np.ndarray,
    persons: np.ndarray | None,
    rows: int,
    place: tuple[int, int],
) -> Script[None]:
    """Refuse terms that isolate a few people. `place` is this site's number, and their count.

    A person's leverage in the pooled rows is at most that in their own site's rows. So each site
    puts forward those who stand out at home, and their pooled leverage is found on shares.
    The matrix may have the outcome as a further column.
    """
    (site, sites), names = place, [*terms, outcome][: matrix.shape[1]]
    vectors = (matrix if persons is None else _person_means(matrix, persons)) / np.sqrt(rows)
    group = min(max(rule.smallest - 1, 1), _LARGEST_GROUP)
    values = _MOST_SUSPECT_VALUES if len(names) <= _MANY_TERMS else _FEWER_SUSPECT_VALUES
    count = max(min(group * len(names), values // (sites * len(names))), 1)
    suspects = np.zeros((sites, count, len(names)))
    if len(vectors):
        chosen = _most_prominent(vectors, count)
        suspects[site, : len(chosen)] = chosen
    reals = Reals(2, sites)
    own = {"gram": reals.encode_symmetric(vectors.T @ vectors), "suspects": reals.encode(suspects)}
    program = partial(_verdicts, reals, 1 / group, rule.smallest > 1)
    opened = yield Ask(LEVERAGE, program, own, reals.bound)
    if opened["isolates"]:
        named = listed(np.array(names)[opened["isolating"]].tolist(), 20)
        raise InputError(
            f"{named or 'the terms'} together single out fewer than {rule.smallest}"
            " people, whose outcomes the fit would show. Leave some out, or join levels"
        )
    # Terms that vary only within persons are collinear in their means, and not in their rows. A
    # close fit is collinear with its outcome. In both cases, Newton's first step will tell.
    if (
        persons is None
        and opened["collinear"].any()
        and not opened["collinear"][len(terms) :].any()
    ):
        raise collinear(names, opened["collinear"])


def _verdicts(reals: Reals, high: float, applies: bool, total: Any) -> dict[str, Any]:
    """Tell whether the matrix loses a dimension without the people of high leverage.

    If a combination of terms is 1 for j people and 0 for all others, theirs is at least 1/j.
    """
    balanced = Balanced(reals.decode_symmetric(total["gram"]), ALL_DIGITS)
    size, null = len(balanced.matrix), balanced.null_diagonal
    suspects = balanced.factors.times(reals.decode(total["suspects"]).reshape(-1, size), 1)
    leverage = _row_sums(suspects, suspects @ balanced.inverse)
    prominent = (leverage > high * MOST_LEVERAGE)[:, None] * suspects
    lost = balanced.null_diagonal_without(assume(prominent.T @ suspects, -1, 1)) - null
    is_lost = lost.sum() > 0.5
    return {
        "isolates": applies & (is_lost | (leverage > MOST_LEVERAGE).any()),
        "isolating": applies & is_lost & in_null_space(lost),
        "collinear": ~balanced.is_regular & in_null_space(null),
    }


def _row_sums(units: Any, others: Any) -> Any:
    # Leverage is at most 1, so `others` is at most the root of the inverse's largest eigenvalue.
    return (units * assume(others, -(2.0**14), 2.0**14)).sum(axis=1)


def _most_prominent(vectors: np.ndarray, count: int) -> np.ndarray:
    sizes = np.linalg.norm(vectors, axis=0)
    scaled = vectors / np.where(sizes > 0, sizes, 1)
    inverse = np.linalg.pinv(scaled.T @ scaled, rcond=1e-12, hermitian=True)
    leverage = ((scaled @ inverse) * scaled).sum(axis=1)
    return np.asarray(vectors[np.argsort(-leverage)[:count]])


def _person_means(matrix: np.ndarray, persons: np.ndarray) -> np.ndarray:
    _, counts = np.unique(persons, return_counts=True)
    return np.asarray(person_sums(matrix, persons) / counts[:, None])


def person_sums(matrix: np.ndarray, persons: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(persons, return_inverse=True)
    sums = np.zeros((len(distinct), matrix.shape[1]))
    np.add.at(sums, places, matrix)
    return sums


def _few(persons: np.ndarray, rule: Rule) -> int:
    """Count different persons, but only as far as a tally tells counts apart."""
    first = len(np.unique(persons[: 64 * max(rule.smallest, 1)]))
    return first if first > rule.smallest else len(np.unique(persons))
