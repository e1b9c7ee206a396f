"""The lines of a journal, as an auditor reads them: whoever handed it over may have forged any."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from mpcfed.federation.configuration import COORDINATOR, Name
from mpcfed.protocol.parameters import MAX_HOLDERS, MAX_SITES

Count = Annotated[int, Field(ge=0, lt=2**64)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]
Choice = tuple[str, str, bool, str]  # of a vote: members, openers, `wide`, and who is left out
Receipt = tuple[Count, Count, str, Count, str]  # sender, bytes, label, the sender's line and head


class _ChainedLine(BaseModel):
    """What every line has: its number, and the hash of the journal up to it."""

    model_config = ConfigDict(strict=True)
    n: int
    head: str


class Start(_ChainedLine):
    """A process of the party has started, under this roster and these thresholds."""

    event: Literal["start"]
    format: Literal[1, 2, 3]
    party: Name
    sites: Annotated[tuple[Name, ...], Field(max_length=MAX_SITES + MAX_HOLDERS)]
    keys: tuple[Hex, ...]
    protocol: Annotated[str, Field(pattern=r"^[a-z-]{1,32}$")]
    colluders: Count
    dropouts: Count
    named_holders: Hex = Field("", alias="holders")  # empty if every site is a holder
    corrupt_dealers: Count = 0  # with named holders
    liars: Count = 0

    @property
    def holders(self) -> int:
        """The holders, with a bit for each."""
        everyone = (1 << len(self.sites)) - 1
        return bits(self.named_holders) & everyone or everyone

    @property
    def holder_names(self) -> tuple[str, ...]:
        """The named holders. There are none if every site is a holder."""
        named = bits(self.named_holders)
        return tuple(name for i, name in enumerate(self.sites) if named >> i & 1)

    @property
    def terms(self) -> dict[str, object]:
        """What all sites of a run must record alike."""
        terms = self.model_dump(include={"sites", "protocol", "colluders", "dropouts"})
        if self.named_holders:
            terms |= {"holders": self.holder_names, "corrupt_dealers": self.corrupt_dealers}
        return terms | ({"liars": self.liars} if self.liars else {})

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all parties, in the order of their numbers."""
        return *self.sites, COORDINATOR

    @property
    def is_sound(self) -> bool:
        """Whether the line lists its own party, no name twice, and a key for each name."""
        names = self.names
        return self.party in names and len(set(names)) == len(names) == len(self.keys)


class Stop(_ChainedLine):
    """The party's process has ended in good order."""

    event: Literal["stop"]
    sent_bytes: Count
    received_bytes: Count


class CommittedLine(_ChainedLine):
    """The site has gone on from a round."""

    event: Literal["committed"]
    run: Hex
    round: Count
    step: Count | None = None


class LeftOut(_ChainedLine):
    """The site has found that the proofs of these dealers have failed."""

    event: Literal["left_out"]
    run: Hex
    round: Count
    sites: tuple[Name, ...]


class Refused(_ChainedLine):
    """The party did not accept a message from each of these senders."""

    event: Literal["refused"]
    cause: str
    parties: list[tuple[Count]]


class About(_ChainedLine):
    """A line about messages of one kind and content."""

    kind: Annotated[str, Field(pattern=r"^[A-Za-z]{1,32}$")]
    run: Hex = ""
    round: Count = 0
    dealing: Hex = ""
    members: Hex = ""
    openers: Hex = Field("", alias="holders")
    wide: bool = False
    seeded: bool = False
    least: Count = 0
    advice: Count = 0
    reason: Count = 0
    size: Count = 0
    purpose: str = ""
    outputs: Count = 0
    flight: Count = 0
    ready: bool = False
    left_out: Hex = ""

    @property
    def title(self) -> str:
        return f"{self.kind} of round {self.round}" if self.run else self.kind

    @property
    def choice(self) -> Choice:
        return self.members, self.openers, self.wide, self.left_out

    @property
    def content(self) -> tuple[object, ...]:
        """What the sender and the recipient must agree on."""
        act = self.kind, self.run, self.round, self.dealing, *self.choice
        task = self.least, self.size, self.purpose, self.outputs
        return *act, *task, self.seeded, self.advice, self.reason, self.flight, self.ready


class Sent(About):
    """Messages have left. Each entry has the recipient, the bytes and the label."""

    event: Literal["sent"]
    parties: list[tuple[Count, Count, str]]


class Received(About):
    """Messages have arrived. There is an entry for each of them."""

    event: Literal["received"]
    # The short form is that of a message with no stamp.
    parties: list[Annotated[Receipt | tuple[Count, Count], Field(union_mode="left_to_right")]]


class Flights(About):
    """Flights after a program's first are only counted: the other party, bytes and messages."""

    event: Literal["sent_flights", "received_flights"]
    kind: Literal["Flight"]
    parties: list[tuple[Count, Count, Count]]

    @property
    def direction(self) -> str:
        return self.event.removesuffix("_flights")


class Stored(About):
    """The party has stored the task of a new round, or has read a message back from its store."""

    event: Literal["began", "restored"]
    parties: list[tuple[Count]]


Line = Start | Stop | CommittedLine | LeftOut | Refused | Sent | Received | Flights | Stored
LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="event")])


def bits(bitmap: str) -> int:
    """Return a set of sites, which a journal writes in hex, as an integer with a bit for each."""
    return int.from_bytes(bytes.fromhex(bitmap), "little")
