"""Step 0: all sites agree on the terms, and derive a run id that no earlier run had."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgpack

from mpcfed.errors import InputError, MessageError, RunError
from mpcfed.protocol.machine import FOREVER, Machine, StoredMessage
from mpcfed.protocol.messages import (
    Deal,
    Hello,
    OutputVote,
    Vote,
    differences,
    pack_terms,
    unpack_terms,
)
from mpcfed.protocol.parameters import MAX_WEIGHT, MIN_WEIGHT

NONCE_BYTES = 32
# A dealing in round r is act 2r + 1, and a vote is act 2r + 2. A second vote adds this flag.
_SECOND_VOTE = 2**47
_ACTS: dict[type, int] = {Deal: 1, Vote: 2, OutputVote: 2 + _SECOND_VOTE}


def stored_terms(records: Iterable[StoredMessage]) -> dict[str, str] | None:
    """Return the terms on which a site's stored run began, or None if no run has begun there."""
    for _, sender, recipient, message in records:
        if isinstance(message, Hello) and message.run and sender == recipient:
            return unpack_terms(message.body)
    return None


class RunStart:
    """Greets the other sites, derives the run's id, and then guards the run.

    It refuses sites that have other terms or are in another run. It also notices when this site's
    own folder has gone back in time, since each greeting names the latest *act*, a dealing or a
    vote, that its sender has had from this site.
    """

    def __init__(
        self,
        site: Machine,
        terms: Mapping[str, str],
        adjustable: Collection[str],
        weight: float,
        nonce: bytes,
        records: Sequence[StoredMessage],
    ) -> None:
        if not MIN_WEIGHT <= weight <= MAX_WEIGHT:
            raise InputError(
                f"a site's weight is from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}, not {weight:g}"
            )
        self._site, self._terms, self._adjustable = site, dict(terms), adjustable
        stored = {r.sender: r.message for r in records if isinstance(r.message, Hello)}
        own = stored.get(site.index)
        if own and (earlier := stored_terms(records)) is not None:
            if changed := differences(self._fixed(terms), self._fixed(earlier)):
                raise InputError(f"the run in this folder began on other terms: {changed}")
            weight = own.weight
        self.run = own.run if own else b""
        nonce = own.nonce if own else nonce
        self._own = Hello(nonce, float(weight), self.run, 0, 0, pack_terms(terms))
        self._hellos = {**stored, site.index: self._own}
        self._strangers: dict[int, str] = {}  # sites with other terms or another run, and why
        self._greeted = {site.index}
        self.seen = [0] * site.parameters.sites  # the latest act of each site, this one included
        self._seen_by: dict[int, int] = {}  # this site's latest act, as each other site has it
        self._rounds = [0] * site.parameters.sites
        if not self.run:
            site.store(FOREVER, site.index, site.index, self._own)

    @property
    def weights(self) -> list[float]:
        return [self._hellos[site].weight for site in range(self._site.parameters.sites)]

    @property
    def missing(self) -> frozenset[int]:
        """The sites that have yet to greet this one. It is empty once enough have done so."""
        if self.run and len(self._greeted) >= self._site.parameters.quorum:
            return frozenset()
        return self.ungreeted

    @property
    def ungreeted(self) -> frozenset[int]:
        """The sites that have yet to greet this one, however many have."""
        return frozenset(range(self._site.parameters.sites)) - self._greeted

    @property
    def round_reached(self) -> int:
        """The latest round that some honest, present site had reached when it last greeted."""
        rounds = [0 if s in self._site.away else number for s, number in enumerate(self._rounds)]
        return sorted(rounds)[-1 - self._site.parameters.colluders]

    def note_act(self, site: int, number: int, kind: type) -> None:
        """Note that a site has sent this kind of message in a round, if that is an act."""
        if kind in _ACTS and 0 <= 2 * number < _SECOND_VOTE - 2:
            act, seen = 2 * number + _ACTS[kind], self.seen[site]
            if act != seen and _lateness(act) > _lateness(seen):
                self.seen[site] = act

    def greet(self, party: int, number: int) -> None:
        own, seen = self._own, self.seen[party]
        self._site.send([party], Hello(own.nonce, own.weight, self.run, number, seen, own.body))

    def receive(self, sender: int, hello: Hello) -> None:
        if len(hello.nonce) != NONCE_BYTES or not MIN_WEIGHT <= hello.weight <= MAX_WEIGHT:
            raise MessageError("the Hello is malformed")
        problem = ""
        if hello.body != self._own.body:
            problem = f"has other terms: {differences(self._terms, unpack_terms(hello.body))}"
        elif self.run and hello.run not in (b"", self.run):
            problem = "is in another run"
        elif self.run and hello.nonce != self._hellos[sender].nonce:
            self._site.away.add(sender)
            raise MessageError("it has lost its state, and cannot rejoin this run")
        if problem:
            self._strangers[sender] = problem
            self._greeted.discard(sender)
            self._site.away.add(sender)
            raise MessageError(f"it {problem}")
        self._strangers.pop(sender, None)
        self._greeted.add(sender)
        self._seen_by[sender] = hello.seen
        self._rounds[sender] = hello.round
        if not self.run:
            self._hellos[sender] = hello

    def advance(self) -> None:
        parameters = self._site.parameters
        if len(self._strangers) > (parameters.dropouts if self.run else 0):
            problems = [f"{parameters.name(s)} {p}" for s, p in self._strangers.items()]
            raise RunError("; ".join(problems), self._strangers)
        if not self.run and len(self._greeted) == parameters.sites:
            self._begin_run()
        while self.run and self._seen_by:
            witness, seen = self._seen_by.popitem()
            if _lateness(seen) > _lateness(self.seen[self._site.index]):
                raise RunError(
                    f"this folder is older than what {parameters.name(witness)} has had from it. A"
                    " folder restored from a backup could deal or vote twice, so it cannot rejoin",
                    suspects={self._site.index, witness},
                )

    def _begin_run(self) -> None:
        site = self._site
        parts = [[hello.nonce, hello.weight] for _, hello in sorted(self._hellos.items())]
        run = hashlib.sha256(msgpack.packb([pack_terms(self._fixed(self._terms)), parts])).digest()
        if elsewhere := [s for s, hello in self._hellos.items() if hello.run not in (b"", run)]:
            names = site.parameters.name(*elsewhere)
            raise RunError(f"a run that this folder is no part of is stored at {names}", elsewhere)
        self.run = run
        for sender, hello in self._hellos.items():
            body = hello.body if sender == site.index else b""
            kept = Hello(hello.nonce, hello.weight, run, hello.round, hello.seen, body)
            site.store(FOREVER, sender, site.index, kept)

    def _fixed(self, terms: Mapping[str, str]) -> dict[str, str]:
        """Leave out the terms that the sites may change together in the course of a run."""
        return {name: text for name, text in terms.items() if name not in self._adjustable}


def _lateness(act: int) -> int:
    return 2 * (act % _SECOND_VOTE) + (act >= _SECOND_VOTE)
