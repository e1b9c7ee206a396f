"""What a site remembers of the rows that a run began with. It never leaves the site.

A run's weights, scaling and scores all describe one set of rows, so it cannot go on with another.
And a later run from its model must know which rows that model has seen.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from mpcfed.federation.files import write_files

SUFFIX = "rows.safetensors"


@dataclass(frozen=True, repr=False)
class TableRecord:
    """It has a hash of each row's identity, and no value."""

    digest: np.ndarray  # of all the rows, in any order
    trained: np.ndarray
    held_out: np.ndarray

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            return cls(**safetensors.numpy.load(path.read_bytes()))
        except FileNotFoundError, safetensors.SafetensorError, TypeError:
            return None

    def save(self, path: Path) -> None:
        write_files({path: safetensors.numpy.save(vars(self))}, replace=True, secret=[path])

    @property
    def rows(self) -> int:
        return len(self.trained) + len(self.held_out)

    def change_since(self, first: Self | None) -> str | None:
        """Return how the rows differ from those of an earlier record, if they do."""
        if first is None or np.array_equal(first.digest, self.digest):
            return None
        if first.rows == self.rows:
            return f"it still has {self.rows:,} rows, but some of their values have changed"
        return f"it had {first.rows:,} rows, and now has {self.rows:,}"

    def is_unseen(self, keys: np.ndarray) -> np.ndarray:
        """Return whether each of a later table's rows is surely one that was not trained on.

        If a training row is gone, any new row may be that one with a value changed.
        """
        if np.isin(self.trained, keys).all():
            return ~np.isin(keys, self.trained)
        return np.isin(keys, self.held_out)
