"""Records what a party sent, received and decided, as protocols/journal.md specifies.

Every message passes through here on its way to and from the links. It leaves with a stamp: the
number and head of the line that records it, and a random label that both ends write down. Only the
flights of a program after its first have none. They are counted, and do not wait for the disk.
"""

import math
import os
import struct
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeGuard

from blake3 import blake3

from mpcfed.errors import LocalError, MessageError
from mpcfed.federation.folder import JOURNAL_FILE, Folder
from mpcfed.protocol.machine import Effects, StoredMessage
from mpcfed.protocol.messages import (
    Alarm,
    Body,
    CheckReport,
    Deal,
    Flight,
    Leave,
    Message,
    OutputProposal,
    OutputReport,
    OutputVote,
    ProgramTask,
    Proposal,
    Reason,
    Report,
    ResultVote,
    SitOut,
    Task,
    Vote,
    decode,
    encode,
    is_wide,
    to_bitmap,
)
from mpcfed.protocol.parameters import Parameters
from mpcfed.runtime.chain import HEAD_BYTES, Chain

FORMAT = 2
FORMAT_WITH_LIARS = 3  # earlier releases would misread its lines, so they are made to refuse it
DIGEST_BYTES = _LABEL_BYTES = 8
_MARK = b"\xc1"  # msgpack never uses it, so no head begins with it
_STAMP = struct.Struct(f"<cQ{HEAD_BYTES}s{_LABEL_BYTES}s")
_PARTIES_PER_LINE = 1000
_WAIT_SECONDS = 1  # how long entries may gather before they are written, if nothing is sent
_RESTORED = Task, Deal, Vote, OutputVote, ResultVote, CheckReport

Facts = tuple[tuple[str, Any], ...]
Sends = list[tuple[list[int], Message]]
Outgoing = list[tuple[int, bytes, Body]]  # recipient, head and body


def unstamped(head: bytes) -> bytes:
    """Return a message's head without the stamp, if it has one."""
    return head[_STAMP.size :] if head[:1] == _MARK and len(head) >= _STAMP.size else head


class NoJournal:
    """Encodes and decodes messages and records nothing, for runs that are never audited."""

    def read(self, sender: int, head: bytes, body: Body) -> Message:
        """Decode a message from the links."""
        return decode(unstamped(head), body)

    def write(self, effects: Effects) -> Outgoing:
        """Return the effects' messages, encoded for the links.

        Call it only once the effects are stored. A dealing that is in the journal but not in the
        store would be made anew after a crash.
        """
        encoded = ((parties, encode(message)) for parties, message in effects.sends)
        return [(party, head, body) for parties, (head, body) in encoded for party in parties]

    def close(self, reason: Reason, sent_bytes: int, received_bytes: int) -> None:
        pass


class Journal(NoJournal):
    """Encodes and decodes messages, and records each of them in the party's journal."""

    def __init__(self, folder: Folder, stored: Iterable[StoredMessage] = ()) -> None:
        self._chain = Chain(folder.path / JOURNAL_FILE)
        # Entries with the same facts share a line. They wait here until the next write.
        self._waiting: dict[tuple[str, Facts], list[list[Any]]] = defaultdict(list)
        # By event, run and round, and then by the other party: bytes and messages.
        self._flights: dict[tuple[str, bytes, int], dict[int, list[int]]] = defaultdict(dict)
        self._write_time = -math.inf
        parameters = self._parameters = folder.agreement.parameters
        self._chain.add(
            {
                "event": "start",
                "format": FORMAT_WITH_LIARS if parameters.liars else FORMAT,
                "party": folder.settings.name,
                "sites": parameters.names,
                "keys": [card.key[: 2 * DIGEST_BYTES] for card in folder.agreement.cards],
                "protocol": parameters.protocol,
                "colluders": parameters.colluders,
                "dropouts": parameters.dropouts,
                **_roles(parameters),
                **({"liars": parameters.liars} if parameters.liars else {}),
                "salt": os.urandom(16).hex(),  # never sent, so a head tells nothing of the lines
            }
        )
        # A crash may have come after these were stored and before they were written here.
        for record in stored:
            if record.recipient == folder.index and isinstance(record.message, _RESTORED):
                self._waiting["restored", _facts(record.message)].append([record.sender])

    def read(self, sender: int, head: bytes, body: Body) -> Message:
        bare = unstamped(head)
        entry: list[Any] = [sender, len(bare) + len(body)]
        if is_stamped := len(head) > len(bare):
            _, number, their_head, label = _STAMP.unpack_from(head)
            entry += label.hex(), number, their_head.hex()
        try:
            message = decode(bare, body)
        except MessageError:
            self._waiting["received", (("kind", "Malformed"),)].append(entry)
            raise
        if _is_later_flight(message) and not is_stamped:
            self._count("received_flights", message, *entry)
        else:
            self._waiting["received", _facts(message)].append(entry)
        return message

    def write(self, effects: Effects) -> Outgoing:
        for party, cause in effects.refusals:
            # What follows a colon may quote the terms.
            self._waiting["refused", (("cause", cause.partition(":")[0][:200]),)].append([party])
        for record in effects.records:
            if isinstance(record.message, Task):
                self._waiting["began", _facts(record.message)].append([record.sender])
        sends = [each for each in effects.sends if not _is_later_flight(each[1])]
        later = [(parties, each) for parties, each in effects.sends if _is_later_flight(each)]
        state, now = effects.state, time.monotonic()
        has_news = later or self._waiting or self._flights or self._chain.has_unwritten
        if not (sends or state or effects.left_out or (has_news and now >= self._write_time)):
            return self._count_sent(later)
        self._write_time = now + _WAIT_SECONDS
        self._add_waiting()
        outgoing = self._add_sends(sends)
        flights = self._count_sent(later)  # after the vote that they may rest on
        self._add_waiting()
        for run, number, sites in effects.left_out:
            about = {"event": "left_out", "run": _short(run), "round": number}
            self._chain.add(about | {"sites": self._parameters.named(sites)})
        if state:  # its digest is left out, or the coordinator could guess a small sum from it
            self._chain.add(
                {
                    "event": "committed",
                    "run": _short(state.run),
                    "round": state.round - 1,
                    "step": state.step,
                    "wide": is_wide(state.field),
                }
            )
        self._chain.write(durable=bool(outgoing))  # others are about to hold this head
        return outgoing + flights

    def close(self, reason: Reason, sent_bytes: int, received_bytes: int) -> None:
        self._add_waiting()
        traffic = {"sent_bytes": sent_bytes, "received_bytes": received_bytes}
        self._chain.add({"event": "stop", "reason": int(reason), **traffic})
        with suppress(LocalError):  # it then reads as a crash, which breaks no rule
            self._chain.write(durable=True)
        self._chain.close()

    def _add_waiting(self) -> None:
        for (event, facts), entries in self._waiting.items():
            for batch in _batches(entries):
                self._chain.add({"event": event, **dict(facts), "parties": batch})
        for (event, run, number), counts in self._flights.items():
            about = {"event": event, "kind": "Flight", "run": _short(run), "round": number}
            for batch in _batches([[party, *count] for party, count in counts.items()]):
                self._chain.add(about | {"parties": batch})
        self._waiting.clear()
        self._flights.clear()

    def _count_sent(self, flights: list[tuple[list[int], Flight]]) -> Outgoing:
        """Count flights that need no line of their own, and return them ready to leave."""
        counted = []
        for parties, flight in flights:
            head, body = encode(flight)
            for party in parties:
                self._count("sent_flights", flight, party, len(head) + len(body))
                counted.append((party, head, body))
        return counted

    def _count(self, event: str, flight: Flight, party: int, size: int) -> None:
        count = self._flights[event, flight.run, flight.round].setdefault(party, [0, 0])
        count[0] += size
        count[1] += 1

    def _add_sends(self, sends: Sends) -> Outgoing:
        alike: dict[Facts, list[Any]] = defaultdict(list)
        for parties, message in sends:
            head, body = encode(message)
            copies = alike[_facts(message)]
            for party in parties:
                label = os.urandom(_LABEL_BYTES)
                copies.append(((party, len(head) + len(body), label.hex()), label, head, body))
        chain, outgoing = self._chain, []
        for facts, copies in alike.items():
            for batch in _batches(copies):
                chain.add({"event": "sent", **dict(facts), "parties": [copy[0] for copy in batch]})
                outgoing += [
                    (entry[0], _STAMP.pack(_MARK, chain.number, chain.head, label) + head, body)
                    for entry, label, head, body in batch
                ]
        return outgoing


