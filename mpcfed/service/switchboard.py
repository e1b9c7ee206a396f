"""A served node's links, by the parties' names: notes, documents, and the messages of a run."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from mpcfed.errors import MessageError
from mpcfed.federation.folder import Folder
from mpcfed.network.links import LINKED, Arrived, Away, Connected
from mpcfed.service.documents import job_id
from mpcfed.service.notes import Note, decode_note, encode_note
from mpcfed.service.run_links import RunLinks

# The first byte of a head, which as a capital letter cannot begin a run's own. An id follows it for
# a document, and an attempt's tag for the last two.
NOTE, DOCUMENT, ENTERED, IN_RUN = b"N", b"D", b"E", b"R"
TAG_BYTES = 16
# The seconds between two grants of further messages to each party, when idle and during a run.
_IDLE_GRANT, _BUSY_GRANT = 1, 60


class Heard(NamedTuple):
    party: str
    note: Note


class Fetched(NamedTuple):
    party: str
    job: str
    content: bytes


class Presence(NamedTuple):
    party: str
    is_present: bool  # if so, the link has opened afresh


class Switchboard:
    """Sorts what arrives on the links, and passes a run's messages to and from its thread."""

    def __init__(self, folder: Folder) -> None:
        self._links = folder.open_links()
        self._names = [card.name for card in folder.agreement.cards]
        linked = folder.agreement.parameters.linked(folder.index)
        self.parties = {self._names[number]: number for number in sorted(linked)}
        self.wake, self.warn = self._links.wake, self._links.warn
        self._away: set[str] = set()
        self._told: dict[tuple[str, str], Note] = {}  # the last note, by recipient and subject
        self._entered: dict[str, bytes] = {}  # the attempt that each party last entered
        self._run: RunLinks | None = None
        self._progress, self._grant_time = 0, 0.0
        self._earlier_bytes = 0, 0  # sent and received before the run

    def close(self) -> None:
        """Close the links, once the others have what was last sent, or a moment has passed."""
        self._links.ask_for_acknowledgements()
        end = time.monotonic() + 2
        while self._links.unacknowledged() and time.monotonic() < end:
            self._links.poll(end)
        self._links.close()

    def describe(self, party: str) -> str:
        return self._links.describe(self.parties[party])

    def is_linked(self, party: str) -> bool:
        return party in self.parties and self.describe(party) in LINKED

    def tell(self, party: str, note: Note, subject: str = "") -> None:
        """Send a note, unless it is what the party was last told on this connection."""
        key = party, subject or note.note
        if self._told.get(key) != note and self.send(party, note):
            self._told[key] = note

    def send(self, party: str, note: Note) -> bool:
        return self._links.send(self.parties[party], NOTE, encode_note(note))

    def send_document(self, party: str, job: str, content: bytes) -> None:
        self._links.send(self.parties[party], DOCUMENT + bytes.fromhex(job), content)

    def attach(self, run: RunLinks) -> None:
        """Tell the run's parties that this one has entered it, and carry its messages."""
        self._run, self._progress = run, 0
        self._earlier_bytes = self._links.sent_bytes, self._links.received_bytes
        self._links.allow_more()
        for party in self.parties.keys() & set(run.parties):
            self._links.send(self.parties[party], ENTERED + run.tag, b"")
            if party in self._away:
                run.lose(party)
            elif self._entered.get(party) == run.tag:
                run.join(party, self.describe(party))

    def detach(self) -> None:
        self._pass_on()
        self._run = None

    def poll(self, seconds: float) -> Iterator[Heard | Fetched | Presence]:
        self._pass_on()
        now = time.monotonic()
        if now >= self._grant_time + (_BUSY_GRANT if self._run else _IDLE_GRANT):
            self._grant_time = now
            self._links.allow_more()
        for event in self._links.poll(now + seconds):
            party = self._names[event.party]
            if not isinstance(event, Arrived):
                yield self._note_presence(party, event)
                continue
            try:
                if found := self._sort(party, event):
                    yield found
            except MessageError as error:
                self.warn(f"refused a message from {party}: {error}")

    def _note_presence(self, party: str, event: Connected | Away) -> Presence:
        is_present, run = isinstance(event, Connected), self._run
        self._entered.pop(party, None)
        self._told = {key: note for key, note in self._told.items() if key[0] != party}
        self._away = self._away - {party} if is_present else self._away | {party}
        if run and party in run.parties:
            if run.has_joined(party) or not is_present:
                run.lose(party)
            self._links.send(event.party, ENTERED + run.tag, b"")
        return Presence(party, is_present)

    def _sort(self, party: str, event: Arrived) -> Heard | Fetched | None:
        kind, rest, run = event.head[:1], event.head[1:], self._run
        if kind == IN_RUN:
            if run and rest[:TAG_BYTES] == run.tag:
                run.deliver(party, rest[TAG_BYTES:], event.body)
        elif kind == ENTERED:
            self._entered[party] = rest
            if run and rest == run.tag:
                run.join(party, self.describe(party))
        elif kind == NOTE:
            return Heard(party, decode_note(bytes(event.body)))
        elif kind == DOCUMENT:
            if job_id(content := bytes(event.body)) != rest.hex():
                raise MessageError("a job does not match its id, so it was altered on the way")
            return Fetched(party, rest.hex(), content)
        else:
            raise MessageError("it runs a single job there, and not `mpcfed serve`")
        return None

    def _pass_on(self) -> None:
        if (run := self._run) is None:
            return
        links = self._links
        while run.outbox:
            party, head, body = run.outbox.popleft()
            links.send(self.parties[party], IN_RUN + run.tag + head, body)
        while run.warnings:
            links.warn(run.warnings.popleft())
        while self._progress < run.progress:
            self._progress += 1
            links.allow_more()
        run.sent_bytes = links.sent_bytes - self._earlier_bytes[0]
        run.received_bytes = links.received_bytes - self._earlier_bytes[1]
        busy = {self._names[number] for number in links.transferring}
        run.transferring = frozenset(n for n, name in enumerate(run.parties) if name in busy)
