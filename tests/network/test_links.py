"""Real sockets on loopback."""

import logging
import socket
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest
import zmq

from mpcfed.errors import InputError, LocalError
from mpcfed.network.keys import SecretKey
from mpcfed.network.links import SPARE_MESSAGES, Arrived, Away, Connected, Links
from mpcfed.network.pacing import CHUNK_BYTES
from mpcfed.network.roster import Address, Member
from tests.helpers import own_ports

A, B, HUB = range(3)


class Net:
    def __init__(self, stack):
        self.stack, self.keys, self.ports = stack, [SecretKey() for _ in range(3)], own_ports()
        self.roster = [
            Member(n, k.public, self.address())
            for n, k in zip(("a", "b", "coordinator"), self.keys, strict=True)
        ]
        self.links, self.events = {}, {party: [] for party in range(3)}

    def address(self):
        return Address("127.0.0.1", next(self.ports))

    def start(self, party, silence=2, **changes):
        arguments = {
            "roster": self.roster,
            "key": self.keys[party],
            "listen": self.roster[party].address,
        }
        self.links[party] = Links(index=party, silence=silence, **arguments | changes)
        self.stack.callback(self.stop, party)

    def stop(self, party):
        if party in self.links:
            self.links.pop(party).close()

    def run(self, until, seconds=20):
        end = time.monotonic() + seconds
        while not until() and time.monotonic() < end:
            for party, links in self.links.items():
                self.events[party] += links.poll(time.monotonic() + 0.001)
        return until()

    def kind(self, party, kind):
        return [event for event in self.events[party] if type(event) is kind]

    def linked(self):
        return all(self.links[x].describe(y) in ("direct", "relayed") for x, y in ((A, B), (B, A)))

    def carries(self, body=b"hello"):
        """Whether a message gets through each way, once."""
        assert self.run(self.linked)
        self.events = {party: [] for party in range(3)}
        self.links[A].send(B, b"head", body)
        self.links[B].send(A, b"head", body)
        self.run(lambda: self.kind(A, Arrived) and self.kind(B, Arrived))
        found = [(e.party, e.head, bytes(e.body)) for p in (A, B) for e in self.kind(p, Arrived)]
        return found == [(B, b"head", body), (A, b"head", body)]

    def dealer(self, key):
        dealer = self.stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
        dealer.linger = 0
        if key:
            dealer.curve_serverkey, dealer.curve_secretkey, dealer.curve_publickey = (
                self.keys[B].public,
                key.raw,
                key.public,
            )
        dealer.connect(f"tcp://{self.roster[B].address}")
        return dealer


@pytest.fixture
def net(caplog):
    caplog.set_level(logging.INFO)
    with ExitStack() as stack:
        yield Net(stack)


