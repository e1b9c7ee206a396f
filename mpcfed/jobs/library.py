"""A site's peer inside the caller's own program."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from mpcfed.errors import InputError, OutOfStepError, RangeError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.job import Job, RunSetup
from mpcfed.jobs.one_sum import OneSum
from mpcfed.jobs.peer import Peer
from mpcfed.jobs.runner import Run, Runner
from mpcfed.jobs.values import LONE, PROGRAM_NOTE, flatten, labels, unflatten
from mpcfed.protocol.state import State

if TYPE_CHECKING:
    from mpcfed.compute import Bounds


class Federation:
    """Every site makes the same calls in the same order. They are numbered from 0."""

    def __init__(self, run: Run, peer: Peer, restored_steps: int) -> None:
        self._run, self._peer, self._restored_steps = run, peer, restored_steps
        self.sites = peer.site.parameters.dealer_names  # those whose values are added up
        self.name = peer.site.parameters.names[peer.site.index]
        self.next_call = 0

    def average[Value](self, value: Value) -> Value:
        """Return the average by the sites' weights, to within 1e-6, of the sites that are in time.

        A value is an array, a tensor or a mapping of them. The result has its shapes and dtypes.
        """
        return cast(Value, self._call(value, self._peer.site.parameters.least))

    def sum[Value](self, value: Value) -> Value:
        """Return the sum over all sites: exact for integers, and as good as float64 for reals."""
        return cast(Value, self._call(value, None))

    def compute(self, program: Callable[[Any], Any], value: Any, bounds: Bounds = None) -> Any:
        """Return what the program makes of the sum over all sites, which is itself not opened.

        `bounds` are those of one site's value. If a check of the program fails, every site gets a
        RangeError, and the call counts. See docs/programs.md for what a program can do.
        """
        from mpcfed.jobs.computation import Computation  # plain sums need none of its kernels
        from mpcfed.jobs.one_program import OneProgram

        computation = Computation(program, value, len(self.sites), bounds)
        _refuse_labels(value)
        job = OneProgram(computation, value, self.next_call)
        return job.result(self._carry_out(job))

    def resume(self, like: Any = None) -> tuple[int, Any]:
        """Go on from where the run is: returns the next call's number and the last call's result.

        The result is None if there has been no call, or if the last one overflowed or failed a
        check. It has the form of `like`, if that is given, and is otherwise made of NumPy arrays.
        A program's result always has the form that the program gave it.
        """
        self._peer.driver.call(until=lambda: self._peer.site.has_caught_up)
        state = self._peer.state
        self.next_call = state.step
        if PROGRAM_NOTE in state.arrays:
            from mpcfed.jobs.one_program import stored_result

            return state.step, stored_result(state)
        return state.step, _result(state, like) if state.arrays else None

    def _call(self, value: Any, least: int | None) -> Any:
        job = OneSum(value, least, self.next_call, announce=True)
        _refuse_labels(value)
        return _result(self._carry_out(job), value)

    def _carry_out(self, job: Job[Any, State]) -> State:
        if self.next_call == 0 < self._restored_steps:
            self._refuse(self._peer.state)
        try:
            state = self._run.answer(job)
        except RangeError:
            self.next_call += 1  # an overflow counts, or the next call would be handed its result
            raise
        if state.step != self.next_call + 1:
            self._refuse(state)
        self.next_call += 1
        return state

    def _refuse(self, state: State) -> NoReturn:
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
    if weight is None:
        weight = own.settings.weight or 1
    if not isinstance(weight, int | float | np.number):
        raise InputError("the weight must be a number")
    setup = RunSetup({"use": "library"}, float(weight), is_stored=True)
    with Runner(own) as runner, runner.join(setup) as (run, peer):
        yield Federation(run, peer, runner.restored_steps)


def _refuse_labels(value: Any) -> None:
    if labels(value):
        raise InputError(
            "a pandas table is added by position, and the sites cannot compare its labels without"
            " showing them. `reindex` it to labels that all have agreed on, and pass `to_numpy()`"
        )


def _result(state: State, like: Any) -> Any:
    arrays = {name: array.copy() for name, array in state.arrays.items()}  # the state is not ours
    if like is None:
        return arrays.get(LONE, arrays)
    wanted = {name: (entry.storage, entry.shape) for name, entry in flatten(like)[1].items()}
    if wanted != {name: (array.dtype, array.shape) for name, array in arrays.items()}:
        raise OutOfStepError(f"call {state.step - 1} of the run had other names, shapes or dtypes")
    return unflatten(arrays, like)
