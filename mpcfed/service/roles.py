"""What differs between a site's served node and the coordinator's: who calls, and who follows."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from mpcfed.errors import InputError, LocalError, MessageError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.folder import Folder
from mpcfed.federation.policy import objection_to_roster
from mpcfed.jobs.heap import give_back_memory, use_one_heap
from mpcfed.runtime.node import Node, coordinate
from mpcfed.service import kinds
from mpcfed.service.attempt import JobAttempt
from mpcfed.service.documents import short_id
from mpcfed.service.node import ServedNode, serve
from mpcfed.service.notes import Call, JobOffer, Readiness
from mpcfed.service.records import JobOutcome
from mpcfed.service.run_links import CutShortError
from mpcfed.service.schedule import JobSchedule, is_offered

log = logging.getLogger("mpcfed")

_OWN_ERROR_SECONDS = 3  # after a failure elsewhere, the run has this long to meet the same cause


class ServedSite(ServedNode):
    def __init__(self, folder: Folder) -> None:
        use_one_heap()
        self._call = Call()
        self._failure_time: float | None = None
        super().__init__(folder)

    def _hear(self, party: str, note: Call | Readiness | None) -> None:
        if party == COORDINATOR and isinstance(note, Call):
            self._call = note
        elif note:
            raise MessageError("only the coordinator calls jobs, and only sites offer them")

    def _steer(self) -> None:
        desk, call, offers = self.desk, self._call, self.desk.offers()
        is_new = call.attempt not in ("", desk.memory.attempt)
        if self.attempt:
            if not self._may_go_on(self.attempt, offers):
                self.attempt.links.cut_short()
        elif call.offer and is_new and is_offered(call.offer, offers):
            self._begin(call.attempt, call.offer)
        readiness = Readiness(
            federation=desk.federation,
            offers=offers,
            attempt=desk.memory.attempt,
            is_busy=self.attempt is not None,
        )
        self.board.tell(COORDINATOR, readiness)

    def _may_go_on(self, attempt: JobAttempt, offers: list[JobOffer]) -> bool:
        job = self.desk.jobs[attempt.job]
        if self.desk.failed_at(job):
            self._failure_time = self._failure_time or time.monotonic()
            if time.monotonic() > self._failure_time + _OWN_ERROR_SECONDS:
                return False
        is_wanted = job.outcome is JobOutcome.DONE or any(offer.job == job.id for offer in offers)
        return is_wanted and self._call.attempt == attempt.name

    def _begin(self, name: str, offer: JobOffer) -> None:
        job, folder = self.desk.jobs[offer.job], self.folder
        earlier = self.desk.differences.unsettled()
        self.desk.begin(job, name)
        self._save()
        self.attempt = attempt = JobAttempt(name, offer, folder, self.board.wake)
        self._failure_time = None
        log.info("job %s: running among %s", job.short_id, ", ".join(offer.sites))

        def work() -> None:
            kinds.require_allowed(job.summary, folder)
            if job.summary.is_exact and (objection := objection_to_roster(folder, earlier)):
                raise InputError(objection)
            kinds.run_job(*self.book.document(job.id), attempt.folder, attempt.deliver)

        attempt.start(work)

    def _attempt_has_opened(self, attempt: JobAttempt) -> None:
        self.desk.note_started(self.desk.jobs[attempt.job])

    def _attempt_has_ended(self, attempt: JobAttempt) -> None:
        desk, job, error = self.desk, self.desk.jobs[attempt.job], attempt.error
        desk.stop(job, has_started=attempt.links.progress > 0)
        give_back_memory()
        if error is None or isinstance(error, CutShortError):
            return
        if job.outcome is JobOutcome.DONE:
            log.warning("job %s cannot be handed to others: %s", job.short_id, error)
            desk.memory.last_stored = None
        elif isinstance(error, LocalError) or not attempt.is_attached:
            desk.hold(job, str(error))  # nothing is lost, so it waits for the operator
        else:
            desk.end(job, JobOutcome.FAILED, str(error))


class ServedCoordinator(ServedNode):
    def __init__(self, folder: Folder) -> None:
        self._schedule = JobSchedule(folder.agreement)
        self._entered = ""  # the last attempt
        super().__init__(folder)

    def _hear(self, party: str, note: Call | Readiness | None) -> None:
        if isinstance(note, Call):
            raise MessageError("only the coordinator calls jobs")
        # A fresh link is followed at once by the site's word, which a call must not end for.
        if note or not self.board.is_linked(party):
            self._schedule.hear(party, note)

    def _steer(self) -> None:
        self._schedule.advance(may_call=False)
        if self.attempt is None:
            self._schedule.advance()
        call = self._schedule.call
        if self.attempt and self.attempt.name != call.attempt:
            self.attempt.links.cut_short()
        elif self.attempt is None and call.offer and call.attempt != self._entered:
            self._begin(call.attempt, call.offer)
        for party in self.board.parties:
            self.board.tell(party, call)

    def _begin(self, name: str, offer: JobOffer) -> None:
        self._entered = name
        self.attempt = attempt = JobAttempt(name, offer, self.folder, self.board.wake)
        log.info("job %s: running among %s", short_id(offer.job), ", ".join(offer.sites))

        def work() -> None:
            with Node(attempt.folder) as node:
                coordinate(node, stored=offer.is_stored)

        attempt.start(work)

    def _attempt_has_ended(self, attempt: JobAttempt) -> None:
        if isinstance(attempt.error, LocalError) and not isinstance(attempt.error, CutShortError):
            raise attempt.error  # no job can run until that is mended
        if attempt.error and not isinstance(attempt.error, CutShortError):
            log.warning("job %s: %s", short_id(attempt.job), attempt.error)


def serve_folder(path: Path, should_stop: Callable[[], bool] = lambda: False) -> bool:
    """Serve a party's folder until told to stop. Return False if it has left the federation."""
    return serve(
        path, lambda f: (ServedCoordinator if f.is_coordinator else ServedSite)(f), should_stop
    )
