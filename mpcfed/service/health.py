"""How a party is doing, for `mpcfed status`, whether it serves its folder or runs a single job."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.folder import FEDERATION_FILE, STATUS_FILE, read_agreement, read_settings
from mpcfed.privacy.ledger import Ledger
from mpcfed.runtime.status import read_status
from mpcfed.service.documents import short_id
from mpcfed.service.overview import OVERVIEW_FILE, Overview, read_overview
lazy from mpcfed.privacy.accounting import epsilon_of

WELL, DOWN, TROUBLED = 0, 1, 3  # as exit statuses, among which 2 means a mistyped command


def health_of(folder: Path) -> dict[str, Any]:
    charges = Ledger(folder).charges() if folder.is_dir() else []
    if overview := read_overview(folder):
        found = _while_served(folder, overview)
    elif _written(folder / OVERVIEW_FILE) > _written(folder / STATUS_FILE):
        found = {"condition": "not running: `mpcfed serve` has stopped", "exit": DOWN}
    elif charges and not _written(folder / STATUS_FILE):  # as in a folder that was just restored
        found = {"condition": "not running: it has not been started", "exit": DOWN}
    else:
        found = _of_single_job(folder)
    if charges:
        found["spent"] = epsilon_of(charges, read_settings(folder).delta)
    return found


def _while_served(folder: Path, overview: Overview) -> dict[str, Any]:
    if overview.is_stale:
        return {"condition": "not responding: `mpcfed serve` has fallen silent", "exit": DOWN}
    run: dict[str, Any] = {"job": None, "waiting_for": None}
    if job := overview.running:
        with suppress(InputError):
            if (last := read_status(folder))["condition"] == "running":
                run |= last
        kind = f" ({overview.jobs[job].kind})" if job in overview.jobs else ""
        run["job"] = short_id(job) + kind
    queue = [
        f"{short_id(job)} ({each.kind}) waits for {', '.join(each.waiting_for) or 'its turn'}"
        for job, each in overview.jobs.items()
        if job != overview.running
    ]
    return run | {
        "condition": "serving",
        "time": overview.time,
        "links": overview.parties,
        "queue": queue,
        "troubles": overview.troubles,
        "exit": TROUBLED if overview.troubles else WELL,
    }


def _of_single_job(folder: Path) -> dict[str, Any]:
    found = read_status(folder)
    with suppress(InputError):
        found["job"] = read_agreement(folder / FEDERATION_FILE).run
    is_well = found["condition"] in ("running", "paused", "finished", "withdrawn")
    return found | {"exit": WELL if is_well else DOWN}


def _written(path: Path) -> int:
    return path.stat().st_mtime_ns if path.is_file() else 0
