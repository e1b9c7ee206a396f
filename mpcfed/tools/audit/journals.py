"""Checks journals alone and against each other, in one pass over all of them together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.tools.audit.conduct import Conduct
from mpcfed.tools.audit.findings import Coalition, Finding, Findings
from mpcfed.tools.audit.lines import (
    CommittedLine,
    Flights,
    LeftOut,
    Line,
    Received,
    Refused,
    Sent,
    Start,
    Stop,
)
from mpcfed.tools.audit.reader import Reader, find_owner, open_journals
from mpcfed.tools.audit.receipts import Receipts
from mpcfed.tools.audit.testimony import Testimony

_LINES_PER_TURN = 100  # so that no journal runs far ahead, and few messages are under way


_CAUSES_KEPT = 100


@dataclass(frozen=True)
class Audit:
    """The outcome of an audit. It does not depend on the order in which the journals are named."""

    parties: list[dict[str, Any]]  # the sites in order of name, and then the coordinator
    absent: list[str]  # the parties whose journals were not given
    matched: int  # messages found alike in the sender's journal and the recipient's
    findings: list[Finding]


class _JournalAudit:
    """Passes each line of one journal to every check that needs it."""

    def __init__(self, reader: Reader, receipts: Receipts, conduct: Conduct) -> None:
        self.reader, self._receipts, self._conduct = reader, receipts, conduct
        self._tally = _Tally(reader)
        self.listed: set[tuple[str, str]] = set()  # names and keys, from all its rosters
        self.own: set[tuple[str, str]] = set()
        self.coalitions: set[Coalition] = set()  # that its runs allowed for

    def is_ready(self) -> bool:
        """Return whether there is a next line, and the senders that it names have been read."""
        line = self.reader.peek()
        if isinstance(line, Received):
            return self._receipts.are_senders_read(line, self.reader)
        return line is not None

    def step(self) -> None:
        if (line := self.reader.take()) is None:
            return
        if isinstance(line, Sent):
            self._receipts.note_sent(line, self.reader)
        elif isinstance(line, Received):
            self._receipts.note_received(line, self.reader)
        elif isinstance(line, Start):
            keys = dict(zip(line.names, line.keys, strict=True))
            self.listed.update(keys.items())
            self.own.add((line.party, keys[line.party]))
            holders = frozenset(line.holder_names)
            size = line.colluders + line.corrupt_dealers
            self.coalitions.add(Coalition(size, holders, line.colluders))
        self._conduct.check(line)
        self._tally.add(line)

    def summary(self) -> dict[str, Any]:
        reader = self.reader
        return {
            "party": reader.party,
            "journal": str(reader.path),
            "lines": reader.number,
            "witnessed": self._receipts.witnessed[reader.party],
            "smallest_sum": self._conduct.smallest_sum,
        } | self._tally.summary()


def audit_journals(paths: Sequence[Path]) -> Audit:
    """Audit the journals at these paths, each of which is a party's folder or a journal."""
    findings = Findings()
    with ExitStack() as stack:
        readers, unreadable = open_journals(paths, stack)
        receipts = Receipts(readers, findings)
        testimony = Testimony(readers, findings)
        journals = [
            _JournalAudit(reader, receipts, Conduct(reader, testimony, findings))
            for reader in sorted(readers.values(), key=lambda reader: reader.party == COORDINATOR)
        ]
        _read_together(journals)
    _require_one_federation(journals)

    lacking = {name for journal in journals for name, _ in journal.listed} - readers.keys()
    absent = set(lacking)
    for error in unreadable:
        owner = find_owner(error, lacking, is_only=len(unreadable) == 1)
        findings.add(error.rule, owner, str(error.path), f"it {error.cause}")
        absent.discard(owner)
    for party, reader in readers.items():
        for rule, fault in reader.faults.items():
            findings.add(rule, party, fault.where, fault.detail, fault.count)

    receipts.settle()
    testimony.check_restored(receipts)
    coalition = _coalition_allowed_for([journal.coalitions for journal in journals])
    intact = {party for party, reader in readers.items() if not reader.faults}
    credible = findings.credible(intact, coalition)
    testimony.compare(credible, coalition)
    findings.judge(credible, coalition)
    parties = [journal.summary() for journal in journals]
    return Audit(parties, sorted(absent), receipts.matched, findings.in_order())


