"""The second vote of a program's round, on whether its outputs are opened.

It takes a proposal, like the first. Holders that each voted on their own luck could split between
opening and skipping, and no holder may ever vote twice.
"""

from mpcfed.errors import MessageError
from mpcfed.protocol.agreement import Voting
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import (
    Binding,
    OutputProposal,
    OutputReport,
    OutputVote,
    from_bitmap,
    to_bitmap,
)


class OutputAgreement(Voting[OutputVote]):
    """A site's side: it reports how its attempt ended, and votes on the coordinator's proposal."""

    def __init__(self, site: Machine, binding: Binding) -> None:
        super().__init__(site)
        self._binding = binding
        self.has_reported = False  # on the present link to the coordinator
        self._proposal: OutputProposal | None = None
        self.openers: frozenset[int] = frozenset()  # those of the winner; with none, it skips

    def report(self, holders: frozenset[int], *, is_ready: bool) -> None:
        if not self.has_reported:
            self.has_reported = True
            run, number, _ = self._binding
            report = OutputReport(run, number, to_bitmap(holders), is_ready)
            self._site.send([self._site.parameters.coordinator], report)

    def receive_proposal(self, proposal: OutputProposal) -> None:
        if self._proposal is None:
            self._check_choice(proposal)
            self._proposal = proposal

    def vote(self, *, has_outputs: bool) -> None:
        """Vote for the winner, or else for the proposal. An opener must have stored its outputs."""
        choice = self.winner or self._proposal
        if choice and (has_outputs or self._site.index not in self._check_choice(choice)):
            self.cast(OutputVote(*self._binding, choice.openers))

    def waiting(self) -> Wait:
        parameters = self._site.parameters
        if self._proposal or self.votes:
            return Wait("votes on the outputs from", parameters.holders.difference(self.votes))
        return Wait("a proposal on the outputs from", frozenset({parameters.coordinator}))

    def _accept(self, vote: OutputVote, voters: list[int]) -> None:
        self.openers = self._check_choice(vote)

    def _check_choice(self, choice: OutputProposal | OutputVote) -> frozenset[int]:
        openers = from_bitmap(choice.openers, self._site.parameters.sites)
        if 0 < len(openers) < self._site.parameters.quorum:
            raise MessageError("the outputs have too few openers")
        if not openers <= self._site.parameters.holders:
            raise MessageError("an opener of the outputs is not a holder")
        return openers
