"""The ZeroMQ sockets of one party: CURVE always on, and only roster keys let in."""

import os
import selectors
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from mpcfed.errors import LocalError
from mpcfed.network.keys import SecretKey
from mpcfed.network.pacing import CHUNK_BYTES
from mpcfed.network.roster import Address

Socket = zmq.Socket[bytes]
_MESSAGES_PER_TURN = 256
# Plain integers, since arithmetic on pyzmq's enums costs as much as a send.
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_send = zmq.backend.Socket.send  # without the wrapper for draft socket types
# Earlier versions drop a frame of this one without a reply, so that is all that a dialler sees.
UNANSWERED = "accepts our key but has not answered: it may run another version of mpcfed"
_FAILURES: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_SUCCEEDED: UNANSWERED,
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "refuses our key: its federation.toml lists another for us",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "fails the handshake: its key may not be the listed one",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "fails the handshake: it may be another program",
}


class Sockets:
    """Polls everything that the links listen to, and calls a handler for each that is ready."""

    def __init__(
        self,
        parties: Mapping[bytes, int],
        key: SecretKey,
        silence: float,
        warn: Callable[[str], None],
    ) -> None:
        self._key, self._warn = key, warn
        self._handshake_ms = int(min(max(silence, 30), 3600) * 1000)
        self._parties = parties  # by key: those that may come in
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 64 + 10 * len(parties))
        self._context.setsockopt(zmq.RCVTIMEO, 0)  # a signal need not mean a message
        # Not zmq.Poller, which asks every socket in turn and so slows down as sites are added.
        self._selector = selectors.DefaultSelector()
        self._used: set[Socket] = set()
        self._handlers: dict[Any, Callable[[], None]] = {}
        self._monitors: dict[Socket, Socket] = {}
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self.watch(self._gate, self._admit)
        self._bell, self._clapper = socket.socketpair()
        self._clapper.setblocking(False)
        self.watch(self._bell, self._silence_bell)

    def listen(self, address: Address | None) -> tuple[Socket, int]:
        """The listening socket, and its loopback port for connections that come by the relay."""
        router = self._socket(zmq.ROUTER)
        router.curve_server = True
        router.curve_secretkey = self._key.raw
        # Without both of these, CURVE lets in any key when nobody answers at the gate.
        router.zap_domain = b"mpcfed"
        router.setsockopt(zmq.ZAP_ENFORCE_DOMAIN, 1)
        router.backlog = 1024
        try:
            for host in _interfaces(address) if address else []:
                router.ipv6 = host.host == "*" or ":" in host.host
                router.bind(f"tcp://{host}")
        except (zmq.ZMQError, OSError) as error:
            busy = error.errno == zmq.EADDRINUSE
            cause = (
                "the port is in use" if busy else "it is not an address that this machine may use"
            )
            raise LocalError(
                f"cannot listen on {address}: {cause}. See `listen` in site.toml"
            ) from None
        router.ipv6 = False
        router.bind("tcp://127.0.0.1:*")
        return router, int(bytes(router.last_endpoint).rsplit(b":", 1)[1])  # type: ignore[arg-type]

    def dial(
        self, address: Address, key: bytes, ipv6: bool, on_failure: Callable[[str], None] | None
    ) -> Socket:
        dealer = self._socket(zmq.DEALER)
        dealer.curve_serverkey = key
        dealer.curve_secretkey, dealer.curve_publickey = self._key.raw, self._key.public
        dealer.routing_id = b"\1" + os.urandom(16)  # unguessable, so that nobody can take it over
        # IMMEDIATE stays off: with it, a disconnect can discard half a message and abort libzmq.
        dealer.ipv6 = ipv6
        dealer.reconnect_ivl, dealer.reconnect_ivl_max = 20, 2000
        if on_failure:
            monitor = self._monitors[dealer] = dealer.get_monitor_socket(
                sum(_FAILURES), f"inproc://{os.urandom(8).hex()}"
            )
            self.watch(
                monitor, lambda: on_failure(_FAILURES[recv_monitor_message(monitor)["event"]])
            )
        dealer.connect(f"tcp://{address}")
        return dealer

    def stop_monitoring(self, dealer: Socket) -> None:
        if monitor := self._monitors.pop(dealer, None):
            dealer.disable_monitor()
            self.drop(monitor)

    def watch(self, source: Socket | socket.socket, handler: Callable[[], None]) -> None:
        """The handler takes one message, or what bytes there are."""
        self._selector.register(source, selectors.EVENT_READ)
        self._handlers[source] = handler
        if isinstance(source, zmq.Socket):
            self._used.add(source)

    def send(self, target: Socket, routing_id: bytes, frame: bytes) -> bool:
        """False if the queue is full, as that to a dead connection becomes."""
        self._used.add(target)
        try:
            if routing_id:
                _send(target, routing_id, _NOBLOCK | _MORE)
            _send(target, frame, _NOBLOCK)
        except zmq.Again:
            return False
        return True

    def drop(self, source: Socket | socket.socket) -> None:
        if isinstance(source, zmq.Socket):
            self.stop_monitoring(source)
        self._selector.unregister(source)
        del self._handlers[source]
        source.close()

    def poll(self, seconds: float) -> None:
        # A ZeroMQ socket's descriptor signals only changes, and any use can swallow the signal.
        used, self._used = self._used, set()
        for source in used:
            if self._is_readable(source):
                self._drain(source)
                seconds = 0
        for key, _ in self._selector.select(seconds):
            if isinstance(key.fileobj, zmq.Socket):
                self._drain(key.fileobj)
            elif handler := self._handlers.get(key.fileobj):
                handler()

    def wake(self) -> None:
        """End the current or next poll. The only method that another thread may call."""
        with suppress(OSError):  # already ringing, or closed
            self._clapper.send(b"!")

    def close(self) -> None:
        for dealer in list(self._monitors):
            self.stop_monitoring(dealer)
        self._context.destroy(linger=100)  # time for the last acknowledgements
        self._selector.close()
        self._bell.close()
        self._clapper.close()

    def _socket(self, kind: int) -> Socket:
        made = self._context.socket(kind)
        made.linger, made.handshake_ivl = 0, self._handshake_ms
        made.maxmsgsize = 4 * CHUNK_BYTES  # past it, ZeroMQ hangs up without a word
        return made

    def _is_readable(self, source: Socket) -> bool:
        # A handler may have dropped it.
        return source in self._handlers and bool(source.get(_EVENTS) & _READABLE)  # type: ignore[operator]

    def _drain(self, source: Socket) -> None:
        try:
            for _ in range(_MESSAGES_PER_TURN if source in self._handlers else 0):
                self._handlers[source]()
                if not self._is_readable(source):
                    return
        except zmq.Again:
            pass
        self._used.add(source)

    def _silence_bell(self) -> None:
        self._bell.recv(4096)

    def _admit(self) -> None:
        """Answer ZeroMQ's question (ZAP, RFC 27) whether a key that was proved may come in."""
        _, request, _, origin, _, mechanism, *credentials = self._gate.recv_multipart()
        party = self._parties.get(credentials[0]) if mechanism == b"CURVE" else None
        if party is None:
            self._warn(f"refused a connection from {origin.decode()}: its key is not in the roster")
        verdict = (b"400", b"", b"") if party is None else (b"200", b"", str(party).encode())
        self._gate.send_multipart([b"1.0", request, *verdict, b""])


def _interfaces(address: Address) -> set[Address]:
    if address.host == "*":
        return {address}
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    return {Address(str(entry[4][0]), address.port) for entry in found}
