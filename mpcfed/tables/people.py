"""Counts the people who hold each value. People are rows, or persons if the schema has them."""

import numpy as np

from mpcfed.tables.identity import text_codes
from mpcfed.tables.table import Table


def person_codes(table: Table, name: str) -> np.ndarray:
    """Return a hash of each row's person. All the rows without one get the same hash."""
    column = table.column(name)
    # A spreadsheet saves 007 as 7, and one site's 010150-1234 is another's 0101501234.
    names = column.canonical.fill_null("").str.replace_all(r"[-\s]", "")
    codes = text_codes(names.str.replace(r"^0+(\d+)$", "$1")) * ~column.missing
    return np.asarray(codes[table.own(column.codes)])


def count_people(table: Table, person: str | None, groups: np.ndarray, size: int) -> np.ndarray:
    """Count the people in each of `size` groups, given each row's group or a negative number."""
    in_some = groups >= 0
    groups = groups[in_some]
    if person and table.has(person):
        pairs = np.column_stack([groups, person_codes(table, person)[in_some]])
        pairs = pairs[np.lexsort(pairs.T)]
        is_first = np.diff(pairs, axis=0, prepend=[[-1, 0]]).any(axis=1)
        groups = pairs[is_first, 0]
    return np.bincount(groups, minlength=size)
