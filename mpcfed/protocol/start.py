"""Step 0: all sites agree on the terms, and derive a run id that no earlier run had."""

import hashlib
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import msgpack

from mpcfed.errors import InputError, MessageError, RunError
from mpcfed.protocol.machine import FOREVER, Machine, StoredMessage
from mpcfed.protocol.messages import (
    CheckVote,
    Deal,
    Hello,
    OutputVote,
    Roll,
    Vote,
    differences,
    pack_terms,
    unpack_terms,
)
from mpcfed.protocol.parameters import MAX_WEIGHT, MIN_WEIGHT

NONCE_BYTES = 32
_ROLL_ENTRY = struct.Struct(f"<{NONCE_BYTES}s d")  # a site's nonce and weight
# A dealing in round r is act 2r + 1, and a vote is act 2r + 2. A second vote adds this flag.
_SECOND_VOTE = 2**47
_ACTS: dict[type, int] = {Deal: 1, Vote: 2, OutputVote: 2 + _SECOND_VOTE}
_ACTS[CheckVote] = _ACTS[OutputVote]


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

    A site that is no holder is greeted by the holders alone. They send it the *roll* of all sites'
    nonces and weights, and it takes the one that a quorum has sent, if its own entry is right.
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
        self._entries = {sender: (hello.nonce, hello.weight) for sender, hello in stored.items()}
        for record in records:
            if isinstance(record.message, Roll):
                self._entries = dict(enumerate(_ROLL_ENTRY.iter_unpack(record.message.body)))
        self._rolls: dict[int, bytes] = {}  # by holder, until the run has begun here
        self._disowning: set[int] = set()  # the holders whose roll has another entry for this site
        self._asking: set[int] = set()  # the sites that need the roll from this one
        self._strangers: dict[int, str] = {}  # sites with other terms or another run, and why
        self._greeted = {site.index}
        self.seen = [0] * site.parameters.sites  # the latest act of each site, this one included
        self._seen_by: dict[int, int] = {}  # this site's latest act, as each other site has it
        self._rounds = [0] * site.parameters.sites
        if not self.run:
            site.store(FOREVER, site.index, site.index, self._own)

    @cached_property
    def weights(self) -> list[float]:
        """The weights of the sites with data. Ask for them only once the run has begun."""
        return [self._entries[site][1] for site in range(self._site.parameters.dealers)]

    @property
    def missing(self) -> frozenset[int]:
        """The sites that have yet to greet this one. It is empty once enough have done so."""
        parameters = self._site.parameters
        if not self.run:
            return self.ungreeted
        if len(self._greeted & parameters.holders) >= parameters.quorum:
            return frozenset()
        return parameters.holders - self._greeted

    @property
    def ungreeted(self) -> frozenset[int]:
        """The sites that have yet to greet this one, however many have."""
        return frozenset(self._site.others) - self._greeted

    @property
    def without_roll(self) -> frozenset[int]:
        """The holders whose roll a site that is no holder still awaits."""
        holders = self._site.parameters.holders
        return frozenset() if self._site.index in holders else holders - self._rolls.keys()

    @property
    def round_reached(self) -> int:
        """The latest round that some honest, present holder had reached when it last greeted."""
        site = self._site
        rounds = [
            0 if each in site.away else self._rounds[each] for each in site.parameters.holders
        ]
        return sorted(rounds)[-1 - site.parameters.colluders]

    def beyond(self, number: int) -> frozenset[int]:
        """Return the sites that were past this round when they last greeted, by their own word."""
        return frozenset(site for site, reached in enumerate(self._rounds) if reached > number)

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
        problem, is_holder = "", sender in self._site.parameters.holders
        if not (hello.run or is_holder) and hello.body == self._own.body:
            self._asking.add(sender)  # if it has lost its state, the roll tells it so
        if hello.body != self._own.body:
            problem = f"has other terms: {differences(self._terms, unpack_terms(hello.body))}"
        elif self.run and hello.run not in (b"", self.run):
            problem = "is in another run"
        elif self.run and hello.nonce != self._entries[sender][0]:
            self._site.away.add(sender)
            raise MessageError("it has lost its state, and cannot rejoin this run")
        if problem:
            self._strangers[sender] = problem
            self._greeted.discard(sender)
            self._site.away.add(sender)
            raise MessageError(f"it {problem}")
        self._strangers.pop(sender, None)
        self._greeted.add(sender)
        if is_holder:  # the other sites are sent no dealing or vote
            self._seen_by[sender] = hello.seen
        self._rounds[sender] = hello.round
        if not self.run:
            self._hellos[sender] = hello

    def receive_roll(self, sender: int, roll: Roll) -> None:
        site, own = self._site, self._own
        if site.index in site.parameters.holders:
            raise MessageError("a holder makes its own roll")
        if len(roll.body) != site.parameters.sites * _ROLL_ENTRY.size:
            raise MessageError("the roll is malformed")
        entry = _ROLL_ENTRY.unpack_from(roll.body, site.index * _ROLL_ENTRY.size)
        if entry != (own.nonce, own.weight):  # its own nonce is what makes the run new to it
            self._disowning.add(sender)
            raise MessageError("the roll has another nonce or weight for this site")
        if not self.run:
            self._rolls[sender] = bytes(roll.body)

    def advance(self) -> None:
        parameters = self._site.parameters
        if self._strangers and not (self.run and parameters.can_spare(self._strangers)):
            problems = [f"{parameters.name(s)} {p}" for s, p in self._strangers.items()]
            raise RunError("; ".join(problems), self._strangers)
        if not self.run:
            self._begin_run_if_ready()
        if self.run and self._asking:
            entries = (_ROLL_ENTRY.pack(*self._entries[site]) for site in range(parameters.sites))
            self._site.send(sorted(self._asking), Roll(b"".join(entries)))
            self._asking.clear()
        while self.run and self._seen_by:
            witness, seen = self._seen_by.popitem()
            if _lateness(seen) > _lateness(self.seen[self._site.index]):
                raise RunError(
                    f"this folder is older than what {parameters.name(witness)} has had from it. A"
                    " folder restored from a backup could deal or vote twice, so it cannot rejoin",
                    suspects={self._site.index, witness},
                )

    def _begin_run_if_ready(self) -> None:
        site, parameters = self._site, self._site.parameters
        if site.index in parameters.holders:
            if len(self._greeted) == parameters.sites:
                self._begin_run([(h.nonce, h.weight) for _, h in sorted(self._hellos.items())])
            return
        if len(self._disowning) > parameters.colluders:
            raise _stored_elsewhere(site, self._disowning)
        for body, count in Counter(self._rolls.values()).items():
            if count >= parameters.quorum:
                self._begin_run(list(_ROLL_ENTRY.iter_unpack(body)))
                site.store(FOREVER, site.index, site.index, Roll(body))
                self._rolls = {}

    def _begin_run(self, parts: list[tuple[bytes, float]]) -> None:
        site = self._site
        run = hashlib.sha256(msgpack.packb([pack_terms(self._fixed(self._terms)), parts])).digest()
        if elsewhere := [s for s, hello in self._hellos.items() if hello.run not in (b"", run)]:
            raise _stored_elsewhere(site, elsewhere)
        self.run, self._entries = run, dict(enumerate(parts))
        for sender, hello in self._hellos.items():
            body = hello.body if sender == site.index else b""
            kept = Hello(hello.nonce, hello.weight, run, hello.round, hello.seen, body)
            site.store(FOREVER, sender, site.index, kept)

    def _fixed(self, terms: Mapping[str, str]) -> dict[str, str]:
        """Leave out the terms that the sites may change together in the course of a run."""
        return {name: text for name, text in terms.items() if name not in self._adjustable}


def _stored_elsewhere(site: Machine, parties: Collection[int]) -> RunError:
    names = site.parameters.name(*parties)
    return RunError(f"a run that this folder is no part of is stored at {names}", parties)


def _lateness(act: int) -> int:
    return 2 * (act % _SECOND_VOTE) + (act >= _SECOND_VOTE)
