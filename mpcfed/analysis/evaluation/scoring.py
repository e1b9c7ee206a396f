"""The steps of an evaluation: the metrics of all rows, their calibration, and those of groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpcfed.analysis.cells import ScoreCells
from mpcfed.analysis.evaluation.predictions import EXPECTED
from mpcfed.analysis.metrics import Scoring
from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.procedures import Release, Totals, as_script, side_by_side
from mpcfed.analysis.question import Findings
from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.jobs.script import Ask, MixedScript
from mpcfed.jobs.state import part_of
from mpcfed.privacy.disclosure import METRIC_DECIMALS, Rule
from mpcfed.privacy.subtraction import OwnFigures
from mpcfed.protocol.state import Arrays

GROUP_VERDICTS, GROUP_METRICS = "screening of groups", "metrics of groups"
MOST_BINS = 10  # of the calibration
_GROUPS_A_STEP = 100  # or, with many classes, so many groups times classes


def evaluate(outcomes: Outcomes, rule: Rule) -> MixedScript[Findings]:
    """Return the metrics of all rows, with the confusion matrix, the curves and the calibration."""
    scoring = Scoring(outcomes, rule)
    known = yield from as_script(scoring.next_stage, dict)
    scores = scoring.scores(known)
    calibration = []
    if EXPECTED in outcomes.values and scores.curves:
        calibration = yield from _calibration(outcomes, rule, known)
    details = scores.model_dump(exclude={"metrics", "is_noised"})
    return {"metrics": _metrics(scores, outcomes)} | details | {"calibration": calibration}


def by_group(
    outcomes: Outcomes, groups: np.ndarray, count: int, rule: Rule, *, are_sites: bool
) -> MixedScript[list[Metrics]]:
    """Return each group's metrics, which are None if it is hidden. -1 is a row in no group.

    The rows outside the shown groups have metrics that follow by subtraction from those of all
    rows. So groups that have passed are hidden too, until that rest is empty or passes.
    """
    own_rule = OwnFigures(rule.smallest) if are_sites else rule
    members = groups[:, None] == np.arange(count)
    shown = list(np.flatnonzero((yield _verdicts(outcomes, members, own_rule))["passes"]))
    while shown:
        rest = ~np.isin(groups, shown)[:, None]
        if (yield _verdicts(outcomes, rest, rule, may_be_empty=True))["passes"].all():
            break
        shown.pop()
    hidden = _metrics(Scoring(outcomes, rule).scores({}), outcomes)
    found = [hidden] * count
    size = max(_GROUPS_A_STEP // (outcomes.classes or 1), 1)
    for block in (shown[start : start + size] for start in range(0, len(shown), size)):
        scorings = [Scoring(outcomes.take(groups == n), own_rule, cells=False) for n in block]
        for group, scores in zip(block, (yield from _together(scorings)), strict=True):
            found[group] = _metrics(scores, outcomes)
    return found


def group_verdicts(count: int) -> list[str]:
    """Return the names under which the scoring of so many groups opens more than its answer."""
    names = "scorable", "classes enough", "class rows", "areas", "unit", "mae", "rmse", "bias"
    return [GROUP_VERDICTS, *(f"{n}/{name}" for n in range(count) for name in names)]


def _verdicts(
    outcomes: Outcomes, members: np.ndarray, rule: Rule, *, may_be_empty: bool = False
) -> Ask:
    """Ask whether each column of `members` has enough people in each class, or for its errors."""
    classes = outcomes.targets[:, None] == np.arange(outcomes.classes or 1)
    people = [rule.tally_rows(classes & each[:, None], outcomes.persons) for each in members.T]
    own = {"people": np.array(people)}
    if not outcomes.classes:
        errors = np.where(members, outcomes.values["mae"][:, None], np.nan)
        own["spread"] = rule.tally_spread(errors, outcomes.persons)

    def program(totals: Totals) -> Totals:
        passes, is_empty = rule.enough(totals["people"]), ~(totals["people"][..., 0] > 0)
        if "spread" in totals:
            passes = rule.no_dominant_person(totals["spread"])[:, None]
        return {"passes": (passes | is_empty if may_be_empty else passes & ~is_empty).all(axis=1)}

    return Ask(GROUP_VERDICTS, program, own)


def _together(scorings: Sequence[Scoring]) -> MixedScript[list[Scores]]:
    def next_stage(known: Arrays) -> Release | None:
        stages = {
            str(n): each.next_stage(part_of(known, str(n))) for n, each in enumerate(scorings)
        }
        due = {name: stage for name, stage in stages.items() if stage}
        return side_by_side(GROUP_METRICS, due) if due else None

    known = yield from as_script(next_stage, dict)
    return [each.scores(part_of(known, str(n))) for n, each in enumerate(scorings)]


def _calibration(
    outcomes: Outcomes, rule: Rule, known: Arrays
) -> MixedScript[list[dict[str, Any]]]:
    """Compare mean risks with outcomes, in bins that join the curve's ranges of scores."""
    (ranges,), (starts,) = known["ranges"], ScoreCells(outcomes, rule).range_of_rows(known)
    sizes = ranges.sum(axis=1)
    # A range goes to the tenth of the rows in which its middle lies.
    tenths = (2 * sizes.cumsum() - sizes) * MOST_BINS // (2 * sizes.sum())
    used, bins = np.unique(tenths[sizes > 0]), MOST_BINS + 1
    rows, events = (np.bincount(tenths, each, bins)[used] for each in (sizes, ranges[:, 1]))
    own = np.bincount(tenths[starts], outcomes.values[EXPECTED], bins)[used] / rows
    opened = yield Ask(
        "calibration", lambda total: {EXPECTED: np.round(total, METRIC_DECIMALS)}, own, (0, 2)
    )
    return [
        {
            "rows": int(count),
            "events": int(found),
            "observed": round(found / count, METRIC_DECIMALS),
            "expected": risk,
        }
        for count, found, risk in zip(
            rows.tolist(), events.tolist(), opened[EXPECTED].tolist(), strict=True
        )
    ]


def _metrics(scores: Scores, outcomes: Outcomes) -> Metrics:
    if outcomes.classes != 2:
        return scores.metrics
    events = scores.class_rows[1] if scores.class_rows else None
    observed = events and round(events / sum(scores.class_rows), METRIC_DECIMALS)
    return scores.metrics | {"observed": observed, "events": events}
