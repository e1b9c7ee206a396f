"""A whole federation in one process: the real state machines, with no links and no storage."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from mpcfed.errors import InputError, RunError
from mpcfed.jobs.aggregations import Average, Sum
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import describe, flatten, unflatten
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Message, differences
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.site import SECURE, Site, Summation
from mpcfed.protocol.state import State

Value = TypeVar("Value")


class InProcess:
    def __init__(self, parameters: Parameters, summation: Summation = SECURE) -> None:
        self.sites = [
            Site(parameters, i, {}, 1, summation=summation) for i in range(parameters.sites)
        ]
        self._machines: list[Machine] = [*self.sites, Coordinator(parameters)]
        for site in self.sites:
            for other in site.others:
                site.connected(other)
        self._exchange()

    @property
    def state(self) -> State:
        return self.sites[0].state

    def round(self, steps: Sequence[Step]) -> None:
        """One round, with a step for each site. A value that fits no field raises."""
        number = self.state.round
        task = steps[0].task(self.sites[0].binding)
        for site in self.sites:
            site.begin(task)
        self._exchange()
        for site, step in zip(self.sites, steps, strict=True):
            if site.may_deal:
                offer = step.offer(site.index)
                if offer.problem and not offer.try_wide:
                    raise type(offer.problem)(
                        f"{site.parameters.name(site.index)}, {offer.problem}"
                    )
                offer.make(site, number)
        self._exchange()
        outcome = self.sites[0].outcome
        if outcome is None:
            raise RunError("the round did not end")
        arrays = steps[0].settle(outcome)  # the same at every site
        for site in self.sites:
            site.commit(number, arrays)

    def _exchange(self) -> None:
        busy = True
        while busy:
            busy = False
            for machine in self._machines:
                machine.advance(0)
                for recipients, message in machine.take_effects().sends:
                    busy = True
                    self._deliver(machine.index, recipients, message)

    def _deliver(self, sender: int, recipients: list[int], message: Message) -> None:
        for recipient in recipients:
            self._machines[recipient].receive(sender, message)


def secure_sum(values: Iterable[Value], protocol: str = "shamir") -> Value:
    """The sum of one value for each site: exact for integers, and as good as float64 for reals.

    A value is an array, a tensor or a mapping of them. The result has its shapes and dtypes.
    """
    return cast(Value, _aggregate(list(values), None, protocol))


def secure_average(
    values: Iterable[Value], weights: Iterable[float] | None = None, protocol: str = "shamir"
) -> Value:
    """The weighted average of one value for each site, to within 1e-6.

    An average of integers is rounded half to even.
    """
    values = list(values)
    try:
        weights = [1.0] * len(values) if weights is None else [float(w) for w in weights]
    except (TypeError, ValueError, OverflowError):
        raise InputError("the weights must be numbers, one for each site") from None
    if len(weights) != len(values):
        raise InputError(f"there are {len(values)} values but {len(weights)} weights")
    if not (all(weight >= 0 for weight in weights) and math.isfinite(sum(weights))):
        raise InputError("the weights must be finite and not negative")
    return cast(Value, _aggregate(values, weights, protocol))


def _aggregate(values: list[Any], weights: list[float] | None, protocol: str) -> Any:
    sites = len(values)
    parameters = Parameters.choose([f"site {i}" for i in range(sites)], protocol)
    if set(map(type, values)) == {int, float}:  # as in [1, 2.5, 4]
        values = [value if abs(value) > 2**53 else float(value) for value in values]
    flat = [flatten(value) for value in values]
    layout = flat[0][1]
    for index, (_, other) in enumerate(flat):
        if other != layout:
            changed = differences(describe(layout), describe(other))
            raise InputError(f"the value of site {index} is not like that of site 0: {changed}")
    federation = InProcess(parameters)
    while federation.state.step == 0:
        field = federation.state.field
        aggregation = Average(layout, weights, sites, field) if weights else Sum(layout, sites)
        step = Step(aggregation.name, aggregation, dict, apply=dict)
        federation.round([replace(step, contribute=partial(dict, arrays)) for arrays, _ in flat])
    return unflatten(federation.state.arrays, values[0])
