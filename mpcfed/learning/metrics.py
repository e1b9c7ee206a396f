"""Metrics that can be pooled: each site tallies its held-out rows, and the tallies are summed."""

import math

import numpy as np

from mpcfed.protocol.state import Arrays

MAX_CLASSES_FOR_AUC = 100
_BINS = 4096
_FINEST, _FARTHEST = 0.01, 100  # log-odds are binned evenly near zero, logarithmically beyond


def empty_tally(classes: int | None) -> dict[str, np.ndarray]:
    """For a number of classes, for regression (0), or for the loss alone (None)."""
    tally = {"rows": np.zeros((), np.int64), "loss": np.zeros(())}
    if classes == 0:
        tally |= {name: np.zeros(()) for name in ("absolute_error", "squared_error")}
    elif classes:
        curves = 0 if classes > MAX_CLASSES_FOR_AUC else 1 if classes == 2 else classes
        tally["correct"] = np.zeros((), np.int64)
        tally["scores"] = np.zeros((curves, 2, _BINS), np.int32)  # others' rows, then the class's
    return tally


def add_batch(tally: dict[str, np.ndarray], outputs: np.ndarray, targets: np.ndarray) -> None:
    """Tally all but the rows and the loss. The outputs are logits, or predicted values."""
    if "squared_error" in tally:
        errors = outputs.reshape(-1) - targets.reshape(-1)
        tally["absolute_error"] += abs(errors).sum()
        tally["squared_error"] += (errors**2).sum()
    elif "correct" in tally:
        tally["correct"] += (outputs.argmax(axis=1) == targets).sum()
        classes = outputs.shape[1]
        for counts, class_ in zip(tally["scores"][::-1], reversed(range(classes)), strict=False):
            # Against the mean of the rest, so that chance is 0, where the bins are finest.
            rest = np.logaddexp.reduce(np.delete(outputs, class_, axis=1), axis=1)
            log_odds = outputs[:, class_] - rest + math.log(classes - 1)
            np.add.at(counts, ((targets == class_).astype(int), _bin(log_odds)), 1)


def summarise(tally: Arrays) -> dict[str, float | None]:
    """With more than two classes, AUC is the mean of each class against the rest."""
    rows = int(tally["rows"])

    def mean(name: str) -> float | None:
        return float(tally[name]) / rows if rows else None

    metrics: dict[str, float | None] = {}
    if "correct" in tally:
        areas = [_auc(*counts) for counts in tally["scores"] if counts.any(axis=1).all()]
        metrics = {"accuracy": mean("correct"), "auc": sum(areas) / len(areas) if areas else None}
    if "squared_error" in tally:
        squared = mean("squared_error")
        metrics = {"mae": mean("absolute_error"), "rmse": squared and math.sqrt(squared)}
    return metrics | {"loss": mean("loss"), "rows": rows}


def _bin(log_odds: np.ndarray) -> np.ndarray:
    place = np.arcsinh(np.nan_to_num(log_odds) / _FINEST) / np.arcsinh(_FARTHEST / _FINEST)
    return np.asarray(np.clip((place + 1) * (_BINS / 2), 0, _BINS - 1).astype(int))


def _auc(negatives: np.ndarray, positives: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one. Within a bin it is a half."""
    below = np.cumsum(negatives, dtype=np.float64) - negatives / 2
    return float((positives * below).sum() / positives.sum() / negatives.sum())
