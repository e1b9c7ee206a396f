"""Refuses a case that this machine cannot hold, before it has started any process."""

from collections.abc import Iterable

from mpcfed.errors import InputError
from mpcfed.tools.bench import machine
from mpcfed.tools.bench.case import Case
from mpcfed.tools.bench.work import count_work
from mpcfed.tools.executor import allow_many_files

# Rounded up from measurements. Forked sites share their libraries, which are left out.
_PROCESS_BYTES, _LINK_BYTES = 30e6, 200e3
_VECTOR_COPIES, _TRAFFIC_COPIES = 3, 3
_FILES_PER_LINK, _OTHER_FILES = 10, 64


def memory_needed(case: Case) -> float:
    """By one site."""
    vectors = _VECTOR_COPIES * case.size * case.element_bytes
    traffic = (_TRAFFIC_COPIES + case.relay + case.storage) * count_work(case).payload
    return _PROCESS_BYTES + _LINK_BYTES * case.peers + vectors + traffic


def require_room(cases: Iterable[Case], *, all_sites: bool = True) -> None:
    """For all of a case's sites, or for just one."""
    memory, files = machine.free_memory(), allow_many_files()
    for case in cases:
        needed = memory_needed(case) * (case.peers if all_sites else 1)
        if 0 < memory < needed:
            raise InputError(
                f"{case} needs about {needed / 1e9:,.1f} GB of memory, and {memory / 1e9:,.1f} GB"
                " are free. Leave it out: `mpcfed estimate` predicts it"
            )
        needed = _OTHER_FILES + _FILES_PER_LINK * case.peers
        if files < needed:
            raise InputError(
                f"{case} needs about {needed:,} open files in a process, and the limit is"
                f" {files:,}: raise it (ulimit -Hn)"
            )
