"""A round at one site, which connects dealing, agreement and opening. Read phases.py first."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

from mpcfed.arithmetic.field import Array, Field, fields_from
from mpcfed.errors import InputError
from mpcfed.protocol import messages
from mpcfed.protocol.agreement import MemberAgreement
from mpcfed.protocol.dealing import Dealing
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import Deal, Message, Piece, Proposal, SitOut, Slice, Task, Vote, Want
from mpcfed.protocol.opening import Openable, Opening
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.phases import TRANSITIONS, Phase, RoundEvent
from mpcfed.protocol.whole_opening import WholeOpening
from mpcfed.sharing.scheme import Randomness, Scheme
from mpcfed.sharing.sections import SectionedScheme

if TYPE_CHECKING:
    from mpcfed.compute.circuit import Circuit

type AnyOpening = Opening | WholeOpening


@dataclass(frozen=True)
class Outcome:
    """How a round ended: with the total of its members' vectors, or skipped and with neither."""

    members: frozenset[int]
    widens: bool = False  # the round was skipped so that the run can go on in the wide field
    sat_out: frozenset[int] = frozenset()  # in a skipped round, as far as this site has heard
    total: Array | None = field(default=None, repr=False)  # or the outputs of a program
    is_abandoned: bool = False  # the round was skipped because its program or check was cut short
    # The dealers whose updates failed the check. They are not members, and all sites have the same.
    left_out: frozenset[int] = frozenset()


class RoundLike(Protocol):
    """What a `Site` needs of a round. Each member is described where `Round` defines it."""

    task: Task
    active: bool
    circuit: Circuit | None

    @property
    def may_deal(self) -> bool: ...
    @property
    def is_decided(self) -> bool: ...
    def deal(self, elements: Array, randomness: Randomness) -> None: ...
    def sit_out(self, *, wide: bool) -> None: ...
    def receive(self, sender: int, message: Message) -> None: ...
    def resend(self, party: int) -> None: ...
    def advance(self) -> None: ...
    def take_outcome(self) -> Outcome | None: ...
    def is_doomed(self, gone: Collection[int]) -> bool: ...
    def waiting(self) -> Wait: ...


