"""What this machine has to offer a party, and words for what it has run short of."""

import errno
import math
import os
import re
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mpcfed.errors import Error, LocalError

_NO_ROOM = errno.ENOSPC, errno.EDQUOT
# An address is missing for a while after a boot, and a port is busy until its user has ended.
_PASSING = *_NO_ROOM, errno.EADDRINUSE, errno.EADDRNOTAVAIL, errno.ENODEV, errno.ENFILE
_PASSING_IN_SQLITE = "SQLITE_BUSY", "SQLITE_FULL"
_OUT_OF_MEMORY = "allocate memory|out of memory|start new thread|failed to map segment"
_PROBE_BYTES = 1 << 16


def soft_limit(name: str) -> float:
    """One of this process's limits, such as NOFILE. Windows has none."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
    return math.inf if soft == resource.RLIM_INFINITY else soft


def allow_many_files() -> float:
    """Raise the limit on open files, often 1,024, which 100 sites would pass. Returns it."""
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # macOS allows less than it tells
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft_limit("NOFILE")


def files_for_links(sites: int, *, coordinator: bool = False) -> int:
    """Rounded up from measurements. A site needs the most when its links are relayed."""
    return 32 + (2 if coordinator else 6) * sites


def require_open_files(more: int) -> None:
    """Checked in advance, since ZeroMQ aborts the process or waits in silence when it runs out."""
    limit, needed = allow_many_files(), more
    with suppress(OSError):  # not every system lists them
        needed += len(list(Path("/dev/fd").iterdir()))
    if limit < needed:
        raise LocalError(
            f"this needs about {needed:,} open files in one process, and the limit is {limit:,}:"
            " raise it with `ulimit -n`, or LimitNOFILE under systemd"
        )


def free_memory() -> float:
    """In bytes, or a container's limit if that is lower. Outside Linux it is taken as infinite."""
    found = [math.inf]
    with suppress(OSError):
        kilobytes = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
        found += [1024 * int(each) for each in kilobytes]
    with suppress(OSError, ValueError):  # with no limit it holds the word "max"
        found.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(found)


def require_writable(path: Path) -> None:
    """Try a folder with a file that has no name, or ask about a file. Neither is changed."""
    try:
        if path.is_dir():
            with tempfile.TemporaryFile(dir=path) as probe:
                probe.write(bytes(_PROBE_BYTES))
        elif path.exists() and not os.access(path, os.R_OK | os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise LocalError(f"cannot write to {path}: {in_words(error)}") from None


def in_words(error: OSError) -> str:
    """The system's own words for an error, and what to do about it."""
    if error.errno in _NO_ROOM:
        return f"{error.strerror}. The disk is full: make room, and run the same command again"
    advice: dict[int | None, str] = {
        errno.EACCES: ". It is read-only or closed to this user: see its owner and permissions",
        errno.EFBIG: ". It would pass the limit on a file's size: see `ulimit -f`",
        errno.EMFILE: ". Raise the limit with `ulimit -n`",
    }
    return (error.strerror or str(error)) + advice.get(error.errno, "")


def shortage(error: BaseException) -> str | None:
    """What the machine ran short of, if that lies behind an error of any library."""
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
    """Whether the same command could succeed later, with no file or setting changed."""
    return isinstance(error, LocalError | OSError) and any(
        isinstance(cause, socket.gaierror)
        or getattr(cause, "errno", None) in _PASSING
        or getattr(cause, "sqlite_errorname", None) in _PASSING_IN_SQLITE
        for cause in _causes(error)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that were being handled when it arose, even if `from None` hid them."""
    while error is not None:
        yield error
        error = error.__context__
