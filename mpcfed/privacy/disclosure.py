"""The disclosure rule, which says whether a figure may be opened. See protocols/disclosure.md.

Each test has two halves. A site turns its own rows into *tallies*, which are arrays of bools. A
program then gets the sum of all sites' tallies, which stays shared, and returns the verdicts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpcfed.federation.configuration import SMALLEST_CELL
lazy from mpcfed.compute import assume

CORRELATION_DECIMALS, METRIC_DECIMALS = 2, 4

# A distance is known by the powers of two that it reaches. They cover 1e-18 to 1e18, and are
# searched in blocks, which takes far fewer tests on shares than one for each power.
_BLOCKS, _BLOCK = 8, 16
_POWERS = np.ldexp(1.0, np.arange(_BLOCKS * _BLOCK) - 64)
_POWERS[0] = np.finfo(np.float64).smallest_subnormal
_NEAR = 3  # a distance within three powers of the largest is more than a sixteenth of it
_FEWEST_FOR_A_MEDIAN = 3
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # the fractions of its multiples spread evenly


@dataclass(frozen=True)
class Rule:
    """The rule for figures that must rest on `smallest` people. With 0, every figure passes.

    `persons` is each row's person, or None if every row is one. Rows lie along the first axis of an
    argument, and any further axes stand for figures, each of which gets its own verdict.
    """

    smallest: int = SMALLEST_CELL

    def tally(self, people: ArrayLike) -> np.ndarray:
        """Return, for each count of this site's people, whether it is at least 1, 2, ... k."""
        return np.asarray(people)[..., None] >= np.arange(1, max(self.smallest, 1) + 1)

    def tally_rows(self, members: np.ndarray, persons: np.ndarray | None) -> np.ndarray:
        """Tally the people behind the rows that are true in `members`."""
        return self.tally(_by_person(members, persons, np.logical_or).sum(axis=0))

    def tally_cells(self, cells: np.ndarray, count: int, persons: np.ndarray | None) -> np.ndarray:
        """Tally the people in each of `count` cells, given each row's cell or -1 for none."""
        inside = cells >= 0
        cells = cells[inside].astype(np.int64)
        if persons is not None:
            _, numbers = np.unique(persons[inside], return_inverse=True)
            cells = np.unique(numbers * count + cells) % max(count, 1)
        return self.tally(np.bincount(cells, minlength=count))

    def enough(self, tallies: Any) -> Any:
        """Tell on shares whether k people are left when any one site subtracts its own.

        If n[j] sites have more than j people, then max(n[j] - 1, 0) do besides the largest site.
        """
        others = tallies.sum(axis=-1) - (tallies > 0).sum(axis=-1)
        return others >= self.smallest

    def some_and_enough(self, tallies: Any) -> Any:
        """Tell what `enough` does, except that nobody never passes, even with the rule off."""
        return self.enough(tallies) & (tallies[..., 0] > 0)

    def empty_or_enough(self, tallies: Any) -> Any:
        """Tell on shares whether a rest that follows by subtraction is nobody or enough people."""
        return ~(tallies[..., 0] > 0) | self.enough(tallies)

    def own_figure(self, tallies: Any) -> Any:
        """Tell on shares whether k people are behind a figure that is declared to be one site's."""
        return tallies[..., -1] >= min(self.smallest, 1)

    def tally_spread(
        self, values: np.ndarray, persons: np.ndarray | None, usual: ArrayLike = 0
    ) -> np.ndarray:
        """Tally the people who differ from this site's median, for `no_dominant_person`.

        A row that is not part of a figure has NaN there. One or two people make no median to stand
        out from, so their distance is taken from `usual`, such as the median of the site's whole
        column where the figure is of a group.
        """
        figures = values.shape[1:]
        flat = values.reshape(len(values), int(np.prod(figures)))
        present = ~np.isnan(flat)
        rows = _by_person(present.astype(np.int64), persons, np.add)
        with np.errstate(invalid="ignore"):
            # Each person has one vote, so that one with many rows cannot become the median.
            means = _by_person(np.where(present, flat, 0), persons, np.add) / rows
        people = (rows > 0).sum(axis=0)
        centres = _lower_median(means, people)

        def distances(origins: np.ndarray) -> np.ndarray:
            return _by_person(np.where(present, np.abs(flat - origins), 0), persons, np.add)

        apart = distances(centres)
        # A mean of equal values may be off by a rounding, which must not make them differ.
        apart[apart <= np.abs(centres) * rows * 2.0**-48] = 0
        differing = self.tally(np.count_nonzero(apart, axis=0))
        if (few := people < _FEWEST_FOR_A_MEDIAN).any():
            apart = np.where(few, distances(np.broadcast_to(usual, figures).reshape(-1)), apart)
        reaches = _largest(apart, differing.shape[-1])[:, None, :] >= _POWERS[:, None]
        tallies = np.concatenate([differing[:, None, :], reaches], axis=1)
        return tallies.reshape(*figures, *tallies.shape[1:])

    def no_dominant_person(self, tallies: Any) -> Any:
        """Tell on shares whether a mean, a deviation or a coefficient rests on enough people.

        Enough must differ from their site's median, and enough must be near the largest such
        distance at any site. No rows that a site invents can stand in for the other sites' people.
        """
        figures, width = tallies.shape[:-2], tallies.shape[-1]
        flat = tallies.reshape(-1, 1 + len(_POWERS), width)
        reached = flat[:, 1:, 0].reshape(-1, _BLOCKS, _BLOCK)
        block = _last_true(reached[:, :, 0] > 0)
        place = _last_true(_pick(block, reached, tallies) > 0)
        near = flat[:, 1 + (np.arange(len(_POWERS)) - _NEAR).clip(0)]
        in_block = _pick(block, near.reshape(-1, _BLOCKS, _BLOCK * width), tallies)
        nearest = _pick(place, in_block.reshape(-1, _BLOCK, width), tallies)
        return (self.enough(flat[:, 0]) & self.enough(nearest)).reshape(figures)

    def blurred(self, values: np.ndarray, tallies_of_rest: np.ndarray) -> np.ndarray:
        """Return a site's columns for sums that leave some of its rows out.

        The sums of all rows less these would be a figure of that rest, whose `tally_spread` is
        given. Where a few people dominate it, every distance from the median moves to one of the
        two powers of two around it, which blurs the difference and keeps the mean near.
        """
        columns = values[:, (chosen := ~_is_spread(tallies_of_rest) & bool(self.smallest))]
        centres = _lower_median(columns, (~np.isnan(columns)).sum(axis=0))
        fractions, exponents = np.frexp(columns - centres)
        # The rows take turns to go up, as often as keeps the total. No secret is needed for that.
        turns = np.arange(1, len(values) + 1)[:, None] * _GOLDEN_RATIO % 1
        goes_up = turns < 2 * np.abs(fractions) - 1
        blurred = values.copy()
        blurred[:, chosen] = centres + np.ldexp(np.sign(fractions), exponents - 1 + goes_up)
        return blurred

    def own_column(self, values: np.ndarray, persons: np.ndarray | None) -> np.ndarray:
        """Return as much of a column as this site's own people are enough for.

        If a few people dominate it, that is its median for all, or nothing if too few have that.
        """
        column = values[:, None]
        if not self.smallest or _is_spread(self.tally_spread(column, persons))[0]:
            return values
        (median,) = _lower_median(column, (~np.isnan(column)).sum(axis=0))
        is_common = self.own_figure(self.tally_rows(values == median, persons))
        return np.full_like(values, median if is_common else np.nan)


