"""What a site and the coordinator do in a measurement, and what each notes of every round."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise

import numpy as np

from mpcfed.bench import machine
from mpcfed.bench.case import BenchCase
from mpcfed.bench.inputs import largest_error, update_of, weight_of
from mpcfed.bench.operations import PairwiseProgram, as_vector
from mpcfed.errors import InputError, RunError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.bounded import BoundedAverage
from mpcfed.jobs.job import Job, RunSetup, Turn
from mpcfed.jobs.peer import Peer
from mpcfed.jobs.runner import Run, Runner
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE, flatten
from mpcfed.protocol.phases import RoundEvent
from mpcfed.protocol.state import Arrays, State
from mpcfed.runtime.node import Node, coordinate
from mpcfed.simulation.plain import sum_method

PHASES = "encode", "deal", "agree", "compute", "open", "commit"
CLOCKS = "wall_s", "cpu_s"
Mark = tuple[str, tuple[float, float]]  # a phase, and what the clocks read when it began
_PHASE_AFTER = {
    RoundEvent.DEAL: "deal",
    RoundEvent.REPORT: "agree",
    RoundEvent.COMPUTE: "compute",  # all from the first vote to the end of the second
    RoundEvent.OPEN: "open",
    RoundEvent.FINISH: "commit",
}


TOLERANCE = 1e-6
MAX_ROUNDS = 10_000
Log = dict[str, list[float]]  # each figure has a number for every measured round, or just one


class Stopwatch:
    """Divides the time of a site's round into phases, by the events that its machine reports.

    No event marks the start of "encode", so the caller enters that phase itself.
    """

    def __init__(self) -> None:
        self._marks: list[Mark] = []

    def enter(self, phase: str) -> None:
        self._marks.append((phase, (time.perf_counter(), time.process_time())))

    def observe(self, event: RoundEvent) -> None:
        if event in _PHASE_AFTER:
            self.enter(_PHASE_AFTER[event])

    def lap(self) -> list[Mark]:
        """Begin a round, and return the marks of the one before it for `_seconds_by_phase`."""
        # Until it encodes, a site is still entering the last round's state: it hashes it then.
        self.enter("commit")
        marks, self._marks = self._marks, self._marks[-1:]
        return marks


def _seconds_by_phase(marks: list[Mark]) -> dict[str, float]:
    seconds = {f"{phase}_{clock}": 0.0 for phase in PHASES for clock in CLOCKS}
    for (phase, start), (_, end) in pairwise(marks):
        for clock, before, after in zip(CLOCKS, start, end, strict=True):
            seconds[f"{phase}_{clock}"] += after - before
    return seconds


class Schedule:
    """Says which rounds are measured. Others come before and after, to keep those undisturbed."""

    def __init__(self, case: BenchCase, rounds: int) -> None:
        if not 1 <= rounds <= MAX_ROUNDS:
            raise InputError(f"the number of rounds is from 1 to {MAX_ROUNDS:,}, not {rounds}")
        first = 3 if case.absent else 2  # one more, in which the sites wait for those that are gone
        self.measured = slice(first, first + rounds)
        self.total = first + rounds + 1


class Repeating(Job[JobState, None]):
    """Takes the case's step again and again on the same made-up value, up to a given step."""

    state_type = JobState

    def __init__(self, case: BenchCase, site: int, watch: Stopwatch, last_step: int) -> None:
        self._last_step, program = last_step, case.program
        if program:
            own = flatten(program.part_of(site, case.peers, case.size))[0]
        else:
            own = {LONE: update_of(site, case.size)}

        def contribute() -> Arrays:
            watch.enter("encode")
            return own

        def keep(opened: Arrays, _: object) -> Arrays:
            return {LONE: as_vector(opened[LONE])} if program else opened

        self._step = Step("bench", case.aggregation, contribute, keep)

    def next_step(self, turn: Turn[JobState]) -> Step | None:
        return self._step if turn.shared.step < self._last_step else None

    def answer(self, turn: Turn[JobState]) -> None:
        """Only the costs matter."""


