"""The yardstick: an average of float32 vectors over the same links, with no secrecy at all.

Each site sends slice j of its update to site j, which adds them and sends the result to all. That
is the least traffic that a sum among peers can have. It has no votes, digests or recovery.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from mpcfed.arithmetic.kernels import Array
from mpcfed.federation.aggregations import Average
from mpcfed.federation.peer import Peer
from mpcfed.federation.step import Step
from mpcfed.federation.values import Entry
from mpcfed.protocol.machine import Wait
from mpcfed.protocol.messages import Body, Message, Piece, Slice, Task, Vote
from mpcfed.protocol.opening import Opening, from_body
from mpcfed.protocol.round import Outcome, Round
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import Arrays, State
from mpcfed.sharing.scheme import Randomness
from mpcfed.tools.loopback import PLAIN


class PlainAverage(Average):
    """Its elements are the bits of float32 values."""

    def __init__(self, secure: Average, weights: list[float]) -> None:
        super().__init__(secure.layout, [1] * len(weights), secure.least, False, secure.dealers)
        self._parts = np.array(weights) / math.fsum(weights[site] for site in secure.dealers)

    def _rows(self, entry: Entry) -> int:
        return 1

    def encode(self, arrays: Arrays, site: int) -> Array:
        return super().encode(arrays, site).view(np.float32)

    def _encode(self, values: Array, site: int, out: Array) -> None:
        np.multiply(values, np.float32(self._parts[site]), out=out.view(np.float32)[0])

    def _decode(self, elements: Array, entry: Entry, members: Collection[int]) -> Array:
        return elements if entry.storage.kind == "f" else np.rint(elements)


class PlainRound(Round):
    def __init__(self, site: Site, task: Task) -> None:
        super().__init__(site, task)
        self._everyone = frozenset(range(site.parameters.sites))
        total, count = np.empty((1, task.size), np.float32), len(self._everyone)
        self._sum = Opening(site, task, self._everyone, total, count, _read, _add)
        if site.index not in self._dealers:
            self._sum.contribute(np.zeros(task.size, np.float32))

    @property
    def may_deal(self) -> bool:
        return not self._sum.has_share

    def deal(self, elements: Array, randomness: Randomness) -> None:
        self._sum.contribute(elements)

    def receive(self, sender: int, message: Message) -> None:
        if isinstance(message, Piece | Slice):
            self._sum.receive(sender, message)

    def resend(self, party: int) -> None:
        if party in self._everyone:
            self._sum.resend(party)

    def agree(self) -> None:
        pass

    def open(self) -> None:
        self._sum.advance()
        if self._sum.complete:
            self.winner = Vote(*self._binding, b"", b"", False, b"")

    def take_outcome(self) -> Outcome:
        return Outcome(self._dealers, total=self._sum.take_total())

    def waiting(self) -> Wait:
        return self._sum.waiting()


class PlainSite(Site):
    @property
    def binding(self) -> tuple[bytes, int, bytes]:
        return self.state.run, self.state.round, b""

    def _make_round(self, task: Task) -> Round:
        return PlainRound(self, task) if task.purpose == PLAIN else Round(self, task)


class PlainPeer(Peer):
    """Statistics and metrics still go through the secure sum."""

    site_type = PlainSite

    def round(self, state: State, step: Step) -> State:
        return super().round(state, plain_step(step, self.machine.weights))


def plain_step(step: Step, weights: list[float]) -> Step:
    if not isinstance(step.aggregation, Average):
        return step
    return replace(step, purpose=PLAIN, aggregation=PlainAverage(step.aggregation, weights))


def peer_type(protocol: str) -> type[Peer]:
    return PlainPeer if protocol == PLAIN else Peer


def _read(body: Body, count: int) -> Array:
    return from_body(body, np.dtype("<f4"), count)


def _add(pieces: Mapping[int, Array]) -> Array:
    first, second, *rest = (pieces[site] for site in sorted(pieces))
    total: Array = first + second
    for piece in rest:
        total += piece
    return total[None]
