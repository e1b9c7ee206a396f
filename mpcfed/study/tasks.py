"""What a worker is given for one run of a study, and what it gives back. It needs no torch."""

import hashlib
import json
from importlib.metadata import version
from operator import not_
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, Field

from mpcfed.errors import InputError
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.record import Record
from mpcfed.simulation.attack import Attack
from mpcfed.simulation.executor import Order, Payload
from mpcfed.study.results import Method, Result
from mpcfed.tables.division import Division
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.schema import Schema

_VERSION = version("mpcfed")


class TableFile(BaseModel, frozen=True):
    """Where a worker finds the table, and the digest that it must have."""

    path: str | None  # None for the synthetic table, which every worker generates
    digest: str
    read: ReadOptions


class Scale(NamedTuple):
    """Updates are rounded to multiples of one over base ** precision."""

    base: int
    precision: int


class StudyTask(BaseModel, frozen=True):
    """All that a worker needs for one run, as plain data."""

    version: str = _VERSION
    table: TableFile
    table_schema: Schema
    division: Division
    plan: Plan
    method: Method
    protocol: str
    scale: Scale | None = None
    # Left out while they are unset, so that a stored study still finds its runs.
    liars: int = Field(default=0, exclude_if=not_)
    attack: Attack | None = Field(default=None, exclude_if=not_)

    @property
    def key(self) -> str:
        """A digest of all that bears on the result, which the table's path does not."""
        terms = self.model_dump(mode="json", exclude={"table": {"path"}})
        return hashlib.sha256(json.dumps(terms).encode()).hexdigest()[:20]

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read a task that came from another machine, which must have the same version."""
        if (theirs := json.loads(text)["version"]) != _VERSION:
            raise InputError(f"the study has mpcfed {theirs}, and this worker {_VERSION}")
        return cls.model_validate_json(text)


class TaskOrder(Order):
    """Carry out a task on this machine."""

    function = "mpcfed.study.worker:run_order"
    task: StudyTask
    scratch: Path


class TaskEnded(Payload):
    """A task's result. Unless it failed, its record and any model's file come with it."""

    result: Result
    record: Record | None = None
    model: bytes | None = None

    @classmethod
    def failed(cls, cause: str) -> Self:
        return cls(result=Result(error=cause))


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
