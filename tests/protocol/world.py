"""The real state machines on a simulated network, with a simulated disk and clock."""

import heapq
import itertools
import random
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.machine import FOREVER
from mpcfed.protocol.messages import Deal, Piece, Task, Vote, decode, encode, to_bitmap
from mpcfed.protocol.parameters import Deadlines, Parameters
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import State

DEADLINES = Deadlines(silence=4, slow=40, linger=10_000, give_up=1e9)
P = Field.NARROW.prime


def parameters_for(sites, protocol="shamir", **thresholds):
    return Parameters.choose(
        [f"s{i}" for i in range(sites)], protocol, deadlines=DEADLINES, **thresholds
    )


def secrets_of(site, step, size):
    values = np.random.default_rng([site, step]).integers(0, P, size, np.uint32)
    values[:1] = P - 1
    return values


@dataclass
class Disk:
    records: dict
    state: bytes | None = None


class World:
    """Each site adds up `steps` vectors and closes. Every send is checked as it happens."""

    checks_sums = True

    def __init__(
        self, parameters, seed=0, steps=2, size=23, delay=0.1, duplication=0.0, layout=b""
    ):
        self.parameters, self.steps, self.size, self.layout = parameters, steps, size, layout
        self.random, self.delay, self.duplication = random.Random(seed), delay, duplication
        self.parties = range(parameters.sites + 1)
        self.disks = [Disk({}) for _ in self.parties]
        self.machines = {}
        self.now, self.agenda, self.order = 0.0, [], itertools.count()
        self.sessions = {}  # of each pair that has a link
        self.cut = set()
        self.busy = {}  # the round for which each site is training, or closing
        self.wake_times = {}
        self.sent = defaultdict(set)  # (kind, sender, round): distinct contents
        self.sends = [0] * len(self.parties)
        self.crash_at = {}  # party: (number of sends, seconds until restart or None)
        self.opened = {}  # round: members
        self.refusals = []
        self.tamper = lambda sender, recipient, message: message
        self.training_time = lambda site: self.random.random() * delay
        for party in self.parties:
            self.later(self.random.random() * delay, self.boot, party)

    @property
    def sites(self):
        return [m for p, m in self.machines.items() if p < self.parameters.sites]

    def later(self, seconds, action, *arguments):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.order), action, arguments))

    def run(self, until=None, seconds=3000):
        until = until or self.all_agree
        end = self.now + seconds
        while not until() and self.agenda and self.agenda[0][0] < end:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            action(*arguments)
        return until()

    def all_agree(self):
        restarting = (
            any(action == self.boot for _, _, action, _ in self.agenda) if self.quiet() else True
        )
        return not restarting and len({site.state.digest for site in self.sites}) == 1

    def quiet(self):
        return self.sites and all(site.agreed for site in self.sites)

    def boot(self, party):
        disk = self.disks[party]
        records = [r._replace(message=decode(*r.message)) for r in disk.records.values()]
        if party == self.parameters.coordinator:
            self.machines[party] = Coordinator(self.parameters, records)
        else:
            state = disk.state and State.from_bytes(disk.state)
            self.machines[party] = Site(
                self.parameters, party, self.terms(party), 1, records, state
            )
        self.busy.pop(party, None)
        self.wake_times.pop(party, None)
        self.turn(party)
        for other in self.parties:
            if other != party:
                self.later(self.random.random() * self.delay, self.link, party, other)
                self.later(DEADLINES.silence, self.notice_silence, party, other)

    def terms(self, site):
        return {"plan": "test"}

    def crash(self, party, downtime):
        """Some of what it had sent still arrives."""
        if self.machines.pop(party, None):
            for other in self.parties:
                self.later(self.random.random() * self.delay, self.unlink, party, other)
            if downtime is not None:
                self.later(self.delay + downtime, self.boot, party)

    def partition(self, a, b, seconds):
        """All that is on its way is lost. For 0 seconds, that is a reconnection."""
        self.cut.add(frozenset((a, b)))
        self.unlink(a, b)
        self.later(seconds, self.cut.discard, frozenset((a, b)))
        self.later(seconds + 1e-9, self.link, a, b)

    def link(self, a, b):
        pair = frozenset((a, b))
        if pair <= self.machines.keys() and pair not in self.cut and pair not in self.sessions:
            self.sessions[pair] = object()
            for one, other in (a, b), (b, a):
                self.machines[one].connected(other)
            self.turn(a)
            self.turn(b)

    def unlink(self, a, b):
        if self.sessions.pop(frozenset((a, b)), None):
            self.later(DEADLINES.silence, self.notice_silence, a, b)
            self.later(DEADLINES.silence, self.notice_silence, b, a)

    def notice_silence(self, party, other):
        if party in self.machines and frozenset((party, other)) not in self.sessions:
            self.machines[party].disconnected(other)
            self.turn(party)

    def deliver(self, sender, recipient, session, wire):
        if (
            recipient in self.machines
            and self.sessions.get(frozenset((sender, recipient))) is session
        ):
            self.machines[recipient].receive(sender, decode(*wire))
            self.turn(recipient)

    def turn(self, party):
        machine = self.machines.get(party)
        if machine is None:
            return
        machine.advance(self.now)
        while isinstance(machine, Site) and self.work(machine):
            machine.advance(self.now)
        effects = machine.take_effects()
        self.refusals += [(party, *refusal) for refusal in effects.refusals]
        self.store(self.disks[party], effects)
        for recipients, message in effects.sends:
            for recipient in recipients:
                self.sends[party] += 1
                if self.crash_at.get(party, (None,))[0] == self.sends[party]:
                    self.crash(party, self.crash_at[party][1])
                    return
                self.transmit(party, recipient, message)
        if machine.deadline < 1e8 and self.wake_times.get(party) != machine.deadline:
            self.wake_times[party] = machine.deadline
            self.later(max(0, machine.deadline - self.now) + 1e-9, self.turn, party)

    def store(self, disk, effects):
        for record in effects.records:
            head, body = encode(record.message)
            disk.records[(*record[:3], type(record.message))] = record._replace(
                message=(head, bytes(body))
            )
        if effects.state:
            disk.state = effects.state.to_bytes()
        if effects.erase_before is not None:
            disk.records = {
                k: r
                for k, r in disk.records.items()
                if not FOREVER < r.round < effects.erase_before
            }

    def transmit(self, sender, recipient, message):
        self.check(sender, recipient, message)
        message = self.tamper(sender, recipient, message)
        session = self.sessions.get(frozenset((sender, recipient)))
        if message and session:
            head, body = encode(message)
            for _ in range(1 + (self.random.random() < self.duplication)):
                delay = self.random.random() ** 3 * self.delay * 4
                self.later(delay, self.deliver, sender, recipient, session, (head, bytes(body)))

    def check(self, sender, recipient, message):
        """No site ever says two different things about a dealing, a vote or a piece of a sum."""
        if isinstance(message, Deal):
            claims = {(Deal, sender): message.tag, (Deal, sender, recipient): bytes(message.body)}
        elif isinstance(message, Piece):
            claims = {(Piece, sender, message.holder): bytes(message.body)}
        else:
            claims = {(Vote, sender): message} if isinstance(message, Vote) else {}
        for key, content in claims.items():
            self.sent[(*key, message.round)].add(content)
            assert len(self.sent[(*key, message.round)]) == 1, key

    def task(self, site):
        everyone = to_bitmap(range(self.parameters.sites))
        return Task(
            *site.binding,
            "test",
            self.size,
            False,
            everyone,
            self.parameters.quorum,
            False,
            self.layout,
        )

    def work(self, site):
        """What the site's caller would do next. True if it did anything."""
        if not site.started:
            return False
        number, phase = site.state.round, self.busy.get(site.index)
        if site.outcome:
            site.commit(number, self.settle(site))
        elif phase is None or phase[0] != number:
            self.busy[site.index] = number, False
            if site.state.step >= self.steps:
                site.close()
            else:
                self.later(self.random.random() * self.delay, self.begin, site, self.task(site))
        elif site.may_deal and not phase[1]:
            self.busy[site.index] = number, True
            self.later(self.training_time(site.index), self.deal, site, number, site.state.step)
            return False
        else:
            return False
        return True

    def begin(self, site, task):
        if self.machines.get(site.index) is site:
            site.begin(task)
            self.turn(site.index)

    def deal(self, site, number, step):
        if self.machines.get(site.index) is site:
            site.deal(number, secrets_of(site.index, step, self.size))
            self.turn(site.index)

    def settle(self, site):
        outcome = site.outcome
        assert self.opened.setdefault(site.state.round, outcome.members) == outcome.members
        if not outcome.members:
            return None
        assert len(outcome.members) >= self.parameters.quorum
        if self.checks_sums:
            terms = [
                secrets_of(m, site.state.step, self.size).astype(object) for m in outcome.members
            ]
            assert outcome.total.tolist() == (sum(terms) % P).tolist()
        return {"total": outcome.total}

    def finished_everywhere(self):
        done = self.run()
        assert done, {p: (getattr(m, "state", None), m.waiting()) for p, m in self.machines.items()}
        assert all(site.state.step == self.steps for site in self.sites)
        return True
