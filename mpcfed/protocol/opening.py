"""Step 4 of a round: a shared vector is opened, one slice of its columns by each opener."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.errors import MessageError
from mpcfed.protocol import messages
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import Binding, Body, Piece, Slice, Want, as_body


class ColumnOpener(Protocol):
    """Reads and opens the shares of one range of columns."""

    def read(self, data: Body, count: int) -> Array: ...
    def open(self, pieces: Mapping[int, Array]) -> Array: ...


class Openable(Protocol):
    """What an opening needs to know of how the vector is shared. Every `Scheme` has it."""

    packing: int
    threshold: int
    dtype: np.dtype[Any]

    def columns(self, size: int) -> int: ...
    def for_columns(self, columns: slice) -> ColumnOpener: ...
    def place(self, secrets: Array, columns: slice, opened: Array) -> None: ...


class Opening:
    """Opens a shared vector of `size` secrets to all holders.

    Each holder sends each opener a *piece*: its share of that opener's columns. The opener
    reconstructs those columns, and sends this *slice* to every holder. If an opener is away or
    slow, each holder asks for the pieces of its slice, and opens it for itself.

    Messages are kept until `start`. The caller starts it only once a quorum has agreed on what is
    opened and by whom, so that all honest pieces are of one and the same vector.
    """

    def __init__(self, site: Machine, binding: Binding, scheme: Openable, size: int) -> None:
        self._site, self._binding, self._scheme, self._size = site, binding, scheme, size
        self._early: dict[tuple[int, type], Piece | Slice | Want] = {}
        self._columns: dict[int, slice] = {}  # by opener, and empty until the start
        self._missing: set[int] = set()  # the openers whose slices are not in place yet
        self.share: Array | None = None  # this site's, once it has been contributed
        self._own_slice: Slice | None = None
        # By opener and then by sender, for this site's own slice and any that it takes over.
        self._pieces: dict[int, dict[int, Array]] = {}
        self._wanted: dict[int, set[int]] = {}  # for each site, whose slices it has taken over

    @property
    def openers(self) -> Collection[int]:
        return self._columns.keys()

    def start(self, openers: Collection[int]) -> None:
        """Divide the columns among the openers, and take up the messages that came early."""
        site, rows, count = self._site, self._scheme.packing, len(openers)
        width = self._scheme.columns(self._size)
        self._total = np.empty(rows * width, self._scheme.dtype)
        self._slow_time = site.now + site.parameters.deadlines.slow
        for k, opener in enumerate(sorted(openers)):
            self._columns[opener] = slice(width * k // count, width * (k + 1) // count)
        self._missing = set(openers)
        self._pieces = {site.index: {}} if site.index in openers else {}
        while self._early:
            (sender, _), message = self._early.popitem()
            site.receive(sender, message)  # which notes a refusal against the sender

    def contribute(self, share: Array) -> None:
        """Send out the pieces of this site's share. Call it after `start`."""
        self.share = share
        for party in self._site.other_holders:
            self._send_pieces(party, {party, *self._wanted.get(party, ())})

    def receive(self, sender: int, message: Piece | Slice | Want) -> None:
        opener = message.opener if isinstance(message, Piece) else sender
        if not self._columns:
            # A piece of another's slice can only have been asked for before a restart.
            if not isinstance(message, Piece) or opener == self._site.index:
                key = sender, type(message)
                self._early[key] = messages.superseding(self._early.get(key), message)
        elif isinstance(message, Want):
            asked = messages.from_bitmap(message.openers, self._site.parameters.sites)
            new = (self._columns.keys() & asked) - self._wanted.setdefault(sender, set())
            self._wanted[sender] |= new
            self._send_pieces(sender, new)
        elif opener not in self._columns:
            raise MessageError("the round has no such slice")
        else:
            rows, columns = self._scheme.packing, self._columns[opener]
            width = columns.stop - columns.start
            read = self._scheme.for_columns(columns).read
            if isinstance(message, Piece):
                if opener in self._pieces and sender not in self._pieces[opener]:
                    self._pieces[opener][sender] = read(message.body, width)
            elif opener in self._missing:
                self._place(opener, read(message.body, rows * width).reshape(rows, -1))

    def resend(self, party: int) -> None:
        self._wanted.pop(party, None)  # it will ask again
        self._send_pieces(party, {party})
        if self._own_slice:
            self._site.send([party], self._own_slice)
        self._send_want([party])

    def advance(self) -> bool:
        """Open each slice that has enough pieces, and return whether the vector is complete."""
        if not self._missing:
            return bool(self._columns)
        site = self._site
        slow = site.passed(self._slow_time)
        # With no dropouts, nobody can stand in for a missing site.
        if site.parameters.dropouts and (slow or site.away):
            orphans = (self._missing if slow else self._missing & site.away) - self._pieces.keys()
            if orphans:
                self._pieces.update({opener: {} for opener in orphans})
                self._send_want(site.other_holders)
        for opener, pieces in list(self._pieces.items()):
            if self.share is not None:
                pieces[site.index] = self.share[self._columns[opener]]
            is_enough = len(pieces) >= self._scheme.threshold
            # Waiting for all who are present lets their spare pieces be checked.
            if is_enough and (slow or self._unheard(opener) <= site.away):
                opened = self._scheme.for_columns(self._columns[opener]).open(pieces)
                self._place(opener, opened)
                if opener == site.index:
                    self._own_slice = Slice(*self._binding, as_body(opened))
                    site.send(site.other_holders, self._own_slice)
        return not self._missing

    def take_total(self) -> Array:
        """Hand over the complete vector. The opening keeps no copy."""
        total, self._total = self._total, np.empty(0)
        return total[: self._size]

    def waiting(self) -> Wait:
        for opener in self._pieces:
            awaited = self._unheard(opener) or frozenset(self._site.away)
            return Wait("shares of the sum from", awaited)
        return Wait("slices of the sum from", frozenset(self._missing))

    def _unheard(self, opener: int) -> frozenset[int]:
        return frozenset(self._columns.keys() - self._pieces[opener].keys())

    def _place(self, opener: int, opened: Array) -> None:
        self._scheme.place(self._total, self._columns[opener], opened)
        self._missing.discard(opener)
        self._pieces.pop(opener, None)

    def _send_pieces(self, party: int, openers: set[int]) -> None:
        for opener in openers:
            if self.share is not None and (columns := self._columns.get(opener)):
                body = as_body(self.share[columns])
                self._site.send([party], Piece(*self._binding, opener, body))

    def _send_want(self, parties: list[int]) -> None:
        if taken_over := self._pieces.keys() - {self._site.index}:
            self._site.send(parties, Want(*self._binding, messages.to_bitmap(taken_over)))
