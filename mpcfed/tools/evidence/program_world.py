"""Whole runs on the simulator in which each step is a program, under the same monitor."""

from functools import cached_property

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.compute.circuit import SHARED, Circuit, Operation
from mpcfed.compute.wires import Builder, concatenate
from mpcfed.protocol.messages import ProgramTask, Task, pack_terms, to_bitmap
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import Arrays
from mpcfed.tools.evidence.monitor import BreachError
from mpcfed.tools.evidence.trial import Trial
from mpcfed.tools.evidence.world import World

RANDOM_BITS = 32


class ProgramWorld(World):
    """The program gives the squares of the sum's elements, and some random bits.

    The bits tell any two attempts apart, as the last digits of a real program sometimes would.
    """

    field = Field.WIDE

    @cached_property
    def outputs(self) -> dict[int, list[int]]:
        """What the sites have opened, by round."""
        return {}

    @cached_property
    def abandoned(self) -> set[int]:
        """The rounds that the second vote has skipped."""
        return set()

    @cached_property
    def circuit(self) -> Circuit:
        builder = Builder(self.field, self.size)
        bits = builder.add(Operation.BITS, [], (RANDOM_BITS,), SHARED)
        return builder.finish(concatenate([builder.input * builder.input, bits]))

    def task(self, site: Site) -> Task:
        sites, circuit = self.parameters.dealers, self.circuit
        rules = to_bitmap(range(sites)), sites, False
        head = *site.binding, "test", self.size, self.field, *rules, pack_terms({})
        return ProgramTask(*head, program=circuit.digest, outputs=circuit.output_size)

    def begin(self, site: Site, task: Task) -> None:
        site.begin(task, self.circuit)

    def settle(self, site: Site, outcome: Outcome) -> Arrays | None:
        number = site.state.round
        self.monitor.decided(number, outcome.members)
        if outcome.total is None:
            if outcome.is_abandoned:
                self.abandoned.add(number)
            return None
        updates = [self.update(m, site.state.step).astype(object) for m in outcome.members]
        squares, found = np.sum(updates, axis=0) ** 2 % self.field.prime, outcome.total.tolist()
        if found[: self.size] != squares.tolist() or max(found[self.size :]) > 1:
            self.wrong_sum(site.index)
        elif self.outputs.setdefault(number, found) != found:
            self.wrong_bits(site.index)
        return {"outputs": outcome.total}

    def wrong_bits(self, site: int) -> None:
        raise BreachError(f"{self.parameters.name(site)} opened other outputs than another site")


class ProgramTrial(Trial, ProgramWorld):
    """A run of programs in which some parties follow a script."""

    def wrong_bits(self, site: int) -> None:
        if self.corrupt <= {self.parameters.coordinator}:
            super().wrong_bits(site)
        self.wrong_sum(site)  # a false slice has the same effect as in a sum
