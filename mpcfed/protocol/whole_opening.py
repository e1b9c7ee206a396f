"""Step 4 where sites may lie: each holder opens the whole vector itself, and trusts no slice."""

from collections.abc import Collection

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.errors import MessageError, RunError
from mpcfed.protocol.alarm import accusation
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import Binding, Body, Piece, Slice, Want, as_body
from mpcfed.protocol.opening import Openable
from mpcfed.sharing.shamir import Shamir
lazy from mpcfed.proof.locating import locate_false_shares


class WholeOpening:
    """Takes the place of `Opening`, whose methods it has. Each piece is a holder's whole share.

    A holder opens the vector from `liars` more pieces than fix its polynomials. The honest pieces
    alone then fix them, so the vector is either the true one or a false piece shows.

    An opening is never given up for another attempt, since a holder that withholds its piece may
    have the vector already, and could subtract it from that of the next attempt.
    """

    def __init__(self, site: Machine, binding: Binding, scheme: Openable, size: int) -> None:
        self._site, self._binding, self._scheme, self._size = site, binding, scheme, size
        self._columns = slice(0, scheme.columns(size))
        self._needed = scheme.threshold + site.parameters.liars
        self.openers: Collection[int] = frozenset()
        self.share: Array | None = None
        self._bodies: dict[int, Body] = {}  # by holder, until the vector is open
        self._total: Array | None = None

    def start(self, openers: Collection[int]) -> None:
        self.openers = frozenset(openers)
        self._slow_time = self._site.now + self._site.parameters.deadlines.slow

    def contribute(self, share: Array) -> None:
        self.share = share
        self._bodies[self._site.index] = as_body(share)
        for party in self._site.other_holders:
            self.resend(party)

    def receive(self, sender: int, message: Piece | Slice | Want) -> None:
        if not isinstance(message, Piece) or message.opener != self._site.index:
            raise MessageError("where sites may lie, a sum is not opened in slices")
        if self._total is None:
            self._bodies.setdefault(sender, message.body)

    def resend(self, party: int) -> None:
        if self.share is not None and party in self._site.parameters.holders:
            self._site.send([party], Piece(*self._binding, party, as_body(self.share)))

    def advance(self) -> bool:
        site = self._site
        if self._total is None and self.openers:
            senders = self._senders()
            # Waiting for all who are present may show which piece is false, if one is.
            has_waited = site.passed(self._slow_time) or self._unheard <= site.away
            if has_waited and len(senders) >= self._needed:
                self._total, self._bodies = self._open({s: self._read(s) for s in senders}), {}
        return self._total is not None

    def take_total(self) -> Array:
        total, self._total = self._total, np.empty(0)
        return np.empty(0) if total is None else total[: self._size]

    def waiting(self) -> Wait:
        return Wait("shares of the sum from", self._unheard or frozenset(self._site.away))

    @property
    def _unheard(self) -> frozenset[int]:
        return frozenset(self.openers).difference(self._bodies)

    def _senders(self) -> Collection[int]:
        """Return the holders whose pieces have come and count."""
        return self._bodies.keys()

    def _suspects(self, pieces: dict[int, Array]) -> frozenset[int]:
        """Name nobody, since a piece that is off may be an honest holder's of a false dealing."""
        return frozenset()

    def _read(self, sender: int) -> Array:
        reader = self._scheme.for_columns(self._columns)
        try:
            return reader.read(self._bodies[sender], self._columns.stop)
        except MessageError:
            raise accusation(self._site, "a share of the sum is malformed", {sender}) from None

    def _open(self, pieces: dict[int, Array]) -> Array:
        scheme = self._scheme
        try:
            opened = scheme.for_columns(self._columns).open(pieces)
        except RunError:
            what = "the shares of the sum do not lie on one polynomial"
            raise accusation(self._site, what, self._suspects(pieces)) from None
        total = np.empty(opened.size, scheme.dtype)
        scheme.place(total, self._columns, opened)
        return total


class CheckedOpening(WholeOpening):
    """Opens a sum of dealings that have been checked, but only among the openers."""

    _scheme: Shamir

    def _senders(self) -> Collection[int]:
        # A dealer may have given any other holder a share that is off its polynomial.
        return self._bodies.keys() & self.openers

    def _suspects(self, pieces: dict[int, Array]) -> frozenset[int]:
        return frozenset(locate_false_shares(self._scheme, pieces, self._site.parameters.liars))
