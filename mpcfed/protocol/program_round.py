"""A round that opens the outputs of a program in place of the sum. Read phases.py first."""

from collections.abc import Sequence

from mpcfed.arithmetic.field import Array, Field
from mpcfed.compute import computing_degree, output_scheme
from mpcfed.errors import InputError
from mpcfed.protocol.computing import Computing
from mpcfed.protocol.confirmation import OutputAgreement
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import Flight, Message, Piece, ProgramTask, Vote, as_body
from mpcfed.protocol.phases import Phase, RoundEvent
from mpcfed.protocol.round import opening_for
from mpcfed.protocol.two_votes import TwoVoteRound


class ProgramRound(TwoVoteRound):
    """Deals and agrees like any round, and then computes, votes again and opens the outputs.

    The share of the sum goes to `Computing` alone. The opening only ever has shares of outputs.
    """

    def __init__(self, site: Machine, task: ProgramTask, records: Sequence[StoredMessage]) -> None:
        super().__init__(site, task, records, OutputAgreement(site, task.binding))
        parameters = site.parameters
        has_all_sites = task.least == parameters.dealers
        if not has_all_sites or task.field != Field.WIDE or not task.body:
            raise InputError("a program is announced, needs every site and is in the wide field")
        degree = computing_degree(parameters.colluders, parameters.quorum)
        scheme = output_scheme(task.field, parameters.sites, degree)
        self._opening = opening_for(site, task, scheme, task.outputs)
        self._computing = Computing(site, task.binding, parameters.scheme(task.field))
        self._outputs: Array | None = None  # this site's share of them, once it is stored
        for *_, message in records:
            if isinstance(message, Piece):
                self._outputs = scheme.read(message.body, task.outputs)
        # Flights follow this site's vote, so it may have sent some before the restart. A second
        # attempt would have other random values, and its messages could mix with the first one's.
        if self._agreement.has_voted or self._confirmation.has_voted:
            self._computing.abandon()

    def receive(self, sender: int, message: Message) -> None:
        if isinstance(message, Flight):
            self._computing.receive(sender, message)
        else:
            super().receive(sender, message)

    def resend(self, party: int) -> None:
        super().resend(party)
        self._computing.resend(party)

    def waiting(self) -> Wait:
        return self._computing.waiting() if self.phase is Phase.COMPUTING else super().waiting()

    def _open(self, winner: Vote) -> None:
        """Go on from a first vote that has members, towards opening the outputs."""
        computing, confirmation = self._computing, self._confirmation
        if self.phase is Phase.DECIDED:
            computing.expect(self._learn_holders(winner))
        if self.phase is Phase.COMPUTING:
            self._compute(winner)
        # After a restart it is never ready, since others may have lost its last flight.
        has_stored = self._outputs is not None
        self._vote_again(is_ready=computing.outputs is not None, has_stored=has_stored)
        if confirmation.winner:
            computing.abandon()
        if self._follow_second_vote():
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
        """Act on a winner of the second vote that has openers."""
        if not self._opening.openers:
            self._opening.start(self._confirmation.openers)
            if self._outputs is not None:
                self._opening.contribute(self._outputs)
        if self.phase is Phase.OPENING and self._opening.advance():
            self._move(RoundEvent.FINISH)
