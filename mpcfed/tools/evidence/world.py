"""Whole runs on the simulator: each site adds up some vectors and closes, under the monitor."""

from collections.abc import Callable

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.protocol.machine import StoredMessage
from mpcfed.protocol.messages import Message, Task, to_bitmap
from mpcfed.protocol.parameters import Deadlines, Parameters
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import Arrays, State
from mpcfed.tools.evidence.monitor import BreachError, Monitor
from mpcfed.tools.evidence.simulator import Simulator

DEADLINES = Deadlines(silence=4, slow=40, linger=10_000, give_up=1e9)


def parameters_for(
    sites: int,
    protocol: str = "shamir",
    colluders: int | None = None,
    dropouts: int | None = None,
    liars: int = 0,
) -> Parameters:
    names = [f"s{i}" for i in range(sites)]
    return Parameters.choose(names, protocol, colluders, dropouts, DEADLINES, liars=liars)


def parameters_with_holders(
    dealers: int, holders: int, with_data: int = 0, liars: int = 0
) -> Parameters:
    """Make the first `with_data` dealers holders, and add holders without data up to `holders`."""
    names = [f"s{i}" for i in range(dealers)]
    regions = [f"h{i}" for i in range(holders - with_data)]
    named = names[:with_data] + regions
    return Parameters.choose(
        names, deadlines=DEADLINES, holders=named, without_data=regions, liars=liars
    )


class World(Simulator):
    """A broken rule or a wrong sum raises BreachError as it happens."""

    field = Field.NARROW

    def __init__(
        self,
        parameters: Parameters,
        seed: int = 0,
        steps: int = 2,
        size: int = 23,
        delay: float = 0.1,
        duplication: float = 0.0,
        layout: bytes = b"",
    ) -> None:
        super().__init__(parameters, seed, delay, duplication)
        self.steps, self.size, self.layout = steps, size, layout
        self.monitor = Monitor(parameters)
        self.opened = self.monitor.opened
        self._busy: dict[int, tuple[int, bool]] = {}  # each site's round, and whether it trains

    @property
    def sites(self) -> list[Site]:
        return [machine for machine in self.machines.values() if isinstance(machine, Site)]

    def run(self, until: Callable[[], object] | None = None, seconds: float = 3000) -> bool:
        return self.run_until(until or self.all_agree, seconds)

    def all_agree(self) -> bool:
        if len(self.opened) < self.steps:  # this is asked after every event, so it must be quick
            return False
        sites = self.sites
        closed = not self.restarting and all(site.agreed for site in sites)
        return closed and len({site.state.digest for site in sites}) == 1

    def terms(self, site: int) -> dict[str, str]:
        return {"plan": "test"}

    def task(self, site: Site) -> Task:
        everyone, least = to_bitmap(range(self.parameters.dealers)), self.parameters.least
        size, layout = self.size, self.layout
        return Task(*site.binding, "test", size, Field.NARROW, everyone, least, False, layout)

    def update(self, site: int, step: int) -> Array:
        """Made-up data, which need not be secret."""
        values = np.random.default_rng([site, step]).integers(0, self.field.prime, self.size)
        values[:1] = self.field.prime - 1
        return self.field.elements(values)

    def begin(self, site: Site, task: Task) -> None:
        site.begin(task)

    def training_time(self, site: int) -> float:
        return self.random.random() * self.delay

    def tamper(self, sender: int, recipient: int, message: Message) -> Message | None:
        """What travels in place of a message that a machine sent."""
        return message

    def wrong_sum(self, site: int) -> None:
        raise BreachError(f"{self.parameters.name(site)} took a wrong sum")

    def make_site(self, index: int, records: list[StoredMessage], state: State | None) -> Site:
        return Site(self.parameters, index, self.terms(index), 1, records, state)

    def boot(self, party: int) -> None:
        self._busy.pop(party, None)
        super().boot(party)

    def transmit(self, sender: int, recipient: int, message: Message) -> None:
        self.monitor.sent(sender, recipient, message)
        if changed := self.tamper(sender, recipient, message):
            self.inject(sender, recipient, changed)

    def deliver(self, sender: int, recipient: int, message: Message) -> None:
        self.monitor.delivered(sender, recipient, message)
        super().deliver(sender, recipient, message)

    def work(self, site: Site) -> bool:
        if not site.started:
            return False
        number, phase = site.state.round, self._busy.get(site.index)
        if site.outcome:
            site.commit(number, self.settle(site, site.outcome))
            return True
        if phase is None or phase[0] != number:
            self._busy[site.index] = number, False
            if site.state.step >= self.steps:
                site.close()
            else:
                self.soon(self._begin, site, self.task(site))
            return True
        if site.may_deal and not phase[1]:
            self._busy[site.index] = number, True
            self.later(self.training_time(site.index), self._deal, site, number, site.state.step)
        return False

    def settle(self, site: Site, outcome: Outcome) -> Arrays | None:
        self.monitor.decided(site.state.round, outcome.members)
        if outcome.total is None:
            return None
        updates = [self.update(m, site.state.step).astype(object) for m in outcome.members]
        if outcome.total.tolist() != (np.sum(updates, axis=0) % self.field.prime).tolist():
            self.wrong_sum(site.index)
        return {"total": outcome.total}

    def _begin(self, site: Site, task: Task) -> None:
        if self.machines.get(site.index) is site:
            self.begin(site, task)
            self.turn(site.index)

    def _deal(self, site: Site, number: int, step: int) -> None:
        if self.machines.get(site.index) is site:
            site.deal(number, self.update(site.index, step))
            self.turn(site.index)
