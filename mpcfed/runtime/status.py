"""Tells the operator what a party is waiting for: in its log, and in a file for `mpcfed status`."""

import json
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.files import replace_file
from mpcfed.federation.folder import STATUS_FILE, require_folder
from mpcfed.network.links import Links
from mpcfed.protocol.machine import Machine, Wait

log = logging.getLogger("mpcfed")

_INTERVAL = 1.0
_FIRST_NOTICE, _NEXT_NOTICE = 3, 60  # the seconds until a wait is logged, and logged again
_REWRITE = 4  # the seconds until the status is written again, unless a new wait lasts
_STALE = 15  # a running party writes its status more often than this


class Status:
    """Logs a long wait, and keeps status.json up to date if it is given a folder."""

    def __init__(self, folder: Path | None, machine: Machine, links: Links) -> None:
        self._folder, self._machine, self._links = folder, machine, links
        self.progress: dict[str, Any] = {}
        self._wait: tuple[Wait | None, dict[str, Any]] | None = None
        self._is_written = False  # the file shows that wait
        self._next_time = self._notice_time = self._write_time = 0.0

    def update(self, now: float) -> None:
        """Report what the party is waiting for, at most once a second.

        Replacing the file is costly, and in a run that moves on, a wait is over before anyone reads
        of it. So a new wait is written early only if it is still there at the next look.
        """
        if now < self._next_time:
            return
        self._next_time = now + _INTERVAL
        wait = self._machine.waiting()
        if is_news := (wait, self.progress) != self._wait:
            self._wait, self._notice_time = (wait, self.progress), now + _FIRST_NOTICE
            self._is_written = False
        if wait and now >= self._notice_time:
            self._notice_time = now + _NEXT_NOTICE
            log.info("waiting for %s", self._in_words(wait))
        if now >= self._write_time or not (is_news or self._is_written):
            self._write_time, self._is_written = now + _REWRITE, True
            self.write("running", wait)

    def write(self, condition: str, wait: Wait | None = None) -> None:
        if self._folder is None:
            return
        machine, parameters = self._machine, self._machine.parameters
        others = parameters.linked(machine.index)
        status = self.progress | {
            "condition": condition,
            "time": time.time(),
            "links": {parameters.name(party): self._describe(party) for party in others},
            "waiting_for": wait and self._in_words(wait),
        }
        with suppress(LocalError):  # a full disk is reported where it matters, by the store
            replace_file(self._folder / STATUS_FILE, json.dumps(status).encode(), durable=False)

    def _describe(self, party: int) -> str:
        left = self._machine.left.get(party)
        return self._links.describe(party) if left is None else left.name.lower()

    def _in_words(self, wait: Wait) -> str:
        name = self._machine.parameters.name
        parties = [f"{name(party)} ({self._describe(party)})" for party in sorted(wait.parties)]
        return f"{wait.what} {', '.join(parties)}"


def read_status(folder: Path) -> dict[str, Any]:
    """Return what a party last wrote of its status, and mark it as killed if that is stale."""
    try:
        status: dict[str, Any] = json.loads((folder / STATUS_FILE).read_bytes())
        if status["condition"] == "running" and time.time() > status["time"] + _STALE:
            status |= {"condition": "not running: it was killed", "waiting_for": None}
    except FileNotFoundError, NotADirectoryError:
        require_folder(folder)
        raise InputError(f"nothing has run in {folder} yet") from None
    except ValueError, LookupError, TypeError, RecursionError:
        raise InputError(
            f"{folder / STATUS_FILE} is damaged. The party writes it anew when it next runs"
        ) from None
    return status
