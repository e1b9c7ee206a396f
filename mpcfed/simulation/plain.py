"""The yardstick: an average of float32 vectors over the same links, with no secrecy at all.

Each site sends slice j of its update to site j, which adds them and sends the result to all. That
is the least traffic that a sum among peers can have. It has no votes, digests or recovery.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.errors import InputError
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.runner import SECURE_SUM, SumMethod
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import Entry
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import Body, Message, Piece, Slice, Task, from_bitmap
from mpcfed.protocol.opening import Opening
from mpcfed.protocol.phases import RoundEvent
from mpcfed.protocol.round import Outcome, RoundLike
from mpcfed.protocol.site import SECURE, Summation
from mpcfed.protocol.state import Arrays
from mpcfed.sharing.scheme import Randomness, read_words
from mpcfed.simulation.loopback import PLAIN
lazy from mpcfed.compute.circuit import Circuit


class PlainAverage(Average):
    """An average whose elements are the bits of float32 values, with no fixed-point coding."""

    def __init__(self, secure: Average, weights: Sequence[float]) -> None:
        equal = [1] * len(weights)
        super().__init__(secure.layout, equal, secure.least, Field.NARROW, secure.dealers)
        self._parts = np.array(weights) / math.fsum(weights[site] for site in secure.dealers)

    def _rows(self, entry: Entry) -> int:
        return 1

    def encode(self, arrays: Arrays, site: int) -> Array:
        return super().encode(arrays, site).view(np.float32)

    def _encode(self, values: Array, site: int, rows: list[Array]) -> None:
        np.multiply(values, np.float32(self._parts[site]), out=rows[0].view(np.float32))

    def _decode(self, rows: list[Array], entry: Entry, members: Collection[int]) -> Array:
        return rows[0] if entry.storage.kind == "f" else np.rint(rows[0])


class _Unshared:
    """Takes the place of a sharing scheme: each site's "share" of the sum is its own update."""

    def __init__(self, sites: int) -> None:
        self.packing, self.threshold, self.dtype = 1, sites, np.dtype("<f4")

    def columns(self, size: int) -> int:
        return size

    def for_columns(self, columns: slice) -> _Unshared:
        return self

    def place(self, secrets: Array, columns: slice, opened: Array) -> None:
        secrets[columns] = opened[0]

    def read(self, data: Body, count: int) -> Array:
        return read_words(data, self.dtype, count)

    def open(self, pieces: Mapping[int, Array]) -> Array:
        first, second, *rest = (pieces[site] for site in sorted(pieces))
        total: Array = first + second
        for piece in rest:
            total += piece
        return total[None]


class PlainRound:
    """A round that consists of an opening alone. It is decided when the sum is complete."""

    active = is_decided = False
    circuit: Circuit | None = None

    def __init__(self, site: Machine, task: Task) -> None:
        self._site, self.task, sites = site, task, site.parameters.sites
        self._dealers = from_bitmap(task.dealers, sites)
        self._sum = Opening(site, task.binding, _Unshared(sites), task.size)
        self._sum.start(range(sites))
        if site.index not in self._dealers:
            self._sum.contribute(np.zeros(task.size, np.float32))

    @property
    def may_deal(self) -> bool:
        return self._sum.share is None

    def deal(self, elements: Array, randomness: Randomness) -> None:
        self._site.observe(RoundEvent.DEAL)
        self._sum.contribute(elements)
        self._site.observe(RoundEvent.OPEN)

    def sit_out(self, *, wide: bool) -> None:
        raise InputError("a plain average needs the update of every dealer")

    def receive(self, sender: int, message: Message) -> None:
        if isinstance(message, Piece | Slice):
            self._sum.receive(sender, message)

    def resend(self, party: int) -> None:
        if party != self._site.parameters.coordinator:
            self._sum.resend(party)

    def advance(self) -> None:
        if not self.is_decided and self._sum.advance():
            self.is_decided = True
            self._site.observe(RoundEvent.FINISH)

    def take_outcome(self) -> Outcome | None:
        return Outcome(self._dealers, total=self._sum.take_total()) if self.is_decided else None

    def is_doomed(self, gone: Collection[int]) -> bool:
        return bool(gone) and not self.is_decided

    def waiting(self) -> Wait:
        return self._sum.waiting()


def _make_round(site: Machine, task: Task, records: Sequence[StoredMessage]) -> RoundLike:
    is_plain = task.purpose == PLAIN
    return PlainRound(site, task) if is_plain else SECURE.make_round(site, task, records)


def _plain_step(step: Step, weights: Sequence[float]) -> Step:
    """Make an average plain. Statistics and metrics stay secure."""
    if not isinstance(step.aggregation, Average):
        return step
    return replace(step, purpose=PLAIN, aggregation=PlainAverage(step.aggregation, weights))


def sum_method(protocol: str) -> SumMethod:
    """Return how the sums of this protocol are made: in the clear for `plain`, else securely."""
    plain = SumMethod(Summation(_make_round, digest=lambda state: b""), _plain_step)
    return plain if protocol == PLAIN else SECURE_SUM
