"""The store's SQLite database: its tables, its lock, and how damage to it is found and named."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mpcfed.errors import LocalError, MessageError
from mpcfed.federation.folder import JOURNAL_FILE
from mpcfed.federation.resources import database_failure, in_words, is_damage, write_ahead_log
from mpcfed.protocol.machine import StoredMessage
from mpcfed.protocol.messages import decode, encode
from mpcfed.protocol.state import State

FORMAT = 3
_SMALLEST_PAGE = 512
FILES_TABLE = "CREATE TABLE files (name TEXT PRIMARY KEY, run TEXT, kind TEXT, secret BLOB);"
# `records` has those that belong to no round. Formats 1 and 2 kept all there, and had `states`.
_TABLES = f"""
BEGIN;
CREATE TABLE records (
    run TEXT, round INTEGER, sender INTEGER, recipient INTEGER, kind TEXT, head BLOB, body BLOB,
    checksum INTEGER,
    PRIMARY KEY (run, round, sender, recipient, kind)
);
{FILES_TABLE}
CREATE TABLE ended (run TEXT PRIMARY KEY, cause TEXT);
CREATE TABLE rosters (names TEXT PRIMARY KEY);
CREATE TABLE upgraded (run TEXT PRIMARY KEY, last_old_round INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def open_database(path: Path) -> sqlite3.Connection:
    """Open or make the database, and hold its lock until it is closed."""
    is_new = not path.exists()
    with naming_errors(path):
        # Only a new file is touched, since closing a locked one would drop this process's lock.
        if is_new:
            path.touch(0o600)
        else:
            require_header(path)
        db = sqlite3.connect(path, timeout=1, check_same_thread=False)
    try:
        with naming_errors(path):
            for pragma in (
                "locking_mode=EXCLUSIVE",
                "journal_mode=WAL",
                "synchronous=FULL",
                "fullfsync=ON",  # on macOS, a plain fsync leaves the data in the drive's cache
                "secure_delete=ON",
                "wal_autocheckpoint=64",  # pages
            ):
                db.execute(f"PRAGMA {pragma}")
            if format_of(db, path) == 0:
                db.executescript(_TABLES)
            empty_log(db)  # in case a crash came just before it
    except LocalError:
        db.close()
        if is_new and not path.stat().st_size:  # it would be taken for one that was emptied
            path.unlink()
        raise
    return db


def empty_log(db: sqlite3.Connection) -> None:
    """Drop the old copies of pages, which the log still has after SQLite has zeroed the pages."""
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def require_header(path: Path) -> None:
    """Refuse a store that was emptied, which SQLite would take for a new one.

    A journal is only ever begun beside a store, so it shows that there has been one.
    """
    journal = path.with_name(JOURNAL_FILE)
    if path.stat().st_size < _SMALLEST_PAGE and journal.exists() and journal.stat().st_size:
        raise _damaged(path)


def format_of(db: sqlite3.Connection, path: Path) -> int:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise LocalError(f"{path} has format {found}, which needs a newer mpcfed")
    return int(found)


def require_sound(db: sqlite3.Connection, path: Path) -> None:
    (page_size,) = db.execute("PRAGMA page_size").fetchone()
    log = write_ahead_log(path)  # it may hold a page that a full disk kept from being copied whole
    is_cut = path.stat().st_size % page_size and not (log.exists() and log.stat().st_size)
    if is_cut or db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise _damaged(path)


def write_records(db: sqlite3.Connection, run: str, records: Iterable[StoredMessage]) -> None:
    """SQLite notices damage to its own structure, but not to what it stores: hence the checksum."""
    for number, sender, recipient, message in records:
        head, body = encode(message)
        key = run, number, sender, recipient, type(message).__name__
        row = *key, head, body, zlib.crc32(body, zlib.crc32(head))
        db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    db.commit()


def read_rows(
    db: sqlite3.Connection, path: Path, run: str | None
) -> tuple[list[StoredMessage], State | None]:
    """Return the records that the database itself has of a run, and in old formats its state."""
    record_rows = db.execute("SELECT * FROM records WHERE run = ?", [run]).fetchall()
    state_rows = []
    if format_of(db, path) < FORMAT:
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
    return records, state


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
def naming_errors(path: Path) -> Iterator[None]:
    """Turn any error of SQLite or of the system into a LocalError that names the cause."""
    try:
        yield
    except sqlite3.Error as error:
        raise (_damaged(path) if is_damage(error) else database_failure(error, path)) from None
    except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes
        raise _damaged(path) from None
    except OSError as error:
        raise LocalError(f"cannot use {error.filename or path}: {in_words(error)}") from None
