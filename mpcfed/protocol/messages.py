"""Every message, and its encoding: a msgpack head, then a body of raw bytes for some kinds.

A set of sites is a bitmap, lowest site first. Decoding raises MessageError and nothing else.
"""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from enum import IntEnum
from functools import lru_cache
from itertools import zip_longest
from typing import Any, dataclass_transform

import msgpack
import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.errors import MessageError

VERSION = 1
MAX_HEAD_BYTES = 1024
MAX_HEAD_ITEMS = 128
MAX_BODY_BYTES = 900_000_000
MAX_COUNT = 2**48
MAX_TERMS = 200_000
FIELDS = Field.NARROW, Field.WIDE  # on the wire and on disk, the flag `wide` picks one of these

Body = bytes | memoryview
Binding = tuple[bytes, int, bytes]  # a run's id, a round, and the digest of that round's state


_KINDS: dict[str, type[Message]] = {}
_HEADS: dict[type[Message], dict[str, Any]] = {}  # the types of the fields that every head has
_BODY_PLACES: dict[type[Message], int] = {}  # among the fields, for the kinds that have a body


@dataclass_transform(frozen_default=True)
class Message:
    """The base of every message. A subclass's name and its fields, in order, go on the wire.

    Each subclass is made a dataclass. It is frozen for the type checker only, since freezing it at
    run time would triple the cost of making a message.
    """

    def __init_subclass__(cls, *, is_sent: bool = True) -> None:
        kind = dataclass(repr=False, unsafe_hash=True)(cls)
        if is_sent:
            _KINDS[kind.__name__] = kind
            types = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
            _HEADS[kind] = {name: types[name] for name in types if name not in ("body", "sections")}
            if "body" in types:
                _BODY_PLACES[kind] = list(types).index("body")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # the contents may be a share, so they never show


class Advice(IntEnum):
    """What a holder's report advises the coordinator to do with the round."""

    SUM = 0
    SKIP = 1
    GO_WIDE = 2


class Reason(IntEnum):
    """Why a party leaves."""

    FINISHED = 0
    PAUSED = 1  # it may come back
    WITHDRAWN = 2
    FAILED = 3


class Hello(Message):
    """The greeting on every new link between two sites. The body holds the sender's terms."""

    nonce: bytes
    weight: float
    run: bytes  # empty until the sender has started
    round: int
    seen: int  # the latest dealing or vote that the sender has had from the recipient
    body: Body


class Leave(Message):
    """The sender is about to close its links, for the given `Reason`."""

    reason: int


class Report(Message):
    """A holder tells the coordinator whose shares it has, and how many members the sum needs."""

    run: bytes
    round: int
    holds: bytes
    least: int
    advice: int


class Proposal(Message):
    """The coordinator proposes the members of the sum, or with no members to skip the round."""

    run: bytes
    round: int
    members: bytes
    openers: bytes  # the holders that each open one slice of the sum
    wide: bool  # skip the round, and go on in the wide field


class Bound(Message, is_sent=False):
    """The base of messages between sites, which name their run, round and state's digest."""

    run: bytes
    round: int
    state: bytes

    @property
    def binding(self) -> Binding:
        return self.run, self.round, self.state


class Task(Bound):
    """What a round adds up. It is announced, before any share, if its body holds a layout."""

    purpose: str
    size: int  # the number of elements in each dealer's vector
    field: Field
    dealers: bytes
    least: int  # the fewest members that the sum may have
    optional: bool  # skip rather than wait, if there are too few
    body: Body
    # The lengths of the vector's sections, if it has several. The first lies in `field`, and each
    # further one in the field of the next lower prime. On the wire they end the head.
    sections: tuple[int, ...] = ()


class Deal(Bound):
    """A dealer gives a holder its share: a seed if `seeded`, and otherwise the elements."""

    task: bytes  # the digest of the round's task
    tag: bytes  # random, and the same in all shares of one dealing
    seeded: bool
    body: Body


class SitOut(Bound):
    """A dealer says that it will deal nothing in this round."""

    wide: bool  # the update would fit in the wide field


class Vote(Bound):
    """A holder votes for a proposal. Only votes that are equal in every field count together."""

    members: bytes
    openers: bytes
    wide: bool
    dealings: bytes  # a digest of the task and the members' tags


