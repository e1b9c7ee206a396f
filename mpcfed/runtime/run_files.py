"""The sealed files that hold one run's state and the records of its rounds.

The state has a file, and so has each round that is still kept. A file that is done with is used
again, so a run in its stride makes no new ones. The database lists the files, each with its half of
the key. A file that it does not list is no part of the store, and is destroyed.
"""

import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np

from mpcfed.errors import LocalError
from mpcfed.federation.files import sync_folder
from mpcfed.protocol.machine import StoredMessage
from mpcfed.protocol.messages import FIELDS, decode, encode, is_wide
from mpcfed.protocol.state import State
from mpcfed.runtime.sealed_file import (
    KEY_BYTES,
    Commit,
    DamagedFileError,
    SealedFile,
    WriteBuffer,
    destroy,
)

_NAME = re.compile(r"[0-9a-f]{16}\.sealed")
_STATE, _ROUND = "state", "round"


class _Standing(NamedTuple):
    """Where a stored state stands among the run's other files."""

    serial: int  # of two states, the one with the higher is the later
    round: int
    first_round: int  # the records of earlier rounds were to be erased along with it


class RunFiles:
    """Reads and writes the files of one run. Call `read` first."""

    def __init__(self, db: sqlite3.Connection, folder: Path, run: str) -> None:
        self._db, self._folder, self._run = db, folder, run
        self._buffer = WriteBuffer()
        self._files: list[SealedFile] = []
        self._state: SealedFile | None = None
        self._spare_states: list[SealedFile] = []
        self._rounds: dict[int, SealedFile] = {}
        self._spare_rounds: list[SealedFile] = []
        self._waiting: dict[int, list[StoredMessage]] = defaultdict(list)  # by round
        self._standing = _Standing(0, 0, 0)  # of the stored state

    def read(self) -> tuple[list[StoredMessage], State | None]:
        """Return the records and the latest state, without writing anything."""
        records: dict[tuple[int, int, int, type], StoredMessage] = {}
        state = None
        query = "SELECT name, kind, secret FROM files WHERE run = ?"
        for name, kind, secret in self._db.execute(query, [self._run]).fetchall():
            file = SealedFile(self._folder / name, secret, self._buffer)
            self._files.append(file)
            commits = _read(file)
            if kind == _STATE:
                self._spare_states.append(file)
                for found, standing in map(_state_of, commits):
                    if standing > self._standing:
                        state, self._state, self._standing = found, file, standing
            elif commits:
                for record in (each for commit in commits for each in _records_of(commit)):
                    records[*record[:3], type(record.message)] = record
                    self._rounds[record.round] = file
            else:
                self._spare_rounds.append(file)
        if self._state:
            self._spare_states.remove(self._state)
        if max(self._rounds, default=0) > self._standing.round:  # a round follows its state
            raise _lost(self._folder, "has lost the latest state")
        kept = [each for each in records.values() if each.round >= self._standing.first_round]
        return sorted(kept, key=lambda record: record.round), state

    def recover(self) -> None:
        """Finish what a crash may have interrupted, before the party acts on what was read."""
        for file in self._files:
            file.sync()
        self.erase_before(self._standing.first_round)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, records: Iterable[StoredMessage]) -> None:
        """Keep records in memory until the next `commit`."""
        for record in records:
            self._waiting[record.round].append(record)

    def commit(self, state: State | None = None, erase_before: int | None = None) -> None:
        """Write the waiting records and the state, and then erase the rounds before a given one.

        A round's records are written all or none. The state follows those of the round that it
        ends and precedes those of later rounds, so a crash between two writes leaves a sound store.
        """
        first_round = erase_before or 0
        for number in sorted(self._waiting):
            if state and number > self._standing.round:
                self._write_state(state, first_round)
                state = None
            if number >= first_round:
                self._write_records(number, self._waiting[number])
            del self._waiting[number]
        if state:
            self._write_state(state, first_round)
        self.erase_before(first_round)

    def erase_before(self, first_round: int) -> None:
        for number in sorted(self._rounds):
            if number < first_round:
                if self._state and self._standing.round not in self._rounds:
                    # Else damage to it would pass for a tear, and bring back the state before it,
                    # without the records that show what was done in that state's round.
                    self._state.settle()
                self._rounds[number].erase()
                self._spare_rounds.append(self._rounds.pop(number))

    def shrink(self) -> None:
        """Give back all the room that the state and the kept rounds do not need."""
        in_use = [*self._rounds.values(), *filter(None, [self._state])]
        for file in in_use:
            file.settle()
        self.close()
        unused = [[file.path.name] for file in self._files if file not in in_use]
        self._files, self._spare_states, self._spare_rounds = in_use, [], []
        self._db.executemany("DELETE FROM files WHERE name = ?", unused)
        self._db.commit()
        destroy_unlisted(self._db, self._folder)

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _write_records(self, number: int, records: list[StoredMessage]) -> None:
        encoded = [(record, *encode(record.message)) for record in records]
        index = msgpack.packb([[*record[:3], head] for record, head, _ in encoded])
        if number not in self._rounds:
            spare = self._spare_rounds
            self._rounds[number] = spare.pop() if spare else self._create(_ROUND)
        self._rounds[number].append([index, *(body for _, _, body in encoded)])

    def _write_state(self, state: State, first_round: int) -> None:
        """Write the state over the last but one, so that a crash always leaves a whole one."""
        layout = [[name, array.dtype.str, array.shape] for name, array in state.arrays.items()]
        standing = _Standing(self._standing.serial + 1, state.round, first_round)
        head = [standing, state.run, state.step, is_wide(state.field), layout]
        arrays = [np.ascontiguousarray(array).reshape(-1) for array in state.arrays.values()]
        file = self._spare_states.pop() if self._spare_states else self._create(_STATE)
        file.rewind()
        file.append([msgpack.packb(head), *(array.view(np.uint8).data for array in arrays)])
        self._spare_states += filter(None, [self._state])
        self._state, self._standing = file, standing

    def _create(self, kind: str) -> SealedFile:
        if not self._folder.is_dir():
            self._folder.mkdir(0o700)
            sync_folder(self._folder.parent)
        name, secret = f"{os.urandom(8).hex()}.sealed", os.urandom(KEY_BYTES)
        file = SealedFile(self._folder / name, secret, self._buffer)
        self._files.append(file)
        file.create()
        sync_folder(self._folder)
        self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?)", (name, self._run, kind, secret))
        self._db.commit()
        return file