@contextmanager
def joined(folder: Folder, case: BenchCase, terms: dict[str, str]) -> Iterator[tuple[Run, Peer]]:
    """Join the run of a measurement as a site, and leave it when the block ends."""
    setup = RunSetup(terms, weight_of(folder.index), is_stored=case.storage)
    with (
        Runner(folder, simulated=not case.storage) as runner,
        runner.join(setup, sum_method(case.protocol), waits_for_absent=False) as started,
    ):
        yield started


def measure_rounds(
    run: Run,
    peer: Peer,
    case: BenchCase,
    rounds: int,
    after_round: Callable[[], None] = lambda: None,
) -> Log:
    """Take part in the case's rounds as a site, and return what each of them cost."""
    watch, schedule, links = Stopwatch(), Schedule(case, rounds), peer.driver.links
    peer.site.observe = watch.observe
    machine.reset_peak_memory()
    idle, written, first = machine.peak_memory(), machine.written_bytes(), peer.state.round
    job = Repeating(case, peer.site.index, watch, peer.state.step + schedule.total)

    def count() -> tuple[int, int]:
        # A copy, since the driver's thread may add a kind of message meanwhile.
        return links.sent_bytes, sum(list(peer.driver.received.values()))

    laps, counts, members = [], [count()], []
    watch.lap()
    for _ in islice(run.turns(job), 1, None):
        laps.append(watch.lap())
        counts.append(count())
        members.append(peer.members)
        after_round()

    linked = peer.site.parameters.linked(peer.site.index)
    everyone = frozenset(range(case.peers - case.absent))
    if peer.state.round != first + schedule.total or set(members[schedule.measured]) != {everyone}:
        raise RunError(
            f"a site was late or away in {case}, so its rounds cannot be compared: measure"
            " again when the machines are less busy"
        )
    by_round = [
        _seconds_by_phase(lap) | {"sent": after[0] - before[0], "messages": after[1] - before[1]}
        for lap, (before, after) in zip(laps, pairwise(counts), strict=True)
    ][schedule.measured]
    return {name: [each[name] for each in by_round] for name in by_round[0]} | {
        "idle_memory": [idle],
        "peak_memory": [machine.peak_memory()],
        "written": [(machine.written_bytes() - written) / schedule.total],
        "relayed": [sum(links.describe(party) == "relayed" for party in linked)],
    }


def check_result(case: BenchCase, state: State) -> float:
    """Return the largest error of the result, which must be within what the protocol promises.

    The error of a user's program is only reported, since its precision depends on its bounds.
    """
    if program := case.program:
        result, expected = state.arrays[LONE], program.in_the_clear(case.peers, case.size)
        if not isinstance(program, PairwiseProgram):
            return float(abs(result.astype(float) - as_vector(expected)).max(initial=0))
        if wrong := np.count_nonzero(result != expected):
            raise RunError(f"{wrong:,} of the results of {case} are wrong")
        return 0
    members, average = range(case.peers - case.absent), case.aggregation
    error = largest_error(state.arrays[LONE], members)
    coarser = average.largest_error(members) if isinstance(average, BoundedAverage) else 0
    if not error <= TOLERANCE + coarser:
        raise RunError(f"the average of {case} is wrong by {error:.3g}")
    return error


def measure_coordinator(folder: Folder, *, storage: bool) -> Log:
    """Serve as the coordinator, and return its costs from each proposal to the next."""
    readings: list[tuple[float, int]] = []
    with Node(folder, simulated=not storage) as node:

        def note(_: int) -> None:
            readings.append(
                (time.process_time(), node.links.sent_bytes + node.links.received_bytes)
            )

        coordinate(node, note)
    return {
        name: [after[place] - before[place] for before, after in pairwise(readings)]
        for place, name in enumerate(("cpu_s", "bytes"))
    }