def _is_later_flight(message: Message) -> TypeGuard[Flight]:
    return isinstance(message, Flight) and message.number > 1


def _roles(parameters: Parameters) -> dict[str, Any]:
    if not parameters.named_holders:
        return {}
    holders = to_bitmap(parameters.holders).hex()
    return {"holders": holders, "corrupt_dealers": parameters.corrupt_dealers}


def _facts(message: Message) -> Facts:
    """Return all that the journal says of a message's contents."""
    facts: dict[str, Any] = {"kind": type(message).__name__}
    if run := getattr(message, "run", b""):
        facts |= {"run": _short(run), "round": getattr(message, "round", 0)}
    match message:
        case Deal():
            facts |= {"seeded": message.seeded, "dealing": _fingerprint(message.tag)}
        case Vote() | Proposal():
            members, openers = message.members.hex(), message.openers.hex()
            facts |= {"members": members, "holders": openers, "wide": message.wide}
            # The members' random tags hide the state in this digest. A vote to skip has none.
            if isinstance(message, Vote) and message.members:
                facts["dealing"] = _fingerprint(message.dealings)
        case ResultVote():
            members, openers = message.members.hex(), message.openers.hex()
            facts |= {"members": members, "holders": openers, "wide": message.wide}
            if message.members:  # the digest's key is as well hidden as that of a vote
                facts["dealing"] = _fingerprint(message.dealings + message.digest)
        case Report():
            facts |= {"members": message.holds.hex(), "least": message.least}
            facts["advice"] = message.advice
        case Task():
            facts |= {"purpose": message.purpose[:64], "size": message.size}
            facts["wide"] = is_wide(message.field)
            facts |= {"members": message.dealers.hex(), "least": message.least}
            if isinstance(message, ProgramTask):  # not its digest, which may cover earlier results
                facts["outputs"] = message.outputs
        case Flight():
            facts["flight"] = message.number
        case OutputReport():
            facts |= {"holders": message.holders.hex(), "ready": message.ready}
        case OutputVote() | OutputProposal():
            facts["holders"] = message.openers.hex()
        case SitOut():
            facts["wide"] = message.wide
        case Leave():
            facts["reason"] = message.reason
        case Alarm():
            facts["members"] = message.suspects.hex()
    if (left_out := getattr(message, "left_out", None)) is not None:
        facts["left_out"] = left_out.hex()
    return tuple(facts.items())


def _fingerprint(random: bytes) -> str:
    return blake3(random).hexdigest(DIGEST_BYTES)


def _short(run: bytes) -> str:
    return run[:DIGEST_BYTES].hex()


def _batches(entries: list[Any]) -> Iterable[list[Any]]:
    return (entries[n : n + _PARTIES_PER_LINE] for n in range(0, len(entries), _PARTIES_PER_LINE))
