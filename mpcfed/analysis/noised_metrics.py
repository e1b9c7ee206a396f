"""Metrics from one noised sum, which a private run can pay for."""

import math

import numpy as np

from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.privacy.disclosure import METRIC_DECIMALS

_BINS, _WIDTH = 32, 0.25  # of log-odds; the two outermost bins take all beyond
_LARGEST_ERROR = 3  # in units of the label's scale; a larger error counts as this


def own_part(outcomes: Outcomes) -> tuple[np.ndarray, float]:
    """Return this site's part of the sum, and the greatest norm that one row can add to it."""
    if not outcomes.classes:
        errors = np.fmin(outcomes.values["mae"], _LARGEST_ERROR) / _LARGEST_ERROR
        return np.array([len(errors), errors.sum(), np.square(errors).sum()]), math.sqrt(3)
    if outcomes.classes > 2:
        return np.bincount(outcomes.values["accuracy"], minlength=2), 1
    places = (np.ceil(outcomes.log_odds[:, 0] / _WIDTH) + _BINS // 2 - 1).clip(0, _BINS - 1)
    return np.bincount(outcomes.targets * _BINS + places.astype(np.int64), minlength=2 * _BINS), 1


def scores_of(total: np.ndarray, classes: int, unit: float) -> Scores:
    """Return the metrics that the noised sum gives."""
    rows = total.sum() if classes else total[0]
    metrics: Metrics
    if not classes:
        mae, squares = (_ratio(part, rows) for part in total[1:])
        scale = _LARGEST_ERROR * unit
        metrics = {"mae": mae and mae * scale, "rmse": squares and math.sqrt(squares) * scale}
    elif classes > 2:
        metrics = {"accuracy": _ratio(total[1], rows)}
    else:
        negative, positive = total.reshape(2, _BINS)
        (cleared, false), (missed, found) = total.reshape(2, 2, -1).sum(axis=2)
        wins = positive @ (negative.cumsum() - negative / 2)
        metrics = {
            "accuracy": _ratio(cleared + found, rows),
            "auc": _ratio(wins, max(positive.sum(), 0) * negative.sum()),
            "precision": _ratio(found, found + false),
            "recall": _ratio(found, found + missed),
            "specificity": _ratio(cleared, cleared + false),
            "f1": _ratio(2 * found, 2 * found + false + missed),
        }
    return Scores(metrics=metrics | {"rows": max(round(rows), 1)}, is_noised=True)


def _ratio(part: float, whole: float) -> float | None:
    """Noise can make a count negative, and a rate larger than 1."""
    return round(float(np.clip(part / whole, 0, 1)), METRIC_DECIMALS) if whole >= 1 else None
