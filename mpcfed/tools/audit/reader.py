"""Reads one journal line by line, and checks its chain."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from mpcfed.errors import InputError
from mpcfed.runtime.chain import FIRST_HEAD, MAX_LINE_BYTES, is_torn, next_head, split_line
from mpcfed.tools.audit.findings import Rule
from mpcfed.tools.audit.lines import LINE, Committed, Line, Start, Stop


@dataclass
class Fault:
    """A break of one rule that a journal shows by itself, with the first place that shows it."""

    where: str
    detail: str
    count: int = 0


class UnreadableJournalError(InputError):
    """The file does not say whose journal it is."""

    def __init__(self, path: Path, rule: Rule, cause: str) -> None:
        super().__init__(f"{path} {cause}")
        self.path, self.rule, self.cause = path, rule, cause


class Reader:
    """Hands out a journal's lines in order, and notes in `faults` where its chain is broken.

    A line that is malformed or does not match its head is left out, so it testifies to nothing.
    """

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self.faults: dict[Rule, Fault] = {}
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
        """The next line. After None there may be more, if the party is still running."""
        while self._next is None and (raw := self._file.readline(MAX_LINE_BYTES)):
            if not raw.endswith(b"\n") and is_torn(raw):
                self._file.seek(-len(raw), os.SEEK_CUR)
                break
            self._next = self._check(raw)
        return self._next

    def take(self) -> Line | None:
        line, self._next = self.peek(), None
        if line is None:
            return None
        self.number = line.n
        if isinstance(line, Start):
            self._enter(line)
        elif not isinstance(line, Stop | Committed) and any(
            entry[0] >= len(self.names) for entry in line.parties
        ):
            self._note_fault(Rule.EDITED, "it names no listed party")
            line.parties.clear()
        return line

    def _find_start(self) -> Start:
        if not split_line(first := self._file.readline(MAX_LINE_BYTES)):
            if is_torn(first) and b"\n" not in first:
                cause = "is empty: its party has not run, or has lost what it wrote"
                raise UnreadableJournalError(self.path, Rule.MISSING, cause)
            raise UnreadableJournalError(
                self.path,
                Rule.EDITED,
                "is not a journal, or not as its party wrote it: copy it byte for byte, since an"
                " editor may change the encoding or the line ends",
            )
        self._file.seek(0)
        while not isinstance(start := self.peek(), Start):
            if start is None:
                rule = next(iter(self.faults), Rule.GAP)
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
            self._note_fault(Rule.EDITED)
            return None
        self._last, text, self._head = parts
        if self._last != expected:
            self._note_fault(Rule.GAP, f"line {expected} should come here")
        elif self._head != next_head(previous, text):
            self._note_fault(Rule.EDITED)
            return None
        try:
            line = LINE.validate_json(raw)
        except ValidationError as error:
            if any(problem["loc"] == ("start", "format") for problem in error.errors()):
                raise InputError(f"{self.path} has a format that needs a newer mpcfed") from None
            self._note_fault(Rule.EDITED)
            return None
        if line.n != self._last or (isinstance(line, Start) and not line.is_sound):
            self._note_fault(Rule.EDITED)
            return None
        return line

    def _note_fault(self, rule: Rule, detail: str = "") -> None:
        self.faults.setdefault(rule, Fault(self.place(self._last), detail)).count += 1
