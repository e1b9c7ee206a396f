"""Carries the TCP bytes of a CURVE connection through the coordinator.

The dialling site points its usual socket at a loopback port here. Its bytes go over its link to
the coordinator and on to the other site, which hands them to its own listening socket. The two
sites' handshake and encryption thus run end to end, and only roster members have such links.
"""

import os
import socket
from collections.abc import Callable, Sequence
from functools import partial

from mpcfed.errors import MessageError
from mpcfed.network.pacing import CHUNK_BYTES
from mpcfed.network.roster import Address, Member
from mpcfed.network.sockets import Sockets
from mpcfed.protocol.messages import Body

# A head is the other site's key, a tunnel id and one of these.
OPEN, BYTES, CLOSE = b"O", b"B", b"C"
MAX_BACKLOG_BYTES = 1 << 30  # what the coordinator holds for one slow site
_STALL_SECONDS = 1


def far_end(head: bytes) -> bytes:
    """The key of the site that a relayed message comes from or is meant for."""
    return head[:32]


def parse(head: bytes, roster: Sequence[Member]) -> tuple[int, bytes, bytes]:
    key, tunnel, verb = far_end(head), head[32:40], head[40:]
    for site, member in enumerate(roster[:-1]):
        if member.key == key and verb in (OPEN, BYTES, CLOSE):
            return site, tunnel, verb
    raise MessageError("the relayed message is malformed, or not for a site in the roster")


class Tunnels:
    """A site's ends of its relayed connections: at most one to each other site."""

    def __init__(
        self,
        roster: Sequence[Member],
        sockets: Sockets,
        own_port: int,
        send: Callable[[bytes, Body], bool],
    ) -> None:
        self._roster, self._sockets, self._own_port, self._send = roster, sockets, own_port, send
        self._entrances: dict[int, socket.socket] = {}
        self._tunnels: dict[int, tuple[bytes, socket.socket]] = {}

    def entrance(self, site: int) -> Address:
        """A loopback address that leads to the site."""
        if site not in self._entrances:
            self._entrances[site] = socket.create_server(("127.0.0.1", 0))
            self._entrances[site].setblocking(False)
            self._sockets.watch(self._entrances[site], partial(self._accept, site))
        return Address(*self._entrances[site].getsockname())

    def receive(self, head: bytes, body: Body) -> None:
        site, tunnel, verb = parse(head, self._roster)
        known = site in self._tunnels and self._tunnels[site][0] == tunnel
        try:
            if verb == OPEN:
                self._add(site, tunnel, socket.create_connection(("127.0.0.1", self._own_port)))
            elif verb == BYTES and known:
                self._tunnels[site][1].sendall(body)
            elif verb == BYTES:
                self._tell(site, tunnel, CLOSE)
            elif known:
                self._drop(site)
        except OSError:
            self._drop(site)
            self._tell(site, tunnel, CLOSE)

    def drop_all(self) -> None:
        for site in list(self._tunnels):
            self._drop(site)

    def close(self) -> None:
        self.drop_all()
        for entrance in self._entrances.values():
            self._sockets.drop(entrance)

    def _accept(self, site: int) -> None:
        try:
            connection, _ = self._entrances[site].accept()
        except OSError:  # the dialler has already given up
            return
        tunnel = os.urandom(8)
        self._add(site, tunnel, connection)
        if not self._tell(site, tunnel, OPEN):
            self._drop(site)

    def _add(self, site: int, tunnel: bytes, connection: socket.socket) -> None:
        self._drop(site)
        connection.settimeout(_STALL_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._tunnels[site] = tunnel, connection
        self._sockets.watch(connection, partial(self._forward, site))

    def _forward(self, site: int) -> None:
        tunnel, connection = self._tunnels[site]
        try:
            data = connection.recv(CHUNK_BYTES)
        except OSError:
            data = b""
        if not (self._tell(site, tunnel, BYTES if data else CLOSE, data) and data):
            self._drop(site)

    def _tell(self, site: int, tunnel: bytes, verb: bytes, data: bytes = b"") -> bool:
        return self._send(self._roster[site].key + tunnel + verb, data)

    def _drop(self, site: int) -> None:
        if site in self._tunnels:
            self._sockets.drop(self._tunnels.pop(site)[1])
