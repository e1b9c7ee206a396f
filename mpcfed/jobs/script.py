"""A job that is written as a generator, which yields programs and is sent their results."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.state import JobState, as_part, part_of
from mpcfed.jobs.step import Step
from mpcfed.protocol.state import Arrays
lazy from mpcfed.jobs.computation import Computation

if TYPE_CHECKING:
    from mpcfed.compute import Bounds


class Ask(NamedTuple):
    """A program, with this site's value. The program returns a mapping of names to arrays.

    If the very same function is asked twice in a row it is traced once, so its shapes and bounds
    must then stay as they are.
    """

    purpose: str
    program: Callable[[Any], Mapping[str, Any]]
    own: Any
    bounds: Bounds = None


type Script[Result] = Generator[Ask, Arrays, Result]
# Any other step, such as an exact sum. It is given the turn, and how its result becomes a state.
type MakeStep = Callable[[Turn[Any], Callable[[Arrays], Any]], Step]
type MixedScript[Result] = Generator[Ask | MakeStep, Arrays, Result]


@dataclass(frozen=True, repr=False, eq=False)
class Transcript(JobState):
    rounds: int = 0
    opened: Mapping[str, np.ndarray] = field(default_factory=dict)  # grouped by their round


class Scripted[Answer](Job[Transcript, Answer]):
    """Runs a script once. What it asks next must follow from the results alone.

    The state holds every result so far, so a site that catches up reads those that it missed.
    """

    state_type = Transcript

    def __init__(self, script: MixedScript[Answer]) -> None:
        self.script, self._read = script, -1
        self._ask: Ask | MakeStep | None = None
        self._last: tuple[object, Computation] | None = None

    def next_step(self, turn: Turn[Transcript]) -> Step | None:
        state = turn.state
        self._catch_up(state)
        if self._ask is None:
            return None

        def record(result: Any) -> Transcript:
            latest = as_part(str(state.rounds), result)
            return Transcript(state.rounds + 1, {**state.opened, **latest})

        if not isinstance(self._ask, Ask):
            return self._ask(turn, record)
        purpose, program, own, bounds = self._ask
        if not (self._last and self._last[0] is program):
            self._last = program, turn.trace(purpose, program, own, bounds)
        return turn.compute(purpose, self._last[1], own, record)

    def answer(self, turn: Turn[Transcript]) -> Answer:
        self._catch_up(turn.state)
        return self._answer

    def _catch_up(self, state: Transcript) -> None:
        try:
            while self._read < state.rounds:
                self._read += 1
                if self._read:
                    self._ask = self.script.send(part_of(state.opened, str(self._read - 1)))
                else:
                    self._ask = next(self.script)
        except StopIteration as end:
            self._ask = None
            self._answer: Answer = end.value
