"""The figures of a description as arrays, and the findings that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from mpcfed.analysis.stats.moments import Moments
from mpcfed.analysis.stats.quantiles import PERCENTS
from mpcfed.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class DescribedRows:
    """The figures that a description has opened. A hidden one is NaN.

    Each array has a line for all rows, and then one for each group.
    """

    counts: np.ndarray  # of the rows, and then of the values in each column
    moments: Moments
    quantiles: np.ndarray
    categories: Sequence[np.ndarray]
    histograms: dict[int, tuple[np.ndarray, np.ndarray]]  # by column: the edges and the counts
    correlations: np.ndarray | None
    # With noise: for each line, the least number of missing values that stands clear of it.
    least_missing: np.ndarray | None = None

    def findings(self, schema: Schema, by: str | None, groups: Sequence[str]) -> dict[str, Any]:
        names, correlations = schema.numeric_names, None
        if self.correlations is not None:
            lines = (_named(names, line) for line in self.correlations)
            correlations = dict(zip(names, lines, strict=True))
        found: dict[str, Any] = self._part(schema, 0) | {"correlations": correlations}
        if by is None:
            return found
        parts = {group: self._part(schema, part) for part, group in enumerate(groups, 1)}
        for part in parts.values():
            part["columns"].pop(by, None)
        differences = {
            name: _largest_difference([part["columns"][name] for part in parts.values()])
            for name in found["columns"]
            if name != by
        }
        return found | {"by": by, "groups": parts, "differences": differences}

    def _part(self, schema: Schema, part: int) -> dict[str, Any]:
        rows, *counts = self.counts[part]
        least = 0 if self.least_missing is None else self.least_missing[part]
        columns: dict[str, dict[str, Any]] = {
            name: {
                "count": _count(count),
                "missing": _real(1 - count / rows) if rows and rows - count >= least else None,
            }
            for name, count in zip([*schema.numeric_names, *schema.categories], counts, strict=True)
        }
        for i, name in enumerate(schema.numeric_names):
            histogram = None
            if not part and i in self.histograms:
                edges, cells = self.histograms[i]
                histogram = {"edges": edges.tolist(), "counts": list(map(_count, cells))}
            columns[name] |= {
                "kind": "number" if i < len(schema.numbers) else "date",
                "mean": _real(self.moments.means[part, i]),
                "std": _real(self.moments.deviations[part, i]),
                "quantiles": _named([str(p / 100) for p in PERCENTS], self.quantiles[part, i]),
                "histogram": histogram,
            }
        for (name, values), table in zip(schema.categories.items(), self.categories, strict=True):
            cells_by_value = dict(zip(values, map(_count, table[part]), strict=True))
            columns[name] |= {"kind": "category", "categories": cells_by_value}
        return {"rows": _count(rows), "columns": columns}


def _largest_difference(groups: Sequence[dict[str, Any]]) -> float | None:
    """Return a column's largest standardised difference between two groups that are shown."""
    found = [_difference(*pair) for pair in combinations(groups, 2)]
    return max((each for each in found if each is not None), default=None)


def _difference(a: dict[str, Any], b: dict[str, Any]) -> float | None:
    if a["kind"] != "category":
        if None in (a["std"], b["std"]) or not (spread := (a["std"] ** 2 + b["std"] ** 2) / 2):
            return None
        return float(abs(a["mean"] - b["mean"]) / spread**0.5)
    cells = zip(a["categories"].values(), b["categories"].values(), strict=True)
    shown = np.array([pair for pair in cells if None not in pair])
    if not len(shown) or not (a["count"] and b["count"]):
        return None
    # The categories that are not shown in both groups count as one.
    totals = np.array([a["count"], b["count"]])
    shares = np.vstack([shown, (totals - shown.sum(axis=0)).clip(0)])
    first, second = (shares / shares.sum(axis=0))[shares.any(axis=1)].T
    # The Mahalanobis distance under the mean of both multinomial covariances comes down to this.
    overlap = float(np.sum((first - second) ** 2 / (first + second))) / 2
    return 2 * (overlap / (1 - overlap)) ** 0.5 if overlap < 1 - 1e-12 else None


def _named(names: Sequence[str], figures: np.ndarray) -> dict[str, float | None]:
    return dict(zip(names, map(_real, figures), strict=True))


def _real(figure: float) -> float | None:
    return None if np.isnan(figure) else float(figure)


def _count(figure: float) -> int | None:
    return None if np.isnan(figure) else round(figure)
