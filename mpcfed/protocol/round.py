"""Steps 1 to 3 at one site: deal, report, vote. The quorum then decides what is opened."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.errors import InputError, MessageError
from mpcfed.protocol.machine import Machine, Record, Wait
from mpcfed.protocol.messages import (
    MAX_BODY_BYTES,
    Advice,
    Body,
    Deal,
    Message,
    Piece,
    Proposal,
    Report,
    SitOut,
    Slice,
    Task,
    Vote,
    Want,
    encode,
    from_bitmap,
    to_bitmap,
)
from mpcfed.protocol.opening import Opening, as_body, from_body
from mpcfed.sharing.scheme import Randomness, Share

TAG_BYTES = 16


@dataclass(frozen=True)
class Outcome:
    """A round with no members was skipped."""

    members: frozenset[int]
    wide: bool = False  # the run goes on in the wide field
    sat_out: frozenset[int] = frozenset()  # as far as this site has heard
    total: Array | None = field(default=None, repr=False)


class Round:
    def __init__(self, site: Machine, task: Task) -> None:
        self._site, self.task, self._parameters = site, task, site.parameters
        self._binding = task.run, task.round, task.state
        head, layout = encode(task)
        self._digest = hashlib.sha256(head + bytes(layout)).digest()
        self._field = Field.WIDE if task.wide else Field.NARROW
        # Not a method, which would tie the opening in a cycle and keep erased shares in memory.
        self._read = partial(_read_elements, self._field)
        self._scheme = self._parameters.scheme(self._field)
        self._columns = self._scheme.columns(task.size)
        self._dealers = from_bitmap(task.dealers, self._parameters.sites)
        if not self._parameters.colluders + 2 <= task.least <= len(self._dealers):
            raise InputError("a sum needs at least two more members than there may be colluders")
        if task.size * self._field.dtype.itemsize > MAX_BODY_BYTES:
            raise InputError(f"a sum is limited to {MAX_BODY_BYTES:,} bytes of field elements")

        self.active = False  # a site deals and votes only while it is in the round
        self._slow_time: float | None = None
        self._dealing: dict[int, Deal | SitOut] = {}  # by recipient
        self._tags: dict[int, bytes] = {}  # of the dealings whose shares have come
        self._shares: dict[int, Share] = {}  # until they are added up
        self._outstanding = set(self._dealers)  # who have neither dealt nor sat out
        self._sat_out: dict[int, bool] = {}
        self._report: Report | None = None
        self._proposal: Proposal | None = None
        self._votes: dict[int, Vote] = {}
        self._voters: dict[Vote, list[int]] = {}
        self.winner: Vote | None = None
        self._members: frozenset[int] = frozenset()
        self._opening: Opening | None = None
        self._early: dict[tuple[int, type], Piece | Slice | Want] = {}

    @property
    def has_voted(self) -> bool:
        return self._site.index in self._votes

    @property
    def may_deal(self) -> bool:
        """Once a round, and no longer once the members are chosen."""
        acted = self._dealing or self.has_voted or self.winner
        return self.active and self._site.index in self._dealers and not acted

    def deal(self, elements: Array, randomness: Randomness) -> None:
        """The elements are used up: the shares take their place in memory."""
        site = self._site
        if elements.size != self.task.size:
            raise InputError(f"the round adds up {self.task.size} elements, not {elements.size}")
        tag = randomness(TAG_BYTES)
        for party, share in enumerate(
            self._scheme.share_in_place(elements, site.index, randomness)
        ):
            content = share.content
            body = content if isinstance(content, bytes) else as_body(content)
            deal = Deal(*self._binding, self._digest, tag, isinstance(content, bytes), body)
            site.store(self.task.round, site.index, party, deal)
            self._dealing[party] = deal
            if party == site.index:
                self._keep(party, tag, share)
            else:
                site.send([party], deal)

    def sit_out(self, *, wide: bool) -> None:
        message = SitOut(*self._binding, wide)
        self._dealing = dict.fromkeys(self._site.others, message)
        self._note_sat_out(self._site.index, wide)
        self._site.send(self._site.others, message)

    def restore(self, record: Record) -> None:
        message, index = record.message, self._site.index
        if isinstance(message, Vote):
            self._count(record.sender, message)
        elif isinstance(message, Deal):
            if record.sender == index:
                self._dealing[record.recipient] = message
            if record.recipient == index:
                self._hold(record.sender, message)

    def receive(self, sender: int, message: Message) -> None:
        match message:
            case Piece() | Slice() | Want() if self._opening:
                self._opening.receive(sender, message)
            case Deal() if sender not in self._tags:
                self._hold(sender, message)
                self._site.store(self.task.round, sender, self._site.index, message)
            case SitOut() if sender in self._dealers:
                self._note_sat_out(sender, message.wide)
            case Proposal() if self._proposal is None:
                self._check_choice(message)
                self._proposal = message
            case Vote() if sender not in self._votes:
                self._count(sender, message)
                # So that, even after a restart, this site can tell the sender that it has voted.
                self._site.store(self.task.round, sender, self._site.index, message)
            case Piece() if message.holder != self._site.index:
                pass  # asked for before a restart
            case Piece() | Slice() | Want():
                self._early[sender, type(message)] = message

    def resend(self, party: int) -> None:
        site = self._site
        if party == self._parameters.coordinator:
            self._report = None
            return
        for message in self._dealing.get(party), self._votes.get(site.index):
            if message:
                site.send([party], message)
        if self._opening:
            self._opening.resend(party)

    def agree(self) -> None:
        if self.active and self._site.index not in self._votes:
            self._send_report()
            self._vote()

    def open(self) -> None:
        if self.winner and self._members:
            self._open(self.winner)

    def take_outcome(self) -> Outcome | None:
        if self.winner and not self._members:
            return Outcome(frozenset(), self.winner.wide, frozenset(self._sat_out))
        if self._opening and self._opening.complete:
            return Outcome(self._members, total=self._opening.take_total())
        return None

    def is_doomed(self, gone: Collection[int]) -> bool:
        """Whether the sum would wait for shares from sites that will never deal."""
        lost = self._outstanding.intersection(gone)
        return (
            not (self.task.optional or self.winner) and len(self._dealers - lost) < self.task.least
        )

    def waiting(self) -> Wait:
        if self._opening:
            return self._opening.waiting()
        if self._proposal or self._votes:
            return Wait("votes from", frozenset(range(self._parameters.sites) - self._votes.keys()))
        if self._outstanding:
            return Wait("shares from", frozenset(self._outstanding))
        absent = frozenset(self._site.away.intersection(self._site.others))
        if len(absent) > self._parameters.dropouts:
            return Wait("a link to", absent)
        return Wait("a proposal from", frozenset({self._parameters.coordinator}))

    def _note_sat_out(self, dealer: int, wide: bool) -> None:
        self._sat_out[dealer] = wide
        self._outstanding.discard(dealer)

    def _keep(self, dealer: int, tag: bytes, share: Share) -> None:
        self._tags[dealer], self._shares[dealer] = tag, share
        self._outstanding.discard(dealer)

    def _hold(self, dealer: int, deal: Deal) -> None:
        if deal.task != self._digest or dealer not in self._dealers or len(deal.tag) != TAG_BYTES:
            raise MessageError("the share is not for this round's task")
        if deal.seeded and len(deal.body) not in (0, SEED_BYTES):
            raise MessageError("the seed has the wrong length")
        content = bytes(deal.body) if deal.seeded else self._read(deal.body, self._columns)
        self._keep(dealer, deal.tag, Share(content))

    def _send_report(self) -> None:
        """Report once no dealer is left who is both present and within the deadline."""
        site, task = self._site, self.task
        if self.winner:
            return
        if self._slow_time is None:
            self._slow_time = site.now + self._parameters.deadlines.slow
        if not self._outstanding <= site.away and not site.passed(self._slow_time):
            return
        hoped_for = len(self._tags) + (0 if task.optional else len(self._outstanding))
        if any(self._sat_out.values()) and not task.wide:
            advice = Advice.GO_WIDE
        else:
            advice = Advice.SUM if hoped_for >= task.least else Advice.SKIP
        report = Report(task.run, task.round, to_bitmap(self._tags), task.least, int(advice))
        if report != self._report:
            self._report = report
            site.send([self._parameters.coordinator], report)

    def _check_choice(self, choice: Proposal | Vote) -> frozenset[int]:
        """The members of a proposal, if it is one that this site could vote for."""
        members = from_bitmap(choice.members, self._parameters.sites)
        holders = from_bitmap(choice.holders, self._parameters.sites)
        if members and not (len(members) >= self.task.least and members <= self._dealers):
            raise MessageError("the proposed members are too few, or not dealers")
        if members and (len(holders) < self._parameters.quorum or choice.wide):
            raise MessageError("the proposal is malformed")
        return members

    def _dealings(self, members: frozenset[int]) -> bytes | None:
        """A digest of the members' dealings, if this site holds a share of each."""
        if not members <= self._tags.keys():
            return None
        tags = [self._tags[member] for member in sorted(members)]
        return hashlib.sha256(self._digest + b"".join(tags)).digest()

    def _vote(self) -> None:
        """Once a round. Two quorums share an honest site, so only one proposal can win."""
        site, choice = self._site, self.winner or self._proposal
        if choice is None:
            return
        if dealings := self._dealings(self._check_choice(choice)):
            vote = Vote(*self._binding, choice.members, choice.holders, choice.wide, dealings)
            site.store(self.task.round, site.index, site.index, vote)
            site.send(site.others, vote)
            self._count(site.index, vote)

    def _count(self, voter: int, vote: Vote) -> None:
        self._votes[voter] = vote
        voters = self._voters.setdefault(vote, [])
        voters.append(voter)
        if len(voters) >= self._parameters.quorum:
            if not self.winner:
                self._members = self._check_choice(vote)
                self.winner = vote
            # Whoever voted for the winner has stored what it needs of this site's dealing.
            for party in voters if len(voters) == self._parameters.quorum else [voter]:
                self._dealing.pop(party, None)

    def _open(self, winner: Vote) -> None:
        scheme = self._scheme
        if self._opening is None:
            holders = from_bitmap(winner.holders, self._parameters.sites)
            total = np.empty((scheme.packing, self._columns), self._field.dtype)
            self._opening = Opening(
                self._site, self.task, holders, total, scheme.threshold, self._read, scheme.open
            )
            while self._early:
                (sender, _), message = self._early.popitem()
                self._site.receive(sender, message)
        # The shares of exactly the members: one sum over any other set would leak.
        if not self._opening.has_share and self._dealings(self._members) == winner.dealings:
            shares = [self._shares.pop(member) for member in self._members]
            self._opening.contribute(scheme.add_elements(shares, self.task.size))
        self._opening.advance()


def _read_elements(field: Field, body: Body, count: int) -> Array:
    elements = from_body(body, field.dtype, count)
    if not field.contains(elements):
        raise MessageError("the vector holds a number that is not below p")
    return elements
