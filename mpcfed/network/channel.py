"""Whole messages, in order and once each, between two parties. It does no I/O.

A ZeroMQ connection loses frames silently when it reconnects. So messages are cut into numbered
chunks, which are kept until acknowledged and sent again from the first that went missing. The
numbers belong to a pair of random session ids, which changes when either end starts afresh.

A message is cut only as the window has room for it, so that its chunks fit the line's present speed
(see `pacing`), and so that the tunnels of the relay and the party's own messages can take turns.

A frame is a chunk of the body, then in a first chunk the message's head, then a trailer. With the
body in front, its vector is aligned and is used where it lies.
"""

import hashlib
import math
import os
import struct
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpcfed.errors import MessageError
from mpcfed.network.pacing import CHUNK_BYTES, WINDOW, Pacing
from mpcfed.protocol.messages import MAX_BODY_BYTES, MAX_HEAD_BYTES, Body

VERSION = 2  # it goes up whenever parties can no longer work with those of the version before

DATA, FIRST, RELAYED, ANSWER = 1, 2, 4, 8
_NOBODY = bytes(8)
_LAYOUT = struct.Struct("<BB8s8s8sQQQQIHB")
TRAILER_BYTES = _LAYOUT.size
MAX_FRAME_BYTES = CHUNK_BYTES + MAX_HEAD_BYTES + TRAILER_BYTES


class Trailer(NamedTuple):
    flags: int
    rank: int  # of the connection that it travels on; the lowest is preferred
    direction: bytes  # a digest of the sender's and the recipient's names
    session: bytes
    echo: bytes  # the recipient's session, as the sender knows it
    number: int  # of this chunk, or without DATA of the next
    ack: int
    attempt: int  # goes up each time that the sender goes back
    failed_attempt: int  # the recipient's latest attempt in which the sender saw a gap
    size: int  # of the whole body
    head_size: int
    version: int


# Plain tuples, since there is one of each for every message.
Chunk = tuple[int, bytes, int, Body]  # flags, head, size of the whole body, data
Delivery = tuple[bool, bytes, Body]  # whether it is relayed, head, body
_Waiting = tuple[bytes, Body, int]  # head, body, how much of the body has been cut off
Transmit = Callable[[bytes], None]
_BEAT: Chunk = 0, b"", 0, b""
_QUESTION: Chunk = ANSWER, b"", 0, b""


