"""`mpcfed serve`: a party's node, which stays up and takes one job after another."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from mpcfed.errors import Error, InputError, MessageError
from mpcfed.federation.configuration import ApprovalPolicy
from mpcfed.federation.folder import FEDERATION_FILE, SITE_FILE, STATE_FILE, Folder, read_settings
from mpcfed.federation.lock import serving
from mpcfed.runtime.store import Store
from mpcfed.service import consent, kinds, progress
from mpcfed.service.attempt import JobAttempt, unforeseen
from mpcfed.service.book import Book, Instruction
from mpcfed.service.desk import Desk
from mpcfed.service.documents import JobDocument
from mpcfed.service.exchange import JobExchange
from mpcfed.service.notes import Call, Readiness
from mpcfed.service.overview import OverviewFile
from mpcfed.service.records import JobOutcome, JobRecord, Summary
from mpcfed.service.switchboard import Fetched, Heard, Presence, Switchboard
lazy from mpcfed.tables.names import printable

log = logging.getLogger("mpcfed")

_GLANCE_SECONDS = 0.2  # between two looks for an operator's instructions
_REVIEW_SECONDS = 5  # between two looks at site.toml and the clock, if nothing else happens
_PARTING_SECONDS = 10  # how long a node that is stopped waits for its job to save its work


class ServedNode(ABC):
    """What a site's node and the coordinator's have in common. It lasts until the roster changes.

    All of it runs in one thread, which also serves the links. Examining a job and running one can
    take long, so each has a further thread.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.book = folder, Book(folder.path)
        with closing(Store(folder.path / STATE_FILE)) as store:
            rosters = store.rosters()
        self._saved_memory = self.book.memory()
        name, memory = folder.settings.name, self.book.memory()
        self.desk = Desk(name, folder.agreement, self.book.current_records(), memory, rosters)
        self.desk.policy, self.desk.now = folder.settings.policy, time.time()
        for job in self.desk.open_jobs:
            # A crash can come between the saving of a job's result and of its record.
            if job.attempts and self.book.result(job.id):
                self.desk.end(job, JobOutcome.DONE)
        self.attempt: JobAttempt | None = None
        self.change: JobRecord | None = None  # the one that has ended this node
        self._settings_time = 0
        self._examiner = ThreadPoolExecutor(1, "mpcfed examiner")
        self._examined: dict[str, Future[tuple[JobDocument, Summary | InputError]]] = {}
        self._proposing: dict[str, Path] = {}  # the instruction behind each of this site's own
        self._logged: dict[str, str] = {}  # the state of each open job, as last logged
        self._overview = OverviewFile(folder.path)
        self._overview.renew()  # what an earlier node saw no longer holds
        self.board = Switchboard(folder)
        self._exchange = JobExchange(self.desk, self.book, self.board, self._examine)

    def serve(self, should_stop: Callable[[], bool]) -> None:
        review_time = -math.inf
        while self.change is None and not should_stop():
            is_due = time.monotonic() >= review_time
            for event in self.board.poll(0 if is_due else _GLANCE_SECONDS):
                self._take(event)
                is_due = True
            if self._tend_attempt() | self._take_examined() | self._obey() | is_due:
                review_time = time.monotonic() + _REVIEW_SECONDS
                self._review()

    def close(self) -> None:
        try:
            if self.attempt:
                self.attempt.links.cut_short()
                self.attempt.wait(_PARTING_SECONDS)
                self._tend_attempt()
                self._save()
        finally:
            self._examiner.shutdown(cancel_futures=True)
            self._overview.renew()
            self.board.close()

    @abstractmethod
    def _hear(self, party: str, note: Call | Readiness | None) -> None:
        """Take in a note about what is to run, or with None that the party's link has changed."""

    @abstractmethod
    def _steer(self) -> None:
        """Begin or call off an attempt, and say so."""

    @abstractmethod
    def _attempt_has_ended(self, attempt: JobAttempt) -> None: ...

    def _attempt_has_opened(self, attempt: JobAttempt) -> None:  # noqa: B027 - only sites care
        pass

    def _take(self, event: Heard | Fetched | Presence) -> None:
        try:
            if isinstance(event, Presence):
                self._exchange.note_presence(event)
                self._hear(event.party, None)
            elif isinstance(event, Fetched):
                self._exchange.take_document(event)
            elif isinstance(event.note, Call | Readiness):
                self._hear(event.party, event.note)
            else:
                self._exchange.hear(event.party, event.note)
        except MessageError as error:
            self.board.warn(f"refused a message from {event.party}: {error}")

    def _review(self) -> None:
        self._reload_settings()
        progress.advance(self.desk, time.time())
        if self.attempt is None and (change := self.desk.due_change()):
            self.desk.end_change(change)
            self.change = change
        self._save()
        if self.change is None:
            self._steer()
        self._exchange.speak()
        self._overview.update(self.desk, self.board, self.attempt.job if self.attempt else None)

    def _save(self) -> None:
        """Save what has changed before anybody is told of it, so no restart goes back on it."""
        if self.desk.memory != self._saved_memory:
            self._saved_memory = self.desk.memory.model_copy(deep=True)
            self.book.save_memory(self._saved_memory)
        changed = self.desk.take_changed()
        self.book.keep_current({*self.desk.jobs, *(job.id for job in changed)})
        for job in changed:
            self.book.save(job)
            if self._logged.pop(job.id, None) != job.state:
                remark = f": {job.remark}" if job.remark else ""
                told = job.short_id, job.kind, job.proposer, job.state, remark
                log.info("job %s (%s, from %s): %s%s", *told)
            self._logged[job.id] = job.state
        self._logged = {job: text for job, text in self._logged.items() if job in self.desk.jobs}

    def _reload_settings(self) -> None:
        """Follow an edit of site.toml, so that a new policy or table needs no restart."""
        try:
            changed = (self.folder.path / SITE_FILE).stat().st_mtime_ns
            if changed != self._settings_time:
                self._settings_time = changed
                settings = read_settings(self.folder.path)
                if settings.name != self.desk.name:
                    raise InputError("`name` cannot change")
                self.folder = replace(self.folder, settings=settings)
                self.desk.policy = settings.policy
                if unknown := set(settings.policy.approve) - {*kinds.QUESTIONS, kinds.TRAINING}:
                    log.warning("no policy can approve %s: see `approve`", ", ".join(unknown))
                for notice in settings.policy.notices():
                    log.warning("%s", notice)
        except (InputError, OSError) as error:
            self.board.warn(f"no policy applies until {SITE_FILE} is mended: {error}")
            self.desk.policy = ApprovalPolicy()

    def _tend_attempt(self) -> bool:
        """Do what the attempt's thread has asked for, and return whether that was anything."""
        if (attempt := self.attempt) is None:
            return False
        is_over, result = attempt.is_over, attempt.result
        if attempt.links.is_wanted and not attempt.is_attached:
            attempt.is_attached = True
            self._attempt_has_opened(attempt)
            self._save()
            self.board.attach(attempt.links)
        if result is not None:
            attempt.result, job = None, self.desk.jobs[attempt.job]
            if job.outcome is None:
                self.book.save_result(job.id, result)
                self.desk.end(job, JobOutcome.DONE)
        if is_over:
            self.board.detach()
            self.attempt = None
            self._attempt_has_ended(attempt)
        return is_over or result is not None

    def _examine(self, job: str) -> None:
        folder = self.folder

        def examine() -> tuple[JobDocument, Summary | InputError]:
            document, model = self.book.document(job)
            try:
                return document, kinds.examine(document, model, folder)
            except Error as error:
                return document, InputError(printable(str(error)))  # it may quote another site
            except Exception as error:  # whatever another site sends, the node goes on
                return document, InputError(unforeseen(error))

        self._exchange.examining.add(job)
        self._examined[job] = self._examiner.submit(examine)
        self._examined[job].add_done_callback(lambda _: self.board.wake())

    def _take_examined(self) -> bool:
        done = [job for job, future in self._examined.items() if future.done()]
        for job in done:
            self._exchange.examining.remove(job)
            self.desk.now, refusal = time.time(), ""
            try:
                consent.take_in(self.desk, job, *self._examined.pop(job).result())
                self._save()
            except (InputError, MessageError) as error:
                log.warning("%s", refusal := str(error))
            if path := self._proposing.pop(job, None):
                self.book.close_instruction(path, refusal)
        return bool(done)

    def _obey(self) -> bool:
        """Carry out the operator's instructions, and return whether there were any."""
        paths = [p for p in self.book.waiting_instructions() if p not in self._proposing.values()]
        for path in paths:
            self.desk.now, refusal = time.time(), ""
            try:
                instruction = self.book.read_instruction(path)
                if instruction.verb != "propose":
                    self._decide(instruction)
                elif not (self.book.knows(instruction.job) or instruction.job in self._examined):
                    self._proposing[instruction.job] = path
                    self._examine(instruction.job)
                    continue
            except InputError as error:
                log.warning("%s", refusal := str(error))
            self._save()
            self.book.close_instruction(path, refusal)
        return bool(paths)

    def _decide(self, instruction: Instruction) -> None:
        desk, user, consents = self.desk, instruction.user, instruction.consents
        job = desk.jobs.get(instruction.job) or self.book.find(instruction.job)
        if instruction.verb == "approve":
            consent.approve(desk, job, user, accepts_difference=consents)
        elif instruction.verb == "decline":
            consent.decline(desk, job, user, let_others_go_on=consents)
        else:
            consent.cancel(desk, job, user)


