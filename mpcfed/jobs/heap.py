"""Returns the memory of a call's freed shares to the system, for the caller's training to use.

glibc keeps freed blocks of up to 32 MB for the thread that made them, which would add a few times
the model to a site's memory.
"""

import ctypes
import sys

_LONG = 1 << 22  # values, from which that is worth the time to fetch the pages again


def give_back_memory(values: int) -> None:
    """Do so if a call has this many values, and the C library can."""
    if values >= _LONG and sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)(ctypes.c_size_t(0))
