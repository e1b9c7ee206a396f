"""What a program's round and a checked round have in common: a second vote before the opening."""

from collections.abc import Sequence

from mpcfed.protocol.confirmation import OutputAgreement
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import Message, OutputProposal, OutputVote, Task, Vote, from_bitmap
from mpcfed.protocol.phases import TWO_VOTE_TRANSITIONS, Phase, RoundEvent
from mpcfed.protocol.round import Outcome, Round


class TwoVoteRound(Round):
    """The openers of the first vote do some work, and a second vote opens its result or skips."""

    _transitions = TWO_VOTE_TRANSITIONS

    def __init__(
        self,
        site: Machine,
        task: Task,
        records: Sequence[StoredMessage],
        confirmation: OutputAgreement,
    ) -> None:
        super().__init__(site, task, records)
        self._confirmation = confirmation
        self._holders: frozenset[int] = frozenset()  # those who work, once the first vote has won
        for _, sender, _, message in records:
            if isinstance(message, OutputVote):
                confirmation.count(sender, message)

    def receive(self, sender: int, message: Message) -> None:
        match message:
            case OutputVote():
                self._confirmation.receive(sender, message)
            case OutputProposal():
                self._confirmation.receive_proposal(message)
            case _:
                super().receive(sender, message)

    def resend(self, party: int) -> None:
        super().resend(party)
        if party == self._site.parameters.coordinator:
            self._confirmation.has_reported = False
        elif vote := self._confirmation.votes.get(self._site.index):
            self._site.send([party], vote)

    def take_outcome(self) -> Outcome | None:
        if self.phase is Phase.SKIPPED and self._agreement.members:
            return Outcome(frozenset(), is_abandoned=True)
        return super().take_outcome()

    def waiting(self) -> Wait:
        return self._confirmation.waiting() if self.phase is Phase.STOPPED else super().waiting()

    def _learn_holders(self, winner: Vote) -> frozenset[int]:
        """Begin the work that follows the first vote, and return the holders who do it."""
        self._move(RoundEvent.COMPUTE)
        self._holders = from_bitmap(winner.openers, self._site.parameters.sites)
        return self._holders

    def _vote_again(self, *, is_ready: bool, has_stored: bool) -> None:
        """Report how the work has ended here, once it has, and cast the second vote when due."""
        confirmation = self._confirmation
        if self.active and not confirmation.has_voted:
            has_ended = self.phase is Phase.STOPPED and self._site.index in self._holders
            if has_ended and not confirmation.winner:
                confirmation.report(self._holders, is_ready=is_ready)
            confirmation.vote(has_outputs=has_stored)

    def _follow_second_vote(self) -> bool:
        """Move on if the second vote has a winner, and return whether that opens a result."""
        confirmation = self._confirmation
        if not confirmation.winner:
            confirmation.stop_if_split()
            return False
        if self.phase is Phase.COMPUTING:
            self._move(RoundEvent.STOP)
        if self.phase is Phase.STOPPED:
            self._move(RoundEvent.CONFIRM)
            self._move(RoundEvent.OPEN if confirmation.openers else RoundEvent.SKIP)
        return bool(confirmation.openers)
