"""Finds values that plainly stand for "unknown", such as -999 or 9999-12-31.

A value must both be one that people use for that, and lie apart from the rest of its column.
"""

from datetime import date

import numpy as np
import polars as pl

_NINES = [10**digits - 1 for digits in range(2, 13)]
_CODES = {
    *(nines - less for nines in _NINES for less in (0, 1, 2)),  # 997, 998, 999
    *(nines // 9 * digit for nines in _NINES for digit in (7, 8)),  # 777, 888
    *(float(f"{nines}.{decimals}") for nines in _NINES for decimals in (9, 99, 999)),
    *(2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1),  # the limits of integer types
    99991231,
}
_NUMBERS = frozenset({*_CODES, *(-code for code in _CODES), -1, -7, -8, -9})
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


def number_placeholders(values: pl.Series, least: float, greatest: float) -> list[float]:
    """Return the placeholders among a column's numbers, whose least and greatest are given."""
    if least not in _NUMBERS and greatest not in _NUMBERS:
        return []
    distinct, counts = np.unique(_filled(values), return_counts=True)
    suspect = np.isin(distinct, list(_NUMBERS))
    rest, rest_counts = distinct[~suspect], counts[~suspect]
    return [
        float(value)
        for value, count in zip(distinct[suspect], counts[suspect], strict=True)
        if _lies_apart(value, count, rest, rest_counts)
    ]


def _filled(values: pl.Series) -> np.ndarray:
    return values.drop_nulls().drop_nans().to_numpy()


def _lies_apart(value: float, count: int, rest: np.ndarray, rest_counts: np.ndarray) -> bool:
    """Return whether a value that occurs `count` times is far from the rest of its column."""
    ordinary = -99 < value < 777
    if ordinary and rest_counts.sum() < _ENOUGH:
        return False
    if not len(rest):
        return value < 0 or value in _NINES
    if value < 0 <= rest[0]:
        return bool(value != -1 or rest[0] >= 5 or (count >= 3 and len(rest) >= 2 * _ENOUGH))
    if (rest[0] <= value <= rest[-1]) or (value > 0) != (value > rest[-1]) or -10 < value < 0:
        return False
    if np.mean(np.floor(rest) % 10 == 9) > 0.5:  # prices, such as 199, 499 and 999
        return False
    reach = np.abs(rest).max()
    if count >= 3 or (not ordinary and len(rest) >= _ENOUGH):
        return bool(abs(value) > 1.5 * reach)
    # A column that is nearly always the same, as a pixel at the edge is, says little of its range.
    sparse = rest_counts.max() > 0.9 * rest_counts.sum()
    return bool(abs(value) > 4 * reach and not (ordinary and sparse))


def date_placeholders(seconds: pl.Series, least: float, greatest: float) -> list[float]:
    """Return the placeholders among a column's dates, which are in Unix seconds."""
    if least // _DAY > _LIVING_MEMORY[-1] and greatest // _DAY < _FAR_FUTURE:
        return []
    distinct = np.unique(_filled(seconds))
    days = distinct // _DAY
    old, recent = np.isin(days, _OLD_ORIGINS), np.isin(days, _LIVING_MEMORY)
    future, past = days >= _FAR_FUTURE, days < _FAR_PAST
    rest = days[~(old | recent | future | past)]
    first, last = (rest[0], rest[-1]) if len(rest) else (np.inf, -np.inf)
    apart = (
        past
        | (old & (days < first - 3 * _YEAR))
        | (recent & (days < first - 10 * _YEAR) & (len(rest) >= _ENOUGH))
        | (future & (days > last + 20 * _YEAR))
    )
    return [float(value) for value in distinct[apart]]
