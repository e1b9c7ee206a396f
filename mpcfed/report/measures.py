"""Chooses the score that a report judges by, and measures how far two models differ in it.

Models are compared on the held-out rows of all sites, and on each site's own.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import hypot
from typing import Literal, Self

lazy from scipy.special import stdtrit  # Student's quantile; slow to import

from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.learning.record import Record
from mpcfed.report.wording import NAMES, RATES

TOLERANCE = 0.01  # a smaller gap counts as none: in a rate, or as a part of an error

Standing = Literal["ahead", "level", "unclear", "behind"]


SitePairs = dict[str, tuple[Scores, Scores]]  # by site: the federated model's, and its own model's


@dataclass(frozen=True)
class Gap:
    """The scores of a federated model and of another, on the same held-out rows."""

    name: str  # of the case or the site
    metric: str
    ours: float
    theirs: float
    chance: float  # how large a gap chance alone could make, at 95%

    @property
    def lead(self) -> float:
        """How much better the federated model is. It is negative if that model is worse."""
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
    """Compares models by one metric, and knows how large a gap in it chance could make."""

    metric: str
    positive_share: float = 0.5  # of the held-out rows, for AUC

    @classmethod
    def of(cls, record: Record) -> Self:
        """Choose the metric for a run.

        For two classes it is AUC, since accuracy flatters a model when one of them is rare.
        """
        if record.scores is None:
            return cls("loss")
        metrics = record.scores.metrics
        if len(record.classes) == 2 and metrics.get("auc") is not None:
            return cls("auc").on_rows_of(record.scores)
        return cls(next((name for name in ("accuracy", "rmse") if name in metrics), "loss"))

    @property
    def name(self) -> str:
        return NAMES[self.metric]

    def on_rows_of(self, scores: Scores) -> Self:
        """Return the judge for those held-out rows, whose mix of classes bears on chance."""
        share = scores.positive_share
        return replace(self, positive_share=share) if self.metric == "auc" and share else self

    def gap(self, name: str, pairs: Iterable[tuple[Metrics, Metrics]]) -> Gap | None:
        """Return the gap between two models over the repeats, or None if none scores both."""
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
        """Return the error of one score. That of a gap on the same rows is mostly smaller."""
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
    """Return how far chance could move the mean of these differences, at 95%."""
    count = len(differences)
    return float(stdtrit(count - 1, 0.975)) * statistics.stdev(differences) / math.sqrt(count)


@dataclass(frozen=True)
class OwnRows:
    """How the federated model compares with each site's own, on that site's held-out rows."""

    mean: Gap  # over the sites where the score is defined
    loss: Gap | None  # likewise, for a label with classes
    sites: list[Gap]


def site_pairs(federated: Record, alone: Record | None = None) -> SitePairs:
    """Pair each site's federated score with its score alone, from `alone` or from the run.

    A site that has fine-tuned the federated model is judged by the result, which it would use.
    """
    lone = {site.name: site.scores if alone else site.alone for site in (alone or federated).sites}
    return {
        site.name: (ours, theirs)
        for site in federated.sites
        if (ours := site.fine_tuned or site.scores) and (theirs := lone.get(site.name))
    }


def compare_on_own_rows(name: str, judge: Judge, repeats: Sequence[SitePairs]) -> OwnRows | None:
    """Return the gaps on the sites' own rows, or None if nothing was measured.

    If every site has only one class, the models are judged by their loss.
    """
    loss = _mean_gap(name, Judge("loss"), repeats)
    mean = _mean_gap(name, judge, repeats) or loss
    if mean is None:
        return None
    sites = _site_gaps(Judge(mean.metric), repeats)
    # A regression's loss is in units that each model chooses, and says no more than its RMSE.
    return OwnRows(mean, loss if mean.metric in ("auc", "accuracy") else None, sites)


def _site_gaps(judge: Judge, repeats: Sequence[SitePairs]) -> list[Gap]:
    gaps = []
    for site in dict.fromkeys(site for repeat in repeats for site in repeat):
        pairs = [repeat[site] for repeat in repeats if site in repeat]
        metrics = [(ours.metrics, theirs.metrics) for ours, theirs in pairs]
        defined = next((s for s, _ in pairs if s.metrics.get(judge.metric) is not None), None)
        if defined and (gap := judge.on_rows_of(defined).gap(site, metrics)):
            gaps.append(gap)
    return gaps


def _mean_gap(name: str, judge: Judge, repeats: Sequence[SitePairs]) -> Gap | None:
    """Return the mean gap over the sites, in which every site counts alike, whatever its size."""
    means = [
        Gap(
            name,
            judge.metric,
            statistics.fmean(gap.ours for gap in gaps),
            statistics.fmean(gap.theirs for gap in gaps),
            hypot(*(gap.chance for gap in gaps)) / len(gaps),  # the sites' rows are independent
        )
        for repeat in repeats
        if (gaps := _site_gaps(judge, [repeat]))
    ]
    if len(means) < 2:
        return next(iter(means), None)
    return replace(
        means[0],
        ours=statistics.fmean(gap.ours for gap in means),
        theirs=statistics.fmean(gap.theirs for gap in means),
        chance=half_interval([gap.lead for gap in means]),
    )