class Round:
    """One secure sum at one site, from the dealing to the opened total.

    `records` are those that this round stored before a restart. `field` takes the place of the
    task's, so that an audit can run the same code in a field that is small enough to enumerate.
    The parts hold no reference to the round, so its shares leave memory as soon as it is dropped.
    """

    circuit: Circuit | None = None  # the task's program, if any; the site gives it with `active`
    _transitions = TRANSITIONS

    def __init__(
        self,
        site: Machine,
        task: Task,
        records: Iterable[StoredMessage],
        field: Field | None = None,
    ) -> None:
        self._site, self.task, self.phase = site, task, Phase.DEALING
        self.active = False  # the site deals, reports and votes only while this is its round
        scheme = scheme_for(site.parameters, task, field or task.field)
        self._dealing, self._opening = self._make_parts(scheme)
        self._agreement = MemberAgreement(site, task, self._dealing)
        for _, sender, recipient, message in records:
            if isinstance(message, Deal):
                self._dealing.restore(sender, recipient, message)
            elif isinstance(message, Vote):
                self._agreement.count(sender, message)
        self._follow_votes()

    @property
    def may_deal(self) -> bool:
        """Whether this site is a dealer that has yet to deal or sit out, and is still in time."""
        is_due = self._site.index in self._dealing.dealers and not self._dealing.sent
        return self.active and is_due and self._allows(RoundEvent.DEAL)

    @property
    def is_decided(self) -> bool:
        """Whether a quorum has come this far, so that the round before can be erased."""
        return self._agreement.winner is not None

    @property
    def openers(self) -> Collection[int]:
        """The holders who open the result. There are none before the opening, or after a skip."""
        return self._opening.openers

    @property
    def dealings(self) -> bytes:
        """The digest of the dealings that have won, or no bytes while there is no winner."""
        return self._agreement.winner.dealings if self._agreement.winner else b""

    def deal(self, elements: Array, randomness: Randomness) -> None:
        """Deal this site's vector, whose memory is used up. Call it only if `may_deal`."""
        self._move(RoundEvent.DEAL)
        self._dealing.deal(elements, randomness)

    def sit_out(self, *, wide: bool) -> None:
        """Deal nothing, and with `wide` ask for the wide field. Call it only if `may_deal`."""
        self._move(RoundEvent.DEAL)
        self._dealing.sit_out(wide=wide)

    def receive(self, sender: int, message: Message) -> None:
        """Pass a message of this round to the part that it is for."""
        match message:
            case Piece() | Slice() | Want():
                self._opening.receive(sender, message)
            case Deal() | SitOut():
                self._dealing.receive(sender, message)
            case Vote():
                self._agreement.receive(sender, message)
                if self._agreement.winner:
                    self._follow_votes()
            case Proposal():
                self._agreement.receive_proposal(message)

    def resend(self, party: int) -> None:
        """Send again what a party may have lost, now that its link has opened afresh."""
        if party == self._site.parameters.coordinator:
            self._agreement.last_report = None
            return
        for message in self._dealing.sent.get(party), self._agreement.votes.get(self._site.index):
            if message:
                self._site.send([party], message)
        self._opening.resend(party)

    def advance(self) -> None:
        """Do all that the messages so far, and the time, allow."""
        agreement = self._agreement
        if self.active and not agreement.has_voted:
            if self._allows(RoundEvent.REPORT) and agreement.report():
                self._move(RoundEvent.REPORT)
            agreement.vote()
            self._follow_votes()
        if not agreement.winner:
            agreement.stop_if_split()
        elif agreement.members:
            self._open(agreement.winner)
        elif self.phase is Phase.DECIDED:
            self._move(RoundEvent.SKIP)

    def take_outcome(self) -> Outcome | None:
        """Return how the round ended, or None if it has not. A total can be taken only once."""
        if self.phase is Phase.OPENED:
            return Outcome(self._agreement.members, total=self._opening.take_total())
        if self.phase is Phase.SKIPPED and (winner := self._agreement.winner):
            return Outcome(frozenset(), winner.wide, frozenset(self._dealing.sat_out))
        return None

    def is_doomed(self, gone: Collection[int]) -> bool:
        """Whether the sum would wait for shares from sites that have left for good."""
        possible = self._dealing.dealers - self._dealing.outstanding.intersection(gone)
        return not (self.task.optional or self.is_decided) and len(possible) < self.task.least

    def waiting(self) -> Wait:
        """Say what the round waits for, and from whom."""
        is_opening = self.phase in (Phase.OPENING, Phase.OPENED)
        return (self._opening if is_opening else self._agreement).waiting()

    def _make_parts(self, scheme: Scheme | SectionedScheme) -> tuple[Dealing, AnyOpening]:
        site, task = self._site, self.task
        return Dealing(site, task, scheme), opening_for(site, task, scheme, task.size)

    def _open(self, winner: Vote) -> None:
        opening, members = self._opening, self._agreement.members
        if self.phase is Phase.DECIDED:
            self._move(RoundEvent.OPEN)
            opening.start(messages.from_bitmap(winner.openers, self._site.parameters.sites))
        # Shares from any other dealings than those that won would be shares of another sum.
        if opening.share is None and self._dealing.digest(members) == winner.dealings:
            opening.contribute(self._dealing.take_share_of_sum(members))
        if self.phase is Phase.OPENING and opening.advance():
            self._move(RoundEvent.FINISH)

    def _follow_votes(self) -> None:
        if self._agreement.has_voted and self._allows(RoundEvent.VOTE):
            self._move(RoundEvent.VOTE)
        if self._agreement.winner and self._allows(RoundEvent.WIN):
            self._move(RoundEvent.WIN)

    def _allows(self, event: RoundEvent) -> bool:
        return (self.phase, event) in self._transitions

    def _move(self, event: RoundEvent) -> None:
        self.phase = self._transitions[self.phase, event]
        self._site.observe(event)


def opening_for(site: Machine, task: Task, scheme: Openable, size: int) -> AnyOpening:
    """Return the part that opens a round's result, in slices unless those could be false."""
    kind = WholeOpening if site.parameters.liars else Opening
    return kind(site, task.binding, scheme, size)


def scheme_for(parameters: Parameters, task: Task, field: Field) -> Scheme | SectionedScheme:
    """Return the scheme that shares the task's vectors, or refuse a task that is not allowed."""
    dealers = messages.from_bitmap(task.dealers, parameters.dealers)
    if not parameters.corrupt_dealers + 2 <= task.least <= len(dealers):
        raise InputError("a sum needs at least two more members than there may be colluders")
    if task.size * field.dtype.itemsize > (most := messages.MAX_BODY_BYTES):
        raise InputError(f"a sum is limited to {most:,} bytes of field elements")
    if task.sections:
        return _sectioned(parameters, field, task.sections)
    return parameters.scheme(field)


@lru_cache(maxsize=16)  # making one costs more than a short sum, and it holds no secret
def _sectioned(parameters: Parameters, first: Field, sections: tuple[int, ...]) -> SectionedScheme:
    schemes = [parameters.scheme(field) for field in fields_from(first, len(sections))]
    return SectionedScheme(schemes, sections)
