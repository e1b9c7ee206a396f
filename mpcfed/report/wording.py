"""Writes the names of metrics, and figures of every kind, as a report shows them."""

import math

from mpcfed.learning.explain.results import value_text

RATES = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
}
NAMES = RATES | {"rmse": "RMSE", "mae": "MAE", "loss": "Loss"}


def in_words(metric: str) -> str:
    """Return a metric's name as it is written within a sentence."""
    return NAMES[metric] if NAMES[metric].isupper() else metric


def score_text(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:z.3f}" if value == 0 or 1e-4 <= abs(value) < 10 else value_text(value)


def seconds_text(seconds: float | None) -> str:
    return "-" if seconds is None else f"{value_text(seconds, 3)} s"


def bytes_text(size: float | None) -> str:
    if size is None:
        return "-"
    power = min(int(math.log10(max(size, 1))) // 3, 3)
    return f"{value_text(size / 1000**power, 3)} {('bytes', 'kB', 'MB', 'GB')[power]}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
