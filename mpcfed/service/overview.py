"""What a served node sees at this moment, in a file for `status`, `jobs` and waiting commands."""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from mpcfed.errors import LocalError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.files import replace_file
from mpcfed.federation.lock import is_served
from mpcfed.network.links import LINKED, UNLINKED
from mpcfed.service.consent import cautions
from mpcfed.service.desk import Desk
from mpcfed.service.documents import short_id
from mpcfed.service.notes import Stance
from mpcfed.service.records import JobRecord
from mpcfed.service.switchboard import Switchboard

OVERVIEW_FILE = "service.json"
_RENEWAL_SECONDS, _STALE_SECONDS = 30, 120
_THROUGH_HOLDERS = "through the holders"
_IN_TOUCH = *LINKED, _THROUGH_HOLDERS
_WHY_AWAITED = {
    None: "has not seen it yet",
    Stance.ASKED: "has yet to approve",
    Stance.HELD: "must mend something first",
}


class OpenJob(BaseModel):
    kind: str
    state: str
    waiting_for: list[str] = []  # each party, and why
    cautions: list[str] = []


class Overview(BaseModel):
    time: float = 0
    parties: dict[str, str] = {}  # how each other party is linked, or what is wrong
    running: str | None = None  # a job's id
    jobs: dict[str, OpenJob] = {}

    @property
    def is_stale(self) -> bool:
        return time.time() > self.time + _STALE_SECONDS

    @property
    def troubles(self) -> list[str]:
        """Return what needs somebody's attention, apart from jobs that await an answer."""
        found = [f"{name}: {link}" for name, link in self.parties.items() if link not in _IN_TOUCH]
        held = [job for job, each in self.jobs.items() if each.state == Stance.HELD]
        return found + [f"job {short_id(job)} is held here" for job in held]


class OverviewFile:
    """Writes the overview when it has changed, and now and then to show that the node is alive."""

    def __init__(self, folder: Path) -> None:
        self._path, self._last = folder / OVERVIEW_FILE, Overview()

    def update(self, desk: Desk, board: Switchboard, running: str | None) -> None:
        others = [card.name for card in desk.agreement.cards if card.name != desk.name]
        overview = Overview(
            time=self._last.time,
            parties={name: _describe_party(name, desk, board) for name in others},
            running=running,
            jobs={job.id: _describe_job(job, desk, board) for job in desk.open_jobs},
        )
        if overview != self._last or not 0 <= time.time() - overview.time < _RENEWAL_SECONDS:
            self._last = overview
            self.renew()

    def renew(self) -> None:
        self._last.time = time.time()
        with suppress(LocalError):  # a full disk is reported where it matters
            replace_file(self._path, self._last.model_dump_json().encode(), durable=False)


def read_overview(folder: Path) -> Overview | None:
    """Return what the folder's node sees, or None if no node is serving it."""
    if not is_served(folder):
        return None
    with suppress(FileNotFoundError, ValidationError):
        return Overview.model_validate_json((folder / OVERVIEW_FILE).read_bytes())
    return Overview(time=time.time())  # it has only just started


def _describe_party(name: str, desk: Desk, board: Switchboard) -> str:
    position = desk.positions.get(name)
    if name in board.parties:
        link = board.describe(name)
    else:
        link = _THROUGH_HOLDERS if position and name not in desk.away else UNLINKED
    if link not in _IN_TOUCH:
        return link
    if position is None:
        return "linked, but not serving"
    return link if position.federation == desk.federation else "has another federation.toml"


def _describe_job(job: JobRecord, desk: Desk, board: Switchboard) -> OpenJob:
    if job.id == desk.running:
        return OpenJob(kind=job.kind, state="running")
    stances = job.answers | {desk.name: job.stance}
    awaited = list(desk.verdict(job).waiting_for)
    if desk.name != COORDINATOR and not board.is_linked(COORDINATOR):
        awaited = [*dict.fromkeys([*awaited, COORDINATOR])]

    def why(name: str) -> str:
        link = _describe_party(name, desk, board)
        if name != desk.name and link not in _IN_TOUCH:
            return link
        return _WHY_AWAITED.get(stances.get(name), "away")

    waiting_for = [f"{name} ({why(name)})" for name in awaited]
    return OpenJob(
        kind=job.kind, state=job.state, waiting_for=waiting_for, cautions=cautions(desk, job)
    )
