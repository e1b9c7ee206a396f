"""Metrics that can be pooled: each site tallies its held-out rows, and two sums open part of that.

Counts by score and class would show the class of a row at a given score, so a tally's `by class`
never leaves its site. The first sum opens counts by score alone. From those, each site knows every
score's pooled rank, and which ranges of scores hold many rows. The second sum opens the ranks of
each class, and its counts in those ranges, which give the AUC and the curves.

`summarise` and `scores_of` read either a site's own tally, or what the sums have opened.
"""

import math
from collections.abc import Sequence

import numpy as np

from mpcfed.analysis.scores import Curve, Metrics, Scores
from mpcfed.protocol.state import Arrays

MAX_CLASSES_FOR_CURVES = 100  # and for the confusion matrix
MAX_RANKED_ROWS = 10_000  # with more, a site's own AUC loses nothing to the bins
_FINEST, _FARTHEST = 0.01, 100  # log-odds are binned evenly near zero, logarithmically beyond
_BINS = 4096
_ROUGH_BINS = 1024  # for each of many classes, whose errors average out
_LEAST_POOLED = 2  # rows in a class and outside it: a sum of one rank would point to its row


LEAST_CELL_ROWS = 10
MAX_CELLS = 200


def empty_tally(classes: int | None) -> dict[str, np.ndarray]:
    """Return a tally of no rows.

    `classes` is the number of classes, 0 for a regression, or None if only the loss is known.
    """
    tally = {"rows": np.zeros((), np.int64), "loss": np.zeros(())}
    if classes == 0:
        tally |= {name: np.zeros(()) for name in ("absolute_error", "squared_error")}
    elif classes:
        shown = classes if classes <= MAX_CLASSES_FOR_CURVES else 0
        curves = 1 if classes == 2 else shown
        tally["classes"] = np.zeros((3, classes), np.int32)  # true, predicted, and both
        tally["confusion"] = np.zeros((shown, shown), np.int32)
        tally["by class"] = np.zeros((curves, 2, _BINS), np.int32)  # others' rows, then its own
    return tally


def add_batch(
    tally: dict[str, np.ndarray],
    outputs: np.ndarray,
    targets: np.ndarray,
    decisive: np.ndarray | None = None,
) -> None:
    """Add a batch of logits or predicted values to the tally, except for `rows` and `loss`.

    A row's predicted class is that of its largest `decisive` logit, by default its largest output.
    """
    if "squared_error" in tally:
        errors = outputs.reshape(-1) - targets.reshape(-1)
        tally["absolute_error"] += abs(errors).sum()
        tally["squared_error"] += (errors**2).sum()
    elif "classes" in tally:
        true = targets.astype(np.int64)
        predicted = (outputs if decisive is None else decisive).argmax(axis=1)
        kinds = true, predicted, true[true == predicted]
        for counts, found in zip(tally["classes"], kinds, strict=True):
            _count(counts, found)
        if tally["confusion"].size:
            _count(tally["confusion"], true, predicted)
            curves, _, bins = tally["by class"].shape
            labels = np.arange(outputs.shape[1])[-curves:]
            places = _bin(_log_odds(outputs)[:, -curves:], bins)
            _count(tally["by class"], np.arange(curves), true[:, None] == labels, places)


def with_exact_bins(tally: Arrays, batches: Sequence[tuple[np.ndarray, np.ndarray]]) -> Arrays:
    """Return the tally with a bin for each distinct score, which makes a site's own AUC exact.

    The batches are all the outputs and targets that were tallied. The new bins cannot be summed.
    """
    outputs, targets = map(np.concatenate, zip(*batches, strict=True))
    curves, classes = len(tally["by class"]), outputs.shape[1]
    ranks = np.zeros((curves, 2, len(targets)), np.int32)
    for label, scores in enumerate(_log_odds(outputs).T[-curves:], classes - curves):
        _count(ranks[label - classes], targets == label, np.searchsorted(np.sort(scores), scores))
    return {**tally, "exactly by class": ranks}


