"""Simulated sites that lie about their updates, so that researchers can see what that does.

An attack changes what a site encodes, and the real protocol then deals and checks it. It reaches a
site only as a `SumMethod`, which no settings file or message can name.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.jobs.aggregations import Aggregation
from mpcfed.jobs.bounded import BoundedAverage, CountBeyond, norm_of
from mpcfed.jobs.checked import CheckedAggregation
from mpcfed.jobs.runner import SumMethod
from mpcfed.jobs.step import Step
from mpcfed.learning.plans.statement import BOUND_SEARCH, TRAINING
from mpcfed.protocol.state import Arrays
from mpcfed.simulation.attack import DRIFT, EXCEED, UNDO, Attack

_EXCESS = 100  # times the honest update, in the attack that exceeds the bound


def under_attack(method: SumMethod, attack: Attack, sites: int) -> SumMethod:
    """Return the method by which a process makes its sums. Only the attackers' parts differ."""
    attackers = _Attackers(attack.kind, range(sites - attack.attackers, sites))

    def adapt(step: Step, weights: Sequence[float]) -> Step:
        adapted = method.adapt(step, weights)
        if step.purpose not in (TRAINING, BOUND_SEARCH):
            return adapted
        honest = adapted.aggregation
        kind = _AttackedCheck if isinstance(honest, CheckedAggregation) else _Attacked
        return replace(adapted, aggregation=kind(honest, attackers))

    return method._replace(adapt=adapt)


class _Attackers:
    """Makes the attackers' updates, from their honest ones and from what all sites see."""

    def __init__(self, kind: str, sites: Collection[int]) -> None:
        self.kind, self.sites = kind, sites
        self._progress: dict[str, Array] = {}  # the sum of all averages so far

    def note(self, average: Arrays) -> None:
        if self.kind == UNDO:
            self._progress = {n: self._progress.get(n, 0) + each for n, each in average.items()}

    def direction(self, honest: Arrays) -> Arrays:
        if self.kind == DRIFT:  # the same at every attacker and in every round, and no secret
            draw = np.random.default_rng(0).standard_normal
            return {name: draw(each.shape, np.float32) for name, each in honest.items()}
        return {name: -self._progress.get(name, each) for name, each in honest.items()}


class _Attacked(Aggregation):
    """The same aggregation, but for what the attackers put in."""

    def __init__(self, honest: Aggregation, attackers: _Attackers) -> None:
        super().__init__(honest.layout, honest.dealers, honest.least, honest.field)
        self.name, self.size, self.sections = honest.name, honest.size, honest.sections
        self._honest, self._attackers = honest, attackers

    def encode(self, arrays: Arrays, site: int) -> Array:
        """An attacker's bit always asks for a greater bound."""
        honest, attackers = self._honest, self._attackers
        if site not in attackers.sites:
            return honest.encode(arrays, site)
        if isinstance(honest, CountBeyond):
            return honest.encode_bit(True)
        update = {name: each for name, each in arrays.items() if each.dtype.kind == "f"}
        lie, length = attackers.direction(update), norm_of(update.values())
        if attackers.kind == EXCEED:
            length *= _EXCESS
        elif isinstance(honest, BoundedAverage):
            length = honest.bound
        factor = length / (norm_of(lie.values()) or 1) or 1
        if isinstance(honest, BoundedAverage):
            return honest.encode_scaled(lie, site, factor, True)
        return honest.encode({**arrays, **{n: each * factor for n, each in lie.items()}}, site)

    def decode(self, total: Array, members: Collection[int]) -> dict[str, Array]:
        average = self._honest.decode(total, members)
        self._attackers.note(average)
        return average


class _AttackedCheck(_Attacked, CheckedAggregation):
    def __init__(self, honest: Any, attackers: _Attackers) -> None:
        super().__init__(honest, attackers)
        self.norm_bounds = honest.norm_bounds