class Piece(Bound):
    """A holder sends its share of the sum, over the columns of one opener's slice."""

    opener: int
    body: Body


class Slice(Bound):
    """An opener sends the sum itself, over the columns of its slice."""

    body: Body


class Want(Bound):
    """A site asks for the pieces of these openers' slices, to open them in their place."""

    openers: bytes


class Fetch(Bound):
    """A site that is behind asks for the recipient's state."""

    pass


class Snapshot(Bound):
    """A site answers a `Fetch` with its state."""

    body: Body


class Done(Bound):
    """A site casts the closing vote: it has finished the run, and holds this state."""


class ProgramTask(Task):
    """The task of a round that opens only the outputs of a program. It is always announced."""

    _: KW_ONLY
    program: bytes  # its digest
    outputs: int  # the number of elements that are opened


class Flight(Bound):
    """A holder sends another its message in one flight of a program. They count from 1."""

    number: int
    body: Body


class OutputReport(Message):
    """A holder tells the coordinator that it has stored its outputs, or abandoned its attempt."""

    run: bytes
    round: int
    holders: bytes  # those who compute
    ready: bool


class OutputProposal(Message):
    """The coordinator proposes who opens a program's outputs, or with nobody to skip the round."""

    run: bytes
    round: int
    openers: bytes


class OutputVote(Bound):
    """A holder casts the second vote of a program's round, for an `OutputProposal`."""

    openers: bytes


class Roll(Message):
    """A named holder gives another site what the run's id is made of: all nonces and weights."""

    body: Body


class ResultVote(Bound):
    """A named holder votes for the result that it has opened. With no members, that is a skip."""

    members: bytes
    openers: bytes
    wide: bool
    abandoned: bool  # the round was skipped because its program was cut short
    dealings: bytes  # those of the first vote's winner
    digest: bytes  # of the total
    body: Body  # an opener's part of the total, for the sites that are not holders


class Vouch(Bound):
    """A named holder tells the other sites which state it is in, in case they are behind."""


class CheckedTask(Task):
    """The task of a round whose dealers prove a bound. Its body holds the bounds, as terms."""


class Check(Bound):
    """A holder sends its shares of the values that test each member's proof."""

    body: Body


class CheckReport(OutputReport):
    """A holder tells the coordinator whose proofs have failed, or that check shares are missing."""

    left_out: bytes


class CheckProposal(OutputProposal):
    """The coordinator proposes who is left out. The `openers` are the holders who report that."""

    left_out: bytes


class CheckVote(OutputVote):
    """A holder casts the second vote of a checked round, for a `CheckProposal`."""

    left_out: bytes


class CheckedResultVote(ResultVote):
    """A named holder votes for the result of a checked round, and tells who was left out."""

    left_out: bytes


class Alarm(Bound):
    """Where sites may lie, a site that stops the run tells the others whom it suspects."""

    suspects: bytes


AnyProposal = Proposal | OutputProposal


def encode(message: Message) -> tuple[bytes, Body]:
    """Return the message's head and body. The body is not copied."""
    kind = type(message)
    head = [VERSION, kind.__name__, *[getattr(message, name) for name in _HEADS[kind]]]
    head += getattr(message, "sections", ())
    packed = msgpack.packb(head, default=is_wide, buf_size=MAX_HEAD_BYTES)
    return packed, getattr(message, "body", b"")


def is_wide(field: Field) -> bool:
    """Return the flag that stands for a field on the wire. Only those in `FIELDS` have one."""
    return bool(FIELDS.index(field))


def as_body(vector: Array) -> memoryview:
    return vector.reshape(-1).data.cast("B")


def decode(head: bytes, body: Body) -> Message:
    """Check a head and a body from another party, and return their message."""
    if len(head) > MAX_HEAD_BYTES or len(body) > MAX_BODY_BYTES:
        raise MessageError("the message is too large")
    kind, values, sections = _decode_head(head)
    if sections:
        return kind(*values, body, sections)  # type: ignore[call-arg]
    if kind is ProgramTask:
        of_any_task: list[Any] = [*values[:-2], body]
        return ProgramTask(*of_any_task, program=values[-2], outputs=values[-1])
    if (place := _BODY_PLACES.get(kind)) is not None:
        return kind(*values[:place], body, *values[place:])  # type: ignore[call-arg]
    if len(body):
        raise MessageError(f"a {kind.__name__} has no body")
    return kind(*values)


