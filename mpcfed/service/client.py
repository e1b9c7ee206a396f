"""What commands do on a served folder: propose a job, decide on one, and wait for a result."""

import getpass
import logging
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from mpcfed.errors import InputError, MessageError, RunError
from mpcfed.federation.files import Settings, read_toml, validate
from mpcfed.federation.folder import Folder
from mpcfed.federation.lock import is_served
from mpcfed.federation.models import file_digest, find_model
from mpcfed.service import kinds
from mpcfed.service.book import Book, Instruction
from mpcfed.service.documents import JobDocument, federation_id, pack, short_id, unpack
from mpcfed.service.notes import Stance
from mpcfed.service.overview import read_overview
from mpcfed.service.records import JobOutcome
lazy from mpcfed.federation.setup import read_card
lazy from mpcfed.jobs.statement import Statement
lazy from mpcfed.service.training import complete_order
lazy from mpcfed.tables.source import read_schema

log = logging.getLogger("mpcfed")

_QUIET_SECONDS = 1  # a wait that is over sooner is not worth a line


class Envelope(Settings):
    """The settings that any job may have, beside those of its kind."""

    sites: list[str] | None = None
    note: str = ""
    wait_hours: float = 72


class JobDraft(NamedTuple):
    """A job that is ready to be proposed."""

    asked: BaseModel
    model: bytes = b""
    envelope: Envelope = Envelope()

    def with_note(self, note: str) -> JobDraft:
        envelope = self.envelope.model_copy(update={"note": note or self.envelope.note})
        return self._replace(envelope=envelope)


def current_user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except OSError:  # a container's user may have no name
        return "an unnamed user"


def read_job_file(path: Path, folder: Folder) -> JobDraft:
    """Read a JOB.toml. The files that it names are found from where it lies."""
    return draft_job(read_toml(path), folder, path.parent, str(path))


def draft_job(given: Mapping[str, Any], folder: Folder, base: Path, where: str = "") -> JobDraft:
    settings = dict(given)
    kind = str(settings.pop("kind", ""))
    shared = {name: settings.pop(name) for name in Envelope.model_fields if name in settings}
    envelope, model = validate(Envelope, shared, where), b""

    def file(name: str) -> Path | None:
        return base / settings[name] if isinstance(settings.get(name), str) else None

    if kind == kinds.TRAINING:
        start, rows = file("start_from"), settings.pop("rows", None)
        if start:
            del settings["start_from"]
        return JobDraft(*complete_order(settings, folder.agreement, start, rows), envelope)
    if card := file("card"):
        settings["card"] = read_card(card)
    if schema := file("schema"):
        settings["schema"] = read_schema(schema)
    if path := file("model"):
        settings["model"] = file_digest(model := path.read_bytes())
    return JobDraft(kinds.understand(kind, settings, where), model, envelope)


def propose(folder: Folder, draft: JobDraft) -> str:
    """Leave the job for the node, which counts that as this site's approval, and return its id."""
    folder.require_role(coordinator=False)
    asked, model, envelope = draft
    settings = asked.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    if (digest := settings.get("model")) and not model:
        if not (path := find_model(folder.path, digest)):
            raise InputError(f"put the model in {folder.path / 'models'} first")
        model = path.read_bytes()
    content = {
        "federation": federation_id(folder.agreement),
        "proposer": folder.settings.name,
        "asked_by": current_user()[:100],
        "time": time.time(),
        "nonce": secrets.token_hex(16),
        **envelope.model_dump(),
        "sites": _sites(folder, envelope.sites),
        "kind": dict(asked)["kind"],
        "settings": settings,
    }
    document = validate(JobDocument, content, "the job")
    try:
        unpack(packed := pack(document, model))
    except MessageError as error:
        raise InputError(str(error)) from None
    if not is_served(folder.path):  # otherwise the node examines it at once
        kinds.examine(document, model, folder)
    book = Book(folder.path)
    job = book.save_content(packed)
    if instruct(folder.path, Instruction(verb="propose", job=job, user=document.asked_by)):
        record = book.record(job)
        if record.outcome and not record.sites:
            raise InputError(record.remark.removeprefix("it was refused: "))
    return job


def instruct(folder: Path, instruction: Instruction) -> bool:
    """Return whether the node has carried the instruction out. If it is down, it will later."""
    book = Book(folder)
    path, start = book.instruct(instruction), time.monotonic()
    while path.exists():
        if not is_served(folder):
            log.warning("`mpcfed serve` is not running on %s. This waits until it does.", folder)
            return False
        _pause(start)
    if refusal := book.take_refusal(path):
        raise InputError(refusal)
    return True


def await_result(folder: Path, job: str) -> dict[str, Any]:
    """Wait until the job has ended, say whom it waits for meanwhile, and return its result."""
    book, start, told = Book(folder), time.monotonic(), ""
    try:
        while not (book.knows(job) and book.record(job).outcome):
            if (
                time.monotonic() > start + _QUIET_SECONDS
                and (now := _progress(folder, job)) != told
            ):
                log.info("Job %s %s.", short_id(job), told := now)
            _pause(start)
    except KeyboardInterrupt:
        log.info("The job goes on. `mpcfed jobs %s %s` shows its result.", folder, short_id(job))
        raise
    record = book.record(job)
    if record.outcome is not JobOutcome.DONE:
        raise RunError(f"job {record.short_id} has no result ({record.outcome}): {record.remark}")
    return book.result(job) or {}


def ask(question: BaseModel, folder: Folder) -> tuple[dict[str, Any], Statement]:
    """Propose a question, and wait for its answer."""
    result = await_result(folder.path, propose(folder, JobDraft(question)))
    return result["findings"], Statement(**result["statement"])


def _progress(folder: Path, job: str) -> str:
    if (overview := read_overview(folder)) is None:
        return "waits until `mpcfed serve` runs here"
    if (seen := overview.jobs.get(job)) is None or seen.state == "running":
        return "is running"
    if seen.state in (Stance.HELD, Stance.ASKED):
        cause = Book(folder).record(job).remark or " ".join(seen.cautions)
        return f"needs `mpcfed approve` here first: {cause.removesuffix('.')}"
    return f"waits for {', '.join(seen.waiting_for)}" if seen.waiting_for else "is in the queue"


def _pause(start: float) -> None:
    """Look often at first, and then seldom."""
    time.sleep(min(1, 0.01 + (time.monotonic() - start) / 50))


def _sites(folder: Folder, chosen: Sequence[str] | None) -> list[str]:
    parameters = folder.agreement.parameters
    holders = parameters.named(parameters.named_holders)  # no job runs without them
    return sorted({*(parameters.names if chosen is None else chosen), *holders})
