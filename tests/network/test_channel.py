import random
from collections import deque

import pytest

from mpcfed.errors import MessageError
from mpcfed.network.channel import TRAILER_BYTES, Channel
from mpcfed.network.pacing import CHUNK_BYTES, SMALLEST_CHUNK_BYTES, WINDOW, Pacing


class End:
    """What the links do around a channel, over a wire that may lose and repeat frames."""

    def __init__(self, own, other, pacing=None):
        self.channel, self.wire, self.received = Channel(own, other, pacing), deque(), []

    def transmit(self, frame):
        self.wire.append(frame)

    def accept(self, frame):
        channel = self.channel
        trailer = channel.parse(frame)
        fresh = trailer.session != channel.other_session
        if trailer.echo != channel.session:
            channel.greet(0, self.transmit, trailer)
        elif not fresh or channel.adopt(trailer.session):
            if delivery := channel.receive(trailer, frame):
                self.received.append((delivery[1], bytes(delivery[2])))
            channel.flush(0, self.transmit, beat=fresh)


def pump(a, b, copies=lambda: 1):
    while a.wire or b.wire:
        for source, target in (a, b), (b, a):
            if source.wire:
                frame = source.wire.popleft()
                for _ in range(copies()):
                    target.accept(frame)


@pytest.fixture
def ends():
    a, b = End("a", "b"), End("b", "a")
    a.channel.greet(0, a.transmit, None)
    pump(a, b)
    return a, b


@pytest.mark.parametrize("seed", range(10))
def test_messages_arrive_whole_in_order_and_once_despite_loss_and_repeats(ends, seed):
    (a, b), draw = ends, random.Random(seed)
    sizes = [0, 1, 5000, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES] + [9] * 2 * WINDOW
    draw.shuffle(sizes)
    messages = [(str(n).encode(), draw.randbytes(size)) for n, size in enumerate(sizes)]
    for message in messages:
        a.channel.queue(*message)
    for _ in range(500):
        a.channel.flush(0, a.transmit, ask=True)
        pump(a, b, lambda: draw.choices([0, 1, 2], [1, 8, 1])[0])
    assert b.received == messages
    assert a.channel.is_flushed


def test_a_frame_from_before_a_restart_is_not_taken_again(ends):
    a, b = ends
    a.channel.queue(b"old", b"")
    a.channel.flush(0, a.transmit)
    old = a.wire[0]
    pump(a, b)
    again = End("a", "b")
    again.channel.greet(0, again.transmit, None)
    pump(again, b)
    b.accept(old)
    again.channel.queue(b"new", b"")
    again.channel.flush(0, again.transmit)
    pump(again, b)
    assert b.received == [(b"old", b""), (b"new", b"")]


@pytest.mark.parametrize(("size", "in_flight"), [(9, WINDOW), (CHUNK_BYTES, 4)])
def test_no_more_than_a_window_is_in_flight(ends, size, in_flight):
    a, _ = ends
    for _ in range(2 * WINDOW):
        a.channel.queue(b"", bytes(size))
    a.channel.flush(0, a.transmit)
    assert len(a.wire) == in_flight


def test_an_oversized_message_is_refused_at_its_first_chunk(ends):
    a, b = ends
    a.channel.queue(bytes(2000), b"")
    a.channel.flush(0, a.transmit)
    with pytest.raises(MessageError, match="too large"):
        pump(a, b)


def test_chunks_follow_the_speed_of_the_line_up_and_down():
    now, window_seconds = 0, 8
    a, b = End("a", "b", Pacing(window_seconds, lambda: now)), End("b", "a")
    a.channel.greet(0, a.transmit, None)
    pump(a, b)
    a.channel.queue(b"", bytes(1 << 27))
    a.channel.flush(0, a.transmit)

    def chunk_sizes(speed, count):
        nonlocal now
        for _ in range(count):
            frame = a.wire.popleft()
            now += len(frame) / speed
            b.accept(frame)
            while b.wire:
                a.accept(b.wire.popleft())
            yield len(frame) - TRAILER_BYTES

    slow = list(chunk_sizes(14_000, 100))
    assert slow[0] == SMALLEST_CHUNK_BYTES
    assert max(slow) * WINDOW / 14_000 <= window_seconds
    assert list(chunk_sizes(1e9, 80))[-1] == CHUNK_BYTES
    assert list(chunk_sizes(14_000, 80))[-1] * WINDOW / 14_000 <= window_seconds
    list(chunk_sizes(1500, 80))
    assert sum(map(len, a.wire)) / 1500 <= 1.2 * window_seconds


def test_at_full_speed_long_messages_cost_no_extra_acknowledgements():
    a, b = End("a", "b", Pacing(8, lambda: 0)), End("b", "a")
    a.channel.greet(0, a.transmit, None)
    pump(a, b)
    answers = []
    for size in 16 * CHUNK_BYTES, *[2 * CHUNK_BYTES] * 20:
        a.channel.queue(b"", bytes(size))
        a.channel.flush(0, a.transmit)
        pump(a, b)
        b.transmit = lambda frame: (answers.append(frame), b.wire.append(frame))
    assert len(answers) <= 40 // (WINDOW // 2)


def test_a_tunnel_full_of_bytes_holds_up_neither_other_tunnels_nor_own_messages(ends):
    a, b = ends
    stream, own = random.Random(0).randbytes(CHUNK_BYTES), bytes(3 * SMALLEST_CHUNK_BYTES)
    a.channel.queue(b"busy", stream, tunnel_to=b"c")
    a.channel.queue(b"busy", b"end", tunnel_to=b"c")
    a.channel.queue(b"quiet", b"a heartbeat", tunnel_to=b"d")
    a.channel.queue(b"own", own)
    a.channel.flush(0, a.transmit)
    pump(a, b)
    assert b.received[1:3] == [(b"quiet", b"a heartbeat"), (b"own", own)]
    assert b"".join(body for head, body in b.received if head == b"busy") == stream + b"end"


def test_an_end_that_sends_but_never_acknowledges_soon_counts_as_stuck(ends):
    a, b = ends
    a.channel.queue(b"share", b"x")
    a.channel.flush(0, lambda frame: None)  # b never takes it
    moved = []
    for _ in range(4 * WINDOW):
        b.channel.queue(b"chatter", b"")
        b.channel.flush(0, b.transmit)
        a.accept(b.wire.pop())
        a.wire.clear()
        b.channel.receive(a.channel.parse(_own_beat(b))._replace(ack=2**40), b"")
        moved.append(a.channel.chunks_moved)
    assert len(a.received) == 4 * WINDOW
    assert moved[0] < moved[2 * WINDOW] == moved[-1]


def _own_beat(end):
    frames = []
    end.channel.flush(0, frames.append, beat=True)
    return frames[-1]
