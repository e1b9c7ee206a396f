"""The coordinator's part in the second vote of a round. See confirmation.py."""

from collections import Counter, defaultdict
from typing import cast

from mpcfed.errors import MessageError
from mpcfed.protocol.machine import FOREVER, Machine
from mpcfed.protocol.messages import (
    CheckProposal,
    CheckReport,
    OutputProposal,
    OutputReport,
    Proposal,
    from_bitmap,
    to_bitmap,
)


class OutputProposer:
    """Makes one proposal a round, from the reports of the holders who compute."""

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
        rounds = self._rounds_under_way(first)
        self._slow_times = {each: self._slow_times.get(each, slow_time) for each in rounds}
        for run, number in sorted(rounds):
            if (openers := self._choose(run, number)) is not None:
                self.proposal = self._make_proposal(run, number, openers)
                coordinator.store(FOREVER, coordinator.index, coordinator.index, self.proposal)
                coordinator.send(coordinator.other_holders, self.proposal)

    def _rounds_under_way(self, first: Proposal | None) -> set[tuple[bytes, int]]:
        """Return the reported runs and rounds that corrupt holders cannot have made up.

        A proposal for a made-up one would take the place of the last. The coordinator would then
        propose twice in a real round, or take all real reports for stale.
        """
        counts = Counter((report.run, report.round) for report in self._reports.values())
        proposed = first and (first.run, first.round)
        most = self._coordinator.parameters.colluders
        return {each for each, count in counts.items() if each == proposed or count > most}

    def _is_stale(self, report: OutputReport, first: Proposal | None) -> bool:
        last = self.proposal
        is_answered = last is not None and last.run == report.run and report.round <= last.round
        is_passed = first is not None and first.run == report.run and report.round < first.round
        return is_answered or is_passed

    def _choose(self, run: bytes, number: int) -> set[int] | None:
        """Return the openers, or no sites to skip the round, or None to wait."""
        coordinator, parameters = self._coordinator, self._coordinator.parameters
        reports = {s: r for s, r in self._reports.items() if (r.run, r.round) == (run, number)}
        ready = self._ready(reports)
        if len(ready) >= parameters.quorum:
            return ready
        holders = from_bitmap(next(iter(reports.values())).holders, parameters.sites)
        # A holder that has abandoned its attempt may be keeping all the others waiting.
        is_hopeless = len(ready) < len(reports)
        is_short = len(ready | (holders - coordinator.away)) < parameters.quorum
        is_late = coordinator.passed(self._slow_times[run, number])
        return set() if is_hopeless or is_short or is_late else None

    def _ready(self, reports: dict[int, OutputReport]) -> set[int]:
        return {site for site, report in reports.items() if report.ready}

    def _make_proposal(self, run: bytes, number: int, openers: set[int]) -> OutputProposal:
        return OutputProposal(run, number, to_bitmap(openers))


class CheckProposer(OutputProposer):
    """Proposes who is left out of a checked round. Only reports of one verdict count as ready."""

    def _ready(self, reports: dict[int, OutputReport]) -> set[int]:
        alike: dict[bytes, set[int]] = defaultdict(set)
        for site in super()._ready(reports):
            alike[self._left_out(site)].add(site)
        return max(alike.values(), key=len, default=set())

    def _make_proposal(self, run: bytes, number: int, openers: set[int]) -> OutputProposal:
        left_out = self._left_out(min(openers)) if openers else b""
        return CheckProposal(run, number, to_bitmap(openers), left_out)

    def _left_out(self, site: int) -> bytes:
        return cast("CheckReport", self._reports[site]).left_out
