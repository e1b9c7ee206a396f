"""A curious site's attempts to learn one person's time from the answer of `survival`."""

from itertools import pairwise
from typing import Any

import numpy as np

from mpcfed.analysis.survival.groups import EVERYONE
from mpcfed.analysis.survival.question import SurvivalQuestion
from mpcfed.privacy.disclosure import Rule
from mpcfed.tools.disclosure.trial import Attempt, made_up_cohorts
from mpcfed.tools.disclosure.watching import watch_question

_PEOPLE, _END = 90, 20  # whoever has had no event by the end is censored then
_SITES = np.arange(_PEOPLE) % 3
_TARGET = 31  # a person at another site than the first


def _trial() -> tuple[np.ndarray, np.ndarray]:
    """Return times and events: three people a week, who are at the three sites in turn."""
    weeks = np.arange(_PEOPLE) // 3 + 1.0
    return np.minimum(weeks, _END), weeks < _END


def _answer(rule: Rule, times: np.ndarray, events: np.ndarray, **columns: np.ndarray) -> Any:
    settings = {"time": "week", "event": "ill", "adjust": " + ".join(columns)}
    cohorts = made_up_cohorts(_SITES, {"week": times, "ill": events, **columns})
    return watch_question(SurvivalQuestion.model_validate(settings), cohorts, rule).answer


def _steps(answer: Any) -> list[tuple[float, float, float]]:
    """Return each step's start and end, and its fall in people of those who began."""
    points = [{"time": 0, "survival": 1}, *answer["curves"][EVERYONE]]
    return [
        (start["time"], end["time"], (start["survival"] - end["survival"]) * answer["rows"])
        for start, end in pairwise(points)
    ]


def _finds_an_event(rule: Rule) -> bool:
    """Takes its own events from each step's, and looks for a step with just one left."""
    times, events = _trial()
    times[_TARGET + 1] += 1  # which leaves the target's as the only other event of its week
    own = times[events & (_SITES == 0)]
    return any(
        round(fall) - ((start < own) & (own <= end)).sum() == 1 and start < times[_TARGET] <= end
        for start, end, fall in _steps(_answer(rule, times, events))
    )


def _finds_a_dropout(rule: Rule) -> bool:
    """Each step falls by whole people, until a dropout has made the risk set smaller."""
    times, events = _trial()
    events[_TARGET] = False
    uneven = (step for step in _steps(_answer(rule, times, events)) if 0.02 < step[2] % 1 < 0.98)
    start, end, _ = next(uneven, (0, 0, 0))
    return bool(start <= times[_TARGET] < end)


def _finds_an_event_with_invented_rows(rule: Rule) -> bool:
    """Invents rows that are censored a week before a point, so that only that week's events weigh.

    The target's is the only one. Others drop out earlier, as a step with censoring requires.
    """
    weeks = np.repeat([1.0, 2, 3, 4, 5, 6, 9, 2], [12, 12, 1, 12, 12, 12, 30, 3000])
    is_invented = np.arange(len(weeks)) >= len(weeks) - 3000
    events = ~is_invented & ~np.isin(weeks, [1, 9])
    sites = np.where(is_invented, 0, 1 + np.arange(len(weeks)) % 2)
    # With the events of week 2 at one site, those before week 3 are one too few for a point.
    sites[12:24], sites[24] = np.repeat([1, 2], [8, 4]), 2
    cohorts = made_up_cohorts(sites, {"week": weeks, "ill": events})
    answer = watch_question(SurvivalQuestion(time="week", event="ill"), cohorts, rule).answer
    curve = {point["time"]: point["survival"] for point in answer["curves"][EVERYONE]}
    return 3 in curve and round((1 - curve[3]) * (~is_invented & (weeks >= 3)).sum()) == 1


def _finds_a_time_in_a_ratio(rule: Rule) -> bool:
    """One person's own term has a hazard ratio of about 1 over the hazard up to their time."""
    times, events = _trial()
    answer = _answer(rule, times, events, rare=np.arange(_PEOPLE) == _TARGET)
    if answer is None or (estimate := answer["terms"]["rare"]["estimate"]) is None:
        return False
    survival = np.exp(-np.exp(-estimate))
    nearest = min(answer["curves"][EVERYONE], key=lambda point: abs(point["survival"] - survival))
    return bool(abs(nearest["time"] - times[_TARGET]) <= 1)


ATTEMPTS = [
    Attempt("the week of one person's event, from a survival curve", _finds_an_event),
    Attempt(
        "one event's week, from a curve with invented rows", _finds_an_event_with_invented_rows
    ),
    Attempt("when one person dropped out, from a survival curve", _finds_a_dropout),
    Attempt("one person's time, from a hazard ratio", _finds_a_time_in_a_ratio),
]
