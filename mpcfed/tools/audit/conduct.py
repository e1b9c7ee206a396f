"""Checks, in one journal, that its party acted only on what it had received."""

from collections import defaultdict
from dataclasses import dataclass, field

from mpcfed.federation.configuration import COORDINATOR
from mpcfed.learning.federated.retired import RETIRED
from mpcfed.tools.audit.findings import AuditRule, Findings
from mpcfed.tools.audit.lines import (
    About,
    Choice,
    CommittedLine,
    Flights,
    LeftOut,
    Line,
    Received,
    Sent,
    Start,
    Stored,
    bits,
)
from mpcfed.tools.audit.reader import Reader
from mpcfed.tools.audit.testimony import Testimony

_TASKS = "Task", "ProgramTask", "CheckedTask"
_REPORTS = "Report", "OutputReport", "CheckReport"
_PROPOSALS = "Proposal", "OutputProposal", "CheckProposal"
_OF_SECOND_VOTE = "OutputProposal", "OutputVote", "CheckProposal", "CheckVote"
_RESULT_VOTES = "ResultVote", "CheckedResultVote"
_VOTES = "Vote", "OutputVote", "CheckVote", *_RESULT_VOTES
_TO_COORDINATOR, _FROM_COORDINATOR = (*_REPORTS, "Leave"), (*_PROPOSALS, "Leave")
_OF_CHECKS = "Check", "CheckReport"
_OPENING = "Piece", "Slice"
_TO_HOLDERS = "Deal", "Flight", "Check", *_OPENING  # they carry shares, or pass among holders alone
_FROM_HOLDERS = "Flight", "Check", "Want", *_REPORTS, *_VOTES, *_OPENING


@dataclass
class _KnownVote:
    """What the party knows of one vote. Sets of sites are bitmaps."""

    proposals: set[Choice] = field(default_factory=set)
    voters: dict[tuple[Choice, str], int] = field(default_factory=lambda: defaultdict(int))
    winner: tuple[Choice, str] | None = None
    has_voted: bool = False

    @property
    def members(self) -> int:
        """The members of the winner, or none if there is no winner."""
        return bits(self.winner[0][0]) if self.winner else 0

    @property
    def openers(self) -> int:
        return bits(self.winner[0][1]) if self.winner else 0

    @property
    def left_out(self) -> int:
        return bits(self.winner[0][3]) if self.winner else 0


@dataclass
class _KnownRound:
    """What the party knows of a round."""

    least: int = 0
    held: int = 0
    first: _KnownVote = field(default_factory=_KnownVote)
    second: _KnownVote = field(default_factory=_KnownVote)  # on outputs, or on who is left out
    result: _KnownVote = field(default_factory=_KnownVote)  # among named holders
    has_two_votes: bool = False  # it has a program, or is checked
    is_checked: bool = False
    checked: int = 0  # the holders whose check shares it has
    has_restored_vote: bool = False  # whether it has found a vote of its own after a restart
    has_snapshot: bool = False  # whether it has received the state after this round
    is_retired: bool = False  # a site has begun it with a sum that may no longer be opened

    def vote_of(self, line: About) -> _KnownVote:
        if line.kind in _RESULT_VOTES:
            return self.result
        return self.second if line.kind in _OF_SECOND_VOTE else self.first

    @property
    def last_vote(self) -> _KnownVote:
        """The vote that decides, among the holders, how the round ends."""
        return self.second if self.has_two_votes and self.first.members else self.first

    @property
    def openers(self) -> int:
        """The holders who open the result. There are none if the round is skipped."""
        if not (self.first.members and self.last_vote.openers):
            return 0
        return (self.first if self.is_checked else self.last_vote).openers

    @property
    def has_all_checks(self) -> bool:
        return bool(self.first.members) and not self.first.openers & ~self.checked


@dataclass
class _KnownRun:
    """What the party knows of a run, at the line that is being checked."""

    committed: int = 0  # a site still serves this round, and none before it
    step: int | None = 0  # the number of sums that it has applied
    rounds: dict[int, _KnownRound] = field(default_factory=lambda: defaultdict(_KnownRound))