class Channel:
    """One end of the ordered stream of messages between two parties."""

    # All of these start afresh with each session.
    is_open: bool
    queued_bytes: int
    acked: int  # how many chunks the other end has taken
    _window: deque[Chunk]  # the chunks that have been cut and not yet acknowledged
    _window_bytes: int
    _lanes: dict[bytes, deque[_Waiting]]  # what is still to be cut, with the next lane first
    _next: int  # the chunk to transmit next
    _attempt: int
    _expected: int  # the chunk to receive next
    _expected_at_ack: int  # what that was when the other end last kept up
    _answered: int  # the last acknowledgement given
    _failed_attempt: int
    _partial: Delivery | None

    def __init__(self, own_name: str, other_name: str, pacing: Pacing | None = None) -> None:
        self._pacing = pacing or Pacing(math.inf)
        self._outward = hashlib.sha256(f"{own_name}\0{other_name}".encode()).digest()[:8]
        self._inward = hashlib.sha256(f"{other_name}\0{own_name}".encode()).digest()[:8]
        self._retired: deque[bytes] = deque(maxlen=8)
        self.reset()

    @property
    def is_flushed(self) -> bool:
        return not (self._window or self._lanes)

    @property
    def chunks_moved(self) -> int:
        """A count that rises while chunks arrive, in either direction.

        An acknowledgement may wait behind the other end's own chunks, but only behind a window of
        them. Further ones do not count, or an end that never acknowledges could pile up the queue.
        """
        return self.acked + min(self._expected, self._expected_at_ack + 2 * WINDOW)

    @property
    def is_transferring(self) -> bool:
        """Whether more than a chunk is on its way, in either direction."""
        return self._partial is not None or self.queued_bytes > self._pacing.chunk_bytes

    @property
    def has_output(self) -> bool:
        return self._owes_answer or bool(self._lanes) or self._next < self.acked + len(self._window)

    def reset(self) -> None:
        """Forget the other end and all that was queued for it."""
        self.session = os.urandom(8)
        self._begin(_NOBODY)

    def queue(self, head: bytes, body: Body, *, tunnel_to: bytes = b"") -> None:
        """Add a message. One for the relay names the site at the far end of its tunnel.

        The messages of each tunnel stay in order, and so do the party's own.
        """
        size, pacing = len(body), self._pacing
        self.queued_bytes += size
        fits = size <= pacing.chunk_bytes and self._window_bytes + size < pacing.window_bytes
        if fits and len(self._window) < WINDOW and not (tunnel_to or self._lanes):
            self._window.append((DATA | FIRST, head, size, body))  # as most messages do
            self._window_bytes += size
            return
        if tunnel_to not in self._lanes:
            self._lanes[tunnel_to] = deque()
        self._lanes[tunnel_to].append((head, body, 0))

    def flush(
        self, rank: int, transmit: Transmit, *, beat: bool = False, ask: bool = False
    ) -> None:
        """Transmit what the window allows, or else a heartbeat if one is asked for or owed."""
        if self._lanes:
            self._fill_window()
        for place in range(self._next - self.acked, len(self._window)):
            transmit(self._frame(rank, self._window[place], self.other_session))
            self._next += 1
        if beat or ask or self._owes_answer:
            transmit(self._frame(rank, _QUESTION if ask else _BEAT, self.other_session))

    def greet(self, rank: int, transmit: Transmit, trailer: Trailer | None = None) -> None:
        """Open a new connection, or answer a frame that does not know this session."""
        transmit(self._frame(rank, _QUESTION, trailer.session if trailer else _NOBODY))

    def parse(self, frame: Body) -> Trailer:
        if len(frame) > MAX_FRAME_BYTES:
            raise MessageError("the frame is too large")
        if len(frame) < TRAILER_BYTES:
            raise MessageError("the frame is malformed")
        if (version := frame[-1]) != VERSION:
            raise MessageError(
                f"it runs {'an earlier' if version < VERSION else 'a later'} version of mpcfed,"
                f" whose links have version {version} and not {VERSION}. All parties need the same"
                " version: upgrade them together"
            )
        trailer = tuple.__new__(Trailer, _LAYOUT.unpack_from(frame, -TRAILER_BYTES))
        if trailer.direction != self._inward:
            raise MessageError("the frame names another sender or recipient than its key does")
        if trailer.session == _NOBODY or trailer.head_size > len(frame) - TRAILER_BYTES:
            raise MessageError("the frame is malformed")
        return trailer

    def adopt(self, session: bytes) -> bool:
        """Follow a fresh start at the other end, unless this is a session from before the last."""
        if session in self._retired:
            return False
        self._retired.append(self.other_session)
        self._begin(session)
        return True

    def receive(self, trailer: Trailer, frame: Body) -> Delivery | None:
        """Take a frame of the current pair of sessions. It may complete a message."""
        flags, _, _, _, _, number, ack, attempt, failed_attempt, size, head_size, _ = trailer
        if self.acked < ack or not self._window:
            self._expected_at_ack = self._expected
        while self.acked < ack and self._window:
            taken = len(self._window.popleft()[-1])
            self.queued_bytes -= taken
            self._window_bytes -= taken
            self.acked += 1
        if self._pacing.burst:
            self._pacing.note_acknowledged(self.acked)
        if failed_attempt == self._attempt:
            self._attempt += 1
            self._next = self.acked
        elif self._next < self.acked:
            self._next = self.acked
        if number > self._expected and attempt > self._failed_attempt:
            self._failed_attempt, self._owes_answer = attempt, True
        if flags & ANSWER:
            self._owes_answer = True
        if not flags & DATA or number != self._expected:
            return None
        self._expected += 1
        if self._expected - self._answered >= WINDOW // 2:
            self._owes_answer = True
        data = frame[: -TRAILER_BYTES - head_size]
        if flags & FIRST:
            self._partial = None
            relayed, head = flags & RELAYED != 0, bytes(frame[len(data) : -TRAILER_BYTES])
            if size > (CHUNK_BYTES if relayed else MAX_BODY_BYTES) or head_size > MAX_HEAD_BYTES:
                raise MessageError("the message is too large")
            if size == len(data):
                return relayed, head, data
            # Left uninitialised, so that memory is used only as the chunks really arrive.
            self._partial, self._filled = (relayed, head, np.empty(size, np.uint8).data), 0
        return self._assemble(data)

    def _fill_window(self) -> None:
        """Cut chunks from the waiting messages, one from each lane in turn, while there is room."""
        window, lanes, limit = self._window, self._lanes, self._pacing.chunk_bytes
        room, burst_bytes, has_divided = self._pacing.window_bytes - self._window_bytes, 0, False
        while lanes and len(window) < WINDOW and burst_bytes < room:
            name = next(iter(lanes))
            lane = lanes[name]
            head, body, start = lane.popleft()
            data = body if not start and len(body) <= limit else memoryview(body)[start:][:limit]
            if name:  # a tunnel carries a stream of bytes, so each part is a message in itself
                window.append((DATA | FIRST | RELAYED, head, len(data), data))
            elif start:
                window.append((DATA, b"", 0, data))
            else:
                window.append((DATA | FIRST, head, len(body), data))
            burst_bytes += len(data)
            if (end := start + len(data)) < len(body):
                lane.appendleft((head, body, end))
                has_divided = True
                if not name:
                    continue  # nothing may come between the chunks of one message
            del lanes[name]
            if lane:
                lanes[name] = lane
        self._window_bytes += burst_bytes
        has_filled = 0 < room <= burst_bytes
        is_timed = (has_divided or has_filled) and self._pacing.is_timing_due
        if is_timed:
            self._pacing.time_burst(self.acked + len(window) - 1, burst_bytes)
        # Unasked, the other end acknowledges only every eighth chunk, which a small window may
        # never reach.
        if is_timed or has_filled or (has_divided and lanes):
            flags, head, size, data = window[-1]
            window[-1] = flags | ANSWER, head, size, data

    def _assemble(self, data: Body) -> Delivery | None:
        message, self._partial = self._partial, None
        start, self._filled = self._filled, self._filled + len(data)
        if message is None or self._filled > len(message[-1]):
            raise MessageError("the chunk fits no message")
        memoryview(message[-1])[start : self._filled] = data
        if self._filled == len(message[-1]):
            return message
        self._partial = message
        return None

    def _begin(self, other_session: bytes) -> None:
        self.other_session, self.is_open = other_session, other_session != _NOBODY
        self._window, self._lanes, self._partial = deque(), {}, None
        self._pacing.reset()
        self.queued_bytes = self._window_bytes = self._filled = self._expected_at_ack = 0
        self.acked = self._next = self._expected = self._answered = self._failed_attempt = 0
        self._attempt, self._owes_answer = 1, False

    def _frame(self, rank: int, chunk: Chunk, echo: bytes) -> bytes:
        flags, head, size, data = chunk
        counters = 0, 0, 0, 0  # they mean nothing to any other session
        if echo == self.other_session:
            counters = self._next, self._expected, self._attempt, self._failed_attempt
            self._answered, self._owes_answer = self._expected, False
        trailer = _LAYOUT.pack(
            flags, rank, self._outward, self.session, echo, *counters, size, len(head), VERSION
        )
        return b"".join((data, head, trailer))
