"""AUC and curves from sums that do not show the class of a row at a given score.

Counts by score and class would, so they stay at the site. The sites first open counts by score
alone. From those, each knows every score's pooled rank, and which ranges of scores hold many rows.
"""

import math

import numpy as np

from mpcfed.analysis.scores import Curve

LEAST_CELL_ROWS = 10
MAX_CELLS = 200


def rank_sums(in_class: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """For each curve, twice the sum of the class's ranks. Rows in one bin share the middle one."""
    doubled_ranks = 2 * np.cumsum(pooled, axis=1, dtype=np.int64) - pooled + 1
    return np.asarray((in_class * doubled_ranks).sum(axis=1))


def auc(rank_sum: int, positives: int, negatives: int) -> float:
    """The chance that a positive row outscores a negative one, by Mann and Whitney's U."""
    return (rank_sum - positives * (positives + 1)) / 2 / positives / negatives


def in_cells(by_class: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """The counts with neighbouring bins joined, and zeros after each curve's last cell."""
    cells = np.zeros((len(pooled), 2, MAX_CELLS), np.int32)
    for joined, counts, rows in zip(cells, by_class, pooled, strict=True):
        starts = _cell_starts(rows)
        joined[:, : len(starts)] = np.add.reduceat(counts, starts, axis=1)
    return cells


def curve(label: int, area: float, cells: np.ndarray) -> Curve:
    false, true = np.cumsum(cells[:, cells.any(axis=0)][:, ::-1], axis=1)
    return Curve(
        label=label,
        auc=area,
        false_positive_rate=[0, *(false / false[-1]).round(6)],
        recall=[0, *(true / true[-1]).round(6)],
        precision=[1, *(true / (true + false)).round(6)],
    )


def _cell_starts(rows: np.ndarray) -> list[int]:
    """Each half of the bins is divided by itself.

    The confusion matrix of two classes has the counts on either side of the middle, so it would
    split a cell that lay across it.
    """
    below = np.concatenate([[0], np.cumsum(rows.clip(min=0))])  # a false sum may be negative
    least, middle = max(LEAST_CELL_ROWS, math.ceil(below[-1] / MAX_CELLS)), len(rows) // 2
    starts = []
    for start, end in (0, middle), (middle, len(rows)):
        while below[end] - below[start] >= least:
            starts.append(start)
            start = int(np.searchsorted(below, below[start] + least))
    return [0, *starts[1:]]
