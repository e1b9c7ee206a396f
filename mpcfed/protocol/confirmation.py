"""The second vote of a round: whether a program's outputs open, or who has passed the check.

It takes a proposal, like the first. Holders that each voted on their own luck could split between
opening and skipping, and no holder may ever vote twice.
"""

from mpcfed.errors import MessageError
from mpcfed.protocol.agreement import Voting
from mpcfed.protocol.alarm import accusation
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import (
    Binding,
    CheckProposal,
    CheckReport,
    CheckVote,
    OutputProposal,
    OutputReport,
    OutputVote,
    from_bitmap,
    to_bitmap,
)


class OutputAgreement(Voting[OutputVote]):
    """A site's side: it reports how its attempt ended, and votes on the coordinator's proposal."""

    _subject = "the outputs"

    def __init__(self, site: Machine, binding: Binding) -> None:
        super().__init__(site)
        self._binding = binding
        self.has_reported = False  # on the present link to the coordinator
        self._proposal: OutputProposal | None = None
        self.openers: frozenset[int] = frozenset()  # those of the winner; with none, it skips

    def report(self, holders: frozenset[int], *, is_ready: bool) -> None:
        if not self.has_reported:
            self.has_reported = True
            report = self._make_report(to_bitmap(holders), is_ready=is_ready)
            self._site.send([self._site.parameters.coordinator], report)

    def receive_proposal(self, proposal: OutputProposal) -> None:
        if self._proposal is None:
            self._check_choice(proposal)
            self._proposal = proposal

    def vote(self, *, has_outputs: bool) -> None:
        """Vote for the winner, or else for the proposal. An opener must have stored its outputs."""
        choice = self.winner or self._proposal
        if choice and (has_outputs or self._site.index not in self._check_choice(choice)):
            self.cast(self._make_vote(choice))

    def waiting(self) -> Wait:
        parameters = self._site.parameters
        if self._proposal or self.votes:
            return Wait(f"votes on {self._subject} from", parameters.holders.difference(self.votes))
        return Wait(f"a proposal on {self._subject} from", frozenset({parameters.coordinator}))

    def _make_report(self, holders: bytes, *, is_ready: bool) -> OutputReport:
        return OutputReport(*self._binding[:2], holders, is_ready)

    def _make_vote(self, choice: OutputProposal | OutputVote) -> OutputVote:
        return OutputVote(*self._binding, choice.openers)

    def _accept(self, vote: OutputVote, voters: list[int]) -> None:
        self.openers = self._check_choice(vote)

    def _check_choice(self, choice: OutputProposal | OutputVote) -> frozenset[int]:
        openers = from_bitmap(choice.openers, self._site.parameters.sites)
        if 0 < len(openers) < self._site.parameters.quorum:
            raise MessageError("the outputs have too few openers")
        if not openers <= self._site.parameters.holders:
            raise MessageError("an opener of the outputs is not a holder")
        return openers


class CheckAgreement(OutputAgreement):
    """The vote on who is left out of a checked round.

    The `openers` of a choice are its witnesses. Each votes for it only if its own verdict is the
    same, and any quorum of voters includes an honest witness. The other holders need no verdict.
    """

    _subject = "the proofs"
    verdict: frozenset[int] | None = None  # the members whose proofs have failed at this holder
    left_out: frozenset[int] = frozenset()  # those of the winner

    def store_verdict(self, holders: frozenset[int], failed: frozenset[int]) -> None:
        """Keep the verdict across restarts, after which some check shares may never come again."""
        site, self.verdict = self._site, failed
        report = self._make_report(to_bitmap(holders), is_ready=True)
        site.store(report.round, site.index, site.index, report)

    def _make_report(self, holders: bytes, *, is_ready: bool) -> OutputReport:
        return CheckReport(*self._binding[:2], holders, is_ready, to_bitmap(self.verdict or ()))

    def _make_vote(self, choice: OutputProposal | OutputVote) -> OutputVote:
        site, left_out = self._site, self._left_out_by(choice)
        if site.index in self._check_choice(choice) and left_out != self.verdict:
            what = "the proposal on who is left out is not what this site has reported"
            raise accusation(site, what, {site.parameters.coordinator})
        return CheckVote(*self._binding, choice.openers, to_bitmap(left_out))

    def _accept(self, vote: OutputVote, voters: list[int]) -> None:
        super()._accept(vote, voters)
        self.left_out = self._left_out_by(vote)

    def _check_choice(self, choice: OutputProposal | OutputVote) -> frozenset[int]:
        witnesses = super()._check_choice(choice)
        if self._left_out_by(choice) and not witnesses:
            raise MessageError("a dealer is left out on the word of no holder")
        return witnesses

    def _left_out_by(self, choice: OutputProposal | OutputVote) -> frozenset[int]:
        if not isinstance(choice, CheckProposal | CheckVote):
            raise MessageError("the choice is not one for a checked round")
        return from_bitmap(choice.left_out, self._site.parameters.dealers)
