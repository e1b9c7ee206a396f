"""Checks journals alone and against each other, in one pass over all of them together."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.folder import JOURNAL_FILE
from mpcfed.tools.audit.conduct import Conduct
from mpcfed.tools.audit.findings import Finding, Findings
from mpcfed.tools.audit.lines import Received, Sent, Start
from mpcfed.tools.audit.reader import Reader
from mpcfed.tools.audit.tally import Tally
from mpcfed.tools.audit.testimony import Testimony

_LINES_PER_TURN = 100  # so that no journal runs far ahead, and few messages are under way


@dataclass(frozen=True)
class Audit:
    parties: list[dict[str, Any]]
    absent: list[str]  # the parties whose journals were not given
    matched: int  # messages found alike in the sender's journal and the recipient's
    findings: list[Finding]


class _Journal:
    def __init__(self, reader: Reader, testimony: Testimony, findings: Findings) -> None:
        self.reader, self._testimony = reader, testimony
        self._conduct, self._tally = Conduct(reader, testimony, findings), Tally(reader)
        self.listed: set[tuple[str, str]] = set()  # names and keys, from all its rosters
        self.own: set[tuple[str, str]] = set()

    def is_ready(self) -> bool:
        line = self.reader.peek()
        if isinstance(line, Received):
            return self._testimony.is_ready(line, self.reader)
        return line is not None

    def step(self) -> None:
        if (line := self.reader.take()) is None:
            return
        if isinstance(line, Sent):
            self._testimony.note_sent(line, self.reader)
        elif isinstance(line, Received):
            self._testimony.check_received(line, self.reader)
        elif isinstance(line, Start):
            keys = dict(zip(line.names, line.keys, strict=True))
            self.listed.update(keys.items())
            self.own.add((line.party, keys[line.party]))
        self._conduct.check(line)
        self._tally.add(line)

    def summary(self) -> dict[str, Any]:
        reader = self.reader
        return {
            "party": reader.party,
            "journal": str(reader.path),
            "lines": reader.number,
            "witnessed": self._testimony.witnessed[reader.party],
            "smallest_sum": self._conduct.smallest_sum,
        } | self._tally.summary()


def audit_journals(paths: Sequence[Path]) -> Audit:
    """Each path is a party's folder or a journal."""
    findings, readers = Findings(), dict[str, Reader]()
    testimony = Testimony(readers, findings)
    with ExitStack() as stack:
        for path in dict.fromkeys(map(_locate, paths)):
            reader = Reader(path, stack.enter_context(path.open("rb")), findings)
            if (other := readers.setdefault(reader.party, reader)) is not reader:
                raise InputError(f"{other.path} and {path} are both {reader.party}'s: give one")
        journals = [_Journal(reader, testimony, findings) for reader in readers.values()]
        _merge(journals)
    _require_one_federation(journals)
    testimony.settle()
    absent = sorted({name for journal in journals for name, _ in journal.listed} - readers.keys())
    parties = [journal.summary() for journal in journals]
    return Audit(parties, absent, testimony.matched, list(findings.found.values()))


def _locate(path: Path) -> Path:
    file = path / JOURNAL_FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(
            f"{path} has no {JOURNAL_FILE}: give the folders of parties that have run"
            if path.is_dir()
            else f"{path} is neither a folder nor a file"
        )
    return file


def _require_one_federation(journals: list[_Journal]) -> None:
    """Those of another federation would contradict these wherever the names are the same."""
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


def _merge(journals: list[_Journal]) -> None:
    """Take the lines in an order in which they could have been written. No clock is trusted."""
    while unfinished := [journal for journal in journals if journal.reader.peek()]:
        has_moved = False
        for journal in unfinished:
            for _ in range(_LINES_PER_TURN):
                if not journal.is_ready():
                    break
                journal.step()
                has_moved = True
        if not has_moved:  # each claims a message that another has yet to send
            unfinished[0].step()