def serve(
    path: Path, make_node: Callable[[Folder], ServedNode], should_stop: Callable[[], bool]
) -> bool:
    """Serve a folder until told to stop. Return False if the site has left the federation."""
    Folder.load(path)  # so that no lock is made in a folder that is no party's
    with serving(path):
        while not should_stop():
            with closing(node := make_node(Folder.load(path))):
                log.info("serving %s", node.desk.name)
                if not (change := _unmade_change(node.desk)):
                    node.serve(should_stop)
            if change := change or node.change:
                document, _ = node.book.document(change.id)
                kinds.understand(document.kind, document.settings).write(path / FEDERATION_FILE)
                node.desk.memory.made_change = change.id
                node.book.save_memory(node.desk.memory)
                if change.summary.leaver == node.desk.name:
                    return False
    return True


def _unmade_change(desk: Desk) -> JobRecord | None:
    """Return the last change if it was recorded, and a crash kept it from the file."""
    made = [j for j in desk.jobs.values() if j.summary.is_change and j.outcome is JobOutcome.DONE]
    last = max(made, key=lambda job: job.ended or 0, default=None)
    # The file alone cannot tell: it says the same again once a site that has left is back.
    is_unmade = last and last.federation == desk.federation and last.id != desk.memory.made_change
    return last if is_unmade else None
