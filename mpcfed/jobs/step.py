"""One round's work for a site, in a form that any driver of the state machine can carry out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.errors import NotFiniteError, RangeError
from mpcfed.jobs.aggregations import Aggregation
from mpcfed.jobs.checked import LEFT_OUT, CheckedAggregation
from mpcfed.jobs.state import JobState
from mpcfed.jobs.values import describe
from mpcfed.privacy.ledger import Charge
from mpcfed.protocol.bounds import with_bounds
from mpcfed.protocol.messages import Binding, ProgramTask, Task, pack_terms, to_bitmap
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import Arrays

NextState = JobState | Arrays


@dataclass
class Offer:
    """A site's encoded contribution, or the reason why it has none."""

    elements: Array | None = field(default=None, repr=False)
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
    """Says what the sites add up in a round, what this site puts in, and what follows from the sum.

    Every site makes the same step, apart from its own contribution.
    """

    purpose: str
    aggregation: Aggregation
    contribute: Callable[[], Arrays | None]  # with None, the site sits the round out
    apply: Callable[[Arrays, frozenset[int]], NextState]  # given the aggregate and who is in it
    charge: Charge | None = None  # the privacy that the contribution spends; None if it is exact
    announce: bool = False  # the layout is not among the run's terms, so sites compare it first
    details: Mapping[str, str] = field(default_factory=dict)  # what they compare along with it
    optional: bool = False  # skip the round rather than wait for sites that are away
    if_skipped: NextState | None = None  # the next state then; with None the step is tried again
    on_overflow: Callable[[RangeError], NextState] | None = None  # with None, that is an error
    misfit_cause: str | None = None  # why values may not fit the sum; with None the array is named
    # The step that an earlier version took here. It is taken instead if that version had begun it.
    formerly: Step | None = None

    def task(self, binding: Binding) -> Task:
        """Return the public description of the round, to which its messages are bound."""
        sum_ = self.aggregation
        is_announced = self.announce or sum_.program
        layout = pack_terms({**describe(sum_.layout), **self.details}) if is_announced else b""
        rules = to_bitmap(sum_.dealers), sum_.least, self.optional
        if program := sum_.program:
            head = *binding, self.purpose, sum_.size, sum_.field, *rules, layout
            return ProgramTask(*head, program=program.digest, outputs=program.circuit.output_size)
        task = Task(*binding, self.purpose, sum_.size, sum_.field, *rules, layout, sum_.sections)
        return with_bounds(task, sum_.norm_bounds) if isinstance(sum_, CheckedAggregation) else task

    def begin(self, site: Site, task: Task) -> None:
        """Begin the site's present round with this step's task."""
        program = self.aggregation.program
        site.begin(task, program.circuit if program else None)

    def offer(self, site: int) -> Offer:
        arrays = self.contribute()
        try:
            return Offer(None if arrays is None else self.aggregation.encode(arrays, site))
        except RangeError as problem:
            finite = not isinstance(problem, NotFiniteError)
            if self.misfit_cause:
                problem = RangeError(self.misfit_cause)
            return Offer(problem=problem, try_wide=finite and self.aggregation.field != Field.WIDE)

    def settle(self, outcome: Outcome) -> Arrays | None:
        """Return the arrays of the next state, or None if the step is to be tried again."""
        state = None if outcome.widens or outcome.is_abandoned else self.if_skipped
        try:
            if outcome.total is not None:
                aggregate = self.aggregation.decode(outcome.total, outcome.members)
                if isinstance(self.aggregation, CheckedAggregation):
                    aggregate[LEFT_OUT] = np.array(sorted(outcome.left_out), np.int64)
                state = self.apply(aggregate, outcome.members)
        except RangeError as error:
            if self.on_overflow is None:
                raise
            state = self.on_overflow(error)
        return state.to_arrays() if isinstance(state, JobState) else state
