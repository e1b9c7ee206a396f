"""What the site's and the coordinator's state machines have in common."""

import math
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
    """A stored message. It replaces one of its kind with the same round, sender and recipient."""

    round: int
    sender: int
    recipient: int
    message: Message


@dataclass
class Effects:
    """What a machine asks of its driver, which must make the first three durable before sending."""

    records: list[StoredMessage] = field(default_factory=list)
    state: State | None = None
    erase_before: int | None = None  # the records of rounds below this
    sends: list[tuple[list[int], Message]] = field(default_factory=list)
    refusals: list[tuple[int, str]] = field(default_factory=list)
    progress: bool = False  # a round has begun or ended, which no party can bring about alone


class Wait(NamedTuple):
    what: str
    parties: frozenset[int]


class Machine(ABC):
    """The driver passes on events, calls `advance`, then carries out `take_effects()`.

    It calls `advance` again by `deadline` at the latest. Messages may be repeated or reordered.
    They may be lost only if `connected` follows at both ends.
    """

    def __init__(self, parameters: Parameters, index: int) -> None:
        self.parameters, self.index = parameters, index
        self.others = [site for site in range(parameters.sites) if site != index]
        self.other_holders = sorted(parameters.holders - {index})
        self.observe: Callable[[RoundEvent], None] = lambda event: None  # for a stopwatch, say
        self.away: set[int] = set()
        self.left: dict[int, Reason] = {}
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
        try:
            if not isinstance(message, Leave):
                self._receive(sender, message)
            elif message.reason in list(Reason):
                self._leave(sender, Reason(message.reason))
            else:
                raise MessageError("the reason for leaving is unknown")
        except MessageError as error:
            self.effects.refusals.append((sender, str(error)))

    def advance(self, now: float) -> None:
        self.now, self.deadline = now, math.inf
        self._advance()
        if self._progress_time is None:
            self._progress_time = now
        give_up_time = self._progress_time + self.parameters.deadlines.give_up
        if self.passed(give_up_time) and (wait := self.waiting()):
            names = self.parameters.name(*wait.parties)
            raise RunError(f"gave up waiting for {wait.what} {names}", wait.parties)

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects

    def send(self, parties: Iterable[int], message: Message) -> None:
        self.effects.sends.append((list(parties), message))

    def store(self, number: int, sender: int, recipient: int, message: Message) -> None:
        self.effects.records.append(StoredMessage(number, sender, recipient, message))

    def passed(self, time: float) -> bool:
        """Whether the time has come. If not, the driver is asked to call again then."""
        if self.now < time:
            self.deadline = min(self.deadline, time)
        return self.now >= time

    def _note_progress(self) -> None:
        self._progress_time, self.effects.progress = None, True

    def _leave(self, party: int, reason: Reason) -> None:
        self.away.add(party)
        self.left[party] = reason

    @property
    def _gone(self) -> dict[int, Reason]:
        """The sites that will not come back."""
        final = Reason.WITHDRAWN, Reason.FAILED
        return {p: r for p, r in self.left.items() if r in final and p in self.others}

    def _require_enough_sites(self, tolerated: int) -> None:
        if self.left and len(gone := self._gone) > tolerated:
            told = [f"{self.parameters.name(p)} has {r.name.lower()}" for p, r in gone.items()]
            raise SitesGoneError(
                f"the run cannot go on: {', '.join(told)} (see the messages there)", gone
            )

    @abstractmethod
    def waiting(self) -> Wait | None:
        """Whom this party waits for, if anyone."""

    @abstractmethod
    def _resend(self, party: int) -> None: ...

    @abstractmethod
    def _receive(self, sender: int, message: Message) -> None: ...

    @abstractmethod
    def _advance(self) -> None: ...
