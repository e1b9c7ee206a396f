"""A real site's answers. It has no central model to compare with, so it asks what it can answer."""

from dataclasses import replace
from math import hypot

from mpcfed.analysis.scores import Scores
from mpcfed.learning.record import Record
from mpcfed.report.measures import Gap, Judge
from mpcfed.report.page import Conclusion
from mpcfed.report.wording import in_words, score_text

GUESSING = "Is it better than guessing?"
OWN_ROWS = "Does it work as well on this site's rows?"
_TONES = {"ahead": "good", "behind": "bad"}


def against_guessing(record: Record, judge: Judge) -> Conclusion:
    """Compare the pooled score with that of a model which ignores the columns."""
    scores = record.scores
    if scores is None or (ours := scores.metrics.get(judge.metric)) is None:
        return _unscored(GUESSING, record)
    name = in_words(judge.metric)
    guess = _guess(scores, judge)
    if guess is None or not (gap := judge.gap("", [(scores.metrics, scores.metrics | guess[0])])):
        return Conclusion(
            "How good is it?",
            f"The {name} is {score_text(ours)}",
            f"That is on {scores.metrics['rows']:,} held-out rows from all sites.",
        )
    answer = {"ahead": "Yes", "behind": "No"}.get(gap.standing, "Not clearly")
    detail = _detail(gap, "on the held-out rows of all sites", guess[1])
    return Conclusion(GUESSING, answer, detail, _TONES.get(gap.standing, "unsure"))


def on_own_rows(record: Record, judge: Judge) -> Conclusion:
    """Compare the model's score on this site's held-out rows with its score on those of all."""
    own = next((site.scores for site in record.sites if site.scores), None)
    if own is None or record.scores is None:
        return _unscored(OWN_ROWS, record)
    pooled = record.scores.metrics
    here = judge.on_rows_of(own).gap("", [(own.metrics, pooled)])
    if here is None or (overall := judge.gap("", [(pooled, pooled)])) is None:
        return _unscored(OWN_ROWS, record)
    gap = replace(here, chance=hypot(here.chance, overall.chance))  # these are different rows
    answers = {"ahead": "Yes, and better", "level": "Yes", "behind": "No"}
    detail = _detail(gap, f"on this site's {own.metrics['rows']:,} held-out rows", "on all sites'")
    answer = answers.get(gap.standing, "No clear difference")
    return Conclusion(
        OWN_ROWS, answer, detail, (_TONES | {"level": "good"}).get(gap.standing, "unsure")
    )


def _guess(scores: Scores, judge: Judge) -> tuple[dict[str, float], str] | None:
    if judge.metric == "auc":
        return {"auc": 0.5}, "for a guess"
    if judge.metric == "accuracy" and (rows := scores.class_rows):
        return {"accuracy": max(rows) / sum(rows)}, "for always naming the commonest class"
    return None


def _detail(gap: Gap, where: str, other: str) -> str:
    return (
        f"The {in_words(gap.metric)} is {score_text(gap.ours)} {where}, against"
        f" {score_text(gap.theirs)} {other}. Chance could make a gap of {score_text(gap.chance)}."
    )


def _unscored(question: str, record: Record) -> Conclusion:
    if record.plan.privacy:
        answer, cause = (
            "The scores are kept private",
            "Under a private plan, a score costs epsilon.",
        )
    else:
        answer = "There is no score to tell by"
        cause = "Too few people were held out, or a site was away at the end."
    return Conclusion(question, answer, f"{cause} “mpcfed predict” tries the model on own rows.")
