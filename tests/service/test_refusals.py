"""A site whose node sends what it should not. The others refuse it, and go on."""

import time

import pytest

from mpcfed.federation.folder import Folder
from mpcfed.service import allowance, desk
from mpcfed.service.book import Book
from mpcfed.service.documents import federation_id, job_id, pack
from mpcfed.service.notes import MOST_OPEN, Call, JobOffer, Listing, Position, Request, Stance
from mpcfed.service.switchboard import Heard, Switchboard
from tests.service.desks import document_of

COUNT = {"approve": ["count", "regress"]}


class Impostor:
    """Speaks in one party's name, on that party's own links."""

    def __init__(self, path):
        self.folder = Folder.load(path)
        self.board, self.federation = Switchboard(self.folder), federation_id(self.folder.agreement)
        self.contents, self.word = {}, None

    def document(self, **settings):
        document = document_of(self.folder.agreement, self.folder.settings.name, **settings)
        return pack(document)

    def list(self, contents):
        """Propose these jobs. A key is a job's id, and its value what is sent for it."""
        self.contents |= contents
        self.word = Position.model_construct(
            federation=self.federation,
            proposals=dict.fromkeys(contents, Listing(federation=self.federation)),
            stances=dict.fromkeys(contents, Stance.APPROVED),
        )

    def until(self, condition):
        end = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < end, "timed out"
            if self.word:
                self.board.tell("b", self.word)
            for event in self.board.poll(0.02):
                if isinstance(event, Heard) and isinstance(event.note, Request):
                    job = event.note.job
                    self.board.send_document(event.party, job, self.contents[job])


@pytest.fixture
def impostor():
    made = []

    def make(path):
        made.append(Impostor(path))
        return made[-1]

    yield make
    for each in made:
        if each.board:
            each.board.close()


def test_altered_replayed_and_code_bearing_jobs_and_a_flood_are_refused(
    federation, impostor, caplog, monkeypatch, tmp_path
):
    monkeypatch.setattr(allowance, "DAILY_ALLOWANCE", 20)
    monkeypatch.setattr(desk, "MOST_RECENT", 1)
    nodes = federation("abc", COUNT).start()
    for _ in range(2):
        nodes.findings(nodes.propose("a", kind="count"), "abc")
    book = Book(nodes["b"])
    first = min(book.records(), key=lambda record: record.received)
    others = nodes.propose("c", kind="count", where="age > 50")
    nodes.record("b", others)
    nodes.stop("a")
    liar = impostor(nodes["a"])

    def refused(contents, words):
        liar.list(contents)
        liar.until(lambda: words in caplog.text)

    genuine = liar.document()
    altered = genuine.replace(b'"settings":{}', b'"settings":{"where":"age>90"}')
    refused({job_id(genuine): altered}, "altered on the way")
    refused({first.id: book.content(first.id)}, "it has been here before")
    copied = pack(document_of(liar.folder.agreement, "c"))
    refused({job_id(copied): copied}, "proposed by another site")
    foreign = liar.document(federation="another")
    refused({job_id(foreign): foreign}, "belongs to another federation.toml")
    refused({job_id(b"{}"): b"{}"}, "the job is malformed")
    assert len(list(book.records())) == 3
    assert book.record(first.id) == first

    marker = tmp_path / "was-run"
    code = f"__import__('pathlib').Path('{marker}').touch()"
    for kind, settings in [
        ("count", {"where": code}),
        ("count", {"where": f"age > 1 and {code}"}),
        ("count", {"derive": {"x": code}}),
        ("regress", {"formula": f"cost ~ age + {code}"}),
        ("regress", {"formula": f"cost ~ I({code})"}),
        ("os", {}),
    ]:
        job = job_id(content := liar.document(kind=kind, settings=settings))
        liar.list({job: content})
        liar.until(lambda job=job: book.knows(job))
        assert book.record(job).state == "declined"
        assert "unexpected" not in book.record(job).remark
    assert not marker.exists()

    def unapproved(count):
        made = (liar.document(settings={"where": "age > 1"}) for _ in range(count))
        return {job_id(content): content for content in made}

    refused(unapproved(20 * MOST_OPEN), "lists too many jobs")
    refused(unapproved(MOST_OPEN), "taking no more jobs from a today")
    liar.board.close()
    liar.board = None
    assert nodes.start("a").findings(nodes.propose("c", kind="count"), "abc")["rows"] == 180
    assert len(list(book.records())) <= 4 + 20


def test_a_coordinator_cannot_call_a_job_that_a_site_has_not_approved(
    federation, impostor, monkeypatch
):
    ran = []
    monkeypatch.setattr("mpcfed.service.kinds.run_job", lambda *arguments: ran.append(arguments))
    nodes = federation("abc").start("a", "b", "c")
    job = nodes.propose("a", kind="count")
    nodes.approve(job, "c")
    nodes.record("b", job)
    hub, offer = (
        impostor(nodes["coordinator"]),
        JobOffer(job=job, sites=list("abc"), is_stored=False),
    )
    hub.until(lambda: all(map(hub.board.is_linked, "abc")))
    for site in "abc":
        hub.board.send(site, Call(attempt="1" * 32, offer=offer))
    end = time.monotonic() + 1
    hub.until(lambda: time.monotonic() > end)
    assert ran == []
    nodes.approve(job, "b")  # the same call is followed once it is rightful
    hub.until(lambda: len(ran) == 3)
