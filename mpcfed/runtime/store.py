"""A party's durable state. Its lock also keeps a second process out of the folder.

Shares and states are large and short-lived, so they go in sealed files, in a folder beside the
database. The database lists those files, and holds the little that outlasts a round.
"""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from mpcfed.errors import LocalError
from mpcfed.federation.resources import write_ahead_log
from mpcfed.protocol.machine import FOREVER, Effects, StoredMessage
from mpcfed.protocol.state import State
from mpcfed.runtime.database import (
    FORMAT,
    empty_log,
    format_of,
    naming_errors,
    open_database,
    read_rows,
    require_header,
    require_sound,
    write_records,
)
from mpcfed.runtime.run_files import RunFiles, destroy_unlisted, unlist_rounds_of_other_runs
from mpcfed.runtime.store_upgrade import upgrade


class Contents(NamedTuple):
    """What is stored of one run."""

    records: list[StoredMessage]
    state: State | None  # None until its first round has ended


class Store:
    """Keeps the records and the state of whichever run was last loaded."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, sealed_folder(path)
        self._db = open_database(path)
        self._run: str | None = None
        self._files: RunFiles | None = None  # of that run
        self._has_committed = False

    def load(self, run: str | None) -> Contents:
        """Return what is stored of a run, and keep what follows under its name, if it has one."""
        self._put_away()
        self._run, self._has_committed = None, False
        with naming_errors(self._path):
            require_sound(self._db, self._path)
            if run is None:
                return Contents([], None)
            upgrade(self._db, self._path, self._folder)
            files = RunFiles(self._db, self._folder, run)
            found = _read(self._db, self._path, run, files)
            self._run, self._files = run, files
            files.recover()
            destroy_unlisted(self._db, self._folder)
            if self.ending():  # here, so that a crash during a withdrawal leaves no shares either
                files.erase_before(2**62)
                return Contents([], found.state)
            return found

    def apply(self, effects: Effects) -> None:
        """Store the effects' records and state, and erase the records that they have done with.

        Records that no message depends on yet are committed with the next that one does.
        """
        run, files = self._run, self._files
        if run is None or files is None:
            return
        files.add(record for record in effects.records if record.round != FOREVER)
        lasting = [record for record in effects.records if record.round == FOREVER]
        state, erase_before = effects.state, effects.erase_before
        if lasting or state or erase_before is not None or (effects.sends and files.has_waiting):
            with naming_errors(self._path):
                if lasting:
                    write_records(self._db, run, lasting)
                files.commit(state, erase_before)
                if state and not self._has_committed:
                    self._end_other_runs(run)

    def ending(self) -> str | None:
        """Return why the loaded run cannot be taken up again here, or None if it can."""
        with naming_errors(self._path):
            row = self._db.execute("SELECT cause FROM ended WHERE run = ?", [self._run]).fetchone()
        return str(row[0]) if row else None

    def withdraw(self, run: str) -> None:
        """End the run here for good, and erase the shares that are held of it."""
        self.load(run)
        with naming_errors(self._path):
            self._db.execute("REPLACE INTO ended VALUES (?, 'this site has withdrawn')", [run])
            self._db.commit()
        self.load(run)

    def last_old_round(self) -> int | None:
        """The last round that an earlier version may have begun: -1 if none, None if not known."""
        if self._run is None:
            return -1
        with naming_errors(self._path):
            query = "SELECT last_old_round FROM upgraded WHERE run = ?"
            row: tuple[int | None] = self._db.execute(query, [self._run]).fetchone() or (-1,)
        return row[0]

    def set_last_old_round(self, number: int) -> None:
        with naming_errors(self._path):
            self._db.execute("REPLACE INTO upgraded VALUES (?, ?)", [self._run, number])
            self._db.commit()

    def rosters(self) -> list[list[str]]:
        """Return the sets of sites with which this one has made exact sums, in any run."""
        with naming_errors(self._path):
            return [json.loads(names) for (names,) in self._db.execute("SELECT names FROM rosters")]

    def add_roster(self, names: Sequence[str]) -> None:
        with naming_errors(self._path):
            self._db.execute("INSERT OR IGNORE INTO rosters VALUES (?)", [json.dumps(names)])
            self._db.commit()

    def close(self) -> None:
        self._put_away()
        self._db.close()

    def _put_away(self) -> None:
        """Shrink the files of the loaded run, and close them."""
        if files := self._files:
            self._files = None
            # They are sound as they are, and a full disk has been reported where it mattered.
            with closing(files), suppress(OSError, sqlite3.Error):
                files.shrink()

    def _end_other_runs(self, run: str) -> None:
        """Erase the shares of earlier runs once a new one is under way. Their last states stay."""
        db = self._db
        db.execute(
            "INSERT OR IGNORE INTO ended"
            " SELECT DISTINCT run, 'a later run has taken its place' FROM records WHERE run != ?",
            [run],
        )
        erased = db.execute("DELETE FROM records WHERE run != ?", [run]).rowcount
        erased += unlist_rounds_of_other_runs(db, run)
        db.commit()
        if erased:
            empty_log(db)
            destroy_unlisted(db, self._folder)
        self._has_committed = True


def sealed_folder(path: Path) -> Path:
    """Return the folder of the sealed files that belong to the database at this path."""
    return path.with_suffix("")


def inspect_store(path: Path, run: str) -> Contents:
    """Return or raise what `Store.load` would, without writing anything to the store."""
    if not path.exists():
        return Contents([], None)
    # With no log, a reader that takes locks would make one, and could keep a party from starting.
    is_closed = not write_ahead_log(path).exists()
    address = f"{path.absolute().as_uri()}?mode=ro&immutable={is_closed:d}"
    try:
        with naming_errors(path):
            require_header(path)
            with closing(sqlite3.connect(address, timeout=0, uri=True)) as db:
                if not (found := format_of(db, path)):
                    return Contents([], None)
                require_sound(db, path)
                if found < FORMAT:
                    return Contents(*read_rows(db, path, run))
                return _read(db, path, run, RunFiles(db, sealed_folder(path), run))
    except LocalError:
        if not (is_closed and write_ahead_log(path).exists()):
            raise
    return inspect_store(path, run)  # a party has started meanwhile, and written to it


def _read(db: sqlite3.Connection, path: Path, run: str, files: RunFiles) -> Contents:
    lasting, _ = read_rows(db, path, run)
    records, state = files.read()
    return Contents(lasting + records, state)
