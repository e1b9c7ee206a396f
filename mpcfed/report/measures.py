"""The score that a report judges by, and how far two models differ in it."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.learning.explain.results import value_text
from mpcfed.learning.record import Record

TOLERANCE = 0.01  # a smaller gap counts as none: in a rate, or as a part of an error
RATES = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
}
NAMES = RATES | {"rmse": "RMSE", "mae": "MAE", "loss": "Loss"}

Standing = Literal["ahead", "level", "unclear", "behind"]


@dataclass(frozen=True)
class Gap:
    """A federated model against another, on the same held-out rows."""

    name: str  # of the case or the site
    metric: str
    ours: float
    theirs: float
    chance: float  # how large a gap chance alone could make, at 95%

    @property
    def lead(self) -> float:
        return (self.ours - self.theirs) * (1 if self.metric in RATES else -1)

    @property
    def standing(self) -> Standing:
        if abs(self.lead) <= TOLERANCE * (1 if self.metric in RATES else abs(self.theirs)):
            return "level"
        if abs(self.lead) <= self.chance:
            return "unclear"
        return "ahead" if self.lead > 0 else "behind"


@dataclass(frozen=True)
class Judge:
    metric: str
    positive_share: float = 0.5  # of the held-out rows, for AUC

    @classmethod
    def of(cls, record: Record) -> Self:
        """AUC for two classes, since accuracy flatters a model when one of them is rare."""
        if record.scores is None:
            return cls("loss")
        metrics, confusion = record.scores.metrics, record.scores.confusion
        if len(confusion) == 2 and metrics.get("auc") is not None:
            return cls("auc").on_rows_of(record.scores)
        return cls(next((name for name in ("accuracy", "rmse") if name in metrics), "loss"))

    @property
    def name(self) -> str:
        return NAMES[self.metric]

    def on_rows_of(self, scores: Scores) -> Self:
        """Returns the judge for those held-out rows, whose mix of classes bears on chance."""
        if self.metric != "auc":
            return self
        confusion = scores.confusion
        return replace(self, positive_share=sum(confusion[1]) / sum(map(sum, confusion)))

    def gap(self, name: str, pairs: Iterable[tuple[Metrics, Metrics]]) -> Gap | None:
        """From both models' metrics in each repeat. None if no repeat has the score for both."""
        scored = [(a.get(self.metric), b.get(self.metric), a.get("rows")) for a, b in pairs]
        known = [(a, b, rows) for a, b, rows in scored if a is not None and b is not None and rows]
        if not known:
            return None
        ours, theirs, rows = map(statistics.fmean, zip(*known, strict=True))
        if len(known) == 1:
            chance = 1.96 * self._standard_error((ours + theirs) / 2, rows)
        else:
            chance = half_interval([a - b for a, b, _ in known])
        return Gap(name, self.metric, ours, theirs, chance)

    def _standard_error(self, score: float, rows: float) -> float:
        """Of one score. That of two models' gap on the same rows is mostly smaller."""
        if self.metric == "accuracy":
            return math.sqrt(score * (1 - score) / rows)
        if self.metric == "auc":  # Hanley and McNeil's
            positives, negatives = rows * self.positive_share, rows * (1 - self.positive_share)
            variance = score * (1 - score)
            variance += (positives - 1) * (score / (2 - score) - score**2)
            variance += (negatives - 1) * (2 * score**2 / (1 + score) - score**2)
            return math.sqrt(max(variance, 0) / (positives * negatives))
        # As for normal errors, and for a loss that is exponential.
        return abs(score) / math.sqrt(rows * (2 if self.metric == "rmse" else 1))


def half_interval(differences: Sequence[float]) -> float:
    """Returns how far chance could move the mean of these, at 95%."""
    from scipy.special import stdtrit  # Student's quantile; slow to import

    count = len(differences)
    return float(stdtrit(count - 1, 0.975)) * statistics.stdev(differences) / math.sqrt(count)


def in_words(metric: str) -> str:
    """Its name within a sentence."""
    return NAMES[metric] if NAMES[metric].isupper() else metric


def score_text(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:z.3f}" if value == 0 or 1e-4 <= abs(value) < 10 else value_text(value)


def epsilon_text(epsilon: float | None) -> str:
    """Rounded up, so that it never promises too much."""
    return "-" if epsilon is None else f"{math.ceil(round(epsilon * 100, 9)) / 100:g}"


def seconds_text(seconds: float | None) -> str:
    return "-" if seconds is None else f"{value_text(seconds, 3)} s"


def bytes_text(size: float | None) -> str:
    if size is None:
        return "-"
    power = min(int(math.log10(max(size, 1))) // 3, 3)
    return f"{value_text(size / 1000**power, 3)} {('bytes', 'kB', 'MB', 'GB')[power]}"
