"""What the scripts of lying sites have in common: the federations, and what must never happen."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.protocol.messages import Check, Message, Piece, Proposal, to_bitmap
from mpcfed.protocol.parameters import Parameters
from mpcfed.tools.evidence.checked_world import CheckedTrial
from mpcfed.tools.evidence.lying_dealers import Prover
from mpcfed.tools.evidence.scripts import expect
from mpcfed.tools.evidence.trial import Ending, React, Rewrite, Trial
from mpcfed.tools.evidence.verdict import require
from mpcfed.tools.evidence.world import parameters_for, parameters_with_holders

# Each allows for as many liars as it can.
THREE, FOUR = parameters_for(3, liars=1), parameters_for(4, liars=1)
SEVEN, TEN = parameters_for(7, liars=2), parameters_for(10, liars=3)
NAMED = parameters_with_holders(dealers=5, holders=4, with_data=1, liars=1)


def unchanged(sender: int, recipient: int, message: Message) -> Message:
    return message


class Plot:
    """The first sites lie, and the coordinator names as few honest holders beside them as it can.

    `count` is the number of liars, by default as many as the federation allows for.
    """

    def __init__(self, parameters: Parameters, count: int | None = None) -> None:
        self.parameters = parameters
        self.liars = frozenset(range(parameters.liars if count is None else count))
        self.openers = sorted(parameters.holders)[: parameters.quorum]
        self.honest_openers = self.openers[len(self.liars) :]
        self.honest = frozenset(range(parameters.sites)) - self.liars

    def trial[T: Trial](self, kind: type[T], rewrite: Rewrite, react: React = lambda *_: ()) -> T:
        def with_coordinator(sender: int, recipient: int, message: Message) -> Message | None:
            if isinstance(message, Proposal) and message.members:
                message = replace(message, openers=to_bitmap(self.openers))
            return rewrite(sender, recipient, message)

        corrupt = {*self.liars, self.parameters.coordinator}
        return kind(self.parameters, corrupt, with_coordinator, react)

    def checked(self, rewrite: Rewrite, *provers: Prover) -> CheckedTrial:
        """Make a trial of one checked round, in which the first liars deal with these provers."""
        trial = self.trial(CheckedTrial, rewrite)
        trial.provers = dict(zip(sorted(self.liars), provers, strict=False))
        return trial

    def shifting(
        self,
        kind: type[Check | Piece],
        to: Collection[int] | None = None,
        field: Field = Field.WIDE,
    ) -> Rewrite:
        """Have the liars move their shares to another polynomial, which is as near as any can be.

        It agrees with the true one at as many honest holders as two polynomials can agree at.
        """
        roots = self.honest_openers[: self.parameters.scheme(field).threshold - 1]

        def rewrite(sender: int, recipient: int, message: Message) -> Message:
            if not isinstance(message, kind) or (to is not None and recipient not in to):
                return message
            shift = prod(sender - root for root in roots) % field.prime
            words = np.frombuffer(message.body, field.dtype).copy()
            words[-1] = (int(words[-1]) + shift) % field.prime
            return replace(message, body=words.tobytes())

        return rewrite


def expect_no_harm[T: Trial](trial: T, *endings: Ending, cause: str = "") -> T:
    """Play the trial as `expect` does, and require all else that is promised against liars."""
    expect(trial, *endings, cause=cause)
    require(not trial.took_a_wrong_sum, "an honest site took a wrong sum")
    require(not (trial.errors and trial.sites), "some honest sites stopped, and others did not")
    for suspects in trial.suspects.values():
        require(not suspects or suspects & trial.corrupt, "only honest sites were suspected")
    for party, left_out in trial.named:
        is_fair = party in trial.corrupt or left_out <= trial.corrupt
        require(is_fair, "an honest site was named as left out")
    return trial


PLOTS = [Plot(parameters) for parameters in (THREE, FOUR, SEVEN, TEN, NAMED)]
EVERYWHERE = "at 3, 4, 7 and 10 sites and with named holders"
