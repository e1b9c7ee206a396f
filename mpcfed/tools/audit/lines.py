"""The lines of a journal, as an auditor reads them: whoever handed it over may have forged any."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from mpcfed.federation.configuration import COORDINATOR, Name
from mpcfed.protocol.parameters import MAX_SITES

Count = Annotated[int, Field(ge=0, lt=2**64)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]
Receipt = tuple[Count, Count, str, Count, str]  # sender, bytes, digest, the sender's line and head


class _Line(BaseModel):
    model_config = ConfigDict(strict=True)
    n: int
    head: str


class Start(_Line):
    event: Literal["start"]
    format: Literal[1]
    party: Name
    sites: Annotated[tuple[Name, ...], Field(max_length=MAX_SITES)]
    keys: tuple[Hex, ...]
    protocol: Annotated[str, Field(pattern=r"^[a-z-]{1,32}$")]
    colluders: Count
    dropouts: Count

    @property
    def names(self) -> tuple[str, ...]:
        """Of all parties, by number."""
        return *self.sites, COORDINATOR

    @property
    def is_sound(self) -> bool:
        return self.party in self.names and len(set(self.names)) == len(self.names) == len(
            self.keys
        )


class Stop(_Line):
    event: Literal["stop"]
    sent_bytes: Count
    received_bytes: Count


class Committed(_Line):
    event: Literal["committed"]
    run: Hex
    round: Count


class Refused(_Line):
    event: Literal["refused"]
    cause: str
    parties: list[tuple[Count]]


class About(_Line):
    """A line about messages of one kind and content."""

    kind: Annotated[str, Field(pattern=r"^[A-Za-z]{1,32}$")]
    run: Hex = ""
    round: Count = 0
    dealing: Hex = ""
    members: Hex = ""
    holders: Hex = ""
    wide: bool = False
    seeded: bool = False
    least: Count = 0
    advice: Count = 0
    reason: Count = 0
    size: Count = 0
    purpose: str = ""

    @property
    def title(self) -> str:
        return f"{self.kind} of round {self.round}" if self.run else self.kind

    @property
    def choice(self) -> tuple[str, str, bool]:
        return self.members, self.holders, self.wide

    @property
    def content(self) -> tuple[object, ...]:
        """What the sender and the recipient must agree on."""
        act = self.kind, self.run, self.round, self.dealing, *self.choice
        return *act, self.seeded, self.least, self.advice, self.reason, self.size, self.purpose


class Sent(About):
    event: Literal["sent"]
    parties: list[tuple[Count, Count, str]]


class Received(About):
    event: Literal["received"]
    # The short form is that of a message with no stamp.
    parties: list[Annotated[Receipt | tuple[Count, Count], Field(union_mode="left_to_right")]]


class Stored(About):
    event: Literal["began", "restored"]
    parties: list[tuple[Count]]


Line = Start | Stop | Committed | Refused | Sent | Received | Stored
LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="event")])


def bits(bitmap: str) -> int:
    return int.from_bytes(bytes.fromhex(bitmap), "little")
