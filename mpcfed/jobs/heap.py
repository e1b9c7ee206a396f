"""Returns freed memory to the system, after a long call of the library or a served node's job.

glibc keeps freed blocks of up to 32 MB for the thread that made them. That would add a few times
the model to a site's memory, and make a node that stays up grow from job to job.
"""

import ctypes
import sys

_LONG = 1 << 22  # values, from which that is worth the time to fetch the pages again
_M_ARENA_MAX = -8  # from glibc's malloc.h


def give_back_memory(values: int = _LONG) -> None:
    """Do so, unless it follows a call with only few values."""
    if values >= _LONG:
        _call_glibc("malloc_trim", ctypes.c_size_t(0))


def use_one_heap() -> None:
    """Have new threads share the main heap, since glibc gives back the end of no other."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def _call_glibc(name: str, *arguments: object) -> None:
    """Call the function if this system's C library has it."""
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