@lru_cache(maxsize=16)  # in a round, all sites' votes, pieces and slices have the same heads
def _decode_head(head: bytes) -> tuple[type[Message], list[Any], tuple[int, ...]]:
    items = unpack(head, max_array_len=MAX_HEAD_ITEMS, max_map_len=0)
    if type(items) is not list or len(items) < 2 or type(items[0]) is not int:
        raise MessageError("the message has no version")
    version, name, *values = items
    if version != VERSION:
        raise MessageError(f"the message has version {version}, and this mpcfed speaks {VERSION}")
    kind = _KINDS.get(name) if type(name) is str else None
    if kind is None:
        raise MessageError("the message is of an unknown kind")
    types = _HEADS[kind].values()
    sections = tuple(values[len(types) :]) if kind is Task else ()
    expected = [bool if each is Field else each for each in types] + [int] * len(sections)
    if list(map(type, values)) != expected:
        raise MessageError(f"the {name} has the wrong fields")
    for value in values:
        if type(value) is int and not 0 <= value < MAX_COUNT:
            raise MessageError(f"the {name} has a number out of range")
    named = [FIELDS[v] if t is Field else v for v, t in zip(values, types, strict=False)]
    return kind, named, sections


def unpack(data: Body, **limits: int) -> Any:
    """Read msgpack from another party, within the given limits of size."""
    try:
        return msgpack.unpackb(data, max_ext_len=0, **limits)
    except ValueError, TypeError, msgpack.UnpackException:
        raise MessageError("the message is not valid msgpack") from None  # msgpack's may quote it


def to_bitmap(sites: Iterable[int]) -> bytes:
    if isinstance(sites, range) and sites == range(len(sites)):  # all dealers, in most rounds
        bits = (1 << len(sites)) - 1
    else:
        bits = sum(1 << site for site in set(sites))
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


@lru_cache(maxsize=64)
def from_bitmap(bitmap: bytes, sites: int) -> frozenset[int]:
    bits = int.from_bytes(bitmap, "little")
    if bits >> sites:
        raise MessageError("it names more sites than our roster: compare the federation.toml files")
    if bitmap.endswith(b"\0"):
        raise MessageError("the set of sites is malformed")
    flags = np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little")
    return frozenset(np.flatnonzero(flags).tolist())


def superseding[M: Message](earlier: Message | None, later: M) -> M:
    """Return what is kept of two waiting messages of one kind: the later, or all that both want."""
    if isinstance(earlier, Want) and isinstance(later, Want):  # they may have been reordered
        both = zip_longest(earlier.openers, later.openers, fillvalue=0)
        return replace(later, openers=bytes(one | other for one, other in both))
    return later


def pack_terms(terms: Mapping[str, str]) -> bytes:
    """Encode terms, the named facts that sites compare. Equal terms give equal bytes."""
    packed: bytes = msgpack.packb([text for term in sorted(terms.items()) for text in term])
    return packed


def unpack_terms(body: Body) -> dict[str, str]:
    # The list is read item by item, so that nested containers cannot multiply the memory.
    reader = msgpack.Unpacker(max_buffer_size=1 << 26, max_array_len=0, max_map_len=0)
    try:
        reader.feed(body)
        count = reader.read_array_header()
        texts = [reader.unpack() for _ in range(min(count, 2 * MAX_TERMS))]
    except ValueError, TypeError, msgpack.UnpackException:
        raise MessageError("the terms are not valid msgpack") from None
    if len(texts) != count or count % 2 or any(type(text) is not str for text in texts):
        raise MessageError("the terms are malformed")
    return dict(zip(texts[::2], texts[1::2], strict=True))


def differences(here: Mapping[str, str], there: Mapping[str, str]) -> str:
    """Describe the first few terms that differ, in words that are safe to print."""

    def show(text: str | None) -> str:
        return "absent" if text is None else repr(text[:120])

    names = [n for n in sorted(here.keys() | there.keys()) if here.get(n) != there.get(n)]
    told = [f"{show(n)} is {show(there.get(n))} there, {show(here.get(n))} here" for n in names[:5]]
    return "; ".join(told) + (f"; and {len(names) - 5} more" if len(names) > 5 else "")
