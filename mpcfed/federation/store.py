"""A party's durable state, in SQLite. Its lock also keeps a second process out of the folder."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpcfed.errors import LocalError, MessageError
from mpcfed.protocol.machine import FOREVER, Effects, StoredMessage
from mpcfed.protocol.messages import decode, encode
from mpcfed.protocol.state import State

FORMAT = 1
_TABLES = f"""
BEGIN;
CREATE TABLE records (
    run TEXT, round INTEGER, sender INTEGER, recipient INTEGER, kind TEXT, head BLOB, body BLOB,
    PRIMARY KEY (run, round, sender, recipient, kind)
);
CREATE TABLE states (run TEXT PRIMARY KEY, state BLOB);
CREATE TABLE ended (run TEXT PRIMARY KEY, cause TEXT);
CREATE TABLE rosters (names TEXT PRIMARY KEY);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Store:
    """The records and the state of the named run. With no name, it keeps none of them."""

    def __init__(self, path: Path, run: str | None) -> None:
        self._path, self._run = path, run
        self._has_committed = False
        with self._errors():
            # Closing a file that this process has locked would drop the lock, so only if it is new.
            if not path.exists():
                path.touch(0o600)
            self._db = sqlite3.connect(path, timeout=1, check_same_thread=False)
        try:
            with self._errors():
                self._prepare()
        except LocalError:
            self._db.close()
            raise

    def load(self) -> tuple[list[StoredMessage], State | None]:
        with self._errors():
            query = "SELECT round, sender, recipient, head, body FROM records WHERE run = ?"
            rows = self._db.execute(query, [self._run])
            records = [StoredMessage(*row[:3], decode(*row[3:])) for row in rows]  # type: ignore[call-arg]
            state = self._db.execute(
                "SELECT state FROM states WHERE run = ?", [self._run]
            ).fetchone()
            return records, state and State.from_bytes(state[0])

    def apply(self, effects: Effects) -> None:
        """Durable on return if anything is to be sent; until then, records may wait for company."""
        if self._run is None:
            return
        run, db = self._run, self._db
        with self._errors():
            for number, sender, recipient, message in effects.records:
                row = run, number, sender, recipient, type(message).__name__, *encode(message)
                db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            erased = 0
            if effects.state:
                db.execute("REPLACE INTO states VALUES (?, ?)", (run, effects.state.to_bytes()))
                erased += self._end_other_runs()
            if effects.erase_before is not None:
                query = "DELETE FROM records WHERE run = ? AND round > ? AND round < ?"
                erased += db.execute(query, (run, FOREVER, effects.erase_before)).rowcount
            if (
                effects.sends
                or effects.state
                or erased
                or any(r.round == FOREVER for r in effects.records)
            ):
                db.commit()
            if erased:  # secure_delete has zeroed the pages; their old copies are in the log
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def ending(self) -> str | None:
        """Why this run cannot be taken up again here, if so."""
        with self._errors():
            row = self._db.execute("SELECT cause FROM ended WHERE run = ?", [self._run]).fetchone()
        return str(row[0]) if row else None

    def withdraw(self) -> None:
        with self._errors():
            self._db.execute(
                "REPLACE INTO ended VALUES (?, 'this site has withdrawn')", [self._run]
            )
        self.apply(Effects(erase_before=2**62))
        with self._errors():
            self._db.commit()

    def rosters(self) -> list[list[str]]:
        """The sets of sites with which this one has made exact sums, in any run."""
        with self._errors():
            return [json.loads(names) for (names,) in self._db.execute("SELECT names FROM rosters")]

    def add_roster(self, names: list[str]) -> None:
        with self._errors():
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
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found == 0:
            self._db.executescript(_TABLES)
        elif found != FORMAT:
            raise LocalError(f"{self._path} has format {found}, which needs a newer mpcfed")
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # in case a crash came just before one

    def _end_other_runs(self) -> int:
        """Once a new run is under way, the shares of earlier ones go. Their last states stay."""
        if self._has_committed:
            return 0
        self._has_committed = True
        self._db.execute(
            "INSERT OR IGNORE INTO ended"
            " SELECT DISTINCT run, 'a later run has taken its place' FROM records WHERE run != ?",
            [self._run],
        )
        return self._db.execute("DELETE FROM records WHERE run != ?", [self._run]).rowcount

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, MessageError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise LocalError(
                    f"{self._path} is in use by another mpcfed process; `mpcfed status` shows how"
                    " a running party is doing"
                ) from None
            raise LocalError(
                f"cannot use {self._path}: {error}. If the disk is full, make room and run the same"
                " command again: nothing was sent that is not stored"
            ) from None
