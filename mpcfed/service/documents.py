"""A job as it travels: a small document of data, perhaps with a model, known by its digest."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import Field, ValidationError

from mpcfed.errors import MessageError
from mpcfed.federation.configuration import Agreement, Name, as_terms, fingerprint
from mpcfed.federation.files import Settings
from mpcfed.protocol.parameters import MAX_SITES

MAX_TEXT_BYTES = 1 << 22  # a changed schema is the largest
MAX_MODEL_BYTES = 1 << 28

JobId = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Names = Annotated[list[Name], Field(max_length=MAX_SITES + 1)]
Kind = Annotated[str, Field(pattern="^[a-z]{1,16}$")]


class JobDocument(Settings):
    """What a site proposes. Nothing in it is ever evaluated as code."""

    federation: str = Field(max_length=64)  # see `federation_id`
    proposer: Name
    asked_by: str = Field(max_length=100)  # the proposer's user, on the proposer's word
    time: float = Field(ge=0, le=1e11)
    nonce: str = Field(max_length=64)  # so that the same question, asked again, is a new job
    sites: Names  # whose rows it is to use
    # After this long, a site that has not answered counts as away.
    wait_hours: float = Field(ge=0, le=100_000)
    note: str = Field(max_length=2000)
    kind: Kind
    settings: dict[str, Any]  # those of its kind


def pack(document: JobDocument, model: bytes = b"") -> bytes:
    """Return a job's bytes: one line of JSON, and then the model's file if it has one."""
    return document.model_dump_json().encode() + b"\n" + model


def unpack(content: bytes) -> tuple[JobDocument, bytes]:
    text, _, model = content.partition(b"\n")
    if len(text) > MAX_TEXT_BYTES or len(model) > MAX_MODEL_BYTES:
        raise MessageError(
            f"a job has at most {MAX_TEXT_BYTES >> 20} MiB of settings, and a model of"
            f" {MAX_MODEL_BYTES >> 20} MiB"
        )
    try:
        return JobDocument.model_validate_json(text), model
    except ValidationError:
        raise MessageError("the job is malformed") from None


def job_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def short_id(job: str) -> str:
    """Return the digits of a job's id that people see."""
    return job[:12]


def federation_id(agreement: Agreement) -> str:
    """Return a digest of the roster, the thresholds and the schema, which a job is bound to."""
    schema = json.loads(json.dumps(agreement.table_schema, default=str))
    return fingerprint(agreement.terms | as_terms("schema", schema))
