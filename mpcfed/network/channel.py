"""Whole messages, in order and once each, between two parties. It does no I/O.

A ZeroMQ connection loses frames silently when it reconnects. So messages are cut into numbered
chunks, which are kept until acknowledged and sent again from the first that went missing. The
numbers belong to a pair of random session ids, which changes when either end starts afresh.
"""

import hashlib
import os
import struct
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpcfed.errors import MessageError
from mpcfed.protocol.messages import MAX_BODY_BYTES, MAX_HEAD_BYTES, Body

VERSION = 1
CHUNK_BYTES = 1 << 18
INLINE_BYTES = 4096  # a smaller chunk is cheaper to copy than to send as a frame of its own
WINDOW = 64  # unacknowledged chunks

DATA, FIRST, RELAYED, ANSWER = 1, 2, 4, 8
_NOBODY = bytes(8)
_LAYOUT = struct.Struct("<BBB8s8s8sQQQQIH")


class Header(NamedTuple):
    version: int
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


class Chunk(NamedTuple):
    flags: int
    head: bytes = b""
    size: int = 0
    data: Body = b""


class Delivery(NamedTuple):
    relayed: bool
    head: bytes
    body: Body


Transmit = Callable[[bytes, Body], None]


class Channel:
    # All of these start afresh with each session.
    _queue: deque[Chunk]  # from the first unacknowledged chunk on
    _acked: int
    _next: int  # the chunk to transmit next
    _attempt: int
    _expected: int  # the chunk to receive next
    _answered: int  # the last acknowledgement given
    _failed_attempt: int
    _partial: Delivery | None

    def __init__(self, own_name: str, other_name: str) -> None:
        self._outward = hashlib.sha256(f"{own_name}\0{other_name}".encode()).digest()[:8]
        self._inward = hashlib.sha256(f"{other_name}\0{own_name}".encode()).digest()[:8]
        self._retired: deque[bytes] = deque(maxlen=8)
        self.reset()

    @property
    def is_open(self) -> bool:
        return self._other_session != _NOBODY

    @property
    def is_flushed(self) -> bool:
        return not self._queue

    def reset(self) -> None:
        """Forget the other end and all that was queued for it."""
        self._session = os.urandom(8)
        self._begin(_NOBODY)

    def queue(self, head: bytes, body: Body, *, relayed: bool = False) -> None:
        self.queued_bytes += len(body)
        view, flags = memoryview(body), DATA | (RELAYED if relayed else 0)
        self._queue.append(Chunk(flags | FIRST, head, len(view), view[:CHUNK_BYTES]))
        for start in range(CHUNK_BYTES, len(view), CHUNK_BYTES):
            self._queue.append(Chunk(flags, data=view[start : start + CHUNK_BYTES]))

    def flush(
        self, rank: int, transmit: Transmit, *, beat: bool = False, ask: bool = False
    ) -> None:
        """Transmit what the window allows, or else a heartbeat if one is asked for or owed."""
        for place in range(self._next - self._acked, min(len(self._queue), WINDOW)):
            self._transmit(rank, transmit, self._queue[place], self._other_session)
            self._next += 1
        if beat or ask or self._owes_answer:
            self._transmit(rank, transmit, Chunk(ANSWER if ask else 0), self._other_session)

    def greet(self, rank: int, transmit: Transmit, header: Header | None = None) -> None:
        """Open a new connection, or answer a frame that does not know this session."""
        self._transmit(rank, transmit, Chunk(ANSWER), header.session if header else _NOBODY)

    def parse(self, frame: Body) -> Header:
        if len(frame) < _LAYOUT.size or frame[0] != VERSION:
            raise MessageError("the frame is malformed, or from another version of mpcfed")
        header = Header._make(_LAYOUT.unpack_from(frame))
        if header.direction != self._inward:
            raise MessageError("the frame names another sender or recipient than its key does")
        if header.session == _NOBODY:
            raise MessageError("the frame has no session")
        return header

    def is_current(self, header: Header) -> bool:
        return header.echo == self._session

    def is_retired(self, header: Header) -> bool:
        return header.session in self._retired

    def acknowledges_news(self, header: Header) -> bool:
        return header.ack > self._acked

    def adopt_session(self, header: Header) -> bool:
        """Whether this current frame is the first from a fresh start at the other end."""
        if header.session == self._other_session:
            return False
        self._retired.append(self._other_session)
        self._begin(header.session)
        return True

    def receive(self, header: Header, frame: Body, payload: Body) -> Delivery | None:
        """Take a frame of the current session. It may complete a message."""
        while self._acked < header.ack and self._queue:
            self.queued_bytes -= len(self._queue.popleft().data)
            self._acked += 1
        self._next = max(self._next, self._acked)
        if header.failed_attempt == self._attempt:
            self._attempt += 1
            self._next = self._acked
        if header.number > self._expected and header.attempt > self._failed_attempt:
            self._failed_attempt, self._owes_answer = header.attempt, True
        self._owes_answer |= bool(header.flags & ANSWER)
        if not header.flags & DATA or header.number != self._expected:
            return None
        self._expected += 1
        self._owes_answer |= self._expected - self._answered >= WINDOW // 2
        end = _LAYOUT.size + header.head_size
        return self._assemble(header, bytes(frame[_LAYOUT.size : end]), payload or frame[end:])

    def _assemble(self, header: Header, head: bytes, data: Body) -> Delivery | None:
        if header.flags & FIRST:
            self._partial = None
            relayed = bool(header.flags & RELAYED)
            limit = CHUNK_BYTES if relayed else MAX_BODY_BYTES
            if header.size > limit or len(head) > MAX_HEAD_BYTES:
                raise MessageError("the message is too large")
            if header.size == len(data):
                return Delivery(relayed, head, data)
            # Left uninitialised, so that memory is used only as the chunks really arrive.
            self._partial = Delivery(relayed, head, np.empty(header.size, np.uint8).data)
            self._filled = 0
        message = self._partial
        if message is None or self._filled + len(data) > len(message.body):
            self._partial = None
            raise MessageError("the chunk fits no message")
        memoryview(message.body)[self._filled : self._filled + len(data)] = data
        self._filled += len(data)
        if self._filled < len(message.body):
            return None
        self._partial = None
        return message

    def _begin(self, other_session: bytes) -> None:
        self._other_session = other_session
        self._queue, self._partial = deque(), None
        self.queued_bytes = self._filled = 0
        self._acked = self._next = self._expected = self._answered = self._failed_attempt = 0
        self._attempt, self._owes_answer = 1, False

    def _transmit(self, rank: int, transmit: Transmit, chunk: Chunk, echo: bytes) -> None:
        counters = (0, 0, 0, 0)  # they mean nothing to any other session
        if echo == self._other_session:
            counters = self._next, self._expected, self._attempt, self._failed_attempt
            self._answered, self._owes_answer = self._expected, False
        names = self._outward, self._session, echo
        frame = _LAYOUT.pack(
            VERSION, chunk.flags, rank, *names, *counters, chunk.size, len(chunk.head)
        )
        if len(chunk.data) <= INLINE_BYTES:
            transmit(frame + chunk.head + chunk.data, b"")
        else:
            transmit(frame + chunk.head, chunk.data)
