"""The second vote of a program's round, on whether its outputs are opened.

It takes a proposal, like the first. Holders that each voted on their own luck could split between
opening and skipping, and no holder may ever vote twice.
"""

from mpcfed.errors import MessageError
from mpcfed.protocol.agreement import Voting
from mpcfed.protocol.machine import FOREVER, Machine, Wait
from mpcfed.protocol.messages import (
    Binding,
    OutputProposal,
    OutputReport,
    OutputVote,
    Proposal,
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
        return openers


class OutputProposer:
    """The coordinator's side: one proposal a round, from the reports of the holders who compute."""

    def __init__(self, coordinator: Machine) -> None:
        self._coordinator = coordinator
        self.proposal: OutputProposal | None = None
        self._reports: dict[int, OutputReport] = {}
        self._slow_times: dict[tuple[bytes, int], float] = {}  # by run and round

    def receive(self, sender: int, report: OutputReport) -> None:
        if sender not in from_bitmap(report.holders, self._coordinator.parameters.sites):
            raise MessageError("the sender is not among the holders who compute")
        earlier = self._reports.get(sender, report)
        if earlier.run != report.run or earlier.round <= report.round:
            self._reports[sender] = report

    def resend(self, party: int) -> None:
        self._reports.pop(party, None)
        if self.proposal:
            self._coordinator.send([party], self.proposal)

    def advance(self, first: Proposal | None) -> None:
        """Propose, if the reports allow it. `first` is the latest proposal for a first vote."""
        if not self._reports:
            return
        coordinator = self._coordinator
        self._reports = {s: r for s, r in self._reports.items() if not self._is_stale(r, first)}
        slow_time = coordinator.now + coordinator.parameters.deadlines.slow
        rounds = {(report.run, report.round) for report in self._reports.values()}
        self._slow_times = {each: self._slow_times.get(each, slow_time) for each in rounds}
        for run, number in sorted(rounds):
            if (openers := self._choose(run, number)) is not None:
                self.proposal = OutputProposal(run, number, to_bitmap(openers))
                coordinator.store(FOREVER, coordinator.index, coordinator.index, self.proposal)
                coordinator.send(coordinator.other_holders, self.proposal)

    def _is_stale(self, report: OutputReport, first: Proposal | None) -> bool:
        last = self.proposal
        is_answered = last is not None and last.run == report.run and report.round <= last.round
        is_passed = first is not None and first.run == report.run and report.round < first.round
        return is_answered or is_passed

    def _choose(self, run: bytes, number: int) -> set[int] | None:
        """Return the openers, or no sites to skip the round, or None to wait."""
        coordinator, parameters = self._coordinator, self._coordinator.parameters
        reports = {s: r for s, r in self._reports.items() if (r.run, r.round) == (run, number)}
        ready = {site for site, report in reports.items() if report.ready}
        if len(ready) >= parameters.quorum:
            return ready
        holders = from_bitmap(next(iter(reports.values())).holders, parameters.sites)
        # A holder that has abandoned its attempt may be keeping all the others waiting.
        is_hopeless = len(ready) < len(reports)
        is_short = len(ready | (holders - coordinator.away)) < parameters.quorum
        is_late = coordinator.passed(self._slow_times[run, number])
        return set() if is_hopeless or is_short or is_late else None
