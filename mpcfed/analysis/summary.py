"""From a survey's sums to the figures that are shown. One that rests on few rows becomes None."""

from typing import Any

import numpy as np

from mpcfed.analysis import quantiles
from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.schema import Schema

BINS = 10


def bin_edges(sums: Arrays) -> np.ndarray:
    """Equal bins over 2.5 deviations either side of the mean. An open bin lies at each end."""
    mean, deviation = statistics.mean_and_deviation(sums)
    steps = np.linspace(-2.5, 2.5, BINS + 1)
    return np.asarray(mean[:, None] + np.where(deviation > 0, deviation, 1)[:, None] * steps)


def summarise(
    sums: Arrays, quantile_keys: np.ndarray, schema: Schema, smallest: int
) -> dict[str, Any]:
    rows, counts = int(sums["rows"]), sums["count"]
    statistics.require_spread(sums, schema)
    means, deviations = statistics.mean_and_deviation(sums)
    levels = np.array(quantiles.LEVELS)
    values, edges = quantiles.interpolate(quantile_keys, counts), bin_edges(sums)

    def presence(count: int) -> dict[str, Any]:
        few = 0 < count < smallest
        return {"count": None if few else count, "missing": None if few else 1 - count / rows}

    columns: dict[str, dict[str, Any]] = {}
    for i, name in enumerate(schema.numeric_names):
        count = int(counts[i])
        # A quantile is somebody's value, so enough rows must lie on either side of it.
        hidden = np.minimum(levels, 1 - levels) * count < smallest
        enough = count >= max(smallest, 1)
        histogram = {"edges": edges[i].tolist(), "counts": _cells(sums["histograms"][i], smallest)}
        columns[name] = presence(count) | {
            "kind": "number" if i < len(schema.numbers) else "date",
            "mean": float(means[i]) if enough else None,
            "std": float(deviations[i]) if enough and count > 1 else None,
            "quantiles": dict(zip(map(str, levels), _figures(values[i], hidden), strict=True)),
            "histogram": histogram if enough else None,
        }
    frequencies = statistics.by_category(sums["categories"], schema)
    for (name, categories), cells in zip(schema.categories.items(), frequencies, strict=True):
        columns[name] = presence(int(cells.sum())) | {
            "kind": "category",
            "categories": dict(zip(categories, _cells(cells, smallest), strict=True)),
        }
    correlations = _correlations(sums, schema, smallest) if "pair counts" in sums else None
    return {"rows": rows, "columns": columns, "correlations": correlations}


def _correlations(sums: Arrays, schema: Schema, smallest: int) -> dict[str, Any]:
    """Pearson's, each over the rows that have both values."""
    counts, totals, squares = sums["pair counts"], sums["pair totals"], sums["pair squares"]
    with np.errstate(all="ignore"):
        spread = squares - totals**2 / counts
        matrix = (sums["pair products"] - totals * totals.T / counts) / np.sqrt(spread * spread.T)
    constant = ~(spread > squares * 1e-12)
    hidden = (counts < smallest) | constant | constant.T
    names = schema.numeric_names
    return {
        name: dict(zip(names, _figures(row.clip(-1, 1), hide), strict=True))
        for name, row, hide in zip(names, matrix, hidden, strict=True)
    }


def _cells(counts: np.ndarray, smallest: int) -> list[int | None]:
    """Hides small cells, and one more where the total would give them away."""
    hidden = (counts > 0) & (counts < smallest)
    others = np.flatnonzero(~hidden)
    cells, rows = hidden.sum(), counts[hidden].sum()
    if cells and len(others) and (cells == 1 or rows in (cells, cells * (smallest - 1))):
        hidden[min(others, key=lambda cell: (counts[cell] == 0, counts[cell]))] = True
    return [None if hide else int(count) for count, hide in zip(counts, hidden, strict=True)]


def _figures(values: np.ndarray, hidden: np.ndarray) -> list[float | None]:
    hidden = hidden | ~np.isfinite(values)
    return [None if hide else float(value) for value, hide in zip(values, hidden, strict=True)]