def _is_spread(tallies: np.ndarray) -> np.ndarray:
    """Tell from one site's `tally_spread` in which columns no few of its people dominate."""
    reached = tallies[:, 1:].sum(axis=1)
    return np.asarray(tallies[:, 0, -1] & (reached[:, 0] - reached[:, -1] <= _NEAR))


def _last_true(falling: Any) -> Any:
    """Given rows of bools that are true up to some place, return 1 there and 0 elsewhere."""
    return falling * 1 - np.concatenate([falling[:, 1:], falling[:, :1] & False], axis=1)


def _pick(choice: Any, options: Any, like: Any) -> Any:
    """Return the option at which each row of `choice` is 1. It has the bounds of `like`."""
    return assume((choice[:, :, None] * options).sum(axis=1), *like.bounds)


def _by_person(values: np.ndarray, persons: np.ndarray | None, join: np.ufunc) -> np.ndarray:
    """Join the rows of each person into one."""
    if persons is None or not len(persons):
        return values
    order = np.argsort(persons)
    _, starts = np.unique(persons[order], return_index=True)
    return np.asarray(join.reduceat(values[order], starts, axis=0))


def _lower_median(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each column's median, which is its commonest value if most people have that."""
    if not len(values):
        return np.zeros(len(counts))
    ordered = np.sort(values.T)  # NaN comes last
    return np.asarray(np.nan_to_num(ordered[np.arange(len(counts)), (counts - 1).clip(0) // 2]))


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return each column's largest values as a row, in falling order and filled up with zeros."""
    padded = np.concatenate([values.T, np.zeros((values.shape[1], count))], axis=1)
    return np.sort(np.partition(padded, -count)[:, -count:])[:, ::-1]
