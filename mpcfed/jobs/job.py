"""The interface of every use of the federation: training, statistics, a call of the library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mpcfed.jobs.aggregations import Sum
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE, flatten
from mpcfed.protocol.state import Arrays, State
lazy from mpcfed.jobs.computation import Computation  # plain sums need none of its kernels

if TYPE_CHECKING:
    from mpcfed.compute import Bounds


@dataclass(frozen=True)
class RetiredSums:
    """The sums that earlier versions made in a job, and that may no longer be opened."""

    purposes: Collection[str] = ()
    # Whether such sums can have made the second arrays of a state from the first.
    could_lead: Callable[[Arrays, Arrays], bool] = lambda earlier, later: False


@dataclass(frozen=True)
class RunSetup:
    """What a site brings to the start of a run."""

    terms: Mapping[str, str]  # what every site must have alike, besides the federation's own terms
    weight: float = 1  # this site's part in averages, which the others see
    is_stored: bool = False  # whether the run outlives a crash; if not, it is simply made again
    # The terms that have their default. A stored run from before one existed goes on without it.
    defaults: Collection[str] = ()
    adjustable: Collection[str] = ()  # the terms that the sites may change together within a run
    earlier_rosters: Sequence[Sequence[str]] = ()  # whose exact sums are in a model that it uses
    # Called before the site's first exact contribution. It notes the rows behind that, or raises.
    before_exact: Callable[[], None] = lambda: None
    retired: RetiredSums = RetiredSums()
    has_free_calls: bool = False  # each site's own program decides how many steps there are


@dataclass(frozen=True)
class Turn[Known: JobState]:
    """The moment between two rounds, which is the same at every site."""

    state: Known
    shared: State  # the same as named arrays, with the run's id and the round's number
    weights: Sequence[float]  # of all sites

    def exact_sum(self, purpose: str, own: Arrays, then: Callable[[Arrays], Known]) -> Step:
        """Return a step that adds up all sites' arrays, and makes the next state of the totals."""
        total = Sum(flatten(own)[1], len(self.weights))
        return Step(purpose, total, lambda: own, lambda totals, _: then(totals))

    def compute(
        self,
        purpose: str,
        program: Callable[[Any], Any] | Computation,
        own: Any,
        then: Callable[[Any], Known],
        bounds: Bounds = None,
    ) -> Step:
        """Return a step that runs a program on the sum of all sites' values, which stays shared.

        `then` makes the next state of the program's result. If one of its checks fails, every site
        gets a RangeError, unless the step is given an `on_overflow`.
        """
        if not isinstance(program, Computation):
            program = Computation(program, own, len(self.weights), bounds)
        arrays = flatten(own)[0]
        return Step(purpose, program, lambda: arrays, lambda opened, _: then(opened[LONE]))

    def trace(
        self, purpose: str, program: Callable[[Any], Any], like: Any, bounds: Bounds = None
    ) -> Computation:
        """Trace this turn's one program for the purpose, which `compute` can then be given.

        Sites in one process share their turn, so only the first of them does the work.
        """
        if purpose not in self._traced:
            self._traced[purpose] = Computation(program, like, len(self.weights), bounds)
        return self._traced[purpose]

    @cached_property
    def _traced(self) -> dict[str, Computation]:
        return {}


class Job[Known: JobState, Answer](ABC):
    """One site's part in answering a question, as a series of secure sums.

    The next step must follow from the turn alone. A site that restarts, or catches up with the
    others, then needs no special case. A job does not look after the site's policy or its ledger:
    the runner applies both to every step.
    """

    state_type: type[Known]
    setup = RunSetup({})

    @abstractmethod
    def next_step(self, turn: Turn[Known]) -> Step | None:
        """Return what the sites add up next, or None once the answer is known."""

    @abstractmethod
    def answer(self, turn: Turn[Known]) -> Answer:
        """Return the answer, given the last turn."""

    def turn_at(self, shared: State, weights: Sequence[float]) -> Turn[Known]:
        return Turn(self.state_type.from_arrays(shared.arrays), shared, weights)
