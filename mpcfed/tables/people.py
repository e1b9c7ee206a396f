"""Counts the people who hold each value. People are rows, or persons if the schema has them."""

from weakref import WeakKeyDictionary

import numpy as np

from mpcfed.tables.column import Column
from mpcfed.tables.identity import text_codes
from mpcfed.tables.table import Table

# Every column of categories is counted by the same persons, and hashing them is slow.
_PERSONS: WeakKeyDictionary[Column, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def person_codes(table: Table, name: str) -> np.ndarray:
    """Return a hash of each row's person. All the rows without one get the same hash."""
    hashes, numbers = _persons(table.column(name))
    return np.asarray(hashes[table.own(numbers)])


def count_people(table: Table, person: str | None, groups: np.ndarray, size: int) -> np.ndarray:
    """Count the people in each of `size` groups, given each row's group or a negative number."""
    in_some = groups >= 0
    groups = groups[in_some].astype(np.int64)
    if person and table.has(person):
        hashes, numbers = _persons(table.column(person))
        pairs = np.sort(groups * len(hashes) + table.own(numbers)[in_some])
        groups = pairs[np.diff(pairs, prepend=-1) > 0] // len(hashes)
    return np.bincount(groups, minlength=size)


def _persons(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes of the column's persons, and each row's place among them."""
    if column not in _PERSONS:
        # A spreadsheet saves 007 as 7, and one site's 010150-1234 is another's 0101501234.
        names = column.canonical.fill_null("").str.replace_all(r"[-\s]", "")
        codes = text_codes(names.str.replace(r"^0+(\d+)$", "$1")) * ~column.missing
        hashes, numbers = np.unique(codes, return_inverse=True)
        _PERSONS[column] = hashes, numbers[column.codes]
    return _PERSONS[column]
