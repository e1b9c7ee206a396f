"""All that a worker needs for one run, as plain data. It needs no torch."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from mpcfed.errors import InputError
from mpcfed.learning.plan import Plan
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.schema import Schema
from mpcfed.tools.splitting import Division
from mpcfed.tools.study.results import Method

_VERSION = version("mpcfed")


class TableFile(BaseModel, frozen=True):
    path: str | None  # None for the synthetic table, which every worker generates
    digest: str
    read: ReadOptions


class Scale(NamedTuple):
    """Updates are rounded to multiples of one over base ** precision."""

    base: int
    precision: int


class Task(BaseModel, frozen=True):
    version: str = _VERSION
    table: TableFile
    table_schema: Schema
    division: Division
    plan: Plan
    method: Method
    protocol: str
    scale: Scale | None = None

    @property
    def key(self) -> str:
        """It covers all that bears on the result. Where the table lies does not."""
        terms = self.model_dump(mode="json", exclude={"table": {"path"}})
        return hashlib.sha256(json.dumps(terms).encode()).hexdigest()[:20]

    def as_json(self) -> str:
        return self.model_dump_json()

    @classmethod
    def from_json(cls, text: str) -> Self:
        if (theirs := json.loads(text)["version"]) != _VERSION:
            raise InputError(f"the study has mpcfed {theirs}, and this worker {_VERSION}")
        return cls.model_validate_json(text)


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
