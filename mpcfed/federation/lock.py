"""The lock by which commands know that `mpcfed serve` is running on a folder.

It is SQLite's lock on an empty database, which works on every system and ends with its process.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mpcfed.federation.resources import database_failure

LOCK_FILE = "serve.lock"


@contextmanager
def serving(folder: Path) -> Iterator[None]:
    path = folder / LOCK_FILE
    try:
        lock = sqlite3.connect(path, timeout=1, isolation_level=None)
    except sqlite3.Error as error:
        raise database_failure(error, path) from None
    with closing(lock):
        try:
            lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            raise database_failure(error, path) from None
        yield


def is_served(folder: Path) -> bool:
    address = f"{(folder / LOCK_FILE).absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, timeout=0, uri=True)) as probe:
            probe.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
