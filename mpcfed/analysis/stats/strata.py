"""How a description divides a site's rows: into groups, and into those kept and those removed."""

from dataclasses import dataclass

import numpy as np

from mpcfed.privacy.disclosure import Rule
from mpcfed.privacy.subtraction import OwnFigures


@dataclass(frozen=True, repr=False, eq=False)
class Strata:
    """Says which group each of a site's rows is in, and whether the filter keeps it.

    Figures come in a line for each *part*: first all rows that are kept, and then each group.
    """

    rule: Rule
    persons: np.ndarray | None
    group_of_row: np.ndarray  # a row that is in no group has the number of groups
    groups: int = 0
    kept: np.ndarray | None = None  # which rows the filter keeps, if there is one
    by_site: bool = False
    least_partners: int = 1

    @property
    def parts(self) -> int:
        return 1 + self.groups

    @property
    def sides(self) -> list[np.ndarray]:
        """Return which rows are kept and, if there is a filter, which are removed."""
        if self.kept is None:
            return [np.ones(len(self.group_of_row), bool)]
        return [self.kept, ~self.kept]

    @property
    def group_rule(self) -> Rule:
        return OwnFigures(self.rule.smallest) if self.by_site else self.rule

    @property
    def partners(self) -> int:
        """How many groups are hidden beside a small one. A site could subtract its own."""
        return 2 if self.by_site else self.least_partners

    def rows_of(self, part: int, side: int = 0) -> np.ndarray:
        rows = self.sides[side]
        return np.flatnonzero(rows & (self.group_of_row == part - 1) if part else rows)

    def persons_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.persons is None else self.persons[rows]
