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
        self._is_wrong = False

    @property
    def sites(self) -> list[Site]:
        return [site for site in super().sites if site.index not in self.corrupt]

    def play(self, seconds: float = 500) -> Ending:
        try:
            self.run(lambda: self.errors or self.all_agree(), seconds)
        except BreachError as error:
            self.errors.append(str(error))
            return Ending.BREACH
        if self.errors:
            return Ending.STOPPED
        if not self.all_agree():
            return Ending.STALLED
        return Ending.WRONG if self._is_wrong else Ending.RIGHT

    def honest_sent(self, kind: type[Message]) -> bool:
        return any(isinstance(seen.message, kind) for seen in self.honest_sends)

    def tamper(self, sender: int, recipient: int, message: Message) -> Message | None:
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

    @contextmanager
    def _stopping(self, party: int) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            if party not in self.corrupt:  # a corrupt party carries on regardless
                self.errors.append(str(error))
                self.crash(party, None)