def test_a_vector_far_above_the_frame_limit_arrives_exactly(net):
    net.start(A)
    net.start(B)
    assert net.carries(bytes(range(251)) * (CHUNK_BYTES // 2))


@pytest.mark.parametrize("closed", [A, B])
def test_a_link_needs_only_one_reachable_end(net, closed):
    net.start(closed, listen=net.address())
    net.start(1 - closed)
    assert net.carries()
    assert net.links[A].describe(B) == "direct"


def test_a_pair_that_can_dial_both_ways_keeps_one_connection(net):
    net.start(B)
    net.run(lambda: False, 0.8)  # by now it dials the other way round
    net.start(A)
    assert net.carries()
    assert net.run(
        lambda: len(net.links[A]._links[B].dials) + len(net.links[B]._links[A].dials) == 1
    )
    assert net.carries()


def test_with_neither_reachable_the_coordinator_relays_ciphertext(net, monkeypatch):
    net.roster[:2] = [replace(member, address=None) for member in net.roster[:2]]
    for party in A, B, HUB:
        net.start(party)
    relayed, send = [], net.links[HUB].send
    monkeypatch.setattr(
        net.links[HUB],
        "send",
        lambda p, h, body, **k: relayed.append(bytes(body)) or send(p, h, body, **k),
    )
    assert net.carries(b"a share " * 200_000)
    assert net.links[A].describe(B) == "relayed"
    assert len(b"".join(relayed)) > 3_200_000
    assert b"a share" not in b"".join(relayed)
    assert not net.kind(HUB, Arrived)


@pytest.mark.parametrize(
    "meddle", [lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: data * 2]
)
@pytest.mark.parametrize("victim", [A, B])
def test_a_relay_that_alters_or_replays_gets_nothing_false_accepted(
    net, monkeypatch, meddle, victim
):
    net.roster[:2] = [replace(member, address=None) for member in net.roster[:2]]
    for party in A, B, HUB:
        net.start(party)
    net.run(net.linked)
    meddled, send = [], net.links[HUB].send

    def once(party, head, body, **options):
        if party == victim and len(body) > 1000 and not meddled:
            meddled.append(body := meddle(bytes(body)))
        return send(party, head, body, **options)

    monkeypatch.setattr(net.links[HUB], "send", once)
    net.links[A + B - victim].send(victim, b"head", bytes(2000))
    # A dialler that reads a false frame gives up, so that link opens afresh after the silence.
    assert net.run(lambda: net.kind(victim, Arrived) or net.kind(victim, Away))
    net.run(lambda: False, 0.2)
    assert meddled
    assert [bytes(event.body) for event in net.kind(victim, Arrived)] in ([], [bytes(2000)])
    if victim == A:
        assert net.run(
            lambda: all(net.kind(a, Connected).count((b,)) > 1 for a, b in ((A, B), (B, A)))
        )
    assert net.carries()


@pytest.mark.parametrize(
    ("host", "listen"),
    [
        ("localhost", "*"),
        ("localhost", "localhost"),
        ("::1", "*"),
        ("::1", "::1"),
        ("127.0.0.2", "*"),
    ],
)
def test_host_names_ipv6_and_another_listen_address(net, host, listen):
    if ":" in host:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6")
    port = net.roster[B].address.port
    net.roster[:2] = (
        replace(net.roster[A], address=None),
        replace(net.roster[B], address=Address(host, port)),
    )
    net.start(A)
    net.start(B, listen=Address(listen, port))
    assert net.carries()


def test_a_silent_party_is_away_and_a_restarted_one_connects_afresh(net):
    net.start(A, silence=1)
    net.start(B, silence=1)
    assert net.carries()
    net.run(lambda: False, 2.5)
    assert Away(B) not in net.kind(A, Away)  # idle is not away
    net.stop(B)
    assert net.run(lambda: Away(B) in net.kind(A, Away))
    net.start(B, silence=1)
    assert net.run(lambda: net.kind(A, Connected))
    assert net.carries()


def test_a_flood_is_cut_off_and_the_link_then_opens_afresh(net, caplog):
    net.start(A, silence=1.5)
    net.start(B, silence=1.5)
    assert net.carries()
    for _ in range(3 * SPARE_MESSAGES):
        net.links[A].send(B, b"flood", b"")
    assert net.run(lambda: net.kind(A, Connected) and net.kind(B, Connected))
    assert "ignoring a for 3 seconds" in caplog.text
    assert SPARE_MESSAGES < len(net.kind(B, Arrived)) < SPARE_MESSAGES + 50
    assert net.carries()


def test_fresh_starts_count_towards_a_flood(net, caplog, monkeypatch):
    monkeypatch.setattr("mpcfed.network.links.SPARE_MESSAGES", 0)
    net.start(A, silence=60)
    net.start(B, silence=60)
    assert net.carries()
    link = net.links[A]._links[B]
    net.links[A]._flush(link, ask=True)

    def start_afresh():
        if link.channel.is_open and link.channel.acked:
            net.links[A].allow_more()
            link.channel.reset()
            net.links[A]._flush(link, ask=True)
        elif link.channel.is_open and link.channel.is_flushed:
            net.links[A].send(B, b"", b"")
            net.links[A]._flush(link, ask=True)
        return "ignoring a" in caplog.text

    assert net.run(start_afresh)
    assert len(net.kind(B, Connected)) >= len(net.kind(B, Arrived)) - 2 > 10
    assert len(net.events[B]) < 40


def test_an_unlisted_key_and_a_plaintext_client_are_kept_out(net, caplog):
    net.start(B)
    for key in SecretKey(), None:
        net.dealer(key).send(b"hello")
    assert net.run(lambda: "its key is not in the roster" in caplog.text)
    net.run(lambda: False, 0.2)
    assert net.links[B].received_bytes == 0
    net.start(A)
    assert net.carries()


def test_nobody_gets_in_if_the_gate_is_unmanned(net):
    net.start(B)
    sockets = net.links[B]._sockets
    sockets.drop(sockets._gate)
    net.dealer(SecretKey()).send(b"hello")
    net.run(lambda: False, 0.5)
    assert net.links[B].received_bytes == 0


def test_a_listed_party_cannot_use_the_name_of_another(net, caplog):
    net.start(B)
    net.start(A, key=net.keys[HUB])
    assert net.run(lambda: "from coordinator: the frame names another sender" in caplog.text)
    assert not net.kind(B, Connected)


@pytest.mark.parametrize(
    ("frames", "logged"),
    [
        ([b"junk"], "malformed"),
        ([b"a", b"b", b"c"], "too many parts"),
        ([bytes(2 * CHUNK_BYTES)], "too large"),
    ],
)
def test_a_bad_frame_is_refused_and_logged_and_the_link_goes_on(net, caplog, frames, logged):
    net.start(B)
    net.dealer(net.keys[A]).send_multipart(frames)
    assert net.run(lambda: logged in caplog.text, 5)
    net.start(A)
    assert net.carries()


def test_a_stale_key_in_the_roster_names_the_site(net, caplog):
    net.start(A)
    net.start(B, key=SecretKey())
    assert net.run(lambda: "key" in net.links[A].describe(B) and "key" in net.links[B].describe(A))
    assert f"b at {net.roster[B].address} fails the handshake" in caplog.text
    assert "refuses our key" in net.links[B].describe(A)


def test_a_party_of_an_earlier_version_is_named_as_that(net, caplog):
    net.start(B)
    net.dealer(net.keys[A]).send(bytes(64) + b"\1")
    assert net.run(lambda: "from a: it runs an earlier version of mpcfed" in caplog.text, 5)


def test_a_party_that_takes_our_key_and_never_answers_may_have_another_version(net, monkeypatch):
    net.start(HUB)
    monkeypatch.setattr(net.links[HUB], "_accept", lambda *_: None)
    net.start(A)
    assert net.run(lambda: "another version of mpcfed" in net.links[A].describe(HUB), 5)


def test_a_busy_port_is_named(net):
    with (
        socket.create_server(tuple(net.roster[A].address)),
        pytest.raises(LocalError, match=f"{net.roster[A].address}: the port is in use"),
    ):
        net.start(A)


@pytest.mark.parametrize("text", ["host", "host:0", "::1:7400", "a;b:7400", "http://host:80"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(InputError, match="host:port"):
        Address.parse(text)