def first_sum(tally: Arrays, *, rough: bool = False) -> dict[str, np.ndarray]:
    """Return a site's part of the first sum, whose `scores` count all classes together."""
    part = {name: each for name, each in tally.items() if not name.endswith("by class")}
    if "by class" in tally:
        bins = _ROUGH_BINS if rough and len(tally["by class"]) > 4 else _BINS
        part["scores"] = _in_bins(tally["by class"].sum(axis=1, dtype=np.int32), bins)
    return part


def needs_second_sum(opened: Arrays) -> bool:
    """Return whether the first sum is open, and some class has enough rows to be ranked."""
    return "scores" in opened and bool(_has_both_sides(opened, _LEAST_POOLED).any())


def second_sum(tally: Arrays, opened: Arrays, *, curves: bool) -> dict[str, np.ndarray]:
    """Return a site's part of the second sum, given what the first has opened."""
    by_class = _in_bins(tally["by class"], opened["scores"].shape[1])
    return _ranked(by_class, opened, _LEAST_POOLED, curves=curves)


def summarise(tally: Arrays) -> Metrics:
    """Return the metrics of a tally.

    Of two classes, the second is the positive one. With more, each rate is a mean over the classes.
    """
    rows = int(tally["rows"])

    def mean(total: np.ndarray) -> float | None:
        return float(total) / rows if rows and np.isfinite(total) else None

    metrics: Metrics = {}
    if "classes" in tally:
        areas = np.array(list(_areas(_as_opened(tally, curves=False)).values()))
        metrics = {"accuracy": mean(tally["classes"][2].sum()), "auc": _mean(areas)}
        metrics |= _rates(tally["classes"].astype(np.int64), rows)
    if "squared_error" in tally:
        squared = mean(tally["squared_error"])
        metrics = {"mae": mean(tally["absolute_error"]), "rmse": squared and math.sqrt(squared)}
    return metrics | {"loss": mean(tally["loss"]), "rows": rows}


def scores_of(tally: Arrays) -> Scores:
    """Return the metrics, the curves and the confusion matrix of a tally."""
    if "classes" not in tally:
        return Scores(metrics=summarise(tally))
    opened = _as_opened(tally, curves=True)
    cells = dict(zip(_labels(opened), opened.get("cells", ()), strict=False))
    curves = [
        _curve(label, area, cells[label])
        for label, area in _areas(opened).items()
        if label in cells and cells[label][:, 1].any()  # one cell makes no curve
    ]
    return Scores(metrics=summarise(opened), curves=curves, confusion=opened["confusion"].tolist())


def _as_opened(tally: Arrays, *, curves: bool) -> Arrays:
    """Return a site's own tally in the form of both opened sums, though in its finest bins."""
    if "by class" not in tally:
        return tally
    by_class = tally.get("exactly by class", tally["by class"])
    opened = first_sum(tally) | {"scores": by_class.sum(axis=1)}
    return opened | _ranked(by_class, opened, 1, curves=curves)


def _ranked(
    by_class: np.ndarray, opened: Arrays, least: int, *, curves: bool
) -> dict[str, np.ndarray]:
    """Return each class's sum of ranks, and its cells. A class with too few rows gets zeros."""
    by_class = by_class * _has_both_sides(opened, least)[:, None, None]
    ranked = {"ranks": _rank_sums(by_class[:, 1], opened["scores"])}
    return ranked | ({"cells": _in_cells(by_class, opened["scores"])} if curves else {})


def _labels(opened: Arrays) -> range:
    """Return the classes that are ranked against the rest."""
    classes = len(opened["confusion"])
    return range(classes == 2, classes)


def _has_both_sides(opened: Arrays, least: int) -> np.ndarray:
    """Return whether each class has at least this many rows both in it and outside it."""
    inside = opened["classes"][0][list(_labels(opened))]
    return np.asarray(np.minimum(inside, opened["rows"] - inside) >= least)


