"""A network, disks and a clock in memory, on which the real state machines run."""

import heapq
import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mpcfed.errors import MessageError
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.machine import FOREVER, Effects, Machine, StoredMessage
from mpcfed.protocol.messages import Message, decode, encode
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import State

Wire = tuple[bytes, bytes]
_NEVER = 1e8  # a deadline this late is not waited for


def to_wire(message: Message) -> Wire:
    head, body = encode(message)
    return head, bytes(body)


@dataclass
class Disk:
    records: dict[tuple[int, int, int, type], Wire] = field(default_factory=dict)
    state: bytes | None = None

    def apply(self, effects: Effects) -> None:
        for number, sender, recipient, message in effects.records:
            self.records[number, sender, recipient, type(message)] = to_wire(message)
        if effects.state:
            self.state = effects.state.to_bytes()
        if (first := effects.erase_before) is not None:
            self.records = {k: r for k, r in self.records.items() if not FOREVER < k[0] < first}

    def load(self) -> tuple[list[StoredMessage], State | None]:
        records = [StoredMessage(*key[:3], decode(*wire)) for key, wire in self.records.items()]
        return records, State.from_bytes(self.state) if self.state else None


class Simulator(ABC):
    """Messages are delayed, reordered and repeated. The seed fixes that schedule and no secret."""

    def __init__(self, parameters: Parameters, seed: int, delay: float, duplication: float) -> None:
        self.parameters, self.delay, self.duplication = parameters, delay, duplication
        self.random = random.Random(seed)  # noqa: S311
        self.parties = range(parameters.sites + 1)
        self.disks = [Disk() for _ in self.parties]
        self.machines: dict[int, Machine] = {}  # of the parties that are up
        self.now = 0.0
        self.sends = [0] * len(self.parties)
        # A party crashes in place of its nth send, and is back after these seconds, or never.
        self.crash_at: dict[int, tuple[int, float | None]] = {}
        self.restarting: set[int] = set()
        self.refusals: list[tuple[int, int, str]] = []  # who refused whom, and why
        self.named: list[tuple[int, frozenset[int]]] = []  # who has logged whom as left out
        self._agenda: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._sessions: dict[frozenset[int], object] = {}  # of each pair that has a link
        self._heard: dict[tuple[int, int], float] = {}  # when a party last had a link to another
        self._cut: set[frozenset[int]] = set()
        self._wake_times: dict[int, float] = {}
        for party in self.parties:
            self.soon(self.boot, party)

    @abstractmethod
    def make_site(self, index: int, records: list[StoredMessage], state: State | None) -> Site: ...

    @abstractmethod
    def work(self, site: Site) -> bool:
        """What the site's caller would do next. True if it did anything."""

    def later(self, seconds: float, action: Callable[..., object], *arguments: object) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, arguments))

    def soon(self, action: Callable[..., object], *arguments: object) -> None:
        self.later(self.random.random() * self.delay, action, *arguments)

    def run_until(self, done: Callable[[], object], seconds: float) -> bool:
        end = self.now + seconds
        while not done() and self._agenda and self._agenda[0][0] < end:
            self.now, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
        return bool(done())

    def boot(self, party: int) -> None:
        records, state = self.disks[party].load()
        if party == self.parameters.coordinator:
            self.machines[party] = Coordinator(self.parameters, records)
        else:
            self.machines[party] = self.make_site(party, records, state)
        self.restarting.discard(party)
        self._wake_times.pop(party, None)
        self.turn(party)
        for other in self.parameters.linked(party):
            self.soon(self._link, party, other)
            self._begin_silence(party, other)

    def crash(self, party: int, downtime: float | None) -> None:
        """Some of what it had sent still arrives."""
        if self.machines.pop(party, None):
            for other in self.parties:
                self.soon(self._unlink, party, other)
            if downtime is not None:
                self.restarting.add(party)
                self.later(self.delay + downtime, self.boot, party)

    def leave(self, party: int) -> None:
        """It stops in good order, so all that it has sent still arrives."""
        self.carry_out_effects(party)
        self.machines.pop(party, None)
        for other in self.parties:
            self.later(self.delay * 4, self._unlink, party, other)

    def partition(self, a: int, b: int, seconds: float) -> None:
        """All that is on its way is lost. For 0 seconds, that is a reconnection."""
        self._cut.add(frozenset((a, b)))
        self._unlink(a, b)
        self.later(seconds, self._cut.discard, frozenset((a, b)))
        self.later(seconds + 1e-9, self._link, a, b)

    def turn(self, party: int) -> None:
        machine = self.machines.get(party)
        if machine is None:
            return
        machine.advance(self.now)
        while isinstance(machine, Site) and self.work(machine):
            machine.advance(self.now)
        self.carry_out_effects(party)

    def carry_out_effects(self, party: int) -> None:
        machine = self.machines[party]
        effects = machine.take_effects()
        self.named += [(party, sites) for _, _, sites in effects.left_out]
        self.refusals += [(party, *refusal) for refusal in effects.refusals]
        self.disks[party].apply(effects)
        for recipients, message in effects.sends:
            for recipient in recipients:
                self.sends[party] += 1
                if party in self.crash_at and self.crash_at[party][0] == self.sends[party]:
                    self.crash(party, self.crash_at[party][1])
                    return
                self.transmit(party, recipient, message)
        if machine.deadline < _NEVER and self._wake_times.get(party) != machine.deadline:
            self._wake_times[party] = machine.deadline
            self.later(max(0, machine.deadline - self.now) + 1e-9, self.turn, party)

    def transmit(self, sender: int, recipient: int, message: Message) -> None:
        """Called for each message that a machine sends."""
        self.inject(sender, recipient, message)

    def inject(self, sender: int, recipient: int, message: Message) -> None:
        """Put a message on the link. With no link, it is lost."""
        if session := self._sessions.get(frozenset((sender, recipient))):
            wire = to_wire(message)
            for _ in range(1 + (self.random.random() < self.duplication)):
                delay = self.random.random() ** 3 * self.delay * 4
                self.later(delay, self._arrive, sender, recipient, session, wire)

    def deliver(self, sender: int, recipient: int, message: Message) -> None:
        self.machines[recipient].receive(sender, message)
        self.turn(recipient)

    def _arrive(self, sender: int, recipient: int, session: object, wire: Wire) -> None:
        is_open = self._sessions.get(frozenset((sender, recipient))) is session
        if is_open and recipient in self.machines:
            try:
                message = decode(*wire)
            except MessageError as error:
                self.refusals.append((recipient, sender, str(error)))
            else:
                self.deliver(sender, recipient, message)

    def _link(self, a: int, b: int) -> None:
        pair = frozenset((a, b))
        if not pair & {*self.parameters.holders, self.parameters.coordinator}:
            return
        if pair <= self.machines.keys() and pair not in self._cut and pair not in self._sessions:
            self._sessions[pair] = object()
            for one, other in (a, b), (b, a):
                self.machines[one].connected(other)
            self.turn(a)
            self.turn(b)

    def _unlink(self, a: int, b: int) -> None:
        if self._sessions.pop(frozenset((a, b)), None):
            for one, other in (a, b), (b, a):
                self._begin_silence(one, other)

    def _begin_silence(self, party: int, other: int) -> None:
        self._heard[party, other] = self.now
        self.later(self.parameters.deadlines.silence, self._end_silence, party, other, self.now)

    def _end_silence(self, party: int, other: int, since: float) -> None:
        unbroken = self._heard[party, other] == since
        if unbroken and party in self.machines and frozenset((party, other)) not in self._sessions:
            self.machines[party].disconnected(other)
            self.turn(party)
