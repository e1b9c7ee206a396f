"""Divides the time of a site's round into phases, by the events that its state machine reports."""

import time
from itertools import pairwise

from mpcfed.protocol.phases import RoundEvent

PHASES = "encode", "deal", "agree", "open", "commit"
CLOCKS = "wall_s", "cpu_s"
Reading = tuple[float, float]
_PHASE_AFTER = {
    RoundEvent.DEAL: "deal",
    RoundEvent.REPORT: "agree",
    RoundEvent.OPEN: "open",
    RoundEvent.FINISH: "commit",
}


def read_clocks() -> Reading:
    return time.perf_counter(), time.process_time()


class Stopwatch:
    """Reads the clocks at each change of phase. The caller itself enters "encode"."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        # Until it encodes, a site is still entering the last round's state: it hashes it then.
        self._marks = [("commit", read_clocks())]

    def enter(self, phase: str) -> None:
        self._marks.append((phase, read_clocks()))

    def observe(self, event: RoundEvent) -> None:
        if event in _PHASE_AFTER:
            self.enter(_PHASE_AFTER[event])

    def lap(self) -> list[tuple[str, Reading]]:
        """End the round, and return its marks for `seconds_by_phase`."""
        marks = self._marks
        self.restart()
        return [*marks, self._marks[0]]


def seconds_by_phase(marks: list[tuple[str, Reading]]) -> dict[str, float]:
    seconds = {f"{phase}_{clock}": 0.0 for phase in PHASES for clock in CLOCKS}
    for (phase, start), (_, end) in pairwise(marks):
        for clock, before, after in zip(CLOCKS, start, end, strict=True):
            seconds[f"{phase}_{clock}"] += after - before
    return seconds
