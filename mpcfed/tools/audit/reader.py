"""Opens the journals that an auditor has named, reads them line by line and checks their chains."""

import os
from collections.abc import Sequence, Set
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from mpcfed.errors import InputError
from mpcfed.federation.folder import JOURNAL_FILE, read_settings
from mpcfed.runtime.chain import FIRST_HEAD, MAX_LINE_BYTES, is_torn, next_head, split_line
from mpcfed.tools.audit.findings import AuditRule, Breach
from mpcfed.tools.audit.lines import LINE, CommittedLine, LeftOut, Line, Start, Stop


class UnreadableJournalError(InputError):
    """The file does not say whose journal it is."""

    def __init__(self, path: Path, rule: AuditRule, cause: str) -> None:
        super().__init__(f"{path} {cause}")
        self.path, self.rule, self.cause = path, rule, cause


class Reader:
    """Hands out a journal's lines in order, and notes in `faults` where its chain is broken.

    A line that is malformed or does not match its head is left out, so it testifies to nothing.
    """

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self.faults: dict[AuditRule, Breach] = {}
        self.number = 0  # of the last line taken
        self._last, self._head = 0, FIRST_HEAD  # of the last line read, which may be one more
        self._next: Line | None = None
        start = self._find_start()
        self.party = start.party  # for good: a later line cannot make it another party's journal
        self._enter(start)

    @property
    def where(self) -> str:
        return self.place(self.number)

    def place(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def name(self, party: int) -> str:
        """Return the name of the party that has this number in the latest roster."""
        return self.party if party == self.index else self.names[party]

    def peek(self) -> Line | None:
        """Return the next line without taking it. A running party may write more after a None."""
        while self._next is None and (raw := self._file.readline(MAX_LINE_BYTES)):
            if not raw.endswith(b"\n") and is_torn(raw):
                self._file.seek(-len(raw), os.SEEK_CUR)
                break
            self._next = self._check(raw)
        return self._next

    def take(self) -> Line | None:
        """Return the next line and move past it."""
        line, self._next = self.peek(), None
        if line is None:
            return None
        self.number = line.n
        if isinstance(line, Start):
            self._enter(line)
        elif not isinstance(line, Stop | CommittedLine | LeftOut) and any(
            entry[0] >= len(self.names) for entry in line.parties
        ):
            self._note_fault(AuditRule.EDITED, "it names no listed party")
            line.parties.clear()
        return line

    def _find_start(self) -> Start:
        if not split_line(first := self._file.readline(MAX_LINE_BYTES)):
            if is_torn(first) and b"\n" not in first:
                cause = "is empty: its party has not run, or has lost what it wrote"
                raise UnreadableJournalError(self.path, AuditRule.MISSING, cause)
            raise UnreadableJournalError(
                self.path,
                AuditRule.EDITED,
                "is not a journal, or not as its party wrote it: copy it byte for byte, since an"
                " editor may change the encoding or the line ends",
            )
        self._file.seek(0)
        while not isinstance(start := self.peek(), Start):
            if start is None:
                rule = next(iter(self.faults), AuditRule.GAP)
                cause = "has lost its first line, which says whose journal it is, or it was changed"
                raise UnreadableJournalError(self.path, rule, cause)
            self._next = None
        return start

    def _enter(self, start: Start) -> None:
        self.names, self.index = start.names, start.names.index(start.party)

    def _check(self, raw: bytes) -> Line | None:
        expected, previous = self._last + 1, self._head
        if not (parts := split_line(raw)):
            self._last = expected
            self._note_fault(AuditRule.EDITED)
            return None
        self._last, text, self._head = parts
        if self._last != expected:
            self._note_fault(AuditRule.GAP, f"line {expected} should come here")
        elif self._head != next_head(previous, text):
            self._note_fault(AuditRule.EDITED)
            return None
        try:
            line = LINE.validate_json(raw)
        except ValidationError as error:
            if any(problem["loc"] == ("start", "format") for problem in error.errors()):
                raise InputError(f"{self.path} has a format that needs a newer mpcfed") from None
            self._note_fault(AuditRule.EDITED)
            return None
        if line.n != self._last or (isinstance(line, Start) and not line.is_sound):
            self._note_fault(AuditRule.EDITED)
            return None
        return line

    def _note_fault(self, rule: AuditRule, detail: str = "") -> None:
        self.faults.setdefault(rule, Breach(self.place(self._last), detail)).count += 1


def open_journals(
    paths: Sequence[Path], stack: ExitStack
) -> tuple[dict[str, Reader], list[UnreadableJournalError]]:
    """Return a reader for each party, in order of name, and why the other files have none."""
    readers: dict[str, Reader] = {}
    unreadable: list[UnreadableJournalError] = []
    for path in dict.fromkeys(map(_locate, paths)):
        try:
            if not path.exists():
                raise UnreadableJournalError(path, AuditRule.MISSING, "does not exist")
            reader = Reader(path, stack.enter_context(path.open("rb")))
        except UnreadableJournalError as error:
            unreadable.append(error)
            continue
        if (other := readers.setdefault(reader.party, reader)) is not reader:
            raise InputError(f"{other.path} and {path} are both {reader.party}'s: give one")
    return dict(sorted(readers.items())), unreadable


def find_owner(error: UnreadableJournalError, candidates: Set[str], *, is_only: bool) -> str:
    """Return the party, of those whose journals are lacking, that an unreadable file belongs to.

    If nothing links it to any of them, the auditor may have named a wrong file, and is told so.
    """
    path = error.path
    names = [path.absolute().parent.name, path.stem]
    with suppress(InputError):
        names.insert(0, read_settings(path.parent).name)
    if is_only and len(candidates) == 1 and path.exists():
        names += candidates
    owners = [name for name in names if name in candidates]
    if owners and path.suffix == Path(JOURNAL_FILE).suffix:
        return owners[0]
    if not path.exists():
        raise InputError(
            f"{path.parent} has no {JOURNAL_FILE}: give the folders of parties that have run"
        )
    raise error


def _locate(path: Path) -> Path:
    if path.is_dir():
        return path / JOURNAL_FILE
    is_lost_journal = path.name == JOURNAL_FILE and path.parent.is_dir()
    if not (path.is_file() or is_lost_journal):
        raise InputError(f"{path} is neither a folder nor a file")
    return path
