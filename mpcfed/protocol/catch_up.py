"""A site that has fallen behind gets the present state from the others."""

import math
from collections import Counter
from collections.abc import Callable

from mpcfed.errors import MessageError
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Bound, Fetch, Snapshot, Vouch
from mpcfed.protocol.state import Arrays, State

_CLAIMS_KEPT = 4  # the latest rounds for which each site's claim is remembered


class CatchUp:
    """Fetches a later state when this site is behind, and serves its own to sites that are.

    Every message of a round vouches for the digest of its sender's state. A state is taken only if
    more holders vouch for it than there may be colluders, so that one of them is honest.
    """

    def __init__(self, site: Machine) -> None:
        self._site = site
        self._claims: dict[int, dict[int, bytes]] = {other: {} for other in site.other_holders}
        self._vouchers: Counter[tuple[int, bytes]] = Counter()
        self._ahead = 0  # the latest round whose state is vouched for
        self._asked: list[int] = []
        self._offers: dict[int, State] = {}
        self._served: dict[int, int] = {}
        self._retry_time: float | None = None
        self._behind_since = 0.0
        self._snapshot: Snapshot | None = None  # of the present state
        self._vouch_time: float | None = None
        # In a retired round, one site's word is enough for a state whose arrays pass this test.
        self.may_follow: Callable[[Arrays], bool] | None = None

    def note(self, sender: int, message: Bound) -> None:
        """Count a message as its sender's word for the state of its round."""
        claims = self._claims.get(sender)
        if claims is None or message.round in claims:
            return
        claims[message.round] = message.state
        self._vouchers[message.round, message.state] += 1
        if self._is_vouched(message.round, message.state):
            self._ahead = max(self._ahead, message.round)
        if len(claims) > _CLAIMS_KEPT:
            oldest = min(claims)
            claim = oldest, claims.pop(oldest)
            self._vouchers[claim] -= 1
            if not self._vouchers[claim]:
                del self._vouchers[claim]

    def serve(self, party: int, state: State, fetch: Fetch) -> None:
        """Send the state to a site that is behind, once for each state and opening of the link."""
        if fetch.round < state.round != self._served.get(party):
            self._served[party] = state.round
            if self._snapshot is None:  # many sites may ask, and they share one copy
                self._snapshot = Snapshot(state.run, state.round, state.digest, state.to_bytes())
            self._site.send([party], self._snapshot)

    def receive(self, sender: int, snapshot: Snapshot) -> None:
        """Keep a state that this site asked for, until enough sites vouch for it."""
        if sender in self._asked:
            state = State.from_bytes(snapshot.body)
            if (state.run, state.round, state.digest) != snapshot.binding:
                raise MessageError("the state does not match its digest")
            self._offers[sender] = state

    def reconnected(self, party: int, state: State) -> None:
        self._served.pop(party, None)
        if party not in self._site.parameters.holders:
            self._vouch([party], state)

    def remind(self, state: State) -> None:
        """Vouch once for a state that has lasted a while, to the sites that are not holders.

        They hear of a round only at its end, and it may be waiting for one that is behind.
        """
        site = self._site
        if self._vouch_time is None:
            self._vouch_time = site.now + site.parameters.deadlines.silence / 4
        if site.passed(self._vouch_time):
            self._vouch_time = math.inf
            self._vouch(site.non_holders, state)

    def reset(self) -> None:
        self._snapshot = self.may_follow = None
        self._asked, self._offers, self._retry_time, self._vouch_time = [], {}, None, None

    def advance(self, state: State, *, has_outcome: bool) -> State | None:
        """Ask for a later state if need be, and return one as soon as it is vouched for.

        A site that has the outcome of its round will reach the next state by itself.
        """
        site = self._site
        if self._ahead <= state.round + has_outcome and not (self.may_follow and self._past(state)):
            return None
        for offer in self._offers.values():
            if offer.round > state.round and self._is_believed(offer, state):
                return offer
        pause = site.parameters.deadlines.silence / 4
        if self._retry_time is None:
            self._retry_time = site.now + pause  # it is usual to be briefly one round behind
            self._behind_since = site.now
        if site.transferring and site.now < self._behind_since + site.parameters.deadlines.slow:
            # What is missing may be on its way, and more copies would only crowd a slow line.
            self._retry_time = max(self._retry_time, site.now + pause)
        far_behind = self._ahead > state.round + 1 and not self._asked
        if far_behind or site.passed(self._retry_time):
            ahead = self._past(state)
            if site.index not in site.parameters.holders:  # so that not all ask the same holder
                first = site.index % len(ahead)
                ahead = ahead[first:] + ahead[:first]
            source = min(ahead, key=lambda s: (s in site.away, self._asked.count(s)))
            self._asked.append(source)
            site.send([source], Fetch(state.run, state.round, state.digest))
            self._retry_time = site.now + pause * len(self._asked)
            site.passed(self._retry_time)
        return None

    def _past(self, state: State) -> list[int]:
        """Return the holders that have sent a message of a later round."""
        return [s for s, claims in self._claims.items() if max(claims, default=0) > state.round]

    def _is_believed(self, offer: State, state: State) -> bool:
        if self._is_vouched(offer.round, offer.digest):
            return True
        # The sender may have ended the retired round, and passed over the next one too.
        is_near = offer.round <= state.round + 2
        return bool(self.may_follow and is_near and self.may_follow(offer.arrays))

    def _vouch(self, parties: list[int], state: State) -> None:
        if state.round:  # every site begins in the first state by itself
            self._site.send(parties, Vouch(state.run, state.round, state.digest))

    def _is_vouched(self, number: int, digest: bytes) -> bool:
        return self._vouchers[number, digest] > self._site.parameters.colluders
