"""Divides a site's round into phases, by watching its state machine from outside.

It reads the clocks at each change of phase, and at most once for each vote that arrives.
"""

import time
from itertools import pairwise
from typing import Any

from mpcfed.arithmetic.kernels import Array
from mpcfed.federation.peer import Peer
from mpcfed.protocol.messages import Piece, Report

PHASES = "encode", "deal", "agree", "open", "commit"
CLOCKS = "wall_s", "cpu_s"
Reading = tuple[float, float]


def read_clocks() -> Reading:
    return time.perf_counter(), time.process_time()


class Stopwatch:
    def __init__(self) -> None:
        self.members: frozenset[int] = frozenset()  # of the last sum
        self.restart()

    def restart(self) -> None:
        # Until it encodes, a site is still entering the last round's state: it hashes it then.
        self.phase = "commit"
        self._marks = [(self.phase, read_clocks())]

    def enter(self, phase: str, since: Reading | None = None) -> None:
        self.phase = phase
        self._marks.append((phase, since or read_clocks()))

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


def watched(peer_type: type[Peer], watch: Stopwatch) -> type[Peer]:
    """The same kind of peer, whose site moves the stopwatch on from `encode` to `commit`."""
    site_base: Any = peer_type.site_type

    class WatchedSite(site_base):  # type: ignore[misc]
        def deal(self, number: int, elements: Array) -> None:
            watch.enter("deal")
            super().deal(number, elements)

        def advance(self, now: float) -> None:
            # The step that counts the deciding vote goes on to add the shares, which is opening.
            before = read_clocks() if watch.phase == "agree" else None
            super().advance(now)
            if watch.phase in ("deal", "agree"):
                for _, message in self.effects.sends:
                    if watch.phase == "deal" and type(message) is Report:
                        watch.enter("agree")
                    elif type(message) is Piece and message.round == self.state.round:
                        watch.enter("open", before)
                        break
            if self.outcome and watch.phase != "commit":
                watch.members = self.outcome.members
                watch.enter("commit")

    return type(peer_type.__name__, (peer_type,), {"site_type": WatchedSite})
