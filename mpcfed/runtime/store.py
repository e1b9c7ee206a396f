"""A party's durable state, in SQLite. Its lock also keeps a second process out of the folder."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from mpcfed.errors import LocalError, MessageError
from mpcfed.federation.folder import JOURNAL_FILE
from mpcfed.federation.resources import (
    database_failure,
    in_words,
    is_damage,
    write_ahead_log,
)
from mpcfed.protocol.machine import FOREVER, Effects, StoredMessage
from mpcfed.protocol.messages import decode, encode
from mpcfed.protocol.state import State

FORMAT = 2
_SMALLEST_PAGE = 512
_TABLES = f"""
BEGIN;
CREATE TABLE records (
    run TEXT, round INTEGER, sender INTEGER, recipient INTEGER, kind TEXT, head BLOB, body BLOB,
    checksum INTEGER,
    PRIMARY KEY (run, round, sender, recipient, kind)
);
CREATE TABLE states (run TEXT PRIMARY KEY, state BLOB, checksum INTEGER);
CREATE TABLE ended (run TEXT PRIMARY KEY, cause TEXT);
CREATE TABLE rosters (names TEXT PRIMARY KEY);
CREATE TABLE upgraded (run TEXT PRIMARY KEY, last_old_round INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# SQLite notices damage to its own structure, but not to what is stored in it: hence the checksums.
# A run that format 1 has stored may have been stopped in a round that adds up limbs.
_UPGRADE = """
BEGIN;
ALTER TABLE records ADD COLUMN checksum INTEGER;
ALTER TABLE states ADD COLUMN checksum INTEGER;
CREATE TABLE upgraded (run TEXT PRIMARY KEY, last_old_round INTEGER);
INSERT INTO upgraded SELECT DISTINCT run, NULL FROM records;
PRAGMA user_version = 2;
COMMIT;
"""


class Contents(NamedTuple):
    """What is stored of one run."""

    records: list[StoredMessage]
    state: State | None  # None until its first round has ended


class Store:
    """Keeps the records and the state of whichever run was last loaded."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._run: str | None = None
        self._has_committed = False
        is_new = not path.exists()
        with _errors(path):
            # Only a new file is touched, since closing a locked one would drop this process's lock.
            if is_new:
                path.touch(0o600)
            else:
                _require_header(path)
            self._db = sqlite3.connect(path, timeout=1, check_same_thread=False)
        try:
            with _errors(path):
                self._prepare()
        except LocalError:
            self._db.close()
            if is_new and not path.stat().st_size:  # it would be taken for one that was emptied
                path.unlink()
            raise

    def load(self, run: str | None) -> Contents:
        """Return what is stored of a run, and keep what follows under its name, if it has one."""
        self._run, self._has_committed = run, False
        with _errors(self._path):
            found = _read(self._db, self._path, run)
            if run is not None and _format(self._db, self._path) == 1:
                self._db.executescript(_UPGRADE)
            return found

    def apply(self, effects: Effects) -> None:
        """Store the effects' records and state, and erase the records that they have done with.

        Records that no message depends on yet are committed with the next that one does.
        """
        if self._run is None:
            return
        run, db = self._run, self._db
        with _errors(self._path):
            for number, sender, recipient, message in effects.records:
                head, body = encode(message)
                key = run, number, sender, recipient, type(message).__name__
                row = *key, head, body, zlib.crc32(body, zlib.crc32(head))
                db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            erased = 0
            if effects.state:
                state = effects.state.to_bytes()
                db.execute("REPLACE INTO states VALUES (?, ?, ?)", (run, state, zlib.crc32(state)))
                erased += self._end_other_runs()
            if effects.erase_before is not None:
                query = "DELETE FROM records WHERE run = ? AND round > ? AND round < ?"
                erased += db.execute(query, (run, FOREVER, effects.erase_before)).rowcount
            must_last = any(record.round == FOREVER for record in effects.records)
            if effects.sends or effects.state or erased or must_last:
                db.commit()
            if erased:  # secure_delete has zeroed the pages; their old copies are in the log
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def ending(self) -> str | None:
        """Return why the loaded run cannot be taken up again here, or None if it can."""
        with _errors(self._path):
            row = self._db.execute("SELECT cause FROM ended WHERE run = ?", [self._run]).fetchone()
        return str(row[0]) if row else None

    def withdraw(self, run: str) -> None:
        """End the run here for good, and erase the shares that are held of it."""
        self.load(run)
        with _errors(self._path):
            self._db.execute("REPLACE INTO ended VALUES (?, 'this site has withdrawn')", [run])
            self.apply(Effects(erase_before=2**62))
            self._db.commit()

    def last_old_round(self) -> int | None:
        """The last round that the first release may have begun: -1 if none, None if not known."""
        if self._run is None:
            return -1
        with _errors(self._path):
            query = "SELECT last_old_round FROM upgraded WHERE run = ?"
            row: tuple[int | None] = self._db.execute(query, [self._run]).fetchone() or (-1,)
        return row[0]

    def set_last_old_round(self, number: int) -> None:
        with _errors(self._path):
            self._db.execute("REPLACE INTO upgraded VALUES (?, ?)", [self._run, number])
            self._db.commit()

    def rosters(self) -> list[list[str]]:
        """Return the sets of sites with which this one has made exact sums, in any run."""
        with _errors(self._path):
            return [json.loads(names) for (names,) in self._db.execute("SELECT names FROM rosters")]

    def add_roster(self, names: Sequence[str]) -> None:
        with _errors(self._path):
            self._db.execute("INSERT OR IGNORE INTO rosters VALUES (?)", [json.dumps(names)])
            self._db.commit()

    def close(self) -> None:
        self._db.close()

    def _prepare(self) -> None:
        for pragma in (
            "page_size=16384",  # a third less work for large shares; it applies only to a new file
            "locking_mode=EXCLUSIVE",
            "journal_mode=WAL",
            "synchronous=FULL",
            "fullfsync=ON",  # on macOS, a plain fsync leaves the data in the drive's cache
            "secure_delete=ON",
        ):
            self._db.execute(f"PRAGMA {pragma}")
        if _format(self._db, self._path) == 0:
            self._db.executescript(_TABLES)
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # in case a crash came just before one

    def _end_other_runs(self) -> int:
        """Erase the shares of earlier runs once a new one is under way, and return how many.

        Their last states stay.
        """
        if self._has_committed:
            return 0
        self._has_committed = True
        self._db.execute(
            "INSERT OR IGNORE INTO ended"
            " SELECT DISTINCT run, 'a later run has taken its place' FROM records WHERE run != ?",
            [self._run],
        )
        return self._db.execute("DELETE FROM records WHERE run != ?", [self._run]).rowcount


def inspect_store(path: Path, run: str) -> Contents:
    """Return or raise what `Store.load` would, without writing anything to the store."""
    if not path.exists():
        return Contents([], None)
    # With no log, a reader that takes locks would make one, and could keep a party from starting.
    is_closed = not write_ahead_log(path).exists()
    address = f"{path.absolute().as_uri()}?mode=ro&immutable={is_closed:d}"
    try:
        with _errors(path):
            _require_header(path)
            with closing(sqlite3.connect(address, timeout=0, uri=True)) as db:
                return _read(db, path, run) if _format(db, path) else Contents([], None)
    except LocalError:
        if not (is_closed and write_ahead_log(path).exists()):
            raise
    return inspect_store(path, run)  # a party has started meanwhile, and written to it


def _require_header(path: Path) -> None:
    """Refuse a store that was emptied, which SQLite would take for a new one.

    A journal is only ever begun beside a store, so it shows that there has been one.
    """
    journal = path.with_name(JOURNAL_FILE)
    if path.stat().st_size < _SMALLEST_PAGE and journal.exists() and journal.stat().st_size:
        raise _damaged(path)


def _format(db: sqlite3.Connection, path: Path) -> int:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise LocalError(f"{path} has format {found}, which needs a newer mpcfed")
    return int(found)


def _read(db: sqlite3.Connection, path: Path, run: str | None) -> Contents:
    (page_size,) = db.execute("PRAGMA page_size").fetchone()
    log = write_ahead_log(path)  # it may hold a page that a full disk kept from being copied whole
    is_cut = path.stat().st_size % page_size and not (log.exists() and log.stat().st_size)
    if is_cut or db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise _damaged(path)
    record_rows = db.execute("SELECT * FROM records WHERE run = ?", [run]).fetchall()
    state_rows = db.execute("SELECT * FROM states WHERE run = ?", [run]).fetchall()
    records, state = [], None
    try:
        for _, number, sender, recipient, _, head, body, *checksum in record_rows:
            _require_checksum(checksum, zlib.crc32(body, zlib.crc32(head)))
            records.append(StoredMessage(number, sender, recipient, decode(head, body)))
        for _, content, *checksum in state_rows:
            _require_checksum(checksum, zlib.crc32(content))
            state = State.from_bytes(content)
    except MessageError, ValueError, TypeError:
        raise _damaged(path) from None
    return Contents(records, state)


def _require_checksum(stored: list[int | None], found: int) -> None:
    """Compare a row's checksum, unless format 1 wrote the row and so gave it none."""
    if stored not in ([], [None], [found]):
        raise ValueError("the checksum differs")


def _damaged(path: Path) -> LocalError:
    return LocalError(
        f"{path} is damaged: it has been cut short or overwritten, so its run cannot go on in this"
        " folder. Delete the file, and start a new run"
    )


@contextmanager
def _errors(path: Path) -> Iterator[None]:
    """Turn any error of SQLite or of the system into a LocalError that names the cause."""
    try:
        yield
    except sqlite3.Error as error:
        raise (_damaged(path) if is_damage(error) else database_failure(error, path)) from None
    except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes
        raise _damaged(path) from None
    except OSError as error:
        raise LocalError(f"cannot use {path}: {in_words(error)}") from None
