"""The site's and the coordinator's state machines share this interface to their driver."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mpcfed.errors import MessageError, RunError, SitesGoneError
from mpcfed.protocol.messages import Leave, Message, Reason
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.phases import RoundEvent
from mpcfed.protocol.state import State

FOREVER = -1  # the round of a record that is never erased


class StoredMessage(NamedTuple):
    """A message on disk. It replaces one of its kind with the same round, sender and recipient."""

    round: int
    sender: int
    recipient: int
    message: Message


@dataclass
class Effects:
    """What a machine asks its driver to do.

    The driver must make `records`, `state` and `erase_before` durable before it sends anything.
    """

    records: list[StoredMessage] = field(default_factory=list)
    state: State | None = None
    erase_before: int | None = None  # erase the records of all rounds before this one
    sends: list[tuple[list[int], Message]] = field(default_factory=list)
    refusals: list[tuple[int, str]] = field(default_factory=list)  # whose message, and why
    # A run's id, a round, and the dealers whose proofs have failed in it.
    left_out: list[tuple[bytes, int, frozenset[int]]] = field(default_factory=list)
    progress: bool = False  # the run has moved on, in a way that no party can bring about alone


class Wait(NamedTuple):
    """What a party waits for, in words such as "votes from", and from whom."""

    what: str
    parties: frozenset[int]


class Machine(ABC):
    """A party's side of the protocol, which is given messages and the time, and does no I/O.

    The driver passes on events, calls `advance`, and then carries out `take_effects()`. It calls
    `advance` again by `deadline` at the latest. Messages may be repeated or reordered. They may be
    lost only if `connected` follows at both ends.
    """

    def __init__(self, parameters: Parameters, index: int) -> None:
        self.parameters, self.index = parameters, index
        # The sites to which this party has links.
        self.others = [site for site in parameters.linked(index) if site < parameters.sites]
        self.non_holders = [site for site in self.others if site not in parameters.holders]
        self.other_holders = sorted(parameters.holders - {index})
        self.observe: Callable[[RoundEvent], None] = lambda event: None  # for a stopwatch, say
        # A driver runs long work in another thread, and calls `advance` when it is done.
        self.offload: Callable[[Callable[[], None]], None] = lambda work: work()
        self.randomness: Callable[[int], bytes] = os.urandom  # a site may be given another
        self.away: set[int] = set()  # the parties that cannot be reached now
        self.left: dict[int, Reason] = {}  # those that have said that they leave, and why
        # The sites to or from which a long message is on its way. The driver keeps it up to date.
        self.transferring: frozenset[int] = frozenset()
        self.effects = Effects()
        self.now = 0.0
        self.deadline = math.inf
        self._progress_time: float | None = None

    def connected(self, party: int) -> None:
        """A link has opened afresh, and the other end may have lost what was sent before."""
        self.away.discard(party)
        self.left.pop(party, None)
        self._resend(party)

    def disconnected(self, party: int) -> None:
        self.away.add(party)

    def receive(self, sender: int, message: Message) -> None:
        """Take in a message. One that breaks the protocol is noted as a refusal, and ignored."""
        try:
            if not isinstance(message, Leave):
                self._receive(sender, message)
            elif message.reason in list(Reason):
                self._leave(sender, Reason(message.reason))
            else:
                raise MessageError("the reason for leaving is unknown")
        except MessageError as error:
            self.effects.refusals.append((sender, str(error)))
        except RunError as error:
            self._before_stop(error)
            raise

    def advance(self, now: float) -> None:
        """Act on the events so far. It raises RunError if the run cannot go on."""
        self.now, self.deadline = now, math.inf
        try:
            self._advance()
            if self._progress_time is None:
                self._progress_time = now
            give_up_time = self._progress_time + self.parameters.deadlines.give_up
            if self.passed(give_up_time) and (wait := self.waiting()):
                names = self.parameters.name(*wait.parties)
                raise RunError(f"gave up waiting for {wait.what} {names}", wait.parties)
        except RunError as error:
            self._before_stop(error)
            raise

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects

    def send(self, parties: Iterable[int], message: Message) -> None:
        self.effects.sends.append((list(parties), message))

    def store(self, number: int, sender: int, recipient: int, message: Message) -> None:
        self.effects.records.append(StoredMessage(number, sender, recipient, message))

    def passed(self, time: float) -> bool:
        """Return whether the time has come. If not, ask the driver to call again by then."""
        if self.now < time:
            self.deadline = min(self.deadline, time)
        return self.now >= time

    def _note_progress(self) -> None:
        self._progress_time, self.effects.progress = None, True

    def _before_stop(self, error: RunError) -> None:  # noqa: B027 - only a site has more to do
        """Learn of the error with which this party is about to stop."""

    def _leave(self, party: int, reason: Reason) -> None:
        self.away.add(party)
        self.left[party] = reason

    @property
    def _gone(self) -> dict[int, Reason]:
        """The sites that will not come back."""
        final = Reason.WITHDRAWN, Reason.FAILED
        return {p: r for p, r in self.left.items() if r in final and p < self.parameters.sites}

    def _stop_if_too_many_are_gone(self, *, needs_all: bool = False) -> None:
        if (gone := self._gone) and (needs_all or not self.parameters.can_spare(gone)):
            told = ", ".join(f"{self.parameters.name(p)} has {gone[p].name.lower()}" for p in gone)
            raise SitesGoneError(f"the run cannot go on: {told} (see the messages there)", gone)

    @abstractmethod
    def waiting(self) -> Wait | None:
        """Say what this party waits for and from whom, or return None if it does not wait."""

    @abstractmethod
    def _resend(self, party: int) -> None:
        """Send again all that the party may have lost."""

    @abstractmethod
    def _receive(self, sender: int, message: Message) -> None:
        """Take in a message, or refuse it by raising MessageError."""

    @abstractmethod
    def _advance(self) -> None:
        """Do all that the messages so far, and the time, allow."""
