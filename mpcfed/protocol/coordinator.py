"""The coordinator's state machine, which does step 2 of each round."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from mpcfed.errors import MessageError
from mpcfed.protocol.machine import FOREVER, Machine, StoredMessage, Wait
from mpcfed.protocol.messages import (
    Advice,
    CheckProposal,
    CheckReport,
    Leave,
    Message,
    OutputProposal,
    OutputReport,
    Proposal,
    Reason,
    Report,
    from_bitmap,
    to_bitmap,
)
from mpcfed.protocol.output_proposer import CheckProposer, OutputProposer
from mpcfed.protocol.parameters import Parameters


class Coordinator(Machine):
    """Proposes the members and openers of each sum, from the holders' reports.

    It sees only sets of sites, and never a share or a sum. It is not trusted: the holders check
    each proposal, and vote on it among themselves.
    """

    def __init__(self, parameters: Parameters, records: Sequence[StoredMessage] = ()) -> None:
        super().__init__(parameters, parameters.coordinator)
        self.proposal: Proposal | None = None  # a quorum has passed any earlier proposal
        self._outputs, self._checks = OutputProposer(self), CheckProposer(self)
        self._reports: dict[int, Report] = {}
        self._grace_time: float | None = None
        self._close_time: float | None = None
        self._closed: set[int] = set()  # the sites that have finished the run
        self.finished = False
        for record in records:
            if isinstance(record.message, Proposal):
                self.proposal = record.message
            elif isinstance(record.message, CheckProposal):
                self._checks.proposal = record.message
            elif isinstance(record.message, OutputProposal):
                self._outputs.proposal = record.message
            elif record.message == Leave(Reason.FINISHED):
                self._closed.add(record.sender)

    def waiting(self) -> Wait | None:
        if self._closed:
            return Wait("the end of the run at", frozenset(self.others) - self._closed)
        reports = self._current_reports()
        if unheard := self.parameters.holders.difference(reports):
            return Wait("reports from", unheard)
        held = frozenset.intersection(*map(self._holds, reports.values()))
        return Wait("shares to arrive from", frozenset(range(self.parameters.dealers)) - held)

    def _resend(self, party: int) -> None:
        self._reports.pop(party, None)
        self._reopen({party})
        if party not in self.parameters.holders:
            return
        if self.proposal:
            self.send([party], self.proposal)
        self._outputs.resend(party)
        self._checks.resend(party)

    def _leave(self, party: int, reason: Reason) -> None:
        super()._leave(party, reason)
        if reason is Reason.FINISHED:
            self._closed.add(party)
            self.store(FOREVER, party, self.index, Leave(int(reason)))

    def _receive(self, sender: int, message: Message) -> None:
        if sender not in self.parameters.holders:
            raise MessageError(f"a {type(message).__name__} is only for holders to send")
        if isinstance(message, OutputReport):
            proposer = self._checks if isinstance(message, CheckReport) else self._outputs
            proposer.receive(sender, message)
            return
        if not isinstance(message, Report):
            raise MessageError(f"a {type(message).__name__} is not for the coordinator")
        if message.advice > max(Advice):
            raise MessageError("the advice is unknown")
        last, earlier = self.proposal, self._reports.get(sender, message)
        is_stale = self._recency(message) < self._recency(earlier) and message.run == earlier.run
        if not (is_stale or (last and message.run == last.run and message.round <= last.round)):
            self._reports[sender] = message

    def _recency(self, report: Report) -> tuple[int, int, int]:
        """Rank a site's reports so that later ones compare higher, in whatever order they come."""
        return report.round, len(self._holds(report)), report.advice

    def _advance(self) -> None:
        self._stop_if_too_many_are_gone()
        self._advance_close()
        self._outputs.advance(self.proposal)
        self._checks.advance(self.proposal)
        if len(self._reports) < self.parameters.quorum:
            return
        reports = self._current_reports()
        if len(reports) < self.parameters.quorum:
            return
        if self._grace_time is None:
            # This is long enough to notice a site that reported and then died with a share under
            # way. A proposal that counted on its vote, and not on that of a site which lacks the
            # share, would stall.
            self._grace_time = self.now + 2 * self.parameters.deadlines.silence
        all_in = self.parameters.holders <= reports.keys() | self.away
        late = self.passed(self._grace_time)
        if (all_in or late) and (proposal := self._choose(reports, late)):
            self.store(FOREVER, self.index, self.index, proposal)
            self.send(self.other_holders, proposal)
            self.proposal, self._reports, self._grace_time = proposal, {}, None
            self._note_progress()
            self._reopen(self._closed)

    def _advance_close(self) -> None:
        """Finish once all present sites have. They have already waited for the absent ones."""
        if not self._closed or not set(self.others) <= self.away | self._closed:
            self._close_time = None
            return
        if self._close_time is None:
            self._close_time = self.now + self.parameters.deadlines.linger
        # After a restart it waits all the same, in case a site still needs the relay.
        if Reason.FINISHED in self.left.values() or self.passed(self._close_time):
            self.finished = True
            self._reopen(self._closed)  # so that, started again, it waits for the next run

    def _reopen(self, sites: set[int]) -> None:
        """Forget that these sites had finished."""
        for site in sites & self._closed:
            self._closed.remove(site)
            self.store(FOREVER, site, self.index, Leave(int(Reason.PAUSED)))

    def _current_reports(self) -> dict[int, Report]:
        """Return the reports of the present sites, for the round that most of them are in."""
        present = {s: r for s, r in self._reports.items() if s not in self.away}
        rounds = Counter((report.run, report.round) for report in present.values())
        current = max(rounds, key=rounds.__getitem__, default=None)
        return {s: r for s, r in present.items() if (r.run, r.round) == current}

    def _choose(self, reports: dict[int, Report], late: bool) -> Proposal | None:
        """Choose what to propose, or None to wait. `late` says that the grace period is over."""
        sample = next(iter(reports.values()))
        propose = partial(Proposal, sample.run, sample.round)
        advice = {report.advice for report in reports.values()}
        if Advice.GO_WIDE in advice:
            return propose(b"", b"", True)
        least = max(report.least for report in reports.values())
        holds = {site: self._holds(report) for site, report in reports.items()}
        if self.parameters.liars and (complete := self._holding_all_present(holds)) != holds:
            if not late:  # the dealer that they lack may yet turn out to be away
                return None
            holds = complete
        while len(holds) >= self.parameters.quorum:
            members = frozenset.intersection(*holds.values())
            if len(members) >= least:
                # A site has given up on a dealer. If that one is dead, to go on without the site
                # would spend two of the dropouts on one crash.
                if Advice.SKIP in advice and members & self.away:
                    break
                if Advice.SKIP in advice and not late:
                    return None
                return propose(to_bitmap(members), to_bitmap(holds), False)
            del holds[min(holds, key=lambda site: len(holds[site]))]
        return propose(b"", b"", False) if Advice.SKIP in advice else None

    def _holding_all_present(self, holds: dict[int, frozenset[int]]) -> dict[int, frozenset[int]]:
        """Drop the holders that say they lack a present dealer's share, if a quorum remains.

        A lying holder could otherwise keep an honest dealer out of every sum.
        """
        quorum = self.parameters.quorum
        counts = Counter(dealer for held in holds.values() for dealer in held)
        present = {dealer for dealer, count in counts.items() if count >= quorum} - self.away
        complete = {site: held for site, held in holds.items() if present <= held}
        return complete if len(complete) >= quorum else holds

    def _holds(self, report: Report) -> frozenset[int]:
        return from_bitmap(report.holds, self.parameters.sites)