class Conduct:
    """Replays one journal, and checks each act of its party against what the party then knew.

    What the journal shows against its own party is a finding. What it shows against another party
    is only an allegation, since the journal may be false.
    """

    _start: Start  # every journal begins with such a line

    def __init__(self, reader: Reader, testimony: Testimony, findings: Findings) -> None:
        self._reader, self._testimony, self._findings = reader, testimony, findings
        self._runs: dict[str, _KnownRun] = defaultdict(_KnownRun)
        self.smallest_sum: int | None = None  # the fewest members in a sum that it helped to open

    def check(self, line: Line) -> None:
        """Check the journal's next line, and note what the party knows after it."""
        if isinstance(line, Start):
            self._start, self._index = line, self._reader.index
            self._holders = line.holders
            self._fewest = (line.corrupt_dealers or line.colluders) + 2  # members in any sum
            self._quorum = self._holders.bit_count() - line.dropouts
        elif isinstance(line, CommittedLine):
            self._commit(line)
        elif isinstance(line, LeftOut):
            self._check_charge(line)
        elif isinstance(line, Sent) or (isinstance(line, Flights) and line.direction == "sent"):
            self._send(line)
        elif isinstance(line, Received | Flights | Stored):
            senders = [entry[0] for entry in line.parties]
            if not isinstance(line, Stored):
                for sender in senders:
                    self._check_route(line, sender, self._index)
            self._note(line, senders)

    def _send(self, line: Sent | Flights) -> None:
        for recipient, _, _ in line.parties:
            self._check_route(line, self._index, recipient)
        if line.kind in ("Deal", "Flight", "Check", *_VOTES, *_OPENING):
            run = self._runs[line.run]
            self._testimony.note_terms(line.run, self._start, self._reader)
            if line.round < run.committed:
                self._blame(AuditRule.STALE, line)
            elif line.kind in _VOTES:
                self._check_vote(line, run.rounds[line.round])
            elif line.kind in ("Flight", "Check"):
                self._check_flight(line, run.rounds[line.round])
            elif line.kind in _OPENING:
                self._check_opening(line, run.rounds[line.round])
        self._note(line, [self._index])

    def _note(self, line: About, senders: list[int]) -> None:
        """Add a message of these senders to what the party knows."""
        if line.kind not in (*_TASKS, "Deal", *_OF_CHECKS, *_PROPOSALS, *_VOTES, "Snapshot"):
            return
        run, number = self._runs[line.run], line.round - (line.kind == "Snapshot")
        known = run.rounds[number] if number >= run.committed else _KnownRound()
        among = sum(1 << sender for sender in set(senders))
        if line.kind in _TASKS:
            known.is_retired |= line.purpose in RETIRED.purposes
            if isinstance(line, Stored):
                known.least, known.has_two_votes = line.least, line.kind != "Task"
                known.is_checked = line.kind == "CheckedTask"
            return
        if line.kind in _OF_CHECKS:
            if line.kind == "Check":
                known.checked |= among
            elif isinstance(line, Stored):  # a crash may have lost the lines behind its verdict
                known.checked |= self._holders
            return
        if line.kind == "Snapshot":
            known.has_snapshot |= isinstance(line, Received)
            return
        self._testimony.note_acts(line, senders, self._reader)
        if line.kind == "Deal":
            known.held |= among
            return
        self._check_size(line, senders, known.least)
        count = known.vote_of(line)
        if line.kind in _PROPOSALS:
            if len(self._start.sites) in senders:
                count.proposals.add(line.choice)
            return
        vote = line.choice, line.dealing
        if self._index in senders:
            count.has_voted = True
            known.has_restored_vote |= isinstance(line, Stored)
        count.voters[vote] |= among & self._holders
        if not count.winner and count.voters[vote].bit_count() >= self._quorum:
            count.winner = vote

    def _check_route(self, line: About, sender: int, recipient: int) -> None:
        """Check that each party sends and receives only the kinds of message of its role."""
        coordinator = len(self._start.sites)
        for party, kinds in (sender, _FROM_HOLDERS), (recipient, _TO_HOLDERS):
            if party != coordinator and not self._holders >> party & 1 and line.kind in kinds:
                self._blame(
                    AuditRule.NO_HOLDER, line, sender, f" to {self._reader.name(recipient)}"
                )
        allowed = _TO_COORDINATOR if recipient == coordinator else _FROM_COORDINATOR
        if coordinator in (sender, recipient) and line.kind not in allowed:
            other = COORDINATOR if recipient == coordinator else self._reader.names[recipient]
            self._blame(AuditRule.COORDINATOR, line, sender, f" to {other}")

    def _check_size(self, line: About, senders: list[int], least: int) -> None:
        members, openers = bits(line.members).bit_count(), bits(line.openers).bit_count()
        if line.kind in _RESULT_VOTES and line.left_out:
            least -= self._start.liars
        least = max(least, self._fewest)
        if members and (members < least or openers < self._quorum):
            detail = (
                f" has {members} members and {openers} openers, and needs {least} and"
                f" {self._quorum}"
            )
        elif line.kind in _OF_SECOND_VOTE and 0 < openers < self._quorum:
            detail = f" has {openers} openers, and needs {self._quorum}"
        else:
            return
        for sender in senders:
            self._blame(AuditRule.UNDERSIZED, line, sender, detail)

    def _check_vote(self, line: About, known: _KnownRound) -> None:
        # It may send a vote again, perhaps after a restart. A broken journal may have lost a basis.
        count = known.vote_of(line)
        if count.has_voted or self._reader.faults:
            return
        is_witness = line.kind == "CheckVote" and bits(line.openers) >> self._index & 1
        if count is known.result:
            decided = known.openers, known.second.left_out
            if not known.last_vote.winner or (bits(line.openers), bits(line.left_out)) != decided:
                self._blame(
                    AuditRule.BASELESS_VOTE, line, detail=" is not for what the holders decided"
                )
        elif line.choice not in count.proposals and count.winner != (line.choice, line.dealing):
            self._blame(AuditRule.BASELESS_VOTE, line, detail=" is for a set that was not proposed")
        elif bits(line.members) & ~known.held:
            self._blame(
                AuditRule.BASELESS_VOTE, line, detail=" is for a member whose share it lacks"
            )
        elif count is known.second and not known.first.members:
            self._blame(AuditRule.BASELESS_VOTE, line, detail=" follows no winning first vote")
        elif is_witness and not known.has_all_checks:
            self._blame(
                AuditRule.BASELESS_VOTE, line, detail=" bears witness to tests that it lacks"
            )

    def _check_charge(self, line: LeftOut) -> None:
        known, sites = self._runs[line.run].rounds[line.round], self._start.sites
        decided = known.second.left_out | known.result.left_out
        voted = {name for site, name in enumerate(sites) if decided >> site & 1}
        if not (known.has_all_checks or voted.issuperset(line.sites) or self._reader.faults):
            detail = f"{', '.join(line.sites)} in round {line.round}"
            self._findings.add(
                AuditRule.BASELESS_CHARGE, self._reader.party, self._reader.where, detail
            )

    def _check_flight(self, line: Sent | Flights, known: _KnownRound) -> None:
        among = sum(1 << party for party in {self._index, *(entry[0] for entry in line.parties)})
        holders = known.first.openers if known.first.members else 0
        if known.has_restored_vote and line.kind == "Flight":
            self._blame(AuditRule.TWO_ATTEMPTS, line)
        elif among & ~holders and not self._reader.faults:
            self._blame(
                AuditRule.NO_QUORUM, line, detail=" is not among the holders of a winning vote"
            )

    def _check_opening(self, line: About, known: _KnownRound) -> None:
        if known.first.members and (known.second.openers or not known.has_two_votes):
            members = (known.first.members & ~known.second.left_out).bit_count()
            if known.is_checked and members < max(self._fewest, known.least - self._start.liars):
                self._blame(AuditRule.UNDERSIZED, line, detail=f" opens a sum of {members} members")
            self.smallest_sum = min(members, self.smallest_sum or members)
            self._note_ending(line, known)
        elif not self._reader.faults:
            self._blame(AuditRule.NO_QUORUM, line)

    def _commit(self, line: CommittedLine) -> None:
        run = self._runs[line.run]
        known = run.rounds[line.round]
        last = known.last_vote
        if last.winner and last is known.second:
            self._note_ending(line, known)  # if it skipped the round, no other site may open it
        deciding = known.result if self._start.named_holders else last
        is_passed_over, run.step = known.is_retired and line.step == run.step, line.step
        if not (deciding.winner or known.has_snapshot or is_passed_over or self._reader.faults):
            detail = f"it went on from round {line.round}"
            self._findings.add(AuditRule.NO_QUORUM, self._reader.party, self._reader.where, detail)
        for number in range(run.committed, line.round)[: len(run.rounds)]:
            run.rounds.pop(number, None)
        run.committed = max(run.committed, line.round)

    def _note_ending(self, line: About | CommittedLine, known: _KnownRound) -> None:
        second = known.second.winner if known.has_two_votes else None
        self._testimony.note_sum(line, (known.first.winner, second), self._reader)

    def _blame(
        self, rule: AuditRule, line: About, party: int | None = None, detail: str = ""
    ) -> None:
        """Record a finding against the journal's own party, or an allegation against another."""
        reader = self._reader
        name = reader.party if party is None else reader.name(party)
        detail = f"{name}'s {line.title}{detail}"
        if name == reader.party:
            self._findings.add(rule, name, reader.where, detail)
        else:
            self._findings.allege(rule, name, reader.party, reader.where, detail)
