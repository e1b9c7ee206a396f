"""What served parties tell each other about jobs. protocols/jobs.md describes the exchange.

A note states all that its sender has to say at present, and replaces the one before. So nothing is
lost in a restart, and a note that is repeated changes nothing.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from mpcfed.errors import MessageError
from mpcfed.federation.configuration import Name
from mpcfed.federation.files import Settings
from mpcfed.service.documents import JobId, Names

MOST_OPEN = 32  # the jobs that one site may have proposed and not yet ended
MOST_RECENT = 16  # the ended jobs, and again the changes, that a party still speaks of
MAX_NOTE_BYTES = 1 << 22

Attempt = Annotated[str, Field(pattern="^([0-9a-f]{32})?$")]


class Stance(StrEnum):
    """Where one party stands on one job."""

    ASKED = "asked"  # its operator has yet to answer
    APPROVED = "approved"
    HELD = "held"  # it has approved, but its operator must mend something first
    ASIDE = "aside"  # it takes no part, and the others may go on without it
    DECLINED = "declined"  # it takes no part, and the others may give no exact answer without it
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Listing(Settings):
    """A job as its proposer lists it."""

    federation: str = Field(max_length=64)
    sites: Names = []  # among whom it is to run; empty until enough have answered


class Position(Settings):
    """A party's word to the others on every job that is open, or has lately ended."""

    note: Literal["position"] = "position"
    federation: str = Field(max_length=64)
    proposals: dict[JobId, Listing] = Field({}, max_length=MOST_OPEN + 2 * MOST_RECENT)
    stances: dict[JobId, Stance] = {}
    may_be_left_out: bool = False  # its standing consent to exact answers without it
    summed_without: Names = []  # the sites that were missing from one of its exact answers
    can_hand_over: JobId | None = None  # a finished training whose model it can still serve


class Hearsay(Settings):
    """A holder passes a site's position on to a site that has no link to it."""

    note: Literal["hearsay"] = "hearsay"
    author: Name
    position: Position | None  # None while the author is away


class Request(Settings):
    """A party asks for the document of a job."""

    note: Literal["request"] = "request"
    job: JobId


class JobOffer(Settings):
    """A job that a site is ready to run, among exactly these sites."""

    job: JobId
    sites: Names
    is_stored: bool  # it goes on from where it was, and so can spare the dropouts once begun
    has_begun: bool = False


class Readiness(Settings):
    """A site's word to the coordinator: what it could run, oldest first, and where it is."""

    note: Literal["readiness"] = "readiness"
    federation: str = Field(max_length=64)
    offers: list[JobOffer] = Field([], max_length=1000)
    attempt: Attempt = ""  # the last that it has entered
    is_busy: bool = False  # it is still in that one


class Call(Settings):
    """The coordinator's word on what runs now. With no offer, nothing does."""

    note: Literal["call"] = "call"
    attempt: Attempt = ""
    offer: JobOffer | None = None


Note = Position | Hearsay | Request | Readiness | Call
_NOTES: TypeAdapter[Note] = TypeAdapter(Annotated[Note, Field(discriminator="note")])


def encode_note(note: Note) -> bytes:
    return note.model_dump_json().encode()


def decode_note(content: bytes) -> Note:
    if len(content) > MAX_NOTE_BYTES:
        raise MessageError("the note is too large")
    try:
        return _NOTES.validate_json(content)
    except ValidationError:
        raise MessageError("the note is malformed, or lists too many jobs") from None
