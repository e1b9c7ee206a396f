"""The true cause of an SQLite error, whose own words are often only "disk I/O error"."""

import sqlite3
from pathlib import Path

from mpcfed.errors import LocalError
from mpcfed.federation.resources import require_writable, soft_limit

# The statements are fixed, so a plain error means that a table is not as it was written.
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR


def error_code(error: sqlite3.Error) -> int:
    """Without the detail in its upper bits. Text that cannot be decoded comes with no code."""
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)) & 0xFF


def is_damage(error: sqlite3.Error) -> bool:
    return error_code(error) in _DAMAGE and not isinstance(error, sqlite3.ProgrammingError)


def machine_error(error: sqlite3.Error, path: Path) -> LocalError:
    """For an error that is not the fault of the file's content."""
    cause = str(error)
    if error_code(error) == sqlite3.SQLITE_BUSY:
        return LocalError(
            f"{path} is in use by another mpcfed process; `mpcfed status` shows how a running party"
            " is doing"
        )
    if error_code(error) == sqlite3.SQLITE_FULL:
        cause = "the disk is full. Make room, and run the same command again"
    elif path.is_dir():
        cause = "it is a folder"
    else:
        files = [path.parent, path, write_ahead_log(path)]
        try:
            for each in files:
                require_writable(each)
        except LocalError as found:
            return found
        if any(each.is_file() and each.stat().st_size >= soft_limit("FSIZE") for each in files):
            cause = "it has reached the limit on a file's size: see `ulimit -f`"
    return LocalError(f"cannot use {path}: {cause}")


def write_ahead_log(path: Path) -> Path:
    """It exists while the database is open, and after a crash."""
    return path.with_name(f"{path.name}-wal")
