"""Step 4: opening the sum. Each holder reconstructs one slice of the columns for everybody."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpcfed.errors import MessageError
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import Body, Piece, Slice, Task, Want, from_bitmap, to_bitmap

Array = NDArray[Any]


class Opening:
    """It exists only once a proposal has won, so all honest pieces are of one and the same sum."""

    def __init__(
        self,
        site: Machine,
        task: Task,
        holders: frozenset[int],
        total: Array,
        threshold: int,
        read: Callable[[Body, int], Array],
        reconstruct: Callable[[Mapping[int, Array]], Array],
    ) -> None:
        self._site, self._binding, self._size = site, (task.run, task.round, task.state), task.size
        self._threshold, self._read, self._reconstruct = threshold, read, reconstruct
        self._total = total  # the rows of secrets, to be filled in
        self._rows, columns = total.shape
        count = len(holders)
        self._columns = {
            holder: slice(columns * k // count, columns * (k + 1) // count)
            for k, holder in enumerate(sorted(holders))
        }
        self._slow_time = site.now + site.parameters.deadlines.slow
        self._share: Array | None = None
        self._own_slice: Slice | None = None
        self._missing = set(holders)
        # The pieces of the slices that this site opens: its own, and any that it takes over.
        self._pieces: dict[int, dict[int, Array]] = (
            {site.index: {}} if site.index in holders else {}
        )
        self._wanted: dict[int, set[int]] = {}

    @property
    def has_share(self) -> bool:
        return self._share is not None

    @property
    def complete(self) -> bool:
        return not self._missing

    def take_total(self) -> Array:
        total, self._total = self._total, np.empty(0)
        return total.reshape(-1)[: self._size]

    def contribute(self, share: Array) -> None:
        """Hand over this site's share of the sum."""
        self._share = share
        for party in self._site.others:
            self._send_pieces(party)

    def receive(self, sender: int, message: Piece | Slice | Want) -> None:
        if isinstance(message, Want):
            asked = from_bitmap(message.holders, self._site.parameters.sites) & self._columns.keys()
            new = set(asked) - self._wanted.setdefault(sender, set())
            self._wanted[sender] |= new
            self._send_pieces(sender, new)
            return
        holder = message.holder if isinstance(message, Piece) else sender
        if holder not in self._columns:
            raise MessageError("the round has no such slice")
        width = self._columns[holder].stop - self._columns[holder].start
        if isinstance(message, Piece):
            if holder in self._pieces and sender not in self._pieces[holder]:
                self._pieces[holder][sender] = self._read(message.body, width)
        elif holder in self._missing:
            self._place(
                holder, self._read(message.body, self._rows * width).reshape(self._rows, -1)
            )

    def resend(self, party: int) -> None:
        self._wanted.pop(party, None)  # it asks again
        self._send_pieces(party)
        if self._own_slice:
            self._site.send([party], self._own_slice)
        self._send_want([party])

    def advance(self) -> None:
        if self.complete:
            return
        site = self._site
        slow = site.passed(self._slow_time)
        # With no dropouts, nobody can stand in for a missing site.
        if site.parameters.dropouts and (slow or site.away):
            orphans = (self._missing if slow else self._missing & site.away) - self._pieces.keys()
            if orphans:
                self._pieces.update({holder: {} for holder in orphans})
                self._send_want(site.others)
        for holder, pieces in list(self._pieces.items()):
            if self._share is not None:
                pieces[site.index] = self._share[self._columns[holder]]
            # Waiting for all who are present lets their spare pieces be checked.
            if len(pieces) >= self._threshold and (slow or self._unheard(holder) <= site.away):
                opened = self._reconstruct(pieces)
                self._place(holder, opened)
                if holder == site.index:
                    self._own_slice = Slice(*self._binding, as_body(opened))
                    site.send(site.others, self._own_slice)

    def waiting(self) -> Wait:
        for holder in self._pieces:
            return Wait(
                "shares of the sum from", self._unheard(holder) or frozenset(self._site.away)
            )
        return Wait("slices of the sum from", frozenset(self._missing))

    def _unheard(self, holder: int) -> frozenset[int]:
        return frozenset(self._columns.keys() - self._pieces[holder].keys())

    def _place(self, holder: int, opened: Array) -> None:
        self._total[:, self._columns[holder]] = opened
        self._missing.discard(holder)
        self._pieces.pop(holder, None)

    def _send_pieces(self, party: int, holders: set[int] | None = None) -> None:
        if self._share is None:
            return
        if holders is None:
            holders = {party, *self._wanted.get(party, ())}
        for holder in holders:
            if columns := self._columns.get(holder):
                self._site.send(
                    [party], Piece(*self._binding, holder, as_body(self._share[columns]))
                )

    def _send_want(self, parties: list[int]) -> None:
        if taken_over := self._pieces.keys() - {self._site.index}:
            self._site.send(parties, Want(*self._binding, to_bitmap(taken_over)))


def as_body(vector: Array) -> memoryview:
    return vector.reshape(-1).data.cast("B")


def from_body(body: Body, dtype: np.dtype[Any], count: int) -> Array:
    if len(body) != count * dtype.itemsize:
        raise MessageError("the vector has the wrong length")
    vector = np.frombuffer(body, dtype)
    return vector if vector.flags.aligned else vector.copy()
