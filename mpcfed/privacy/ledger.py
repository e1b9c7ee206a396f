"""What has been spent of a site's privacy, over all its runs. Entries are only ever added.

A ledger that is lost, emptied or restored from an old backup would understate epsilon. So every
entry also goes into a second file, and a ledger that knows less than that file is refused.
"""

import hashlib
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from mpcfed.errors import LocalError
from mpcfed.federation.folder import HISTORY_FOLDER
from mpcfed.federation.resources import database_failure, is_damage

LEDGER_FILE, COPY_FILE = "ledger.sqlite", "charges.sqlite"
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

_Entries = dict[tuple[bytes, int], tuple[str, float, float, int]]  # by the run's id and the round


class Charge(NamedTuple):
    """The cost of some steps of the Gaussian mechanism, each on a Poisson sample."""

    noise: float  # the deviation, over the sensitivity
    rate: float
    steps: int


def run_tag(run: bytes) -> str:
    """Return a short label that tells runs apart without showing the run's id."""
    return hashlib.sha256(b"history " + run).hexdigest()[:8]


class Ledger:
    """A site's charges, with one entry for each round in which it may have dealt.

    Making one reads and checks it. With no folder, as in a simulation, it is kept in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self.path = folder and folder / LEDGER_FILE
        self._uncopied: _Entries = {}  # what the copy still lacks
        self._load()

    def charge(self, run: bytes, number: int, name: str, charge: Charge) -> None:
        """Enter a round, unless it is there already. The entry is on the disk on return."""
        if not self.has(run, number):
            entry = {(run, number): (name, *charge)}
            if self.path:
                _append(self.path, entry)
            self._count(entry)
            self._uncopied |= entry
        if self.path and self._uncopied:
            _append(self.path.with_name(COPY_FILE), self._uncopied)
            self._uncopied = {}

    def refresh(self) -> None:
        """Read and check the file again if it has changed. Call it before each charge."""
        if self.path and sum(n for (n,) in _query(self.path, "count(*)")) != len(self._entries):
            known = self._entries
            self._load()
            if not known.items() <= self._entries.items():
                _append(self.path.with_name(COPY_FILE), known)  # which has been lost with it
                self._load()

    def has(self, run: bytes, number: int) -> bool:
        return (run, number) in self._entries

    def knows(self, tag: str | None) -> bool:
        """Return whether the run with this tag has charges. With None, ask about any run."""
        return any(tag in (None, run_tag(run)) for run, _, _ in self._steps)

    def charges(self, *, of: bytes | None = None, but_for: bytes | None = None) -> list[Charge]:
        """Return the charges of all runs, of one run, or of all but one."""
        return [
            Charge(noise, rate, steps)
            for (run, noise, rate), steps in self._steps.items()
            if of in (None, run) and run != but_for
        ]

    def _load(self) -> None:
        entries: _Entries = {}
        self._uncopied = {}
        if self.path:
            # The copy is written last and read first, so a running peer never puts it ahead.
            history, copy = _rounds_in_history(self.path.parent), self.path.with_name(COPY_FILE)
            copied, entries = _read(copy), _read(self.path)
            if lost := len(copied.items() - entries.items()):
                raise LocalError(
                    f"{self.path} is gone or has gone back: it lacks {lost:,} of the rounds that"
                    f" this site has paid for, so nothing is released. Copy {copy} over it"
                )
            _require_history(self.path, history, entries)
            self._uncopied = {key: entry for key, entry in entries.items() if key not in copied}
        self._entries: _Entries = {}
        self._steps: Counter[tuple[bytes, float, float]] = Counter()
        self._count(entries)

    def _count(self, entries: _Entries) -> None:
        self._entries |= entries
        for (run, _), (_, noise, rate, steps) in entries.items():
            self._steps[run, noise, rate] += steps


def _rounds_in_history(folder: Path) -> dict[Path, int]:
    """Return how often each run's history shows its epsilon rising. Each rise takes an entry.

    A fall takes none: it shows that a tighter accountant has taken over.
    """
    rises = {}
    for path in folder.glob(f"{HISTORY_FOLDER}/*.jsonl"):
        found = re.findall(rb'"epsilon":(\d+(?:\.\d+)?(?:e[-+]?\d+)?),', path.read_bytes())
        rises[path] = sum(before < after for before, after in pairwise([0, *map(float, found)]))
    return rises


def _require_history(ledger: Path, history: dict[Path, int], entries: _Entries) -> None:
    """Refuse a ledger that has fewer rounds than the histories show.

    This catches a ledger that was lost together with its copy, or before it had one.
    """
    rounds = {run_tag(run): count for run, count in Counter(run for run, _ in entries).items()}
    for path, paid in history.items():
        if paid > rounds.get(path.stem.rpartition("-")[2], 0):
            raise LocalError(
                f"{ledger} is gone or has gone back: it lacks rounds that {path} shows this site"
                " to have paid for, so nothing is released. Put back the newest ledger. If there is"
                " none, lower epsilon_cap by the last epsilon in that history, move it away, and"
                " begin a new run"
            )


def _read(path: Path) -> _Entries:
    return {row[:2]: row[2:] for row in _query(path, "*")}


def _query(path: Path, columns: str) -> list[tuple[Any, ...]]:
    if not path.exists():
        return []
    with _connect(path) as (db, is_new):
        return [] if is_new else db.execute(f"SELECT {columns} FROM charges").fetchall()  # noqa: S608


def _append(path: Path, entries: _Entries) -> None:
    with _connect(path) as (db, is_new):
        db.execute("PRAGMA synchronous = EXTRA")
        db.execute("PRAGMA fullfsync = ON")  # for macOS
        if is_new:
            db.executescript(_TABLE)
        with db:
            rows = [(*key, *entry) for key, entry in entries.items()]
            db.executemany("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, ?, ?)", rows)


@contextmanager
def _connect(path: Path) -> Iterator[tuple[sqlite3.Connection, bool]]:
    """Yield the database, and whether it has no table yet."""
    try:
        with closing(sqlite3.connect(path)) as db:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found not in (0, FORMAT):
                raise LocalError(f"{path} has format {found}, which needs a newer mpcfed")
            yield db, found == 0
    except sqlite3.Error as error:
        if not is_damage(error):
            raise LocalError(f"nothing is released: {database_failure(error, path)}") from None
        raise LocalError(
            f"cannot use {path}, so nothing is released: {error}. {LEDGER_FILE} and {COPY_FILE}"
            " hold the same, so a damaged one can be replaced by the other"
        ) from None
