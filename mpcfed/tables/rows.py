"""A table's rows as arrays, in the order of a schema."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, repr=False, eq=False)
class Rows:
    numbers: np.ndarray
    """float64 (rows, numbers and dates). NaN is missing; dates are Unix seconds."""
    categories: np.ndarray
    """int32 (rows, category columns): places in the schema's lists. -1 is missing."""
    labels: np.ndarray | None = None
    """(rows,): int64 class indices, or float64 for regression."""
    persons: np.ndarray | None = None
    """int64 (rows,): a hash of each row's person, which is the same in every site's table."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"<Rows: {len(self)}>"

    def take(self, indices: np.ndarray) -> "Rows":
        return Rows(
            self.numbers[indices],
            self.categories[indices],
            None if self.labels is None else self.labels[indices],
            None if self.persons is None else self.persons[indices],
        )
