"""One party's links to all the others: who dials, which connection is used, and who is away."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from mpcfed.errors import MessageError
from mpcfed.network import relay
from mpcfed.network.channel import Channel
from mpcfed.network.keys import SecretKey
from mpcfed.network.pacing import Pacing
from mpcfed.network.roster import Address, Member
from mpcfed.network.sockets import UNANSWERED, Socket, Sockets
from mpcfed.protocol.messages import Body

log = logging.getLogger("mpcfed")

# The ways to connect a pair, best first: the earlier in the roster dials the later by IPv4 or
# IPv6, the later dials the earlier likewise, or the earlier goes through the relay. A site that
# only deals has the first two ways, wherever it is in the roster.
RELAY_RANK = 4
DIRECT, RELAYED, UNLINKED = "direct", "relayed", "no link"
LINKED = DIRECT, RELAYED
# Each message takes room in the journal, so a party may send only so many more than rounds need.
SPARE_MESSAGES = 1000
_LONGEST_PAUSE = 5  # seconds between chores; the owner shows that it is alive after each
_CURVE_BYTES = 33  # added to each frame, besides ZeroMQ's own 2 or 9


class Connected(NamedTuple):
    party: int


class Away(NamedTuple):
    party: int


class Arrived(NamedTuple):
    party: int
    head: bytes
    body: Body


class Route(NamedTuple):
    rank: int
    socket: Socket
    routing_id: bytes  # empty if this end dialled


@dataclass
class Link:
    """What a party knows of its link to one other party."""

    channel: Channel
    ways: list[tuple[int, int]]  # see `Links._ways`
    heard: float  # when last, or when this end began to wait
    allowance: int  # how many more messages and fresh starts are taken from it
    ignored_until: float = -math.inf
    sent: float = 0
    moved: float = math.inf  # when a chunk last arrived at either end, or none was waiting
    chunks_moved: int = 0  # how many had arrived by then
    route: Route | None = None
    dials: dict[int, tuple[Socket, float]] = field(default_factory=dict)  # by rank
    is_away: bool = False
    problem: str = ""  # why the last handshake failed

    @property
    def is_relayed(self) -> bool:
        return self.route is not None and self.route.rank == RELAY_RANK


class Links:
    """Carries messages between this party and the others, and says who comes and goes.

    Nothing happens between calls, so its owner must call `poll` again and again, from one thread.
    """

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
        self._met: set[int] = set()  # the parties that have had a link
        self._last_meeting = self._now
        self._grant = 32 + 2 * len(roster)  # a round may take a Want and a Piece for each site
        self._most = SPARE_MESSAGES + self._grant
        self._links: dict[int, Link] = {}
        for party, member in enumerate(roster):
            if party != index and not (member.only_deals and roster[index].only_deals):
                channel = Channel(roster[index].name, member.name, Pacing(silence / 4))
                self._links[party] = Link(channel, self._ways(party), self._now, self._most)
        # The sites to or from which a long message was on its way a moment ago.
        self.transferring: frozenset[int] = frozenset()
        self._events: list[Connected | Away | Arrived] = []
        self._warned: dict[str, float] = {}
        self.sent_bytes = self.received_bytes = 0
        keys = {roster[party].key: party for party in (index, *self._links)}
        self._sockets = Sockets(keys, key, silence, self.warn)
        try:
            router, port = self._sockets.listen(None if roster[index].only_deals else listen)
        except BaseException:
            self._sockets.close()
            raise
        self._sockets.watch(router, partial(self._read, router, None))
        send = partial(self.send, self._coordinator, relayed=True)
        self._tunnels = relay.Tunnels(roster, self._sockets, port, send)
        self.wake = self._sockets.wake
        _keep_freed_memory()

    def send(self, party: int, head: bytes, body: Body, *, relayed: bool = False) -> bool:
        """Send a message. With no link it is dropped, and `Connected` will say when to resend."""
        link = self._links[party]
        if link.channel.is_open:
            link.channel.queue(head, body, tunnel_to=relay.far_end(head) if relayed else b"")
            self._flush(link)
        return link.channel.is_open

    def poll(self, deadline: float) -> list[Connected | Away | Arrived]:
        """Send and receive until something happens, or until this time on the monotonic clock."""
        self._sockets.poll(min(deadline, self._chore_time) - time.monotonic())
        self._now = time.monotonic()
        if self._now >= self._chore_time:
            self._do_chores()
        events, self._events = self._events, []
        return events

    def start_afresh(self) -> None:
        """Keep the connections, but begin anew on each. Both ends are then told `Connected`."""
        for link in self._links.values():
            link.channel.reset()
            link.heard, link.allowance = time.monotonic(), self._most
            self._flush(link, beat=True)

    def allow_more(self) -> None:
        """The run has made progress, so each party may send another round's messages."""
        for link in self._links.values():
            link.allowance = min(link.allowance + self._grant, self._most)

    def ask_for_acknowledgements(self) -> None:
        for party in self.unacknowledged():
            self._flush(self._links[party], ask=True)

    def unacknowledged(self) -> set[int]:
        return {party for party, link in self._links.items() if not link.channel.is_flushed}

    def describe(self, party: int) -> str:
        link = self._links[party]
        if link.route:
            return LINKED[link.is_relayed]
        return link.problem or UNLINKED

    def warn(self, text: str) -> None:
        """Log it, but each text once a minute, and only so many: others choose when it happens."""
        if text not in self._warned and len(self._warned) < 100:
            self._warned[text] = self._now
            log.warning("%s", text)

    def close(self) -> None:
        self._tunnels.close()
        self._sockets.close()

    def _flush(self, link: Link, *, beat: bool = False, ask: bool = False) -> None:
        if link.route:
            rank, socket, routing_id = link.route
            transmit = partial(self._transmit, link, socket, routing_id)
            link.channel.flush(rank, transmit, beat=beat, ask=ask)

    def _transmit(self, link: Link, socket: Socket, routing_id: bytes, frame: bytes) -> None:
        link.sent = self._now
        sent = self._sockets.send(socket, routing_id, frame)  # if not, the channel finds the gap
        if sent and not link.is_relayed:  # its carrier counts it
            self.sent_bytes += wire_size(len(frame))

    def _read(self, source: Socket, dialled: tuple[int, int] | None) -> None:
        routing_id = b"" if dialled else source.recv()
        frame = source.recv(copy=False)
        # The sender is known by the key that it proved, never by its routing id.
        party, rank = dialled or (int(frame.get("User-Id")), None)
        try:
            if frame.more:
                while source.recv(copy=False).more:
                    pass
                raise MessageError("it has too many parts")
            self._accept(party, rank, source, routing_id, frame.buffer)
        except MessageError as error:
            self.warn(f"refused a message from {self._roster[party].name}: {error}")

    def _accept(
        self, party: int, rank: int | None, source: Socket, routing_id: bytes, frame: memoryview
    ) -> None:
        if party == self._index:
            raise MessageError("it has this party's own key")
        link = self._links[party]
        channel = link.channel
        if not link.is_relayed:
            self.received_bytes += wire_size(len(frame))
        if self._now < link.ignored_until:
            return
        trailer = channel.parse(frame)
        route = trailer.rank if rank is None else rank, source, routing_id
        if trailer.echo != channel.session:
            channel.greet(route[0], partial(self._transmit, link, source, routing_id), trailer)
            return
        if trailer.session != channel.other_session:
            if not channel.adopt(trailer.session):
                return
            link.is_away, link.problem = False, ""
            self._announce(Connected(party))
            if party not in self._met:
                self._met.add(party)
                self._last_meeting = self._now
            self._charge(party, link)
            self._take_route(link, Route(*route))
        elif route != link.route and link.route and route[0] <= link.route.rank:
            self._take_route(link, Route(*route))
        link.heard = self._now
        delivery = channel.receive(trailer, frame)
        if channel.has_output:
            self._flush(link)
        if delivery:
            relayed, head, body = delivery
            if relayed:
                self._relay(party, head, body)
            else:
                self._events.append(Arrived(party, head, body))
                self._charge(party, link)

    def _charge(self, party: int, link: Link) -> None:
        link.allowance -= 1
        if link.allowance <= 0:
            # Long enough for both ends to start afresh, so that nothing is lost and none piles up.
            pause = 2 * self._silence
            link.allowance, link.ignored_until = self._grant, self._now + pause
            self.warn(
                f"ignoring {self._roster[party].name} for {pause:g} seconds: it has sent far more"
                " messages than the rounds need"
            )

    def _take_route(self, link: Link, route: Route) -> None:
        link.route = route
        self._sockets.stop_monitoring(route.socket)
        self._flush(link, beat=True)  # shows at once what the old route lost

    def _relay(self, party: int, head: bytes, body: Body) -> None:
        if party == self._coordinator and not self._roster[self._index].only_deals:
            self._tunnels.receive(head, body)
        elif self._index == self._coordinator:
            site, tunnel, verb = relay.parse(head, self._roster)
            if self._roster[party].only_deals or self._roster[site].only_deals:
                raise MessageError("the relay is only for holders")
            has_room = self._links[site].channel.queued_bytes < relay.MAX_BACKLOG_BYTES
            onward = self._roster[party].key + tunnel + verb
            if not (has_room and self.send(site, onward, body, relayed=True)):
                self.send(party, self._roster[site].key + tunnel + relay.CLOSE, b"", relayed=True)
        else:
            raise MessageError("only the coordinator relays")

    def _announce(self, event: Connected | Away) -> None:
        self._events.append(event)
        if event.party == self._coordinator:
            self._tunnels.drop_all()  # they have lost bytes

    def _do_chores(self) -> None:
        now = self._now
        self._warned = {text: then for text, then in self._warned.items() if now < then + 60}
        for party, link in self._links.items():
            # Its chunks count too, since its acknowledgements may be waiting behind them.
            if link.channel.is_flushed or link.channel.chunks_moved != link.chunks_moved:
                link.moved, link.chunks_moved = now, link.channel.chunks_moved
            # One that sends only heartbeats would otherwise pile up shares in the queue.
            stuck = now > link.moved + 2 * self._silence
            if (stuck or now > link.heard + self._silence) and not link.is_away:
                link.is_away, link.route = True, None
                link.channel.reset()
                self._hang_up(link, list(link.dials))
                self._announce(Away(party))
            elif now > link.sent + self._silence / 4:
                self._flush(link, beat=True)
            self._keep_dialling(party, link)
        pause = min(0.5, self._silence / 8)
        if all(link.route for link in self._links.values()):  # then only deadlines need watching
            pause = max(pause, min(_LONGEST_PAUSE, self._silence / 16))
        self._chore_time = now + pause
        self.transferring = frozenset(
            party
            for party, link in self._links.items()
            if party != self._coordinator and link.channel.is_transferring
        )

    def _keep_dialling(self, party: int, link: Link) -> None:
        """Try each way in turn while there is no link, and go on trying those that are better."""
        best = link.route.rank if link.route else math.inf
        if best == 0 and link.dials.keys() <= {0}:
            return
        # ZeroMQ gives up after a refused handshake, so an unused dial is renewed now and then.
        # While first links are still opening, the rest are more likely slow than blocked, and
        # dialling them in more ways would only slow a large federation's start further.
        calm = self._now - self._last_meeting
        old = self._now - self._silence if calm > self._silence / 4 else -math.inf
        stale = [
            r for r, (_, since) in link.dials.items() if r > best or (r < best and since < old)
        ]
        self._hang_up(link, stale)
        member, pause = self._roster[party], self._silence / 10
        for rank, turn in link.ways:
            due = link.route or min(calm, self._now - link.heard) >= turn * pause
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
                link.channel.greet(rank, partial(self._transmit, link, dealer, b""))

    def _ways(self, party: int) -> list[tuple[int, int]]:
        """The ranks that this end dials, each with the number of pauses before it is tried."""
        own, other = self._roster[self._index], self._roster[party]
        if self._index == self._coordinator or other.only_deals:
            return []
        if own.only_deals:
            versions = other.address.ip_versions if other.address else ()
            return [(int(version == 6), turn) for turn, version in enumerate(versions)]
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
        member, link = self._roster[party], self._links[party]
        if problem != UNANSWERED:
            link.problem = problem
            self.warn(f"{member.name} at {member.address} {problem}")
        elif not link.route:  # usually for a moment only, so it shows only in a report of a wait
            link.problem = problem


def wire_size(frame_bytes: int) -> int:
    size = frame_bytes + _CURVE_BYTES
    return size + (2 if size < 256 else 9)


@cache  # a second block would come from the heap, which NumPy would mark for huge pages for good
def _keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it keeps up to twice as much for reuse.

    Otherwise each round's frames and vectors go back to the kernel, which zeroes them again.
    """
    np.empty(31 << 20, np.uint8)
