"""A round that opens the sum of only those vectors that are within their bounds. See phases.py."""

from collections.abc import Sequence
from dataclasses import replace

from mpcfed.errors import LieError
from mpcfed.protocol.alarm import accusation
from mpcfed.protocol.checked_dealing import CheckedDealing
from mpcfed.protocol.checking import Checking
from mpcfed.protocol.confirmation import CheckAgreement
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import (
    Check,
    CheckedTask,
    CheckReport,
    Message,
    Vote,
    from_bitmap,
)
from mpcfed.protocol.phases import Phase, RoundEvent
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.two_votes import TwoVoteRound
from mpcfed.protocol.whole_opening import CheckedOpening
from mpcfed.sharing.scheme import Scheme
from mpcfed.sharing.sections import SectionedScheme


class CheckedRound(TwoVoteRound):
    """Deals with proofs, agrees, tests the proofs, votes on who is left out, and opens the rest."""

    task: CheckedTask
    _dealing: CheckedDealing
    _confirmation: CheckAgreement

    def __init__(self, site: Machine, task: CheckedTask, records: Sequence[StoredMessage]) -> None:
        super().__init__(site, task, records, CheckAgreement(site, task.binding))
        self._checking = Checking(site, task.binding, self._dealing.claims)
        self._has_shares = False  # this holder is named, and has the dealings that have won
        self._named: frozenset[int] = frozenset()  # in the log and the journal, as left out
        for *_, message in records:
            if isinstance(message, CheckReport):
                self._confirmation.verdict = from_bitmap(message.left_out, site.parameters.sites)

    def receive(self, sender: int, message: Message) -> None:
        if isinstance(message, Check):
            self._checking.receive(sender, message)
        else:
            super().receive(sender, message)

    def resend(self, party: int) -> None:
        super().resend(party)
        if not self._confirmation.winner:
            self._checking.resend(party)

    def take_outcome(self) -> Outcome | None:
        outcome, left_out = super().take_outcome(), self._confirmation.left_out
        if outcome is None or outcome.total is None:
            return outcome
        total = self._dealing.any_claim.unpack(outcome.total)
        return replace(outcome, members=outcome.members - left_out, total=total, left_out=left_out)

    def waiting(self) -> Wait:
        return self._checking.waiting() if self.phase is Phase.COMPUTING else super().waiting()

    def _make_parts(
        self, scheme: Scheme | SectionedScheme
    ) -> tuple[CheckedDealing, CheckedOpening]:
        dealing = CheckedDealing(self._site, self.task, scheme)
        size = dealing.any_claim.dealt_size
        return dealing, CheckedOpening(self._site, self.task.binding, scheme, size)

    def _open(self, winner: Vote) -> None:
        """Go on from a first vote that has members, towards opening the sum of those who pass."""
        site, confirmation = self._site, self._confirmation
        if self.phase is Phase.DECIDED:
            self._checking.expect(self._learn_holders(winner))
        if site.index in self._holders and not self._has_shares:
            self._has_shares = self._has_dealings(winner)
        if site.index in self._holders and not confirmation.winner:
            self._check()
        elif self.phase is Phase.COMPUTING:
            self._move(RoundEvent.STOP)
        is_judged = confirmation.verdict is not None
        self._vote_again(is_ready=is_judged, has_stored=is_judged)
        if not self._follow_second_vote():
            return
        self._name(confirmation.left_out)
        if not self._opening.openers:
            self._opening.start(self._holders)
        if self._has_shares and self._opening.share is None:
            passed = self._agreement.members - confirmation.left_out
            self._opening.contribute(self._dealing.take_share_of_sum(passed))
        if self.phase is Phase.OPENING and self._opening.advance():
            self._move(RoundEvent.FINISH)

    def _has_dealings(self, winner: Vote) -> bool:
        """Return whether the winner's dealings are here, and stop the run if others are."""
        digest = self._dealing.digest(self._agreement.members)
        if digest not in (None, winner.dealings):
            raise accusation(self._site, "a dealer has sent the holders different commitments")
        return digest is not None

    def _check(self) -> None:
        """Send this holder's check shares, which others may need again after its restart."""
        checking, confirmation = self._checking, self._confirmation
        if self._has_shares and not checking.has_started:
            checking.start(self._dealing.held(self._agreement.members))
        failed = checking.advance()
        if failed is not None and confirmation.verdict is None:
            self._name(failed)
            self._require_enough(failed)
            confirmation.store_verdict(self._holders, failed)
        is_judged = confirmation.verdict is not None
        if self.phase is Phase.COMPUTING and (is_judged or checking.is_hopeless):
            self._move(RoundEvent.STOP)

    def _require_enough(self, failed: frozenset[int]) -> None:
        parameters, passed = self._site.parameters, len(self._agreement.members - failed)
        if passed < (least := parameters.least_passing(self.task.least)):
            raise LieError(
                f"the update of {parameters.name(*failed)} is beyond the bound, or its proof is"
                f" false. That leaves {passed} updates, and a sum needs {least}",
                suspects=failed,
            )

    def _name(self, left_out: frozenset[int]) -> None:
        if new := left_out - self._named:
            self._named |= new
            self._site.effects.left_out.append((self.task.run, self.task.round, new))
