"""One attempt at a job, in a thread of its own, so that the node stays responsive meanwhile."""

import logging
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from blake3 import blake3

from mpcfed.errors import Error, RunError
from mpcfed.federation.folder import Folder
from mpcfed.federation.resources import shortage
from mpcfed.service.notes import JobOffer
from mpcfed.service.quorums import among
from mpcfed.service.run_links import JobFolder, RunLinks

log = logging.getLogger("mpcfed")


class JobAttempt:
    """Runs one job once, in a further thread.

    It wakes the node's thread when `links.is_wanted`, `result` or `is_over` changes.
    """

    def __init__(
        self, name: str, offer: JobOffer, folder: Folder, wake: Callable[[], None]
    ) -> None:
        self.name, self.job, self._wake = name, offer.job, wake
        agreement, run = among(folder.agreement, offer.sites), offer.job[:8]
        if agreement is not folder.agreement:  # another set of sites makes another run
            run += "-" + blake3("\n".join(offer.sites).encode()).hexdigest(2)
        agreement = agreement.model_copy(update={"run": run})
        self.links = RunLinks(bytes.fromhex(name), [card.name for card in agreement.cards], wake)
        # The desk has checked that every site which the difference could show has consented.
        consent = {"exact_sums_with": list(agreement.parameters.dealer_names)}
        folder = replace(folder, settings=folder.settings.model_copy(update=consent))
        self.folder = JobFolder.of(folder, agreement, self.links)
        self.result: dict[str, Any] | None = None
        self.error: Error | None = None
        self.is_attached = False
        self._has_ended = threading.Event()

    @property
    def is_over(self) -> bool:
        return self._has_ended.is_set()

    def start(self, work: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=[work], name="mpcfed job", daemon=True).start()

    def deliver(self, result: dict[str, Any]) -> None:
        self.result = result
        self._wake()

    def wait(self, seconds: float) -> None:
        self._has_ended.wait(seconds)

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Error as error:
            self.error = error
        except Exception as error:  # whatever one job does, the node goes on
            self.error = RunError(unforeseen(error))
        finally:
            self._has_ended.set()
            self._wake()


def unforeseen(error: Exception) -> str:
    """Log where an error arose, and name it, but not its text: that may quote a cell."""
    if cause := shortage(error):
        return cause
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("an unexpected %s arose here:\n%s", type(error).__name__, place)
    return f"mpcfed met an unexpected {type(error).__name__}, which the log locates"
