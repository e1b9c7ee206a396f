"""Reads the factors of a formula from a cohort. What raises here depends on the schema alone."""

from collections.abc import Sequence

import numpy as np

from mpcfed.analysis.regression.formula import Factor
from mpcfed.errors import InputError
from mpcfed.tables.cohort import SECONDS_IN_A_DAY, Cohort
from mpcfed.tables.names import quoted, value_key

OTHER = "other"  # the level of those numbers in C() that too few people have


def is_categorical(cohort: Cohort, factor: Factor) -> bool:
    """A column of categories needs no C(), unless they are 0 and 1, which are taken as numbers."""
    if factor.is_categorical and cohort.name(factor.column) in cohort.schema.dates:
        raise InputError(f"{quoted(factor.column)} holds dates, which C() cannot take")
    if factor.is_categorical or cohort.is_numeric(factor.column):
        return factor.is_categorical
    return sorted(map(value_key, cohort.categories(factor.column)[0])) != [(0, ""), (1, "")]


def numbers_of(cohort: Cohort, column: str) -> np.ndarray:
    """Return a column as numbers, with NaN for a gap. A date is in days since 1970."""
    is_date = cohort.name(column) in cohort.schema.dates
    return np.asarray(cohort.numbers(column) / (SECONDS_IN_A_DAY if is_date else 1))


def gaps_of(cohort: Cohort, column: str) -> np.ndarray:
    if cohort.is_numeric(column):
        return np.asarray(np.isnan(cohort.numbers(column)))
    return np.asarray(cohort.categories(column)[1] < 0)


def categories_of(cohort: Cohort, column: str) -> tuple[list[str], np.ndarray]:
    """Return a column's categories in the order of its levels, and each row's place or -1.

    That is the schema's order. If that is alphabetical, capitals come first, as in statsmodels.
    """
    values, places = cohort.categories(column)
    names = list(values)
    if names == sorted(names, key=value_key) and any(value_key(name)[1] for name in names):
        names.sort()
    place_of = {name: place for place, name in enumerate(names)}
    places = np.array([*(place_of[value] for value in values), -1])[places]
    # Tables are read with these two in lower case, and statsmodels writes them as Python does.
    return ["False", "True"] if names == ["false", "true"] else names, places


def known_levels(cohort: Cohort, column: str) -> list[float]:
    """Return the levels that the schema lists for a column of numbers."""
    return [level for level in cohort.levels(column) if not np.isnan(level)]


def number_levels(
    values: np.ndarray, levels: Sequence[float], has_others: bool
) -> tuple[list[str], np.ndarray]:
    """Return the names of some numbers in rising order, and each value's place among them."""
    names = [repr(float(level)).removesuffix(".0") for level in levels] + [OTHER] * has_others
    return names, np.where(np.isin(values, levels), np.searchsorted(levels, values), len(levels))
