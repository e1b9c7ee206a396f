"""A whole federation in one process: the real state machines, with no links and no storage."""

from collections.abc import Callable, Sequence

from mpcfed.errors import RunError
from mpcfed.jobs.step import Step
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Message
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.site import Site, Summation
from mpcfed.protocol.state import State

OnSend = Callable[[int, list[int], Message], None]  # told the sender and the recipients


class InProcess:
    """Passes the messages of all sites and the coordinator to each other, in memory."""

    def __init__(
        self,
        parameters: Parameters,
        weights: Sequence[float],
        summation: Summation,
        on_send: OnSend | None,
    ) -> None:
        self.weights, self._on_send = weights, on_send
        self._sites = [
            Site(parameters, i, {}, 1, summation=summation) for i in range(parameters.sites)
        ]
        self._machines: list[Machine] = [*self._sites, Coordinator(parameters)]
        for site in self._sites:
            for other in site.others:
                site.connected(other)
        self._exchange()

    @property
    def state(self) -> State:
        return self._sites[0].state

    def round(self, state: State, *steps: Step) -> None:
        """Carry out one round, with a step for each dealer. A value that fits no field raises."""
        task = steps[0].task(self._sites[0].binding)
        for site in self._sites:
            steps[0].begin(site, task)
        self._exchange()
        for site, step in zip(self._sites[: len(self.weights)], steps, strict=True):
            if site.may_deal:
                offer = step.offer(site.index)
                if (problem := offer.problem) and not offer.try_wide:
                    name, cause = site.parameters.name(site.index), str(problem)
                    raise type(problem)(f"{name}, {cause[:1].lower()}{cause[1:]}")
                offer.make(site, state.round)
        self._exchange()
        outcome = self._sites[0].outcome
        if outcome is None:
            raise RunError("the round did not end")
        arrays = steps[0].settle(outcome)  # the same at every site
        for site in self._sites:
            site.commit(state.round, arrays)

    def _exchange(self) -> None:
        busy = True
        while busy:
            busy = False
            for machine in self._machines:
                machine.advance(0)
                for recipients, message in machine.take_effects().sends:
                    busy = True
                    if self._on_send:
                        self._on_send(machine.index, recipients, message)
                    for recipient in recipients:
                        self._machines[recipient].receive(machine.index, message)
