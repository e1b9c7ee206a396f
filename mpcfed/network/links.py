"""One party's links to all the others: who dials, which connection is used, and who is away."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import zmq

from mpcfed.errors import MessageError
from mpcfed.network import relay
from mpcfed.network.channel import CHUNK_BYTES, Channel, Delivery
from mpcfed.network.keys import SecretKey
from mpcfed.network.roster import Address, Member
from mpcfed.network.sockets import Socket, Sockets
from mpcfed.protocol.messages import Body

log = logging.getLogger("mpcfed")

# The ways to connect a pair, best first: the earlier in the roster dials the later by IPv4 or
# IPv6, the later dials the earlier likewise, or the earlier goes through the relay.
RELAY_RANK = 4
LINKED, UNLINKED = ("direct", "relayed"), "no link"
_CURVE_BYTES = 33  # added to each frame, besides ZeroMQ's own 2 or 9
_FRAMES_PER_TURN = 256
# Plain integers, since arithmetic on pyzmq's enums costs as much as a send.
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)


class Connected(NamedTuple):
    party: int


class Away(NamedTuple):
    party: int


class Received(NamedTuple):
    party: int
    head: bytes
    body: Body


class Route(NamedTuple):
    rank: int
    socket: Socket
    routing_id: bytes  # empty if this end dialled


@dataclass
class Link:
    channel: Channel
    heard: float  # when last, or when this end began to wait
    sent: float = 0
    acknowledged: float = math.inf  # when it last took something, or had nothing to take
    route: Route | None = None
    dials: dict[int, tuple[Socket, float]] = field(default_factory=dict)  # by rank
    is_away: bool = False
    problem: str = ""  # why the last handshake failed


class Links:
    def __init__(
        self,
        roster: Sequence[Member],
        index: int,
        key: SecretKey,
        listen: Address | None,
        silence: float,
    ) -> None:
        self._roster, self._index, self._silence = roster, index, silence
        self._coordinator = len(roster) - 1
        self._now = self._chore_time = time.monotonic()
        self._links = {
            party: Link(Channel(roster[index].name, member.name), self._now)
            for party, member in enumerate(roster)
            if party != index
        }
        self._events: list[Connected | Away | Received] = []
        self._unflushed: set[int] = set()
        self._warned: dict[str, float] = {}
        self.sent_bytes = self.received_bytes = 0
        self._sockets = Sockets(roster, key, self.warn)
        try:
            router, port = self._sockets.listen(listen)
        except BaseException:
            self._sockets.close()
            raise
        self._sockets.watch(router, partial(self._read, router, None))
        send = partial(self.send, self._coordinator, relayed=True)
        self._tunnels = relay.Tunnels(roster, self._sockets, port, send)
        self.wake = self._sockets.wake

    def send(self, party: int, head: bytes, body: Body, *, relayed: bool = False) -> bool:
        """Queue a message. With no link it is dropped, and `Connected` will say when to resend."""
        channel = self._links[party].channel
        if channel.is_open:
            channel.queue(head, body, relayed=relayed)
            self._unflushed.add(party)
        return channel.is_open

    def poll(self, deadline: float) -> list[Connected | Away | Received]:
        """Send and receive until something happens, or until this time on the monotonic clock."""
        self.flush()
        self._now = time.monotonic()
        self._sockets.poll(min(deadline, self._chore_time) - self._now)
        self._now = time.monotonic()
        if self._now >= self._chore_time:
            self._do_chores()
        events, self._events = self._events, []
        return events

    def flush(self) -> None:
        while self._unflushed:
            self._flush(self._unflushed.pop())

    def ask_for_acknowledgements(self) -> None:
        for party in self.unacknowledged():
            self._flush(party, ask=True)

    def unacknowledged(self) -> set[int]:
        return {party for party, link in self._links.items() if not link.channel.is_flushed}

    def describe(self, party: int) -> str:
        link = self._links[party]
        if link.route:
            return LINKED[link.route.rank == RELAY_RANK]
        return link.problem or UNLINKED

    def warn(self, text: str) -> None:
        """Log it, but each text once a minute, and only so many: others choose when it happens."""
        if text not in self._warned and len(self._warned) < 100:
            self._warned[text] = self._now
            log.warning("%s", text)

    def close(self) -> None:
        self.flush()
        self._tunnels.close()
        self._sockets.close()

    def _flush(self, party: int, *, beat: bool = False, ask: bool = False) -> None:
        link = self._links[party]
        if route := link.route:
            link.channel.flush(route.rank, partial(self._transmit, link, route), beat=beat, ask=ask)

    def _transmit(self, link: Link, route: Route, frame: bytes, payload: Body) -> None:
        link.sent = self._now
        try:
            if route.routing_id:
                route.socket.send(route.routing_id, _NOBLOCK | _MORE)
            route.socket.send(frame, _NOBLOCK | _MORE if payload else _NOBLOCK)
            if payload:
                route.socket.send(payload, _NOBLOCK, copy=False)
        except zmq.Again:
            return  # the queue to a dead connection is full; the channel will find the gap
        self.sent_bytes += _wire_size(frame) + _wire_size(payload)

    def _read(self, source: Socket, dialled: tuple[int, int] | None) -> None:
        for _ in range(_FRAMES_PER_TURN):
            try:
                frames = [source.recv(_NOBLOCK, copy=False)]
            except zmq.Again:
                return
            while frames[-1].more:
                frames.append(source.recv(copy=False))
            # The sender is known by the key that it proved, never by its routing id.
            party, rank = dialled or (int(frames[-1].get("User-Id")), None)
            routing_id = b"" if dialled else frames.pop(0).bytes
            try:
                self._accept(party, rank, source, routing_id, [frame.buffer for frame in frames])
            except MessageError as error:
                self.warn(f"refused a message from {self._roster[party].name}: {error}")

    def _accept(
        self,
        party: int,
        rank: int | None,
        source: Socket,
        routing_id: bytes,
        frames: list[memoryview],
    ) -> None:
        if party == self._index or len(frames) > 2:
            raise MessageError("it has this party's own key, or too many parts")
        link, frame, payload = self._links[party], frames[0], frames[1] if frames[1:] else b""
        if max(map(len, frames)) > CHUNK_BYTES:
            raise MessageError("the frame is too large")
        channel = link.channel
        self.received_bytes += _wire_size(frame) + _wire_size(payload)
        header = channel.parse(frame)
        route = Route(header.rank if rank is None else rank, source, routing_id)
        if not channel.is_current(header):
            channel.greet(route.rank, partial(self._transmit, link, route), header)
            return
        if channel.is_retired(header):
            return
        link.heard = self._now
        if channel.acknowledges_news(header):
            link.acknowledged = self._now
        if fresh := channel.adopt_session(header):
            link.is_away, link.problem = False, ""
            self._announce(Connected(party))
        if fresh or (link.route and route != link.route and route.rank <= link.route.rank):
            link.route = route
            self._sockets.stop_monitoring(source)
            self._flush(party, beat=True)  # shows at once what the old route lost
        self._unflushed.add(party)
        if delivery := channel.receive(header, frame, payload):
            self._deliver(party, delivery)

    def _deliver(self, party: int, delivery: Delivery) -> None:
        if not delivery.relayed:
            self._events.append(Received(party, delivery.head, delivery.body))
        elif party == self._coordinator:
            self._tunnels.receive(delivery.head, delivery.body)
        elif self._index == self._coordinator:
            site, tunnel, verb = relay.parse(delivery.head, self._roster)
            has_room = self._links[site].channel.queued_bytes < relay.MAX_BACKLOG_BYTES
            onward = self._roster[party].key + tunnel + verb
            if not (has_room and self.send(site, onward, delivery.body, relayed=True)):
                self.send(party, self._roster[site].key + tunnel + relay.CLOSE, b"", relayed=True)
        else:
            raise MessageError("only the coordinator relays")

    def _announce(self, event: Connected | Away) -> None:
        self._events.append(event)
        if event.party == self._coordinator:
            self._tunnels.drop_all()  # they have lost bytes

    def _do_chores(self) -> None:
        now = self._now
        self._chore_time = now + min(0.5, self._silence / 8)
        self._warned = {text: then for text, then in self._warned.items() if now < then + 60}
        for party, link in self._links.items():
            if link.channel.is_flushed:
                link.acknowledged = now
            # One that talks but takes nothing would otherwise pile up shares in the queue.
            stuck = now > link.acknowledged + 2 * self._silence
            if (stuck or now > link.heard + self._silence) and not link.is_away:
                link.is_away, link.route = True, None
                link.channel.reset()
                self._hang_up(link, list(link.dials))
                self._announce(Away(party))
            elif now > link.sent + self._silence / 4:
                self._flush(party, beat=True)
            self._keep_dialling(party, link)

    def _keep_dialling(self, party: int, link: Link) -> None:
        """Try each way in turn while there is no link, and go on trying those that are better."""
        best = link.route.rank if link.route else math.inf
        # ZeroMQ gives up after a refused handshake, so an unused dial is renewed now and then.
        old = self._now - self._silence
        stale = [
            r for r, (_, since) in link.dials.items() if r > best or (r < best and since < old)
        ]
        self._hang_up(link, stale)
        member, pause = self._roster[party], min(3, self._silence / 4)
        for rank, turn in self._ways(party):
            due = link.route or self._now >= link.heard + turn * pause
            if rank < best and rank not in link.dials and due:
                if member.address and rank < RELAY_RANK:
                    failed = partial(self._note_failure, party)
                    dealer = self._sockets.dial(member.address, member.key, rank % 2 == 1, failed)
                else:
                    dealer = self._sockets.dial(
                        self._tunnels.entrance(party), member.key, False, None
                    )
                self._sockets.watch(dealer, partial(self._read, dealer, (party, rank)))
                link.dials[rank] = dealer, self._now
                link.channel.greet(rank, partial(self._transmit, link, Route(rank, dealer, b"")))

    def _ways(self, party: int) -> list[tuple[int, int]]:
        """The ranks that this end dials, each with the number of pauses before it is tried."""
        if self._index == self._coordinator:
            return []
        earlier, later = sorted((self._index, party))
        ways = [
            (dialler, base + (version == 6))
            for dialler, base, target in ((earlier, 0, later), (later, 2, earlier))
            if (address := self._roster[target].address)
            for version in address.ip_versions
        ]
        if party != self._coordinator:
            ways.append((earlier, RELAY_RANK))
        return [(rank, turn) for turn, (dialler, rank) in enumerate(ways) if dialler == self._index]

    def _hang_up(self, link: Link, ranks: list[int]) -> None:
        for rank in ranks:
            dealer, _ = link.dials.pop(rank)
            self._sockets.drop(dealer)

    def _note_failure(self, party: int, problem: str) -> None:
        member = self._roster[party]
        self._links[party].problem = problem
        self.warn(f"{member.name} at {member.address} {problem}")


def _wire_size(frame: Body) -> int:
    size = len(frame) + _CURVE_BYTES
    return size + (2 if size < 256 else 9) if frame else 0
