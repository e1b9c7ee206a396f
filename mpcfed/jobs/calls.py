"""The library's calls as jobs, and the state in which a run keeps the last result of each name.

That state holds each result's arrays under the result's name, and a note in JSON that says which
calls they came from. A run that began before calls had names holds one result and no note.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from mpcfed.errors import InputError
from mpcfed.jobs.heap import give_back_memory
from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.state import JobState, as_part, part_of
from mpcfed.jobs.step import NextState, Step
from mpcfed.jobs.values import RESERVED
from mpcfed.protocol.state import Arrays, State

MAX_NAMES, MAX_NAME_LENGTH = 64, 100
# Among the arrays that a step makes, this one says that its call takes another step.
UNFINISHED = f"{RESERVED}unfinished)"
OWN = f"{RESERVED}own) "  # arrays that begin so are kept with a result, and hidden from the caller
_NOTE = f"{RESERVED}calls)"

# Given the turn, what the last call of the same name left, and this call's work so far.
MakeStep = Callable[[Turn[JobState], Arrays, Arrays], Step]


class CallResult(NamedTuple):
    """What a call left. If it overflowed, there are no arrays."""

    number: int
    round: int | None  # of the caller's loop over `Federation.rounds`
    arrays: Arrays


class RoundStart(NamedTuple):
    """A round of the caller's loop, and the number of its first call."""

    round: int
    call: int


@dataclass(frozen=True, repr=False)
class CallResults:
    """The last result of each name. Calls with no name go by their kind, as in `(sum)`."""

    calls: int  # how many have ended
    by_name: Mapping[str, CallResult]
    so_far: Arrays = field(default_factory=dict)  # of the call that is under way
    has_note: bool = True

    @classmethod
    def of(cls, state: State) -> Self:
        arrays = state.arrays
        if _NOTE not in arrays:
            only = {"()": CallResult(state.step - 1, None, arrays)} if state.step else {}
            return cls(state.step, only, has_note=False)
        calls, entries = json.loads(arrays[_NOTE].tobytes())
        by_name = {
            name: CallResult(number, round_, part_of(arrays, str(number)))
            for name, number, round_ in entries
        }
        return cls(calls, by_name, part_of(arrays, str(calls)))

    def to_arrays(self) -> Arrays:
        entries = [[name, each.number, each.round] for name, each in self.by_name.items()]
        note = np.frombuffer(json.dumps([self.calls, entries]).encode(), np.uint8)
        arrays = {_NOTE: note, **as_part(str(self.calls), self.so_far)}
        for each in self.by_name.values():
            arrays |= as_part(str(each.number), each.arrays)
        return arrays

    @property
    def named(self) -> dict[str, CallResult]:
        """The results to which the caller has given names."""
        return {name: each for name, each in self.by_name.items() if not name.startswith("(")}

    @property
    def latest_first(self) -> list[CallResult]:
        return sorted(self.by_name.values(), key=lambda each: -each.number)

    @property
    def next_round(self) -> int:
        """The first round of the caller's loop in which no call has been made."""
        return max((r.round + 1 for r in self.by_name.values() if r.round is not None), default=0)

    @property
    def round_under_way(self) -> RoundStart | None:
        """The round of the last call, which may have had more calls to come."""
        results = self.latest_first
        if not results or (last := results[0].round) is None:
            return None
        return RoundStart(last, min(each.number for each in results if each.round == last))


@dataclass(repr=False)
class LibraryCall(Job[JobState, CallResults]):
    """One call of the library, which takes steps until the run has got past its number."""

    kind: str
    name: str | None
    number: int
    round: int | None
    make_step: MakeStep
    # In an older run, another site may have ended this very call with a state that has no note.
    is_in_older_run: bool
    state_type = JobState

    def __post_init__(self) -> None:
        name = self.name
        self.key = f"({self.kind})" if name is None else name
        is_fit = isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH
        if name is not None and (not is_fit or name.startswith("(") or name == "like"):
            raise InputError(
                f"a call's name is text of 1 to {MAX_NAME_LENGTH} characters, which does not begin"
                " with a bracket and is not 'like'"
            )

    def next_step(self, turn: Turn[JobState]) -> Step | None:
        results = CallResults.of(turn.shared)
        if results.calls != self.number:
            return None
        earlier = results.by_name.get(self.key)
        self._require_room(results, earlier)
        step = self.make_step(turn, earlier.arrays if earlier else {}, results.so_far)
        is_plain = self.name is None and self.round is None
        if self.is_in_older_run and is_plain and not results.has_note:
            return step

        def keep(made: NextState) -> Arrays:
            arrays = made.to_arrays() if isinstance(made, JobState) else made
            if UNFINISHED in arrays:
                return replace(results, so_far=arrays).to_arrays()
            result = CallResult(self.number, self.round, arrays)
            return CallResults(self.number + 1, {**results.by_name, self.key: result}).to_arrays()

        def contribute() -> Arrays | None:
            give_back_memory(step.aggregation.size)
            return step.contribute()

        named = "" if self.name is None else f" named {self.name!r}"
        place = "" if self.round is None else f" in round {self.round}"
        on_overflow = step.on_overflow
        return replace(
            step,
            purpose=step.purpose + named + place,
            contribute=contribute,
            apply=lambda totals, members: keep(step.apply(totals, members)),
            on_overflow=on_overflow and (lambda error: keep(on_overflow(error))),
        )

    def answer(self, turn: Turn[JobState]) -> CallResults:
        return CallResults.of(turn.shared)

    def result_in(self, results: CallResults) -> Arrays | None:
        """Return this call's arrays, or None if the run no longer has them or had another call."""
        for key in self.key, "()":
            found = results.by_name.get(key)
            if found and (found.number, found.round) == (self.number, self.round):
                return found.arrays
        return None

    def _require_room(self, results: CallResults, earlier: CallResult | None) -> None:
        if earlier and self.round is not None and earlier.round == self.round:
            what = f"an unnamed {self.kind}" if self.name is None else f"a call named {self.name!r}"
            raise InputError(
                f"round {self.round} has already had {what}. Give each call of a round a name of"
                " its own, so that the round can be repeated after a crash"
            )
        if self.name is not None and not earlier and len(results.named) >= MAX_NAMES:
            raise InputError(
                f"a run keeps the last result of each name, so it allows {MAX_NAMES} names. Use"
                " the same ones in every round"
            )
