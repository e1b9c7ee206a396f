"""Metrics that can be pooled: each site tallies its held-out rows, and the tallies are summed."""

import math
from collections.abc import Sequence

import numpy as np

from mpcfed.learning.record import Curve, Metrics, Scores
from mpcfed.protocol.state import Arrays

MAX_CLASSES_FOR_CURVES = 100  # and for the confusion matrix
MAX_RANKED_ROWS = 10_000  # with more, a site's own AUC loses nothing to the bins
CURVE_POINTS = 200
_FINEST, _FARTHEST = 0.01, 100  # log-odds are binned evenly near zero, logarithmically beyond
_BINS = 4096
_ROUGH_BINS = 1024  # for each of many classes, whose errors average out


def empty_tally(classes: int | None, *, rough: bool = False) -> dict[str, np.ndarray]:
    """For a number of classes, for regression (0), or for the loss alone (None)."""
    tally = {"rows": np.zeros((), np.int64), "loss": np.zeros(())}
    if classes == 0:
        tally |= {name: np.zeros(()) for name in ("absolute_error", "squared_error")}
    elif classes:
        shown = classes if classes <= MAX_CLASSES_FOR_CURVES else 0
        curves = 1 if classes == 2 else shown
        bins = _ROUGH_BINS if rough and curves > 4 else _BINS
        tally["classes"] = np.zeros((3, classes), np.int32)  # true, predicted, and both
        tally["confusion"] = np.zeros((shown, shown), np.int32)
        tally["scores"] = np.zeros((curves, 2, bins), np.int32)  # others' rows, then the class's
    return tally


def add_batch(tally: dict[str, np.ndarray], outputs: np.ndarray, targets: np.ndarray) -> None:
    """Tally all but the rows and the loss. The outputs are logits, or predicted values."""
    if "squared_error" in tally:
        errors = outputs.reshape(-1) - targets.reshape(-1)
        tally["absolute_error"] += abs(errors).sum()
        tally["squared_error"] += (errors**2).sum()
    elif "classes" in tally:
        true, predicted = targets.astype(np.int64), outputs.argmax(axis=1)
        kinds = true, predicted, true[true == predicted]
        for counts, found in zip(tally["classes"], kinds, strict=True):
            _count(counts, found)
        if tally["confusion"].size:
            _count(tally["confusion"], true, predicted)
            curves, _, bins = tally["scores"].shape
            labels = np.arange(outputs.shape[1])[-curves:]
            places = _bin(_log_odds(outputs)[:, -curves:], bins)
            _count(tally["scores"], np.arange(curves), true[:, None] == labels, places)


def with_ranks(tally: Arrays, batches: Sequence[tuple[np.ndarray, np.ndarray]]) -> Arrays:
    """Adds a bin for each distinct score, which makes a site's own AUC exact. It cannot be summed.

    The batches are all the outputs and targets that were tallied.
    """
    outputs, targets = map(np.concatenate, zip(*batches, strict=True))
    curves, classes = len(tally["scores"]), outputs.shape[1]
    ranks = np.zeros((curves, 2, len(targets)), np.int32)
    for label, scores in enumerate(_log_odds(outputs).T[-curves:], classes - curves):
        _count(ranks[label - classes], targets == label, np.searchsorted(np.sort(scores), scores))
    return {**tally, "ranks": ranks}


def summarise(tally: Arrays) -> Metrics:
    """Of two classes the second is the positive one. With more, a mean over the classes."""
    rows = int(tally["rows"])

    def mean(total: np.ndarray) -> float | None:
        return float(total) / rows if rows and np.isfinite(total) else None

    metrics: Metrics = {}
    if "classes" in tally:
        areas = [_auc(*counts) for counts in _score_counts(tally).values()]
        metrics = {"accuracy": mean(tally["classes"][2].sum()), "auc": _mean(np.array(areas))}
        metrics |= _rates(tally["classes"].astype(np.int64), rows)
    if "squared_error" in tally:
        squared = mean(tally["squared_error"])
        metrics = {"mae": mean(tally["absolute_error"]), "rmse": squared and math.sqrt(squared)}
    return metrics | {"loss": mean(tally["loss"]), "rows": rows}


def scores_of(tally: Arrays) -> Scores:
    if "classes" not in tally:
        return Scores(metrics=summarise(tally))
    curves = [_curve(label, counts) for label, counts in _score_counts(tally).items()]
    return Scores(metrics=summarise(tally), curves=curves, confusion=tally["confusion"].tolist())


def _score_counts(tally: Arrays) -> dict[int, np.ndarray]:
    """By the class's index, for those with a curve: there must be rows on both sides."""
    finest = tally.get("ranks", tally["scores"])
    labelled = enumerate(finest, tally["classes"].shape[1] - len(finest))
    return {label: counts for label, counts in labelled if counts.any(axis=1).all()}


def _rates(counts: np.ndarray, rows: int) -> Metrics:
    """As in scikit-learn, over the classes that occur or are predicted, and 0 / 0 is 0."""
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
    places = np.ravel_multi_index(indices, counts.shape).ravel()
    counts += np.bincount(places, minlength=counts.size).reshape(counts.shape)


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of each class against the mean of the rest, so that chance is 0, where bins are finest."""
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


def _auc(negatives: np.ndarray, positives: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one. Within a bin it is a half."""
    below = np.cumsum(negatives, dtype=np.float64) - negatives / 2
    return float((positives * below).sum() / positives.sum() / negatives.sum())


def _curve(label: int, counts: np.ndarray) -> Curve:
    """Thinned to points that are evenly spread along the ROC curve."""
    false, true = np.cumsum(counts[:, counts.any(axis=0)][:, ::-1], axis=1)
    length = (false / false[-1] + true / true[-1]) / 2
    kept = np.unique(np.searchsorted(length, np.linspace(0, 1, CURVE_POINTS)))
    false, true = false[kept], true[kept]
    return Curve(
        label=label,
        auc=_auc(*counts),
        false_positive_rate=[0, *(false / false[-1]).round(6)],
        recall=[0, *(true / true[-1]).round(6)],
        precision=[1, *(true / (true + false)).round(6)],
    )
