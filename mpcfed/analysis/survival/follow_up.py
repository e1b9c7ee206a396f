"""A site's rows as times with or without an event, and the rule as this analysis applies it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import listed, quoted

_EVENT_WORDS = {"yes": 1, "no": 0, "y": 1, "n": 0, "true": 1, "false": 0, "dead": 1, "alive": 0}


@dataclass(frozen=True, repr=False, eq=False)
class FollowUp:
    times: np.ndarray
    events: np.ndarray  # true where the time is an event's, and false where it is censored
    groups: np.ndarray  # each row's place among the groups
    persons: np.ndarray | None

    def take(self, chosen: np.ndarray) -> FollowUp:
        persons = None if self.persons is None else self.persons[chosen]
        return FollowUp(self.times[chosen], self.events[chosen], self.groups[chosen], persons)

    def counts(self, steps: np.ndarray, last: int) -> np.ndarray:
        """Return the rows at risk and the events at each step, given each row's step."""
        at_risk = np.bincount(steps, minlength=last + 1)[::-1].cumsum()[::-1]
        return np.stack([at_risk, np.bincount(steps[self.events], minlength=last + 1)])


@dataclass(frozen=True)
class People:
    """The rule's verdicts on shares. Even with the rule off, nobody is not enough."""

    rule: Rule
    by_site: bool = False  # each curve is then declared to be one site's own figure

    def enough(self, tallies: Any) -> Any:
        if not self.rule.smallest:
            return tallies[..., 0] > 0
        return self.rule.own_figure(tallies) if self.by_site else self.rule.enough(tallies)

    def empty_or_enough(self, tallies: Any) -> Any:
        return ~(tallies[..., 0] > 0) | self.enough(tallies)


def read_times(cohort: Cohort, column: str) -> np.ndarray:
    """Return each row's time, with NaN for a gap. A negative time is one too."""
    if cohort.name(column) in cohort.schema.dates:
        raise InputError(
            f"{quoted(column)} holds dates, and --time needs the length of follow-up. Subtract the"
            " first date from the last, as in --derive 'days = end - start' --time days"
        )
    times = cohort.numbers(column)
    return np.where(times >= 0, times, np.nan)


def read_events(cohort: Cohort, column: str) -> np.ndarray:
    """Return each row's 1 for an event or 0 for none, or NaN. Any other number is kept as it is."""
    if cohort.is_numeric(column):
        return cohort.numbers(column)
    values, places = cohort.categories(column)
    if all(value.lower() in _EVENT_WORDS for value in values):
        return np.asarray(np.array([*(_EVENT_WORDS[v.lower()] for v in values), np.nan])[places])
    try:
        return cohort.numbers(column)
    except InputError:
        raise not_an_event(column, f"holds {listed(values)}") from None


def not_an_event(column: str, cause: str) -> InputError:
    return InputError(
        f"--event needs 1 for an event and 0 for a censored time, but {quoted(column)} {cause}."
        " Say which value is the event, as in --derive 'died = status == 2' --event died"
    )
