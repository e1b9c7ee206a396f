"""The job of a single program, and the library's function that runs it in memory."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.compute import Bounds
from mpcfed.compute.program import map_arrays
from mpcfed.errors import OutOfStepError, RangeError
from mpcfed.jobs.computation import Computation, Function
from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.one_sum import alike_values, numbered_sites, one_for_each_site
from mpcfed.jobs.runner import Run
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE, PROGRAM_NOTE, flatten
from mpcfed.protocol.state import Arrays, State


@dataclass(repr=False)
class OneProgram(Job[JobState, State]):
    """Runs a program on the sum of one value from each site. The answer is the shared state.

    The state holds the result's arrays by number, and a note in JSON. The note has the program's
    digest, and either the result's form or the message of the check that failed. A site that has
    caught up with the others can thus give the same result, or raise the same error.
    """

    computation: Computation
    value: Any
    step: int = 0  # how many steps of the run come before this one
    state_type = JobState

    def next_step(self, turn: Turn[JobState]) -> Step | None:
        return self.only_step() if turn.shared.step == self.step else None

    def only_step(self) -> Step:
        return Step(
            self.computation.name,
            self.computation,
            lambda: flatten(self.value)[0],
            lambda opened, _: self._keep(opened[LONE]),
            on_overflow=lambda error: self._note(failure=str(error)),
        )

    def answer(self, turn: Turn[JobState]) -> State:
        return turn.shared

    def result(self, arrays: Arrays) -> Any:
        """Return the result that the arrays hold, or raise if the program's check has failed."""
        note, program = _read_note(arrays), self.computation.program
        if note.get("digest") != program.digest.hex():
            raise OutOfStepError("that call of the run was not this program")
        if "failure" in note:
            raise RangeError(note["failure"])
        return _fill(program.result, _arrays_of(arrays))

    def _keep(self, result: Any) -> Arrays:
        arrays: list[Array] = []
        note = self._note(form=_take_form(result, arrays))
        return {str(number): array for number, array in enumerate(arrays)} | note

    def _note(self, **facts: Any) -> dict[str, Array]:
        text = json.dumps({"digest": self.computation.program.digest.hex(), **facts})
        return {PROGRAM_NOTE: np.frombuffer(text.encode(), np.uint8)}


def stored_result(arrays: Arrays) -> Any:
    """Return a program's result from its arrays alone, or None if its check failed."""
    note = _read_note(arrays)
    return _fill(note["form"], _arrays_of(arrays)) if "form" in note else None


def secure_compute(
    program: Function, values: Iterable[Any], bounds: Bounds = None, protocol: str = "shamir"
) -> Any:
    """Return what the program makes of the sum of one value for each site. The sum is not opened.

    `bounds` are those of one site's value. See docs/programs.md for what a program can do.
    """
    values = one_for_each_site(values)
    parameters, values = numbered_sites(len(values), protocol), alike_values(values)
    computation = Computation(program, values[0], len(values), bounds)
    jobs = [OneProgram(computation, value) for value in values]
    return jobs[0].result(Run.in_process(parameters).answer(*jobs).arrays)


def _take_form(result: Any, arrays: list[Array]) -> Any:
    """Move the result's arrays into the list, and describe the rest in a form that JSON keeps."""
    if isinstance(result, Mapping):
        return {"pairs": [[key, _take_form(item, arrays)] for key, item in result.items()]}
    if isinstance(result, tuple | list):
        items = [_take_form(item, arrays) for item in result]
        return items if isinstance(result, list) else {"tuple": items}
    arrays.append(np.asarray(result))
    return None


def _read_note(arrays: Arrays) -> dict[str, Any]:
    def restore(found: dict[str, Any]) -> Any:
        if "pairs" in found:
            return dict(found["pairs"])
        return tuple(found["tuple"]) if "tuple" in found else found

    text = arrays[PROGRAM_NOTE].tobytes() if PROGRAM_NOTE in arrays else b"{}"
    note: dict[str, Any] = json.loads(text, object_hook=restore)
    return note


def _arrays_of(arrays: Arrays) -> Iterator[Any]:
    return (arrays[str(n)].copy()[()] for n in range(len(arrays) - 1))


def _fill(form: Any, arrays: Iterator[Any]) -> Any:
    return map_arrays(lambda _: next(arrays), form)