def _areas(opened: Arrays) -> dict[int, float]:
    """Return the AUC of each class that has one."""
    rows, inside = int(opened["rows"]), opened["classes"][0].tolist()
    return {
        label: _auc(int(ranks), inside[label], rows - inside[label])
        for label, ranks in zip(_labels(opened), opened.get("ranks", ()), strict=False)
        if ranks and 0 < inside[label] < rows
    }


def _in_bins(counts: np.ndarray, bins: int) -> np.ndarray:
    """Add up neighbouring counts, so that the last axis has this many bins."""
    step = counts.shape[-1] // bins
    return np.asarray(sum(counts[..., start::step] for start in range(step)))


def _rates(counts: np.ndarray, rows: int) -> Metrics:
    """Return precision, recall, specificity and F1, as scikit-learn defines them.

    Each is a mean over the classes that occur or are predicted, in which 0 / 0 counts as 0.
    """
    binary = counts.shape[1] == 2
    true, predicted, both = counts[:, 1:] if binary else counts[:, counts.any(axis=0)]
    fractions = {
        "precision": (both, predicted),
        "recall": (both, true),
        "specificity": (rows - true - predicted + both, rows - true),
        "f1": (2 * both, true + predicted),
    }
    return {
        name: _mean(part / np.maximum(whole, 1)) if rows else None
        for name, (part, whole) in fractions.items()
    }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _count(counts: np.ndarray, *indices: np.ndarray) -> None:
    """Add one to the counts at each combination of indices."""
    np.add.at(counts.reshape(-1), np.ravel_multi_index(indices, counts.shape).ravel(), np.int32(1))


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Return the log-odds of each class against the mean of the rest.

    Chance then lies at 0, where the bins are finest.
    """
    top = np.arange(len(logits)), logits.argmax(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        shifted = logits - logits[top][:, None]
        odds = np.exp(shifted)
        odds[top] = 0  # its 1 would swallow the rest
        below = odds.sum(axis=1)
        rest = 1 + below[:, None] - odds
        rest[top] = below
        return np.asarray(shifted - np.log(rest / (logits.shape[1] - 1)))


def _bin(log_odds: np.ndarray, bins: int) -> np.ndarray:
    inside = np.nan_to_num(np.clip(log_odds, -_FARTHEST, _FARTHEST))
    place = np.arcsinh(inside / _FINEST) / np.arcsinh(_FARTHEST / _FINEST)
    return np.asarray(np.clip((place + 1) * (bins / 2), 0, bins - 1).astype(int))


def _rank_sums(in_class: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Return twice the sum of each class's ranks. Rows in one bin share its middle rank."""
    doubled_ranks = 2 * np.cumsum(pooled, axis=1, dtype=np.int64) - pooled + 1
    return np.asarray((in_class * doubled_ranks).sum(axis=1))


def _auc(rank_sum: int, positives: int, negatives: int) -> float:
    """Return the chance that a positive row outscores a negative one, by Mann and Whitney's U."""
    return (rank_sum - positives * (positives + 1)) / 2 / positives / negatives


def _in_cells(by_class: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Join neighbouring bins into cells of many rows. Zeros follow each curve's last cell."""
    cells = np.zeros((len(pooled), 2, MAX_CELLS), np.int32)
    for joined, counts, rows in zip(cells, by_class, pooled, strict=True):
        starts = _cell_starts(rows)
        joined[:, : len(starts)] = np.add.reduceat(counts, starts, axis=1)
    return cells


def _curve(label: int, area: float, cells: np.ndarray) -> Curve:
    false, true = np.cumsum(cells[:, cells.any(axis=0)][:, ::-1], axis=1)
    return Curve(
        label=label,
        auc=area,
        false_positive_rate=[0, *(false / false[-1]).round(6)],
        recall=[0, *(true / true[-1]).round(6)],
        precision=[1, *(true / (true + false)).round(6)],
    )


def _cell_starts(rows: np.ndarray) -> list[int]:
    """Return the first bin of each cell, dividing each half of the bins by itself.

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
