"""The simplest job, a single sum or average, and the library's functions that run it in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

from mpcfed.errors import InputError, RangeError
from mpcfed.jobs.aggregations import Average, Sum
from mpcfed.jobs.job import Job, RunSetup, Turn
from mpcfed.jobs.runner import Run
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import describe, flatten, labels, unflatten
from mpcfed.protocol.messages import differences
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, State


@dataclass(repr=False)
class OneSum(Job[JobState, State]):
    """Adds up one value from each site. The answer is the shared state that holds the total."""

    value: Any
    least: int | None = None  # for an average, the fewest sites that may make it up
    step: int = 0  # how many steps of the run come before this one
    purpose: str = ""
    announce: bool = False
    setup: RunSetup = Job.setup
    state_type = JobState

    def __post_init__(self) -> None:
        self._arrays, self.layout = flatten(self.value)
        self._overflow: RangeError | None = None

    def next_step(self, turn: Turn[JobState]) -> Step | None:
        if turn.shared.step != self.step:
            return None
        total = (
            Average(self.layout, turn.weights, self.least, turn.shared.field)
            if self.least
            else Sum(self.layout, len(turn.weights))
        )
        return Step(
            self.purpose or total.name,
            total,
            lambda: self._arrays,
            lambda totals, _: totals,
            announce=self.announce,
            on_overflow=self._end_with_no_total,
        )

    def answer(self, turn: Turn[JobState]) -> State:
        if self.layout and not turn.shared.arrays and turn.shared.step == self.step + 1:
            raise self._overflow or RangeError("the result overflows its dtype")
        return turn.shared

    def _end_with_no_total(self, overflow: RangeError) -> Arrays:
        """A sum that overflows does so at every site, so the run can go on without it."""
        self._overflow = overflow
        return {}


def secure_sum[Value](values: Iterable[Value], protocol: str = "shamir") -> Value:
    """Return the sum of one value for each site: exact for integers, as good as float64 for reals.

    A value is an array, a tensor or a mapping of them. The result has its shapes and dtypes.
    """
    return cast(Value, _aggregate(list(values), None, protocol))


def secure_average[Value](
    values: Iterable[Value], weights: Iterable[float] | None = None, protocol: str = "shamir"
) -> Value:
    """Return the weighted average of one value for each site, to within 1e-6.

    An average of integers is rounded half to even.
    """
    values = list(values)
    try:
        weights = [1.0] * len(values) if weights is None else [float(w) for w in weights]
    except TypeError, ValueError, OverflowError:
        raise InputError("the weights must be numbers, one for each site") from None
    if len(weights) != len(values):
        raise InputError(f"there are {len(values)} values but {len(weights)} weights")
    if not (all(weight >= 0 for weight in weights) and math.isfinite(sum(weights))):
        raise InputError("the weights must be finite and not negative")
    return cast(Value, _aggregate(values, weights, protocol))


def numbered_sites(count: int, protocol: str) -> Parameters:
    return Parameters.choose([f"site {i}" for i in range(count)], protocol)


def alike_values(values: list[Any]) -> list[Any]:
    """Return the sites' values, or raise unless they have the same names, shapes and dtypes."""
    if set(map(type, values)) == {int, float}:  # as in [1, 2.5, 4]
        values = [value if abs(value) > 2**53 else float(value) for value in values]
    layouts = [flatten(value)[1] for value in values]
    axes = [labels(value) for value in values]
    for index, layout in enumerate(layouts):
        own, first = axes[index], axes[0]
        if len(own) != len(first) or not all(a.equals(b) for a, b in zip(own, first, strict=True)):
            raise InputError(
                f"the pandas labels of site {index} differ from those of site 0, or stand in"
                " another order. Tables are added by position, so `reindex` them alike"
            )
        if layout != layouts[0]:
            changed = differences(describe(layouts[0]), describe(layout))
            raise InputError(
                f"the value of site {index} is not like that of site 0: {changed}. Give every"
                " site the same names, shapes and dtypes, as with np.asarray(value, float)"
            )
    return values


def _aggregate(values: list[Any], weights: list[float] | None, protocol: str) -> Any:
    parameters, values = numbered_sites(len(values), protocol), alike_values(values)
    jobs = [OneSum(value, len(values) if weights else None) for value in values]
    return unflatten(Run.in_process(parameters, weights).answer(*jobs).arrays, values[0])
