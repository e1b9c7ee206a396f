"""Which counts to hide, so that no small one follows from a total less the counts that are shown.

A *small* cell has some people, but not enough. It is hidden together with a *partner*, the least
cell of its line that has enough, so the rest of the line's total is enough people. All of this is
decided on shares, and nothing tells a partner from a small cell or an empty one.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mpcfed.privacy.disclosure import Rule


class OwnFigures(Rule):
    """The rule for figures that a job declares to be one site's own: k of its people will do."""

    def enough(self, tallies: Any) -> Any:
        return self.own_figure(tallies)


@dataclass(frozen=True)
class Cells:
    """Secret arrays of one shape, which say what the rule makes of each count by itself."""

    counts: Any
    passes: Any
    is_small: Any
    # With a filter: whether it removes enough people from the cell, and whether some but too few.
    removed: tuple[Any, Any] | None

    @classmethod
    def judge(cls, rule: Rule, counts: Any, tallies: Any) -> Self:
        """`tallies[0]` is of the people counted, and `tallies[1]` of any that a filter removes."""
        enough = rule.enough(tallies)
        few = (tallies[..., 0] > 0) & ~enough
        if len(tallies) == 1:
            return cls(counts, enough[0], few[0], None)
        return cls(counts, enough[0] & ~few[1], few[0] | few[1], (enough[1], few[1]))

    def partners(self, axis: int, count: int = 1, eligible: Any = True) -> Any:
        """Mark the partners in each line along an axis, or the whole line if it has too few."""
        fit = self.passes & eligible
        if self.removed:
            enough, few = self.removed
            fit = fit & (enough | ~few.any(axis, keepdims=True))
        size = self.counts.shape[axis]
        places = np.arange(size).reshape(size, *[1] * (self.counts.ndim - 1 - axis))
        unfit = (self.counts.bounds[1] + 1) * size
        keys = np.where(fit, self.counts * size + places, unfit)
        chosen: Any = False
        for _ in range(count):
            least = keys <= keys.min(axis, keepdims=True)
            chosen, keys = least | chosen, np.where(least, unfit, keys)
        return chosen

    def hidden_in_lines(self, partners: Any) -> Any:
        """Tell which cells to hide if the total of each line along the last axis is known."""
        return ~self.passes | (self.is_small.any(-1, keepdims=True) & partners)

    def hidden_in_tables(self, in_rows: Any, in_columns: Any) -> Any:
        """Tell which cells to hide if the totals of the rows and of the columns are known.

        The tables lie along the first axis. A small cell is hidden with the rectangle that it spans
        with the partners in its row and its column. Any set of cells whose sum can be worked out,
        and which holds the small cell, then holds a whole side of that rectangle.
        """
        small = self.is_small
        pairs = (small[:, :, :, None] * in_rows[:, :, None, :]).sum(axis=1)
        corners = (in_columns[:, :, :, None] * pairs[:, None]).sum(axis=2)
        sides = small.sum(2, keepdims=True) * in_rows + small.sum(1, keepdims=True) * in_columns
        return ~self.passes | (corners + sides > 0)
