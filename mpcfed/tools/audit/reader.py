"""Reads one journal line by line, and checks its chain."""

import os
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from mpcfed.errors import InputError
from mpcfed.federation.chain import FIRST_HEAD, MAX_LINE_BYTES, is_torn, next_head, split_line
from mpcfed.tools.audit.findings import Findings, Rule
from mpcfed.tools.audit.lines import LINE, Committed, Line, Start, Stop


class Reader:
    def __init__(self, path: Path, file: BinaryIO, findings: Findings) -> None:
        self.path, self._file, self._findings = path, file, findings
        self.number = 0  # of the last line taken
        self._last, self._head = 0, FIRST_HEAD  # of the last line read, which may be one more
        self._next: Line | None = None
        self.party = str(path)  # until a line names it
        self.names: tuple[str, ...] = ()  # of all parties, by number
        if not split_line(first := file.readline(MAX_LINE_BYTES)):
            raise InputError(
                f"{path} is empty: its party has not run"
                if is_torn(first) and b"\n" not in first
                else f"{path} is not a journal, or not as its party wrote it: copy it byte for"
                " byte, since an editor may change the encoding or the line ends"
            )
        file.seek(0)
        while not isinstance(start := self.peek(), Start):
            if start is None:
                raise InputError(f"{path} has lost its first line, which says whose journal it is")
            self._next = None
        self._enter(start)

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.number}"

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
            self._findings.add(Rule.EDITED, self.party, self.where, "it names no listed party")
            line.parties.clear()
        return line

    def _enter(self, start: Start) -> None:
        self.party, self.names = start.party, start.names

    def _check(self, raw: bytes) -> Line | None:
        expected, previous = self._last + 1, self._head
        if not (parts := split_line(raw)):
            self._last = expected
            self._find(Rule.EDITED)
            return None
        self._last, text, self._head = parts
        if self._last != expected:
            self._find(Rule.GAP, f"line {expected} should come here")
        elif self._head != next_head(previous, text):
            self._find(Rule.EDITED)
        try:
            line = LINE.validate_json(raw)
        except ValidationError as error:
            if any(problem["loc"] == ("start", "format") for problem in error.errors()):
                raise InputError(f"{self.path} has a format that needs a newer mpcfed") from None
            self._find(Rule.EDITED)
            return None
        if line.n != self._last or (isinstance(line, Start) and not line.is_sound):
            self._find(Rule.EDITED)
            return None
        return line

    def _find(self, rule: Rule, detail: str = "") -> None:
        self._findings.add(rule, self.party, f"{self.path}, line {self._last}", detail)