def unlist_rounds_of_other_runs(db: sqlite3.Connection, run: str) -> int:
    """Strike the files with other runs' shares from the list, and return how many there were."""
    return db.execute("DELETE FROM files WHERE run != ? AND kind = ?", (run, _ROUND)).rowcount


def destroy_unlisted(db: sqlite3.Connection, folder: Path) -> None:
    listed = {name for (name,) in db.execute("SELECT name FROM files")}
    for path in folder.iterdir() if folder.is_dir() else ():
        if _NAME.fullmatch(path.name) and path.name not in listed:
            destroy(path)


def _read(file: SealedFile) -> list[Commit]:
    try:
        return file.read()
    except FileNotFoundError:
        raise _lost(file.path, "is missing") from None
    except DamagedFileError:
        raise _lost(file.path, "is damaged: it has been cut short or overwritten") from None


def _lost(path: Path, fault: str) -> LocalError:
    return LocalError(f"{path} {fault}, so its run cannot go on in this folder. Start a new run")


def _records_of(commit: Commit) -> list[StoredMessage]:
    index, *bodies = commit
    return [
        StoredMessage(number, sender, recipient, decode(head, bytes(body)))
        for (number, sender, recipient, head), body in zip(
            msgpack.unpackb(index), bodies, strict=True
        )
    ]


def _state_of(commit: Commit) -> tuple[State, _Standing]:
    head, *contents = commit
    numbers, run, step, wide, layout = msgpack.unpackb(head)
    standing = _Standing(*numbers)
    arrays = {
        name: np.frombuffer(content, dtype).reshape(shape)
        for (name, dtype, shape), content in zip(layout, contents, strict=True)
    }
    return State(run, standing.round, step, FIELDS[wide], arrays), standing
