"""Brings a store of an earlier format up to date. A crash at any point loses nothing."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mpcfed.protocol.machine import FOREVER
from mpcfed.runtime.database import FILES_TABLE, FORMAT, empty_log, format_of, read_rows
from mpcfed.runtime.run_files import RunFiles

_TO_FORMAT_2 = """
BEGIN;
ALTER TABLE records ADD COLUMN checksum INTEGER;
ALTER TABLE states ADD COLUMN checksum INTEGER;
CREATE TABLE upgraded (run TEXT PRIMARY KEY, last_old_round INTEGER);
PRAGMA user_version = 2;
COMMIT;
"""
# A run may have been stopped in a round that this version would not begin (jobs/old_rounds.py).
_TO_FORMAT_3 = """
BEGIN;
REPLACE INTO upgraded SELECT DISTINCT run, NULL FROM records;
DELETE FROM records WHERE round >= 0;
DROP TABLE states;
PRAGMA user_version = 3;
COMMIT;
"""


def upgrade(db: sqlite3.Connection, path: Path, folder: Path) -> None:
    """Move all runs' states and shares out of the database, into sealed files in the folder."""
    if format_of(db, path) == FORMAT:
        return
    if format_of(db, path) == 1:
        db.executescript(_TO_FORMAT_2)
    db.executescript(f"DROP TABLE IF EXISTS files; {FILES_TABLE}")  # of an interrupted upgrade
    for (run,) in db.execute("SELECT run FROM records UNION SELECT run FROM states").fetchall():
        records, state = read_rows(db, path, run)
        with closing(RunFiles(db, folder, run)) as files:
            files.add(record for record in records if record.round > FOREVER)
            files.commit(state)
            files.shrink()
    db.executescript(_TO_FORMAT_3)
    db.execute("VACUUM")
    empty_log(db)