def _coalition_allowed_for(by_journal: list[set[Coalition]]) -> Coalition:
    """Take each journal's widest coalition, and then what most journals say.

    A false journal thus cannot choose how many witnesses it takes, or who counts as a holder.
    """
    sizes, colluders, named = [], [], Counter[str]()
    for coalitions in by_journal:
        sizes.append(max([1, *(each.size for each in coalitions)]))
        colluders.append(max([1, *(each.colluders for each in coalitions)]))
        named.update(frozenset.intersection(*(each.holders for each in coalitions)))
    holders = frozenset(name for name, count in named.items() if 2 * count > len(by_journal))
    return Coalition(median_high(sizes), holders, median_high(colluders))


def _require_one_federation(journals: list[_JournalAudit]) -> None:
    """Refuse journals of different federations, which would contradict each other by name."""
    group, rest = journals[:1], journals[1:]
    for member in group:  # which grows
        joined = [each for each in rest if each.own & member.listed and member.own & each.listed]
        group += joined
        rest = [each for each in rest if each not in joined]
    if rest:
        raise InputError(
            f"{group[0].reader.path} and {rest[0].reader.path} are not of one federation: their"
            " parties never listed each other's keys"
        )


def _read_together(journals: list[_JournalAudit]) -> None:
    """Take the lines in an order in which they could have been written. No clock is trusted.

    The order only keeps the unmatched messages few, and decides no finding.
    """
    while unfinished := [journal for journal in journals if journal.reader.peek()]:
        has_moved = False
        for journal in unfinished:
            for _ in range(_LINES_PER_TURN):
                if not journal.is_ready():
                    break
                journal.step()
                has_moved = True
        if not has_moved:  # each claims a message that another has yet to send
            for journal in unfinished:
                journal.step()


class _Tally:
    """Adds up a journal's messages, refusals, starts and commits for the audit's summary."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # By event, kind and the other party: messages and bytes.
        self._traffic: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0])
        self._refusals: Counter[tuple[str, str]] = Counter()
        self._left_out: set[tuple[str, str, int]] = set()  # a site, a run and a round
        self._counts: Counter[str] = Counter()
        self._terms: dict[str, dict[str, Any]] = {}  # each once, in order

    def add(self, line: Line) -> None:
        names, counts = self._reader.names, self._counts
        if isinstance(line, Sent | Received):
            for entry in line.parties:
                total = self._traffic[line.event, line.kind, names[entry[0]]]
                total[0] += 1
                total[1] += entry[1]
                if len(entry) == 2:
                    counts["unstamped"] += 1
        elif isinstance(line, Flights):
            for party, size, messages in line.parties:
                total = self._traffic[line.direction, line.kind, names[party]]
                total[0] += messages
                total[1] += size
        elif isinstance(line, Refused):
            for (party,) in line.parties:
                is_kept = (names[party], line.cause) in self._refusals
                has_room = is_kept or len(self._refusals) < _CAUSES_KEPT
                self._refusals[names[party], line.cause if has_room else "another cause"] += 1
        elif isinstance(line, Start):
            counts["starts"] += 1
            terms = line.terms
            self._terms[str(terms)] = terms
        elif isinstance(line, CommittedLine):
            counts["commits"] += 1
        elif isinstance(line, LeftOut):
            self._left_out.update((site, line.run, line.round) for site in line.sites)
        elif isinstance(line, Stop):
            counts.update(stops=1, link_bytes=line.sent_bytes + line.received_bytes)

    def summary(self) -> dict[str, Any]:
        counted = "starts", "stops", "commits", "unstamped", "link_bytes"
        summary: dict[str, Any] = {name: self._counts[name] for name in counted}
        summary |= {"terms": list(self._terms.values()), "sent": [], "received": []}
        for event, kind, party in sorted(self._traffic, key=lambda k: (k[2] == COORDINATOR, k)):
            messages, size = self._traffic[event, kind, party]
            summary[event].append(
                {"kind": kind, "party": party, "messages": messages, "bytes": size}
            )
        summary["refused"] = [
            {"party": party, "cause": cause, "messages": count}
            for (party, cause), count in self._refusals.items()
        ]
        summary["left_out"] = dict(Counter(site for site, _, _ in sorted(self._left_out)))
        return summary
