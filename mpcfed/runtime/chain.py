"""A file of JSON lines that only grows, in which each line's hash covers all the lines before."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mpcfed.errors import LocalError
from mpcfed.federation.files import sync_file, sync_folder
from mpcfed.federation.resources import in_words

HEAD_BYTES = 32
FIRST_HEAD = bytes(HEAD_BYTES)
MAX_LINE_BYTES = 1 << 20

_OPENING = b'{"n":'
_LINE = re.compile(rb'(\{"n":([1-9]\d{0,17}),.*),"head":"([0-9a-f]{64})"\}\n')
_PAST_THE_END = re.compile(rb',"head":"[0-9a-f]{64}"\}.', re.DOTALL)
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def next_head(head: bytes, text: bytes) -> bytes:
    return hashlib.sha256(head + text).digest()


def split_line(line: bytes) -> tuple[int, bytes, bytes] | None:
    """Return a line's number, the text that its head covers and that head, or None if malformed."""
    found = _LINE.fullmatch(line)
    return found and (int(found[2]), found[1], bytes.fromhex(found[3].decode()))


def is_torn(tail: bytes) -> bool:
    """Return whether these last bytes could be what a crash or a full disk left of a line."""
    text = tail.rstrip(b"\0")
    is_one_line = len(tail) < MAX_LINE_BYTES and not _PAST_THE_END.search(text)
    return is_one_line and _OPENING.startswith(text[: len(_OPENING)])


class Chain:
    """Appends lines after the file's last whole one. The caller must hold the folder's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.number, self.head = 0, FIRST_HEAD
        self._unwritten: list[bytes] = []
        self._file: BinaryIO | None = None
        self._failure: LocalError | None = None
        with self._errors():
            path.touch(0o600)
            with path.open("r+b") as file:
                self._resume(file)
        sync_folder(path.parent)

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    def add(self, fields: Mapping[str, Any]) -> None:
        """Give a line its number and its head. It reaches the file with the next `write`."""
        self.number += 1
        text = _to_json({"n": self.number, "time": round(time.time(), 3), **fields})[:-1].encode()
        self.head = next_head(self.head, text)
        self._unwritten.append(b'%s,"head":"%s"}\n' % (text, self.head.hex().encode()))

    def write(self, *, durable: bool) -> None:
        """Write the lines that were added. If `durable`, wait until they are on the disk."""
        if self._failure:  # a line after a torn one would look like an edit
            raise self._failure
        data, self._unwritten = memoryview(b"".join(self._unwritten)), []
        with self._errors():
            self._file = self._file or self._path.open("ab", buffering=0)
            while data:
                data = data[self._file.write(data) :]
            if durable:
                sync_file(self._file.fileno())

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _resume(self, file: BinaryIO) -> None:
        """Take up the last whole line's number and head, and cut off a torn line after it."""
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 2 * MAX_LINE_BYTES))
        whole, newline, tail = file.read().rpartition(b"\n")
        last = split_line(whole.rpartition(b"\n")[2] + newline)
        if (newline and not last) or not is_torn(tail):
            raise LocalError(
                f"the end of {self._path} is damaged. Move the file elsewhere and keep it for the"
                " auditor, and a new one is begun"
            )
        if last:
            self.number, _, self.head = last
        if tail:  # nothing that it describes was sent
            file.truncate(size - len(tail))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = LocalError(
                f"cannot write {self._path}: {in_words(error)}. Nothing was sent that is not in the"
                " journal"
            )
            raise self._failure from None
