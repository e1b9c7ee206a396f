"""One round's work for a site, in a form that any driver of the state machine can carry out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from mpcfed.arithmetic.field import Array, Field
from mpcfed.errors import NotFiniteError, RangeError
from mpcfed.jobs.aggregations import Aggregation, Sum
from mpcfed.jobs.values import describe, flatten
from mpcfed.protocol.messages import Binding, Task, pack_terms, to_bitmap
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import Arrays


@dataclass
class Offer:
    """A site's encoded contribution, or the reason why it has none."""

    elements: Array | None = None
    problem: RangeError | None = None
    try_wide: bool = False

    def make(self, site: Site, number: int) -> None:
        if self.elements is None:
            site.sit_out(number, wide=self.try_wide)
        else:
            site.deal(number, self.elements)
            self.elements = None  # they are shares now, and are freed once they are added up


@dataclass(frozen=True)
class Step:
    # What it means if a site's values do not fit the sum. With None, the array is named instead.
    misfit_cause: ClassVar[str | None] = None

    purpose: str
    aggregation: Aggregation
    contribute: Callable[[], Arrays]
    apply: Callable[[Arrays], Arrays]  # from the aggregate to the next state's arrays
    announce: bool = False  # the layout is not among the run's terms, so sites compare it first
    optional: bool = False  # skip the round rather than wait for sites that are away
    if_skipped: Arrays | None = None  # the next state's arrays then; with None it is tried again

    def task(self, binding: Binding) -> Task:
        sum_ = self.aggregation
        layout = pack_terms(describe(sum_.layout)) if self.announce else b""
        rules = to_bitmap(sum_.dealers), sum_.least, self.optional
        return Task(*binding, self.purpose, sum_.size, sum_.field, *rules, layout)

    def offer(self, site: int) -> Offer:
        arrays = self.contribute()
        try:
            return Offer(self.aggregation.encode(arrays, site))
        except RangeError as problem:
            finite = not isinstance(problem, NotFiniteError)
            if self.misfit_cause:
                problem = RangeError(self.misfit_cause)
            return Offer(problem=problem, try_wide=finite and self.aggregation.field != Field.WIDE)

    def settle(self, outcome: Outcome) -> Arrays | None:
        """What to commit."""
        if outcome.total is not None:
            return self.apply(self.aggregation.decode(outcome.total, outcome.members))
        return None if outcome.widens else self.if_skipped


def sum_step(purpose: str, own: Arrays, sites: int, apply: Callable[[Arrays], Arrays]) -> Step:
    return Step(purpose, Sum(flatten(own)[1], sites), lambda: own, apply)
