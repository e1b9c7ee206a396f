"""A run in which some parties follow a script. See protocols/evidence.md."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import NamedTuple

from mpcfed.errors import InputError, RunError
from mpcfed.protocol.messages import Message
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.site import Site
from mpcfed.tools.evidence.monitor import BreachError
from mpcfed.tools.evidence.world import World

# Each is called with a message's sender, its recipient and the message.
Rewrite = Callable[[int, int, Message], Message | None]
React = Callable[[int, int, Message], Iterable[tuple[int, Message]]]


class Ending(StrEnum):
    """How a trial ended at the honest sites."""

    RIGHT = "right"  # they agree, and every sum was that of its members' updates
    WRONG = "wrong"  # they agree, though a sum was wrong
    STOPPED = "stopped"  # one ended the run with an error
    STALLED = "stalled"  # they are still waiting
    BREACH = "breach"  # one broke a rule that the promise rests on


class Seen(NamedTuple):
    sender: int
    recipient: int
    message: Message


class Trial(World):
    """A corrupt party runs the real state machine, and the script stands between it and its links.

    `rewrite` gives what it sends in place of each message, or None for nothing. `react` gives the
    (recipient, message) pairs that it sends besides, on each message that it receives.
    """

    def __init__(
        self,
        parameters: Parameters,
        corrupt: Collection[int],
        rewrite: Rewrite = lambda sender, recipient, message: message,
        react: React = lambda sender, recipient, message: (),
        *,
        steps: int = 1,
        size: int = 23,
        seed: int = 0,
    ) -> None:
        super().__init__(parameters, seed, steps, size)
        self.corrupt, self._rewrite, self._react = frozenset(corrupt), rewrite, react
        if not self.corrupt <= set(self.parties):
            raise InputError(f"parties are numbered from 0 to {parameters.coordinator}")
        self.view: list[Seen] = []  # all that the corrupt parties received
        self.honest_sends: list[Seen] = []
        self.errors: list[str] = []  # with which honest parties stopped, or the breach
        self.suspects: dict[int, frozenset[int]] = {}  # for each honest party that has stopped
        self.crash_before: dict[int, type[Message]] = {}  # a party dies in place of sending this
        self._is_wrong = False

    @property
    def sites(self) -> list[Site]:
        return [site for site in super().sites if site.index not in self.corrupt]

    def play(self, seconds: float = 500) -> Ending:
        try:
            self.run(self._is_over, seconds)
        except BreachError as error:
            self.errors.append(str(error))
            return Ending.BREACH
        if self.errors:
            return Ending.STOPPED
        if not self.all_agree():
            return Ending.STALLED
        return Ending.WRONG if self._is_wrong else Ending.RIGHT

    @property
    def took_a_wrong_sum(self) -> bool:
        """Whether any honest site did, however the run has ended."""
        return self._is_wrong

    def honest_sent(self, kind: type[Message]) -> bool:
        return any(isinstance(seen.message, kind) for seen in self.honest_sends)

    def tamper(self, sender: int, recipient: int, message: Message) -> Message | None:
        if type(message) is self.crash_before.get(sender):
            self.crash(sender, None)
            return None
        if sender in self.corrupt:
            return self._rewrite(sender, recipient, message)
        self.honest_sends.append(Seen(sender, recipient, message))
        return message

    def wrong_sum(self, site: int) -> None:
        self._is_wrong |= site not in self.corrupt

    def deliver(self, sender: int, recipient: int, message: Message) -> None:
        if recipient in self.corrupt:
            self.view.append(Seen(sender, recipient, message))
            for party, reply in self._react(sender, recipient, message):
                self.inject(recipient, party, reply)
        with self._stopping(recipient):
            super().deliver(sender, recipient, message)

    def turn(self, party: int) -> None:
        with self._stopping(party):
            super().turn(party)

    def _is_over(self) -> bool:
        """Where sites may lie, one that stops must take the others with it, so play goes on."""
        if self.errors:
            return not (self.parameters.liars and self.sites)
        return self.all_agree()

    @contextmanager
    def _stopping(self, party: int) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            if party in self.corrupt:  # it carries on regardless
                self.carry_out_effects(party)
            else:
                self.errors.append(str(error))
                self.suspects[party] = error.suspects
                self.leave(party)
