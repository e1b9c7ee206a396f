"""The simplest job, a single sum or average, and the library's functions that run it in memory."""

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, cast

from mpcfed.errors import InputError
from mpcfed.jobs.aggregations import Average, Sum
from mpcfed.jobs.bundles import bundled_average, bundled_sum
from mpcfed.jobs.job import Job, RunSetup, Turn
from mpcfed.jobs.runner import Run
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import (
    Layout,
    describe,
    flatten,
    is_text,
    labels,
    layout_of,
    leaves,
    unflatten,
)
from mpcfed.protocol.messages import differences
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, State
lazy from mpcfed.jobs import bounded_calls


@dataclass(repr=False)
class OneSum(Job[JobState, State]):
    """Adds up one value from each site. The answer is the shared state that holds the total."""

    value: Any
    least: int | None = None  # for an average, the fewest sites that may make it up
    step: int = 0  # how many steps of the run come before this one
    purpose: str = ""
    setup: RunSetup = Job.setup
    bundles: bool = False  # whether short arrays are joined
    state_type = JobState

    def __post_init__(self) -> None:
        self._arrays, self._layout = flatten(self.value)

    def next_step(self, turn: Turn[JobState]) -> Step | None:
        if turn.shared.step != self.step:
            return None
        step = total_step(turn, self._arrays, self._layout, self.least, bundles=self.bundles)
        return replace(step, purpose=self.purpose or step.purpose)

    def answer(self, turn: Turn[JobState]) -> State:
        return turn.shared


def total_step(
    turn: Turn[JobState], arrays: Arrays, layout: Layout, least: int | None, *, bundles: bool
) -> Step:
    """Return the step of an average of at least so many sites, or with None of an exact sum."""
    average, sum_ = (bundled_average, bundled_sum) if bundles else (Average, Sum)
    weights, field = turn.weights, turn.shared.field
    total = average(layout, weights, least, field) if least else sum_(layout, len(weights))
    return Step(total.name, total, lambda: arrays, lambda totals, _: totals)


def secure_sum[Value](values: Iterable[Value], protocol: str = "shamir") -> Value:
    """Return the sum of one value for each site: exact for integers, as good as float64 for reals.

    A value is an array, a tensor or a number, or lists, tuples and mappings of values. The result
    has its form, shapes and dtypes.
    """
    return cast(Value, _aggregate(one_for_each_site(values), None, protocol))


def secure_average[Value](
    values: Iterable[Value],
    weights: Iterable[float] | None = None,
    protocol: str = "shamir",
    *,
    liars: int = 0,
    start: Any = None,
    bound: float | str | None = None,
) -> Value:
    """Return the weighted average of one value for each site, to within 1e-6.

    An average of integers is rounded half to even. With `liars`, every value is checked against a
    bound, and `start` and `bound` are as in `Federation.average`.
    """
    values = one_for_each_site(values)
    for value in values:
        refuse_optimizer_state(value)
    given = [1] * len(values) if weights is None else one_for_each_site(weights, "weights")
    try:
        weights = [float(weight) for weight in given]
    except TypeError, ValueError, OverflowError:
        raise InputError("the weights must be numbers, one for each site") from None
    if len(weights) != len(values):
        raise InputError(f"there are {len(values)} values but {len(weights)} weights")
    if not (all(weight >= 0 for weight in weights) and math.isfinite(sum(weights))):
        raise InputError("the weights must be finite and not negative")
    parameters = numbered_sites(len(values), protocol, liars)
    if is_checked(parameters, bound):
        values = alike_values(values)
        return cast(Value, bounded_calls.in_process(values, weights, start, bound, parameters))
    if start is not None:
        raise InputError("`start` is for checked averages: give `liars` too")
    return cast(Value, _aggregate(values, weights, protocol))


def is_checked(parameters: Parameters, bound: object) -> bool:
    """Return whether an average with this `bound` is checked. An infinite one asks for no check."""
    if isinstance(bound, float) and bound == math.inf:
        return False
    if bound is not None and not parameters.liars:
        raise InputError("`bound` goes with liars: without them, nothing is checked")
    return bool(parameters.liars)


def one_for_each_site(given: Iterable[Any], what: str = "values") -> list[Any]:
    """Return a list of the sites' values. A mapping or a table would give its keys instead."""
    is_misleading = isinstance(given, Mapping | Set | str | bytes | bytearray | memoryview)
    if is_misleading or hasattr(given, "columns") or not isinstance(given, Iterable):
        hint = ", such as `list(mapping.values())`" if isinstance(given, Mapping) else ""
        raise InputError(
            f"the {what} must be a list with one for each site{hint}, and not a"
            f" {type(given).__name__}"
        )
    return list(given)


def refuse_optimizer_state(value: Any) -> None:
    parts = [value, *value.values()] if isinstance(value, Mapping) else [value]
    if any(isinstance(part, Mapping) and "param_groups" in part for part in parts):
        raise InputError(
            "an optimizer's state holds numbers far below 1e-6, such as Adam's eps, which an"
            " average would turn into 0. Keep it at its site, or `sum` its tensors and divide"
        )


def numbered_sites(count: int, protocol: str, liars: int = 0) -> Parameters:
    if not isinstance(liars, Integral):
        raise InputError("`liars` must be a whole number")
    return Parameters.choose([f"site {i}" for i in range(count)], protocol, liars=int(liars))


def alike_values(values: list[Any]) -> list[Any]:
    """Return the sites' values, or raise unless they have the same names, shapes and dtypes."""
    if set(map(type, values)) == {int, float}:  # as in [1, 2.5, 4]
        values = [value if abs(value) > 2**53 else float(value) for value in values]
    items = [leaves(value) for value in values]
    layouts, axes = list(map(layout_of, items)), list(map(labels, items))
    texts = [{name: item for name, item in each.items() if is_text(item)} for each in items]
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
        if other := sorted(texts[index].items() ^ texts[0].items(), key=lambda pair: pair[0]):
            raise InputError(f"{other[0][0]!r} is other text at site {index} than at site 0")
    return values


def _aggregate(values: list[Any], weights: list[float] | None, protocol: str) -> Any:
    parameters, values = numbered_sites(len(values), protocol), alike_values(values)
    jobs = [OneSum(value, len(values) if weights else None, bundles=True) for value in values]
    return unflatten(Run.in_process(parameters, weights).answer(*jobs).arrays, values[0])
