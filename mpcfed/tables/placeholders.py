"""Finds values that plainly stand for "unknown", such as -999 or 9999-12-31.

A value must both be one that people use for that, and lie apart from the rest of its column.
"""

from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

_NINES = [10**digits - 1 for digits in range(2, 13)]
_CODES = {
    *(77, 88, 97, 98, 99),
    *(nines - less for nines in _NINES[1:] for less in range(10)),  # 990 to 999
    *(nines // 9 * digit for nines in _NINES[1:] for digit in (6, 7, 8)),  # 666, 777, 888
    *(float(f"{nines}.{decimals}") for nines in _NINES for decimals in (9, 99, 999)),
    *(2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1),  # the limits of integer types
    99991231,
}
_LARGE = np.array([*_CODES, *(-code for code in _CODES), *range(-66, -10, 11)], np.float64)
_SMALL_NEGATIVES = np.arange(-9.0, 0)
_SUSPECTS = [*_LARGE.tolist(), *_SMALL_NEGATIVES.tolist(), 0.0, 9.0]
_SEVERAL = 3  # rows that hold one odd value are no accident
_ENOUGH = 10  # other values, to show that one as ordinary as 99 or -1 lies apart

_DAY = 86_400
_YEAR = 365  # in days


def _day(year: int, month: int = 1, day: int = 1) -> int:
    return (date(year, month, day) - date(1970, 1, 1)).days


# The first or last day that spreadsheets, databases and statistics programs count.
_OLD_ORIGINS = [_day(1582, 10, 14), _day(1840, 12, 31), _day(1858, 11, 17), _day(1899, 12, 30)]
_OLD_ORIGINS += [_day(1899, 12, 31), *map(_day, (1601, 1753, 1800, 1900, 1901, 1904))]
_LIVING_MEMORY = [_day(1960), _day(1969, 12, 31), _day(1970)]
_FAR_FUTURE = _day(2079)
_FAR_PAST = _day(1200)
_LONG_AGO = _day(1920)


class _ValueTally(NamedTuple):
    """Distinct values in rising order, and how many rows hold each."""

    values: np.ndarray
    counts: np.ndarray

    def where(self, chosen: np.ndarray) -> _ValueTally:
        return _ValueTally(self.values[chosen], self.counts[chosen])

    def rows(self, value: float) -> int:
        return int(self.counts[self.values == value].sum())

    @property
    def is_sparse(self) -> bool:
        """Return whether nearly all rows hold one value, which says little of the range."""
        return bool(self.counts.max() > 0.9 * self.counts.sum())


def _tally(values: pl.Series) -> _ValueTally:
    return _ValueTally(*np.unique(values.drop_nulls().drop_nans().to_numpy(), return_counts=True))


def number_placeholders(values: pl.Series) -> list[float]:
    """Return the placeholders among a column's numbers."""
    if not values.is_in(_SUSPECTS).any():
        return []
    column = _tally(values)
    large = np.isin(column.values, _LARGE)
    rest = column.where(~large)
    codes = zip(*column.where(large), strict=True)
    found = [value for value, count in codes if _lies_apart(value, count, rest)]
    # A large code that is no placeholder is a measurement like any other.
    rest = column.where(~np.isin(column.values, found))
    if rest.counts.sum() > _ENOUGH:
        found += _negative_codes(rest) + [9] * _is_nine_a_code(rest) + [0] * _is_zero_a_code(rest)
    return [float(value) for value in found]


def _lies_apart(value: float, count: int, rest: _ValueTally) -> bool:
    """Return whether a large code that `count` rows hold is far from the rest of its column."""
    ordinary = -99 < value < 666
    if ordinary and rest.counts.sum() < _ENOUGH:
        return False
    if not len(rest.values):
        return value < 0 or value in _NINES
    if count >= _SEVERAL:
        # A few strays at either end, fewer than the code's own rows, must not hide it.
        strays = min(count - 1, rest.counts.sum() // 20)
        below = np.cumsum(rest.counts)
        rest = rest.where((below > strays) & (below - rest.counts < below[-1] - strays))
    least, greatest = rest.values[0], rest.values[-1]
    if value < 0 <= least:
        return True
    if (least <= value <= greatest) or (value > 0) != (value > greatest):
        return False
    if np.mean(np.floor(rest.values) % 10 == 9) > 0.5:  # prices, such as 199, 499 and 999
        return False
    reach = max(abs(least), abs(greatest))
    if count >= _SEVERAL or (not ordinary and len(rest.values) >= _ENOUGH):
        return bool(abs(value) > 1.5 * reach)
    return bool(abs(value) > 4 * reach and not (ordinary and rest.is_sparse))


def _negative_codes(column: _ValueTally) -> list[float]:
    """Return the codes from -9 to -1 in a column that has no other negative values."""
    small = np.isin(column.values, _SMALL_NEGATIVES)
    codes, rest = column.where(small), column.where(~small)
    if rest.counts.sum() < _ENOUGH or rest.values[0] < 0:
        return []
    if rest.values[0] >= (5 if codes.values.tolist() == [-1] else 10):
        return list(codes.values)
    if len(codes.values) > 1 and len(codes.values) > -codes.values[0] / 2:
        return []  # a scale that runs on below zero
    many_values = len(rest.values) >= 2 * _ENOUGH
    yes_or_no = rest.values.tolist() == [0, 1]
    return [
        value
        for value, count in zip(*codes, strict=True)
        if value == -9
        or (value <= -7 and (count >= _SEVERAL or -value > 1.5 * rest.values[-1]))
        or ((many_values or rest.values[0] >= 5) and count >= _SEVERAL)
        # On a scale of -1, 0 and 1, the first is about as common as one of the others.
        or (yes_or_no and count < min(rest.counts.min() / 2, rest.counts.sum() / 10))
    ]


def _is_nine_a_code(column: _ValueTally) -> bool:
    """Return whether 9 stands beside a short scale of answers, such as 0 and 1."""
    if column.values[-1] != 9:
        return False
    scale = column.where((column.values >= 0) & (column.values < 7))
    if len(scale.values) < 2 or (np.diff(scale.values) != 1).any():
        return False
    # Surveys use 7 and 8 as codes too, but beside a longer scale they may belong to it.
    if scale.values[-1] > (3 if column.rows(7) or column.rows(8) else 5):
        return False
    return column.rows(9) >= _SEVERAL or (len(scale.values) == 2 and not scale.is_sparse)


def _is_zero_a_code(column: _ValueTally) -> bool:
    """Return whether 0 stands beside values that keep close together far above it, as years do."""
    rest = column.values[column.values > 0]
    return bool(column.rows(0) and len(rest) >= _ENOUGH and rest[0] > 4 * np.ptp(rest))


def date_placeholders(seconds: pl.Series) -> list[float]:
    """Return the placeholders among a column's dates, which are in Unix seconds."""
    distinct, counts = _tally(seconds)
    days = distinct // _DAY
    old, recent = np.isin(days, _OLD_ORIGINS), np.isin(days, _LIVING_MEMORY)
    future, past = days >= _FAR_FUTURE, days < _FAR_PAST
    rest = days[~(old | recent | future | past)]
    first, last = (rest[0], rest[-1]) if len(rest) else (np.inf, -np.inf)
    apart = (
        past
        | _is_isolated(days, counts)
        | (old & (days < first - 3 * _YEAR))
        | (recent & (days < first - 10 * _YEAR) & (len(rest) >= _ENOUGH))
        | (future & (days > last + 20 * _YEAR))
    )
    return [float(value) for value in distinct[apart]]


def _is_isolated(days: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return which days lie decades from the main run of days, and recur or are very old."""
    runs = np.cumsum(np.diff(days, prepend=days[:1]) > 20 * _YEAR)
    main = days[runs == np.bincount(runs, minlength=1).argmax()]
    if len(main) < _ENOUGH:
        return np.zeros(len(days), bool)
    distance = np.maximum(main[0] - days, days - main[-1])
    recurs = (counts >= _SEVERAL) & (distance > np.ptp(main))
    return np.asarray(recurs | ((days < _LONG_AGO) & (distance > 50 * _YEAR)))
