"""A job of many steps, written as a generator that yields each step and is sent what it opened.

The state holds only what was opened, and the generator is replayed from its start at every turn.
So work on a site's rows belongs in the function that gives a stage its contribution.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.state import JobState, as_part, part_of
from mpcfed.jobs.step import Step
from mpcfed.protocol.state import Arrays
from mpcfed.tables.limits import LIMITS

type Then = Callable[[Arrays], Any]
type Stage = Callable[[Turn[Any], Then], Step]
type Stages[Result] = Generator[Stage, Arrays, Result]

COUNT_BOUNDS = 0, LIMITS["rows"]
VERDICTS = "verdicts"  # the name of every opened array that says which figures are shown
_ELEMENTS_IN_A_STEP = 1_000_000  # so that a wide table needs more steps, and not more memory


def on_shares(
    purpose: str,
    program: Callable[[Any], Mapping[str, Any]],
    own: Callable[[], Arrays],
    bounds: Mapping[str, tuple[int, int]] | None = None,
) -> Stage:
    """Return a stage that opens only the named arrays that a program returns."""
    return lambda turn, then: turn.compute(purpose, program, own(), then, bounds)


def added_up(purpose: str, own: Callable[[], Arrays]) -> Stage:
    """Return a stage that opens an exact sum."""
    return lambda turn, then: turn.exact_sum(purpose, own(), then)


def batches(items: np.ndarray, elements_each: int) -> Iterator[np.ndarray]:
    """Divide items among steps, given how many elements a site deals for one of them."""
    size = max(_ELEMENTS_IN_A_STEP // elements_each, 1)
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass(frozen=True, repr=False, eq=False)
class StagedState(JobState):
    opened: Arrays = field(default_factory=dict)  # under the number of each stage
    done: int = 0


class Staged[Answer](Job[StagedState, Answer]):
    """The job whose steps a generator yields. Its answer is what the generator returns."""

    state_type = StagedState

    def __init__(self, stages: Callable[[], Stages[Answer]]) -> None:
        self._stages = stages

    def next_step(self, turn: Turn[StagedState]) -> Step | None:
        state, (stage, _) = turn.state, self._replay(turn.state)

        def then(opened: Arrays) -> StagedState:
            return StagedState({**state.opened, **as_part(str(state.done), opened)}, state.done + 1)

        return stage(turn, then) if stage else None

    def answer(self, turn: Turn[StagedState]) -> Answer:
        answer: Answer = self._replay(turn.state)[1]
        return answer

    def _replay(self, state: StagedState) -> tuple[Stage | None, Any]:
        """Return the first stage that is not done, or else the answer."""
        stages = self._stages()
        try:
            stage = next(stages)
            for number in range(state.done):
                stage = stages.send(part_of(state.opened, str(number)))
        except StopIteration as end:
            return None, end.value
        return stage, None
