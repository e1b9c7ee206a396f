"""Checks what this machine can offer a party, and says in words what it has run short of."""

import errno
import math
import os
import re
import socket
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mpcfed.errors import Error, LocalError
from mpcfed.protocol.parameters import Parameters

_NO_ROOM = errno.ENOSPC, errno.EDQUOT
# An address is missing for a while after a boot, and a port is busy until its user has ended.
_PASSING = *_NO_ROOM, errno.EADDRINUSE, errno.EADDRNOTAVAIL, errno.ENODEV, errno.ENFILE
_PASSING_IN_SQLITE = "SQLITE_BUSY", "SQLITE_FULL"
_OUT_OF_MEMORY = "allocate memory|out of memory|start new thread|failed to map segment"
_PROBE_BYTES = 1 << 16


# The statements are fixed, so a plain error means that a table is not as it was written.
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR


def soft_limit(name: str) -> float:
    """Return one of this process's limits, such as NOFILE. On Windows it is infinite."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
    return math.inf if soft == resource.RLIM_INFINITY else soft


def allow_many_files() -> float:
    """Raise the limit on open files, and return it. 100 sites would pass the usual 1,024."""
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # macOS allows less than it tells
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft_limit("NOFILE")


def files_for_links(sites: int, *, coordinator: bool = False) -> int:
    """Return how many open files a party's links need, rounded up from measurements.

    A site needs the most when its links are relayed.
    """
    return 32 + (2 if coordinator else 6) * sites


def files_for_party(parameters: Parameters, party: int) -> int:
    """Return how many open files this party's links need. Only those among holders are relayed."""
    holders, is_coordinator = len(parameters.holders), party == parameters.coordinator
    others = max(0, len(parameters.linked(party)) - holders)
    return files_for_links(holders, coordinator=is_coordinator) + 2 * others


def require_open_files(more: int) -> None:
    """Check that this process can open that many more files.

    This is done in advance, since ZeroMQ aborts the process or waits in silence when it runs out.
    """
    limit, needed = allow_many_files(), more
    with suppress(OSError):  # not every system lists them
        needed += len(list(Path("/dev/fd").iterdir()))
    if limit < needed:
        raise LocalError(
            f"this needs about {needed:,} open files in one process, and the limit is {limit:,}:"
            " raise it with `ulimit -n`, or LimitNOFILE under systemd"
        )


def free_memory() -> float:
    """Return the free bytes, or a container's limit if lower. Outside Linux, return infinity."""
    found = [math.inf]
    with suppress(OSError):
        kilobytes = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
        found += [1024 * int(each) for each in kilobytes]
    with suppress(OSError, ValueError):  # with no limit it holds the word "max"
        found.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(found)


def require_writable(path: Path) -> None:
    """Check that a folder or a file can be written to, without changing it."""
    try:
        if path.is_dir():
            with tempfile.TemporaryFile(dir=path) as probe:
                probe.write(bytes(_PROBE_BYTES))
        elif path.exists() and not os.access(path, os.R_OK | os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise LocalError(f"cannot write to {path}: {in_words(error)}") from None


def in_words(error: OSError) -> str:
    """Return the system's own words for an error, and what to do about it."""
    if error.errno in _NO_ROOM:
        return f"{error.strerror}. The disk is full: make room, and run the same command again"
    advice: dict[int | None, str] = {
        errno.EACCES: ". It is read-only or closed to this user: see its owner and permissions",
        errno.EFBIG: ". It would pass the limit on a file's size: see `ulimit -f`",
        errno.EMFILE: ". Raise the limit with `ulimit -n`",
    }
    return (error.strerror or str(error)) + advice.get(error.errno, "")


def shortage(error: BaseException) -> str | None:
    """Return what the machine ran short of, if a shortage lies behind a library's error."""
    if isinstance(error, Error):  # it names its own cause
        return None
    for cause in _causes(error):
        # torch, Python's threads and the loader of libraries tell it only in words.
        text = str(cause)
        if isinstance(cause, MemoryError) or re.search(_OUT_OF_MEMORY, text):
            return "this machine has too little memory for the job"
        if os.strerror(errno.EMFILE) in text:
            return "too many files are open: raise the limit (ulimit -n)"
    return None


def may_pass(error: BaseException) -> bool:
    """Return whether the same command could succeed later, with no file or setting changed."""
    return isinstance(error, LocalError | OSError) and any(
        isinstance(cause, socket.gaierror)
        or getattr(cause, "errno", None) in _PASSING
        or getattr(cause, "sqlite_errorname", None) in _PASSING_IN_SQLITE
        for cause in _causes(error)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and those that were being handled when it arose, even if they are hidden."""
    while error is not None:
        yield error
        error = error.__context__


def _sqlite_code(error: sqlite3.Error) -> int:
    """Return SQLite's main code for an error. Text that cannot be decoded comes with none."""
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)) & 0xFF


def is_damage(error: sqlite3.Error) -> bool:
    """Return whether an SQLite error means that the file's content is damaged."""
    return _sqlite_code(error) in _DAMAGE and not isinstance(error, sqlite3.ProgrammingError)


def database_failure(error: sqlite3.Error, path: Path) -> LocalError:
    """Return an error with the machine's true fault, where SQLite says only "disk I/O error"."""
    cause = str(error)
    if _sqlite_code(error) == sqlite3.SQLITE_BUSY:
        return LocalError(
            f"{path} is in use by another mpcfed process; `mpcfed status` shows how a running party"
            " is doing"
        )
    if _sqlite_code(error) == sqlite3.SQLITE_FULL:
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
    """Return the path of a database's log, which exists while it is open and after a crash."""
    return path.with_name(f"{path.name}-wal")
