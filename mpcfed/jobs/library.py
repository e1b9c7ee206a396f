"""A site's peer inside the caller's own program."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from mpcfed.errors import InputError, OutOfStepError, RangeError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.aggregations import Aggregation, Average, Sum
from mpcfed.jobs.peer import Peer
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE, Layout, flatten, unflatten
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.state import Arrays, State

Value = TypeVar("Value")


class _Call(Step):
    """A sum that overflows does so at every site. It ends with no result, and the run goes on."""

    overflow: RangeError | None = None

    def settle(self, outcome: Outcome) -> Arrays | None:
        try:
            return super().settle(outcome)
        except RangeError as error:
            self.overflow = error
            return {}


class Federation:
    """Every site makes the same calls in the same order. They are numbered from 0."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.name = peer.folder.settings.name
        self.sites = peer.machine.parameters.names
        self.next_call = 0

    def average(self, value: Value) -> Value:
        """The average by the sites' weights, to within 1e-6, over the sites that are in time.

        A value is an array, a tensor or a mapping of them. The result has its shapes and dtypes.
        """
        return cast(Value, self._call(value, Average))

    def sum(self, value: Value) -> Value:
        """The sum over all sites: exact for integers, and as good as float64 for reals."""
        return cast(Value, self._call(value, Sum))

    def resume(self, like: Any = None) -> tuple[int, Any]:
        """Go on from where the run is: returns the next call's number and the last call's result.

        The result is None if there has been no call, or if the last one overflowed. It has the form
        of `like`, if that is given, and is otherwise made of NumPy arrays.
        """
        site = self._peer.machine
        self._peer.driver.call(until=lambda: site.has_caught_up)
        state = site.state
        self.next_call = state.step
        return state.step, _result(state, like) if state.arrays else None

    def _call(self, value: Any, kind: type[Sum | Average]) -> Any:
        arrays, layout = flatten(value)
        state = self._peer.machine.state
        if self.next_call == 0 < self._peer.restored_steps:
            self._refuse(state)
        overflow = None
        while state.step == self.next_call:
            aggregation = self._aggregation(kind, layout, state)
            step = _Call(aggregation.name, aggregation, lambda: arrays, dict, announce=True)
            state, overflow = self._peer.round(state, step), step.overflow
        if state.step != self.next_call + 1:
            self._refuse(state)
        self.next_call += 1  # even if it raises, or the next call would be handed this result
        if layout and not state.arrays:
            raise overflow or RangeError("the result overflows its dtype")
        return _result(state, value)

    def _aggregation(self, kind: type[Sum | Average], layout: Layout, state: State) -> Aggregation:
        site = self._peer.machine
        if kind is Sum:
            return Sum(layout, site.parameters.sites)
        return Average(layout, site.weights, site.parameters.quorum, state.field)

    def _refuse(self, state: State) -> None:
        raise OutOfStepError(
            f"this is call {self.next_call}, but the run is at call {state.step}. Go on from there"
            " with federation.resume(), or give `run` in federation.toml a new name to start anew"
        )


@contextmanager
def connect(folder: str | os.PathLike[str], weight: float | None = None) -> Iterator[Federation]:
    """Join the federation that a site's folder describes. The first time, it waits for all sites.

    `weight` is the site's part in averages, usually its number of rows. The other sites see it,
    and it is fixed when the run starts. By default it is the one in site.toml, or else 1.
    """
    own = Folder.load(Path(folder))
    own.allow_exact_release()
    if weight is None:
        weight = own.settings.weight or 1
    if not isinstance(weight, int | float | np.number):
        raise InputError("the weight must be a number")
    with Peer(own, {"use": "library"}, float(weight)) as peer:
        peer.start()
        yield Federation(peer)
        peer.agree()
        peer.linger()


def _result(state: State, like: Any) -> Any:
    arrays = {name: array.copy() for name, array in state.arrays.items()}  # the state is not ours
    if like is None:
        return arrays.get(LONE, arrays)
    wanted = {name: (entry.storage, entry.shape) for name, entry in flatten(like)[1].items()}
    if wanted != {name: (array.dtype, array.shape) for name, array in arrays.items()}:
        raise OutOfStepError(f"call {state.step - 1} of the run had other names, shapes or dtypes")
    return unflatten(arrays, like)
