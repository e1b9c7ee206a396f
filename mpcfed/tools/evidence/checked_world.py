"""Whole runs on the simulator in which each round is checked, and parties may lie in them."""

from collections.abc import Mapping
from functools import cached_property
from unittest.mock import patch

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.proof.claim import Claim
from mpcfed.proof.dealer import Dealt, prove
from mpcfed.protocol import checked_dealing
from mpcfed.protocol.bounds import with_bounds
from mpcfed.protocol.messages import Alarm, Message, Task, to_bitmap
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import Arrays
from mpcfed.sharing.scheme import Randomness
from mpcfed.tools.evidence.lying_dealers import Prover
from mpcfed.tools.evidence.monitor import BreachError
from mpcfed.tools.evidence.trial import Trial
from mpcfed.tools.evidence.world import World


def beyond(claim: Claim, dealer: int, elements: Array, randomness: Randomness) -> Dealt:
    """Deal as an honest site does whose update is beyond its bound."""
    elements[0] = claim.bound + 1
    return prove(claim, dealer, elements, randomness)


class CheckedWorld(World):
    """Each site's update is within a bound of its own, unless one of the `provers` changes it."""

    field = Field.WIDE
    provers: Mapping[int, Prover] = {}  # what these dealers do in place of an honest proof

    @cached_property
    def left_out(self) -> dict[int, frozenset[int]]:
        """Who was left out of each sum, by round."""
        return {}

    def bound(self, site: int) -> int:
        return 100_000 + 1000 * site

    def task(self, site: Site) -> Task:
        dealers, least = range(self.parameters.dealers), self.parameters.least
        head = *site.binding, "test", self.size, self.field, to_bitmap(dealers), least
        task = Task(*head, False, self.layout)
        return with_bounds(task, {dealer: self.bound(dealer) for dealer in dealers})

    def update(self, site: int, step: int) -> Array:
        most = int(self.bound(site) / self.size**0.5)
        values = np.random.default_rng([site, step]).integers(-most, most, self.size)
        values[-1] = (site + step) % 2
        return self.field.from_signed(values)

    def settle(self, site: Site, outcome: Outcome) -> Arrays | None:
        if outcome.members:
            number = site.state.round
            if self.left_out.setdefault(number, outcome.left_out) != outcome.left_out:
                raise BreachError(f"two sites differ on who was left out of round {number}")
            if framed := outcome.left_out - self.provers.keys():
                raise BreachError(f"{self.parameters.name(*framed)} was left out, though honest")
        return super().settle(site, outcome)

    def _deal(self, site: Site, number: int, step: int) -> None:
        with patch.object(checked_dealing, "prove", self.provers.get(site.index, prove)):
            super()._deal(site, number, step)


class CheckedTrial(Trial, CheckedWorld):
    """A run of checked rounds in which some parties follow a script."""

    def tamper(self, sender: int, recipient: int, message: Message) -> Message | None:
        if sender in self.corrupt and isinstance(message, Alarm):
            return None  # a liar does not give itself away
        return super().tamper(sender, recipient, message)
