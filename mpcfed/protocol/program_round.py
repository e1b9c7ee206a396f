"""A round that opens the outputs of a program in place of the sum. Read phases.py first."""

from collections.abc import Sequence

from mpcfed.arithmetic.field import Array, Field
from mpcfed.compute import computing_degree, output_scheme
from mpcfed.errors import InputError
from mpcfed.protocol.computing import Computing
from mpcfed.protocol.confirmation import OutputAgreement
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import (
    Flight,
    Message,
    OutputProposal,
    OutputVote,
    Piece,
    ProgramTask,
    Vote,
    as_body,
    from_bitmap,
)
from mpcfed.protocol.opening import Opening
from mpcfed.protocol.phases import PROGRAM_TRANSITIONS, Phase, RoundEvent
from mpcfed.protocol.round import Outcome, Round


class ProgramRound(Round):
    """Deals and agrees like any round, and then computes, votes again and opens the outputs.

    The share of the sum goes to `Computing` alone. The opening only ever has shares of outputs.
    """

    _transitions = PROGRAM_TRANSITIONS

    def __init__(self, site: Machine, task: ProgramTask, records: Sequence[StoredMessage]) -> None:
        super().__init__(site, task, records)
        parameters = site.parameters
        has_all_sites = task.least == parameters.dealers
        if not has_all_sites or task.field != Field.WIDE or not task.body:
            raise InputError("a program is announced, needs every site and is in the wide field")
        degree = computing_degree(parameters.colluders, parameters.quorum)
        scheme = output_scheme(task.field, parameters.sites, degree)
        self._opening = Opening(site, task.binding, scheme, task.outputs)
        self._computing = Computing(site, task.binding, parameters.scheme(task.field))
        self._confirmation = OutputAgreement(site, task.binding)
        self._holders: frozenset[int] = frozenset()  # those who compute, once the vote has won
        self._outputs: Array | None = None  # this site's share of them, once it is stored
        for _, sender, _, message in records:
            if isinstance(message, OutputVote):
                self._confirmation.count(sender, message)
            elif isinstance(message, Piece):
                self._outputs = scheme.read(message.body, task.outputs)
        # Flights follow this site's vote, so it may have sent some before the restart. A second
        # attempt would have other random values, and its messages could mix with the first one's.
        if self._agreement.has_voted or self._confirmation.has_voted:
            self._computing.abandon()

    def receive(self, sender: int, message: Message) -> None:
        match message:
            case Flight():
                self._computing.receive(sender, message)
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
            return
        self._computing.resend(party)
        if vote := self._confirmation.votes.get(self._site.index):
            self._site.send([party], vote)

    def take_outcome(self) -> Outcome | None:
        if self.phase is Phase.SKIPPED and self._agreement.members:
            return Outcome(frozenset(), is_abandoned=True)
        return super().take_outcome()

    def waiting(self) -> Wait:
        if self.phase is Phase.COMPUTING:
            return self._computing.waiting()
        return self._confirmation.waiting() if self.phase is Phase.STOPPED else super().waiting()

    def _open(self, winner: Vote) -> None:
        """Go on from a first vote that has members, towards opening the outputs."""
        site, computing, confirmation = self._site, self._computing, self._confirmation
        if self.phase is Phase.DECIDED:
            self._move(RoundEvent.COMPUTE)
            self._holders = from_bitmap(winner.openers, site.parameters.sites)
            computing.expect(self._holders)
        if self.phase is Phase.COMPUTING:
            self._compute(winner)
        if self.active and not confirmation.has_voted:
            if computing.is_over and site.index in self._holders and not confirmation.winner:
                # After a restart it is never ready, since others may have lost its last flight.
                confirmation.report(self._holders, is_ready=computing.outputs is not None)
            confirmation.vote(has_outputs=self._outputs is not None)
        if confirmation.winner:
            self._open_outputs()

    def _compute(self, winner: Vote) -> None:
        site, computing, members = self._site, self._computing, self._agreement.members
        if site.index not in self._holders:
            computing.abandon()
        may_start = self._agreement.has_voted and not (computing.is_over or computing.has_started)
        if may_start and self.circuit and self._dealing.digest(members) == winner.dealings:
            computing.start(self.circuit, self._holders, self._dealing.take_share_of_sum(members))
        computing.advance()
        if computing.is_over:
            self._move(RoundEvent.STOP)
        if computing.outputs is not None:
            self._outputs = computing.outputs
            kept = Piece(*self.task.binding, site.index, as_body(computing.outputs))
            site.store(self.task.round, site.index, site.index, kept)

    def _open_outputs(self) -> None:
        """Act on the winner of the second vote."""
        if self.phase is Phase.COMPUTING:
            self._move(RoundEvent.STOP)
        if self.phase is Phase.STOPPED:
            self._computing.abandon()
            self._move(RoundEvent.CONFIRM)
            self._move(RoundEvent.OPEN if self._confirmation.openers else RoundEvent.SKIP)
            if self._confirmation.openers:
                self._opening.start(self._confirmation.openers)
                if self._outputs is not None:
                    self._opening.contribute(self._outputs)
        if self.phase is Phase.OPENING and self._opening.advance():
            self._move(RoundEvent.FINISH)
