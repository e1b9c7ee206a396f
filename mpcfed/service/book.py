"""The files under jobs/ in a served folder, through which commands and the node reach each other.

Only the node writes records and results. A command leaves an instruction, which waits there if the
node is not running.
"""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.files import replace_file
from mpcfed.service.documents import JobDocument, JobId, job_id, unpack
from mpcfed.service.records import JobOutcome, JobRecord, Memory

JOBS_FOLDER, INSTRUCTIONS_FOLDER = "jobs", "requests"
CURRENT_FILE = "current.json"
_RECORD, _RESULT, _DOCUMENT, _REFUSAL = ".record.json", ".result.json", ".job", ".refused"
_SHORTEST_ID = 4
_JOB_IDS = TypeAdapter(set[JobId])


class Instruction(BaseModel):
    """What an operator has asked the node to do."""

    verb: Literal["propose", "approve", "decline", "cancel"]
    job: JobId
    user: str
    # With `approve`, to the difference from earlier answers; with `decline`, to answers without us.
    consents: bool = False


class Book:
    """Reads and writes the files under one folder's jobs/."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOBS_FOLDER
        self._instructions = self.path / INSTRUCTIONS_FOLDER
        self._current: set[str] = set()

    def knows(self, job: str) -> bool:
        return self._file(job, _RECORD).exists()

    def record(self, job: str) -> JobRecord:
        return _read(JobRecord, self._file(job, _RECORD))

    def records(self) -> Iterator[JobRecord]:
        """Yield every record, in no order."""
        return (_read(JobRecord, path) for path in self.path.glob(f"*{_RECORD}"))

    def current_records(self) -> Iterator[JobRecord]:
        """Yield the records of the open and the latest jobs, or all if those are not listed."""
        try:
            self._current = _JOB_IDS.validate_json((self.path / CURRENT_FILE).read_bytes())
        except FileNotFoundError, ValidationError:
            return self.records()
        return map(self.record, filter(self.knows, self._current))

    def keep_current(self, jobs: set[str]) -> None:
        """List these jobs for the next start. A new job must be listed before it is saved."""
        if not jobs <= self._current:
            replace_file(self.path / CURRENT_FILE, _JOB_IDS.dump_json(jobs))
            self._current = jobs

    def find(self, start: str) -> JobRecord:
        """Return the job whose id begins with these digits."""
        start = start.strip().lower()
        is_id = len(start) >= _SHORTEST_ID and set(start) <= set("0123456789abcdef")
        found = list(self.path.glob(f"{start}*{_RECORD}")) if is_id else []
        if len(found) != 1:
            several = f"{len(found)} jobs begin with {start}: give more digits"
            raise InputError(several if found else f"there is no job {start!r}: see `mpcfed jobs`")
        return _read(JobRecord, found[0])

    def save(self, record: JobRecord) -> None:
        replace_file(self._file(record.id, _RECORD), record.model_dump_json().encode())

    def memory(self) -> Memory:
        path = self.path / "memory.json"
        return _read(Memory, path) if path.exists() else Memory()

    def save_memory(self, memory: Memory) -> None:
        replace_file(self.path / "memory.json", memory.model_dump_json().encode())

    def content(self, job: str) -> bytes:
        """Return a job's bytes, and refuse any but those that its id names."""
        path = self._file(job, _DOCUMENT)
        with suppress(FileNotFoundError):
            if job_id(content := path.read_bytes()) == job:
                return content
        raise InputError(f"{path} is missing, or is not the job that was proposed")

    def document(self, job: str) -> tuple[JobDocument, bytes]:
        return unpack(self.content(job))

    def save_content(self, content: bytes) -> str:
        replace_file(self._file(job := job_id(content), _DOCUMENT), content)
        return job

    def result(self, job: str) -> dict[str, Any] | None:
        try:
            result: dict[str, Any] = json.loads(self._file(job, _RESULT).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise _damaged(self._file(job, _RESULT)) from None
        return result

    def save_result(self, job: str, result: dict[str, Any]) -> None:
        replace_file(self._file(job, _RESULT), json.dumps(result).encode())

    def instruct(self, instruction: Instruction) -> Path:
        path = self._instructions / f"{time.time_ns():020}-{secrets.token_hex(4)}.json"
        replace_file(path, instruction.model_dump_json().encode())
        return path

    def waiting_instructions(self) -> list[Path]:
        try:
            names = os.listdir(self._instructions)  # noqa: PTH208 - an idle node does this often
        except FileNotFoundError:
            return []
        return [self._instructions / name for name in sorted(names) if name.endswith(".json")]

    @staticmethod
    def read_instruction(path: Path) -> Instruction:
        try:
            return Instruction.model_validate_json(path.read_bytes())
        except OSError, ValidationError:
            raise InputError(f"{path} cannot be read, or is no instruction") from None

    @staticmethod
    def close_instruction(path: Path, refusal: str = "") -> None:
        if refusal:
            replace_file(path.with_suffix(_REFUSAL), refusal.encode(), durable=False)
        path.unlink(missing_ok=True)

    @staticmethod
    def take_refusal(path: Path) -> str | None:
        """Return why the node has refused this instruction, if it has."""
        with suppress(FileNotFoundError):
            refusal = path.with_suffix(_REFUSAL).read_bytes().decode()
            path.with_suffix(_REFUSAL).unlink()
            return refusal
        return None

    def _file(self, job: str, suffix: str) -> Path:
        return self.path / f"{job}{suffix}"


def is_record(path: Path) -> bool:
    return path.parent.name == JOBS_FOLDER and path.name.endswith(_RECORD)


def given_up(content: bytes) -> bytes:
    """Return a record from a backup as it is to be put back: ended, if it was still open."""
    try:
        record = JobRecord.model_validate_json(content)
    except ValidationError:
        raise InputError("the backup holds a job's record that is damaged") from None
    if record.outcome is None:
        record.outcome, record.ended = JobOutcome.FAILED, time.time()
        record.remark = "this folder was restored from a backup"
    return record.model_dump_json().encode()


def _read[Model: BaseModel](model: type[Model], path: Path) -> Model:
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError:
        raise _damaged(path) from None


def _damaged(path: Path) -> LocalError:
    return LocalError(f"{path} is damaged, or from a later mpcfed: put it back from a backup")
