"""Turns terms into the columns of a design matrix, with statsmodels' names and order."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from mpcfed.analysis.regression.formula import Factor, Term
from mpcfed.errors import InputError

MOST_LEVELS = 500  # of a column, and of all terms together, before the rule has left any out
INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False, repr=False)
class Levels:
    """The values of a categorical factor."""

    names: Sequence[str]
    places: np.ndarray  # of this site's rows among them
    reference: int = 0
    is_site: bool = False


@dataclass(frozen=True)
class Cell:
    """The product of some numbers, in the rows that have some levels, and zero elsewhere."""

    levels: frozenset[tuple[Factor, int]] = frozenset()
    numbers: frozenset[Factor] = frozenset()

    def members(self, levels: Mapping[Factor, Levels], rows: int) -> np.ndarray:
        inside = np.ones(rows, bool)
        for factor, place in self.levels:
            inside &= levels[factor].places == place
        return inside

    def product(self, numbers: Mapping[Factor, np.ndarray], rows: int) -> np.ndarray:
        factors = sorted(self.numbers, key=lambda factor: factor.label)
        return np.asarray(math.prod((numbers[f] for f in factors), start=np.ones(rows)))

    def is_of_a_site(self, levels: Mapping[Factor, Levels]) -> bool:
        return any(levels[factor].is_site for factor, _ in self.levels)


@dataclass(frozen=True)
class Regressor:
    """A column of the design matrix."""

    name: str
    term: Term
    cell: Cell


def regressors(terms: Sequence[Term], levels: Mapping[Factor, Levels]) -> list[Regressor]:
    """Return the intercept and the terms' columns. A factor that `levels` lacks is a number."""
    groups: dict[frozenset[Factor], list[Term]] = {frozenset(): [()]}
    for term in terms:
        groups.setdefault(frozenset(term).difference(levels), []).append(term)
    found = []
    for numbers, group in groups.items():
        covered: set[frozenset[Factor]] = set()
        for term in sorted(group, key=len):
            for coding in _codings([f for f in term if f in levels], covered):
                for chosen in _combinations(term, coding, levels):
                    name = _name(term, coding, chosen, levels)
                    found.append(Regressor(name, term, Cell(frozenset(chosen.items()), numbers)))
    return found


def cells_of(term: Term, places: Mapping[Factor, Sequence[int]]) -> Iterator[Cell]:
    """Yield a term's cells, those of the reference levels too, given each factor's levels."""
    categorical = [factor for factor in term if factor in places]
    for chosen in product(*(places[factor] for factor in categorical)):
        pairs = frozenset(zip(categorical, chosen, strict=True))
        yield Cell(pairs, frozenset(term).difference(places))


def require_few_levels(terms: Sequence[Term], counts: Mapping[Factor, int]) -> None:
    if sum(math.prod(counts.get(factor, 1) for factor in term) for term in terms) > MOST_LEVELS:
        raise InputError(
            f"the terms have more than {MOST_LEVELS} levels together. Join some, or drop a term"
        )


def _codings(
    factors: Sequence[Factor], covered: set[frozenset[Factor]]
) -> list[dict[Factor, bool]]:
    """Return the blocks of columns that a term adds to the earlier terms with the same numbers.

    A block says of each of its factors whether the reference level has a column too. It has if the
    block takes in another that lacks just that factor, which no earlier term has covered.
    """
    subsets = [s for size in range(len(factors) + 1) for s in combinations(factors, size)]
    blocks = [
        dict.fromkeys(subset, False) for subset in subsets if frozenset(subset) not in covered
    ]
    covered.update(map(frozenset, subsets))
    while pair := next((p for p in combinations(blocks, 2) if _takes_in(*p)), None):
        short, long = pair
        long |= dict.fromkeys(long.keys() - short.keys(), True)
        blocks.remove(short)
    return blocks


def _takes_in(short: dict[Factor, bool], long: dict[Factor, bool]) -> bool:
    return len(long) == len(short) + 1 and short.items() <= long.items()


def _combinations(
    term: Term, coding: Mapping[Factor, bool], levels: Mapping[Factor, Levels]
) -> Iterator[dict[Factor, int]]:
    factors = [factor for factor in reversed(term) if factor in coding]  # the first varies fastest
    places = [
        [p for p in range(len(levels[f].names)) if coding[f] or p != levels[f].reference]
        for f in factors
    ]
    return (dict(zip(factors, chosen, strict=True)) for chosen in product(*places))


def _name(
    term: Term,
    coding: Mapping[Factor, bool],
    chosen: Mapping[Factor, int],
    levels: Mapping[Factor, Levels],
) -> str:
    parts = []
    for factor in term:
        if factor in chosen:
            level = levels[factor].names[chosen[factor]]
            parts.append(f"{factor.label}[{'' if coding[factor] else 'T.'}{level}]")
        elif factor not in levels:
            parts.append(factor.label)
    return ":".join(parts) or INTERCEPT
