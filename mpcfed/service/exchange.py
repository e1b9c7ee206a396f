"""Keeps a desk in touch with the other parties: their positions, and their jobs' documents."""

import logging
from collections.abc import Callable

from mpcfed.errors import InputError, MessageError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.service.book import Book
from mpcfed.service.desk import Desk
from mpcfed.service.documents import unpack
from mpcfed.service.notes import Hearsay, Position, Request
from mpcfed.service.switchboard import Fetched, Presence, Switchboard

log = logging.getLogger("mpcfed")


class JobExchange:
    """Two sites that are no holders have no link, so the holders pass on what each of them says.

    Such a site believes what more than `colluders` holders pass on alike.
    """

    def __init__(
        self, desk: Desk, book: Book, board: Switchboard, examine: Callable[[str], None]
    ) -> None:
        self._desk, self._book, self._board, self._examine = desk, book, board, examine
        parameters = desk.agreement.parameters
        self._holders = {parameters.names[number] for number in parameters.holders}
        self._non_holders = set(parameters.names) - self._holders
        self._hearsay: dict[str, dict[str, Position | None]] = {}  # by author, then by holder
        self._requested: set[tuple[str, str]] = set()  # the party and the job
        self._served: set[tuple[str, str]] = set()
        self.examining: set[str] = set()

    def note_presence(self, presence: Presence) -> None:
        party = presence.party
        self._requested = {each for each in self._requested if each[0] != party}
        self._served = {each for each in self._served if each[0] != party}
        if not presence.is_present:
            log.info("%s is away", party)
            self._desk.away.add(party)

    def hear(self, party: str, note: Position | Hearsay | Request) -> None:
        if isinstance(note, Position):
            self._desk.hear(party, note)
        elif isinstance(note, Request):
            self._serve(party, note.job)
        elif party in self._holders and note.author in self._non_holders - {self._desk.name}:
            self._hear_second_hand(party, note)
        else:
            raise MessageError("only holders pass on what other sites say")

    def take_document(self, fetched: Fetched) -> None:
        party, job, content = fetched
        if (party, job) not in self._requested:
            raise MessageError("it sent a job that was not asked for")
        if job not in self.examining and (proposer := self._desk.unknown_jobs().get(job)):
            self._desk.allowance.use(proposer, len(content))
            self._desk.require_own(job, unpack(content)[0], proposer)
            self._book.save_content(content)
            self._examine(job)

    def speak(self) -> None:
        """Tell each party what it does not know yet, and ask for the jobs that are new here."""
        desk, board = self._desk, self._board
        position = desk.position()
        for party in board.parties:
            board.tell(
                party, desk.position(changes_only=True) if party == COORDINATOR else position
            )
        for author in self._non_holders if desk.name in self._holders else ():
            heard = None if author in desk.away else desk.positions.get(author)
            if heard or author in desk.away:
                hearsay = Hearsay(author=author, position=heard)
                for party in self._non_holders - {author}:
                    board.tell(party, hearsay, f"of {author}")
        self._request_new_jobs()

    def _request_new_jobs(self) -> None:
        desk, unknown = self._desk, self._desk.unknown_jobs()
        listed = {job for position in desk.positions.values() for job in position.proposals}
        self._requested = {each for each in self._requested if each[1] in listed}
        self._served = {each for each in self._served if each[1] in desk.jobs}
        for job, proposer in unknown.items():
            if self._book.knows(job):
                self._board.warn(f"refused a job from {proposer}: it has been here before")
                continue
            sources = [proposer]
            if proposer not in self._board.parties:
                sources = [h for h in self._holders if desk.stance_of(h, job) is not None]
            for party in sources:
                if (party, job) not in self._requested and self._board.send(
                    party, Request(job=job)
                ):
                    self._requested.add((party, job))
        for proposer in filter(desk.allowance.is_used_up, desk.positions):
            self._board.warn(f"taking no more jobs from {proposer} today: it has sent too many")

    def _serve(self, party: str, job: str) -> None:
        record = self._desk.jobs.get(job)
        if record is None or (party, job) in self._served:
            return
        if party == COORDINATOR and not record.summary.is_change:
            raise MessageError("the coordinator is told only of changes to the federation")
        self._served.add((party, job))
        try:
            self._board.send_document(party, job, self._book.content(job))
        except InputError as error:
            self._board.warn(str(error))

    def _hear_second_hand(self, holder: str, note: Hearsay) -> None:
        if note.author in self._board.parties:
            raise MessageError("it passes on the word of a site that has a link to this one")
        copies = self._hearsay.setdefault(note.author, {})
        copies[holder] = note.position
        if list(copies.values()).count(note.position) > self._desk.agreement.parameters.colluders:
            if note.position:
                self._desk.hear(note.author, note.position)
            else:
                self._desk.away.add(note.author)
