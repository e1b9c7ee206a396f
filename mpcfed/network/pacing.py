"""Fits the size of a link's chunks, and how much is under way at once, to its speed.

A party is heard only when a whole frame has arrived, and a heartbeat or an acknowledgement waits
behind all the chunks that were sent before it. On a slow line, large chunks would thus make a party
that is sending all it can look silent. On a fast line, small chunks would waste processor time.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

CHUNK_BYTES = 1 << 19  # the largest, which is also where CURVE is fastest
SMALLEST_CHUNK_BYTES = 1 << 11
WINDOW = 16  # the most chunks that may be unacknowledged
_SMALLEST_WINDOW_BYTES = 4 * SMALLEST_CHUNK_BYTES


class _TimedBurst(NamedTuple):
    last_chunk: int
    size: int
    start: float


class Pacing:
    """Times one burst of chunks at a time, and sizes later chunks by the speed that it showed.

    The aim is that a full window of chunks is acknowledged within `window_seconds`.
    """

    def __init__(self, window_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._window_seconds, self._clock = window_seconds, clock
        self.reset()

    def reset(self) -> None:
        """Assume that the line is slow, until a burst has shown otherwise."""
        self.chunk_bytes = SMALLEST_CHUNK_BYTES
        self.window_bytes: float = _SMALLEST_WINDOW_BYTES  # no chunk is cut beyond this
        self.burst: _TimedBurst | None = None
        self._last_timing = -math.inf

    @property
    def is_timing_due(self) -> bool:
        """Each timing costs a frame, so a link at full speed is timed only now and then."""
        if self.burst:
            return False
        is_recent = self._clock() < self._last_timing + self._window_seconds / 8
        return self.chunk_bytes < CHUNK_BYTES or not is_recent

    def time_burst(self, last_chunk: int, size: int) -> None:
        """Start the clock for `size` bytes that are sent now, and end with this chunk."""
        self._last_timing = self._clock()
        self.burst = _TimedBurst(last_chunk, size, self._last_timing)

    def note_acknowledged(self, chunks: int) -> None:
        burst = self.burst
        if burst is None or chunks <= burst.last_chunk:
            return
        speed = burst.size / max(self._clock() - burst.start, 1e-6)
        self.window_bytes = max(_SMALLEST_WINDOW_BYTES, speed * self._window_seconds)
        # A throttled line often lets a first burst through at once, so speed alone is not trusted:
        # no chunk is larger than what has already got through.
        fitting = min(self.window_bytes / WINDOW, burst.size, CHUNK_BYTES)
        self.chunk_bytes = max(SMALLEST_CHUNK_BYTES, int(fitting))
        self.burst = None
