"""Describes this machine, and what a process uses of it. Outside Linux, some figures are 0."""

import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import zmq

from mpcfed.simulation.executor import cores

_PACKAGES = "mpcfed", "numpy", "numba", "cryptography", "pyzmq"


def describe() -> dict[str, Any]:
    processor = re.search(r"^model name\s*: (.*)", _read("/proc/cpuinfo"), re.MULTILINE)
    return {
        "processor": processor[1] if processor else platform.processor() or platform.machine(),
        "cores": cores(),
        "memory_bytes": _figure("/proc/meminfo", "MemTotal") * 1024 or None,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
        "libzmq": zmq.zmq_version(),
    }


def in_words(described: dict[str, Any]) -> str:
    """Return the result of `describe` as two lines of text."""
    memory = f", {described['memory_bytes'] / 1e9:.0f} GB" if described["memory_bytes"] else ""
    versions = ", ".join(f"{name} {described[name]}" for name in ("python", *_PACKAGES, "libzmq"))
    hardware = f"{described['processor']}, {described['cores']} cores{memory}"
    return f"{hardware}, {described['system']}\n{versions}"


def peak_memory() -> int:
    """Return the most bytes that this process has held since `reset_peak_memory`."""
    return _figure("/proc/self/status", "VmHWM") * 1024


def reset_peak_memory() -> None:
    with suppress(OSError), Path("/proc/self/clear_refs").open("r+b", buffering=0) as file:
        file.write(b"5")


def written_bytes() -> int:
    """Count the bytes that this process has written to a disk."""
    return _figure("/proc/self/io", "write_bytes")


def _figure(path: str, name: str) -> int:
    """Return the number that follows a name in a file under /proc, or 0 if there is none."""
    found = re.search(rf"^{name}:\s*(\d+)", _read(path), re.MULTILINE)
    return int(found[1]) if found else 0


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
