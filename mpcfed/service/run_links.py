"""One run's use of a served node's links, which outlast it and also carry the notes about jobs."""

import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from mpcfed.errors import LocalError
from mpcfed.federation.configuration import Agreement
from mpcfed.federation.folder import Folder
from mpcfed.network.links import UNLINKED, Arrived, Away, Connected, Links
from mpcfed.protocol.messages import Body

_LONGEST_SLEEP = 1  # the driver writes its status between polls
_Event = Connected | Away | Arrived


class CutShortError(LocalError):
    """The attempt has been called off. The job may be tried again."""


class RunLinks:
    """Stands in for `Links` in one attempt at a job, and numbers the parties as its run does.

    Only the node's thread may touch the real links, so messages cross between it and the driver's
    thread in queues. A party counts as connected while both ends are in this same attempt. Each
    message carries the attempt's tag, so none can reach another run.

    `parties` holds the name of each party of the run, in the run's order.
    """

    def __init__(self, tag: bytes, parties: Sequence[str], wake_node: Callable[[], None]) -> None:
        self.tag, self.parties, self._wake_node = tag, parties, wake_node
        self._numbers = {name: number for number, name in enumerate(parties)}
        self._events: queue.SimpleQueue[_Event | None] = queue.SimpleQueue()
        self._joined: dict[int, str] = {}  # how each party that is in the attempt is linked
        self._is_cut_short = False
        self.outbox: deque[tuple[str, bytes, Body]] = deque()
        self.warnings: deque[str] = deque(maxlen=100)
        self.is_wanted = False  # the job has read its table, and asks for the links
        self.progress = 0  # rises whenever the run moves on
        self.transferring: frozenset[int] = frozenset()
        self.sent_bytes = self.received_bytes = 0

    # For the node's thread.

    def join(self, party: str, link: str) -> None:
        if (number := self._numbers.get(party)) is not None and number not in self._joined:
            self._joined[number] = link
            self._events.put(Connected(number))

    def lose(self, party: str) -> None:
        if (number := self._numbers.get(party)) is not None:
            self._joined.pop(number, None)
            self._events.put(Away(number))

    def has_joined(self, party: str) -> bool:
        return self._numbers.get(party) in self._joined

    def deliver(self, party: str, head: bytes, body: Body) -> None:
        if self.has_joined(party):
            self._events.put(Arrived(self._numbers[party], head, body))

    def cut_short(self) -> None:
        self._is_cut_short = True
        self.wake()

    # For the driver's thread, as in `Links`.

    def open(self) -> Self:
        self.is_wanted = True
        self._wake_node()
        return self

    def send(self, party: int, head: bytes, body: Body) -> bool:
        if is_joined := party in self._joined:
            self.outbox.append((self.parties[party], head, body))
        return is_joined

    def poll(self, deadline: float) -> list[_Event]:
        if self.outbox or self.warnings:
            self._wake_node()
        if self._is_cut_short:
            raise CutShortError("the attempt was called off")
        seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_SLEEP)
        try:
            events = [self._events.get(timeout=seconds)]
        except queue.Empty:
            return []
        events += [self._events.get() for _ in range(self._events.qsize())]
        return [event for event in events if event is not None]

    def wake(self) -> None:
        self._events.put(None)

    def allow_more(self) -> None:
        self.progress += 1

    def describe(self, party: int) -> str:
        return self._joined.get(party, UNLINKED)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def unacknowledged(self) -> set[int]:
        return set()  # the real links go on delivering after the run has ended

    def ask_for_acknowledgements(self) -> None:
        pass

    def close(self) -> None:
        self._wake_node()


@dataclass(frozen=True)
class JobFolder(Folder):
    """A served folder as one job sees it: with that job's sites, plan, schema and links."""

    links: RunLinks
    model: Path | None = None  # the one that a training starts from

    @classmethod
    def of(cls, folder: Folder, agreement: Agreement, links: RunLinks) -> Self:
        index = [card.name for card in agreement.cards].index(folder.settings.name)
        return cls(folder.path, folder.settings, agreement, folder.key, index, links)

    @property
    def start_model(self) -> Path:
        return self.model or super().start_model

    def require_unserved(self) -> None:
        pass

    def open_links(self) -> Links:
        return cast(Links, self.links.open())
