"""A federation's desks and its schedule in memory, with no links, files or tables."""

import secrets

from mpcfed.federation.configuration import COORDINATOR, Agreement, ApprovalPolicy
from mpcfed.service import consent, progress
from mpcfed.service.desk import Desk
from mpcfed.service.documents import JobDocument, federation_id, job_id, pack
from mpcfed.service.notes import Readiness, decode_note, encode_note
from mpcfed.service.records import JobOutcome, Summary
from mpcfed.service.schedule import JobSchedule, is_offered

EXACT, NOISED = Summary(columns=["age"]), Summary(columns=["age"], epsilon=1)
TRAINING, CHANGE = Summary(is_stored=True), Summary(is_change=True)


def agreement_of(names, **settings):
    sites = [{"name": name, "key": secrets.token_hex(32)} for name in names]
    hub = {"key": secrets.token_hex(32), "address": "hub.example:7400"}
    return Agreement.model_validate({"sites": sites, "coordinator": hub, **settings})


def document_of(agreement, proposer, kind="count", settings=None, **more):
    plain = {"asked_by": "analyst", "time": 0, "wait_hours": 72, "note": ""}
    plain |= {"sites": list(agreement.parameters.names), "federation": federation_id(agreement)}
    own = {"proposer": proposer, "kind": kind, "settings": settings or {}}
    return JobDocument(nonce=secrets.token_hex(8), **plain | own | more)


class Desks:
    def __init__(self, names="abcde", *, has_history=True, policy=None, **settings):
        self.agreement, self.names = agreement_of(names, **settings), list(names)
        rosters = [self.names] * has_history
        self.desks = {name: Desk(name, self.agreement, rosters=rosters) for name in names}
        for desk in self.desks.values():
            desk.policy = ApprovalPolicy(**policy or {})
        self.desks[COORDINATOR] = Desk(COORDINATOR, self.agreement)
        self.schedule = JobSchedule(self.agreement)
        self.documents, self.away, self.now = {}, set(), 0.0

    def __getitem__(self, name):
        return self.desks[name]

    def propose(self, proposer, summary=EXACT, **more):
        document = document_of(self.agreement, proposer, **more)
        job = job_id(pack(document))
        self.documents[job] = document, summary
        consent.take_in(self[proposer], job, document, summary)
        self.settle()
        return job

    def act(self, verb, job, names, **options):
        for name in [COORDINATOR] if names == COORDINATOR else names:
            getattr(consent, verb)(
                self[name], self[name].jobs[job], f"operator of {name}", **options
            )
        self.settle()

    def restart(self, name):
        """Keep what the node would have saved, and nothing else."""
        old = self[name]
        records = [job.model_copy(deep=True) for job in old.jobs.values()]
        self.desks[name] = Desk(name, self.agreement, records, old.memory, old.differences.rosters)
        self[name].policy = old.policy

    def settle(self):
        for _ in range(4):
            for name, desk in self.desks.items():
                if name not in self.away:
                    self._step(name, desk)
        for name in self.away:
            self.schedule.hear(name, None)
        self.schedule.advance()
        self.schedule.advance()

    def run_called(self):
        """Carry out the called job at the sites that follow the call, and return it and them."""
        call, ran = self.schedule.call, []
        for name in self.names:
            if call.offer and name not in self.away and is_offered(call.offer, self[name].offers()):
                ran.append(name)
                desk, job = self[name], self[name].jobs[call.offer.job]
                desk.begin(job, call.attempt)
                desk.note_started(job)
                desk.end(job, JobOutcome.DONE)
                desk.stop(job, has_started=True)
        self.settle()
        return (call.offer.job, "".join(ran)) if call.offer else None

    def states(self, job):
        return {self[name].jobs[job].state for name in self.names if job in self[name].jobs}

    def _step(self, name, desk):
        desk.away = set(self.away)
        for author, other in self.desks.items():
            if author not in (name, *self.away):
                position = other.position(changes_only=name == COORDINATOR)
                desk.hear(author, decode_note(encode_note(position)))
        for job, proposer in desk.unknown_jobs().items():
            desk.allowance.use(proposer, 100)
            consent.take_in(desk, job, *self.documents[job])
        progress.advance(desk, self.now)
        if name != COORDINATOR:
            word = {"federation": desk.federation, "attempt": desk.memory.attempt}
            word["is_busy"] = desk.running is not None
            self.schedule.hear(name, Readiness(offers=desk.offers(), **word))
