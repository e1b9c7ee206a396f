"""Compares the federated model with each site's own model, on that site's own held-out rows."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import hypot

from mpcfed.analysis.scores import Scores
from mpcfed.learning.record import Record
from mpcfed.report.measures import Gap, Judge, half_interval

SitePairs = dict[str, tuple[Scores, Scores]]  # by site: the federated model's, and its own model's


@dataclass(frozen=True)
class OwnRows:
    """The gaps of one run, or of one case of a study."""

    mean: Gap  # over the sites where the score is defined
    loss: Gap | None  # likewise, for a label with classes
    sites: list[Gap]


def site_pairs(federated: Record, alone: Record | None = None) -> SitePairs:
    """Takes the lone sites' scores from a study's record of them, or else from the run's own.

    A site that has fine-tuned the federated model is judged by the result, which it would use.
    """
    lone = {site.name: site.scores if alone else site.alone for site in (alone or federated).sites}
    return {
        site.name: (ours, theirs)
        for site in federated.sites
        if (ours := site.fine_tuned or site.scores) and (theirs := lone.get(site.name))
    }


def compare_on_own_rows(name: str, judge: Judge, repeats: Sequence[SitePairs]) -> OwnRows | None:
    """Returns None if nothing was measured. Sites that each have one class are judged by loss."""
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
    """Every site counts alike, whatever its size."""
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
