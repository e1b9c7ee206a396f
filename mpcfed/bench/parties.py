"""What a site and the coordinator do in a measurement, and what each notes of every round."""

import hashlib
import time
from collections.abc import Callable
from itertools import pairwise

from mpcfed.bench import machine
from mpcfed.bench.case import BenchCase
from mpcfed.bench.inputs import largest_error, update_of, weight_of
from mpcfed.bench.stopwatch import Stopwatch, seconds_by_phase
from mpcfed.errors import InputError, RunError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.peer import Peer
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE
from mpcfed.protocol.state import Arrays, State
from mpcfed.runtime.node import CoordinatorParty
from mpcfed.simulation.plain import peer_type

TOLERANCE = 1e-6
MAX_ROUNDS = 10_000
Log = dict[str, list[float]]  # each figure has a number for every measured round, or just one


class Schedule:
    """Says which rounds are measured. Others come before and after, to keep those undisturbed."""

    def __init__(self, case: BenchCase, rounds: int) -> None:
        if not 1 <= rounds <= MAX_ROUNDS:
            raise InputError(f"the number of rounds is from 1 to {MAX_ROUNDS:,}, not {rounds}")
        first = 3 if case.absent else 2  # one more, in which the sites wait for those that are gone
        self.measured = slice(first, first + rounds)
        self.total = first + rounds + 1


class MeasuringSite:
    """A peer that averages made-up updates, and notes what each round costs it."""

    def __init__(self, folder: Folder, case: BenchCase, terms: dict[str, str]) -> None:
        self._watch = Stopwatch()
        kind, weight = peer_type(case.protocol), weight_of(folder.index)
        self.peer: Peer = kind(folder, terms, weight, durable=case.storage)
        self.peer.machine.observe = self._watch.observe

    def run(
        self, case: BenchCase, rounds: int, after_round: Callable[[], None] = lambda: None
    ) -> tuple[State, Log]:
        peer, watch, schedule = self.peer, self._watch, Schedule(case, rounds)
        state, links = peer.start(), peer.driver.links
        machine.reset_peak_memory()
        idle, written, first = machine.peak_memory(), machine.written_bytes(), state.step
        update = {LONE: update_of(peer.folder.index, case.size)}

        def contribute() -> Arrays:
            watch.enter("encode")
            return update

        def count() -> tuple[int, int]:
            # A copy, since the driver's thread may add a kind of message meanwhile.
            return links.sent_bytes, sum(list(peer.driver.received.values()))

        laps, counts, members = [], [count()], []
        step = Step("bench", case.average, contribute, dict)
        watch.restart()
        for _ in range(schedule.total):
            state = peer.round(state, step)
            laps.append(watch.lap())
            counts.append(count())
            members.append(peer.members)
            after_round()

        everyone = frozenset(range(case.peers - case.absent))
        if state.step != first + schedule.total or set(members[schedule.measured]) != {everyone}:
            raise RunError(
                f"a site was late or away in {case}, so its rounds cannot be compared: measure"
                " again when the machines are less busy"
            )
        by_round = [
            seconds_by_phase(lap) | {"sent": after[0] - before[0], "messages": after[1] - before[1]}
            for lap, (before, after) in zip(laps, pairwise(counts), strict=True)
        ][schedule.measured]
        return state, {name: [each[name] for each in by_round] for name in by_round[0]} | {
            "idle_memory": [idle],
            "peak_memory": [machine.peak_memory()],
            "written": [(machine.written_bytes() - written) / schedule.total],
            "relayed": [sum(links.describe(p) == "relayed" for p in peer.machine.others)],
        }


def check_result(case: BenchCase, state: State) -> float:
    """Return the largest error of the average, which must be within what the protocol promises."""
    error = largest_error(state.arrays[LONE], range(case.peers - case.absent))
    if not error <= TOLERANCE:
        raise RunError(f"the average of {case} is wrong by {error:.3g}")
    return error


def digest_result(state: State) -> str:
    return hashlib.sha256(state.arrays[LONE].data).hexdigest()


def coordinate(folder: Folder, *, storage: bool) -> Log:
    """Serve as the coordinator, and return its costs from each proposal to the next."""
    readings: list[tuple[float, int]] = []
    with CoordinatorParty(folder, durable=storage) as party:
        links = party.driver.links
        party.serve(
            lambda _: readings.append(
                (time.process_time(), links.sent_bytes + links.received_bytes)
            )
        )
    return {
        name: [after[place] - before[place] for before, after in pairwise(readings)]
        for place, name in enumerate(("cpu_s", "bytes"))
    }
