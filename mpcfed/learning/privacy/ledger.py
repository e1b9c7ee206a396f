"""What has been spent of a site's privacy, over all its runs. Entries are only ever added."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mpcfed.errors import LocalError
from mpcfed.learning.privacy.settings import Charge

LEDGER_FILE = "ledger.sqlite"
FORMAT = 1
_TABLE = f"""
BEGIN;
CREATE TABLE charges (
    run BLOB, round INTEGER, name TEXT, noise REAL, rate REAL, steps INTEGER,
    PRIMARY KEY (run, round)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Ledger:
    """One entry for each round in which the site may have dealt. It deals once a round at most."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER_FILE

    def charge(self, run: bytes, number: int, name: str, charge: Charge) -> None:
        """Durable on return."""
        with self._open() as db, db:
            db.execute(
                "INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, ?, ?)",
                (run, number, name, *charge),
            )

    def has(self, run: bytes, number: int) -> bool:
        return bool(self._query("SELECT 1 FROM charges WHERE run = ? AND round = ?", run, number))

    def charges_of_run(self, run: bytes) -> list[Charge]:
        query = "SELECT noise, rate, SUM(steps) FROM charges WHERE run = ? GROUP BY noise, rate"
        return [Charge(*row) for row in self._query(query, run)]

    def charges(self, but_for: str = "") -> list[Charge]:
        """Those of all runs, or of all but the one with this name."""
        query = "SELECT noise, rate, SUM(steps) FROM charges WHERE name != ? GROUP BY noise, rate"
        return [Charge(*row) for row in self._query(query, but_for)]

    def _query(self, query: str, *values: object) -> list[sqlite3.Row]:
        if not self._path.exists():
            return []
        with self._open() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path)) as db:
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute("PRAGMA fullfsync = ON")  # for macOS
                (found,) = db.execute("PRAGMA user_version").fetchone()
                if found == 0:
                    db.executescript(_TABLE)
                elif found != FORMAT:
                    raise LocalError(f"{self._path} has format {found}, which needs a newer mpcfed")
                yield db
        except sqlite3.Error as error:
            raise LocalError(f"cannot use {self._path}, so nothing is sent: {error}") from None
