"""What a party knows about each job, what it tells the others, and which jobs it would run now.

`consent.py` makes this site's own decisions on a desk, and `progress.py` applies what the others
have said. None of them does any I/O.
"""

from collections.abc import Iterable, Sequence

from mpcfed.errors import MessageError
from mpcfed.federation.configuration import COORDINATOR, Agreement, ApprovalPolicy
from mpcfed.service.allowance import Allowance
from mpcfed.service.differences import Differences
from mpcfed.service.documents import JobDocument, federation_id
from mpcfed.service.notes import MOST_OPEN, MOST_RECENT, JobOffer, Listing, Position, Stance
from mpcfed.service.quorums import Answers, SiteChoice, judge
from mpcfed.service.records import JobOutcome, JobRecord, Memory

_LAST_STANCE = {
    JobOutcome.DONE: Stance.DONE,
    JobOutcome.FAILED: Stance.FAILED,
    JobOutcome.CANCELLED: Stance.CANCELLED,
    JobOutcome.DECLINED: Stance.DECLINED,
}


class Desk:
    """One party's view of the jobs. The coordinator has one too, which sees only changes.

    Its owner passes on what it hears and what the operator decides, and then calls
    `progress.advance`. It must save `take_changed()` and `memory` before it sends `position()` or
    `offers()`.

    `rosters` are the sets of sites with which this one has made exact sums so far.
    """

    def __init__(
        self,
        name: str,
        agreement: Agreement,
        records: Iterable[JobRecord] = (),
        memory: Memory | None = None,
        rosters: Iterable[Sequence[str]] = (),
    ) -> None:
        self.name, self.agreement, self.federation = name, agreement, federation_id(agreement)
        self.policy, self.memory = ApprovalPolicy(), memory or Memory()
        self.differences = Differences(agreement.parameters.dealer_names, rosters, self.memory)
        self.jobs = {each.id: each for each in sorted(records, key=lambda each: each.received)}
        self.positions: dict[str, Position] = {}  # the last that each other party gave
        self.away: set[str] = set()
        self.running: str | None = None
        self.now = 0.0
        self.allowance = Allowance()
        self._changed: dict[str, JobRecord] = {}
        self.forget_old_jobs()

    @property
    def open_jobs(self) -> list[JobRecord]:
        return [job for job in self.jobs.values() if job.outcome is None]

    def count_open(self, proposer: str) -> int:
        return sum(job.proposer == proposer for job in self.open_jobs)

    def approved_changes(self) -> list[JobRecord]:
        return [j for j in self.open_jobs if j.summary.is_change and j.stance is Stance.APPROVED]

    def note_changed(self, job: JobRecord) -> None:
        self._changed[job.id] = job

    def take_changed(self) -> list[JobRecord]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def hear(self, author: str, position: Position) -> None:
        self.positions[author] = position
        self.away.discard(author)
        self.differences.note_standing_consent(author, is_given=position.may_be_left_out)

    def unknown_jobs(self) -> dict[str, str]:
        """Return the proposer of each job that is on offer, and not at this desk."""
        return {
            job: author
            for author, position in self.positions.items()
            for job, listing in position.proposals.items()
            if job not in self.jobs
            and author != COORDINATOR
            and listing.federation == self.federation
            and (position.stances.get(job) in (Stance.ASKED, Stance.APPROVED, Stance.HELD))
            and self._has_room_for(author)
        }

    def require_own(self, job: str, document: JobDocument, proposer: str) -> None:
        """Refuse a document that a site has copied from another, or from another federation."""
        if document.proposer != proposer:
            raise MessageError(f"its job {job[:8]} was proposed by another site")
        if document.federation != self.federation:
            raise MessageError(f"its job {job[:8]} belongs to another federation.toml")

    def begin(self, job: JobRecord, attempt: str) -> None:
        self.running, self.memory.attempt = job.id, attempt
        job.attempts += 1
        self.note_changed(job)

    def note_started(self, job: JobRecord) -> None:
        """The job's run is about to open its links, so from now on it may send something."""
        if job.summary.is_stored:
            self.memory.last_stored = job.id
        if job.summary.is_exact:
            self.differences.note_answer(job.sites)

    def stop(self, job: JobRecord, *, has_started: bool) -> None:
        """The attempt is over here. One that never got past the greetings is not counted."""
        self.running = None
        job.attempts -= not has_started
        self.note_changed(job)

    def hold(self, job: JobRecord, problem: str) -> None:
        if job.outcome is None and job.stance is Stance.APPROVED:
            job.stance, job.remark = Stance.HELD, problem
            self.note_changed(job)

    def end(self, job: JobRecord, outcome: JobOutcome, remark: str = "") -> None:
        if job.outcome is None:
            job.outcome, job.ended, job.remark = outcome, self.now, remark
            self.note_changed(job)

    def position(self, *, changes_only: bool = False) -> Position:
        """Return this party's word. The coordinator is told of changes only."""
        jobs = [job for job in self.jobs.values() if job.summary.is_change or not changes_only]
        proposals = {
            job.id: Listing(federation=job.federation, sites=job.sites)
            for job in jobs
            if job.proposer == self.name
        }
        stances = {job.id: self._stance_to_tell(job) for job in jobs}
        if changes_only:
            return Position(federation=self.federation, proposals=proposals, stances=stances)
        return Position(
            federation=self.federation,
            proposals=proposals,
            stances=stances,
            may_be_left_out=self.policy.others_may_go_on,
            summed_without=self.differences.missing_sites(),
            can_hand_over=job.id if (job := self._finished_training()) else None,
        )

    def offers(self) -> list[JobOffer]:
        """Return the jobs that this site would run now, oldest first."""
        ready = [job for job in self.open_jobs if not job.summary.is_change and self._is_ready(job)]
        # The store holds one run, so a training that has begun keeps others waiting.
        joined = [job for job in self.open_jobs if not job.is_declined]
        begun = {job.id for job in joined if job.summary.is_stored and job.attempts}
        ready = [j for j in ready if not (j.summary.is_stored and begun - {j.id})]
        last = self._finished_training()
        present = set(last.sites) - self.away if last else ()
        if last and any(self.stance_of(site, last.id) is Stance.APPROVED for site in present):
            ready.insert(0, last)  # a site has missed the end, and needs the model
        return [
            JobOffer(
                job=job.id,
                sites=job.sites,
                is_stored=job.summary.is_stored,
                has_begun=job.summary.is_stored and job.attempts > (job.id == self.running),
            )
            for job in ready
        ]

    def due_change(self) -> JobRecord | None:
        """Return the change that this party is to make now, if there is one."""
        for job in self.open_jobs:
            if job.summary.is_change and job.sites and self.running is None:
                is_removed = job.summary.leaver == self.name and job.is_declined
                has_answered = job.stance is Stance.APPROVED or is_removed
                if (
                    has_answered
                    and not self._is_put_off(job)
                    and self.verdict(job, job.sites).sites
                ):
                    return job
        return None

    def end_change(self, change: JobRecord) -> None:
        """Record that a change of the federation has been made."""
        leaver = change.summary.leaver
        is_willing = change.answers.get(leaver or "") is Stance.APPROVED
        self.differences.note_change(None if is_willing else leaver)
        self.end(change, JobOutcome.DONE)

    def stance_of(self, party: str, job: str) -> Stance | None:
        position = self.positions.get(party)
        return position.stances.get(job) if position else None

    def failed_at(self, job: JobRecord) -> list[str]:
        return [site for site in job.sites if self.stance_of(site, job.id) is Stance.FAILED]

    def verdict(self, job: JobRecord, sites: Sequence[str] | None = None) -> SiteChoice:
        """Judge among whom the job can run, or else whether it can run among the given sites."""
        stances = job.answers | {self.name: job.stance}
        away = set(self.away)
        if self.now >= job.answer_by:
            silent = (Stance.ASKED, Stance.HELD, None)
            away |= {card.name for card in self.agreement.sites if stances.get(card.name) in silent}
        consenting = {*self.memory.may_be_left_out, *[self.name] * self.policy.others_may_go_on}
        return judge(job, self.agreement, Answers(stances, away, consenting), sites)

    def forget_old_jobs(self) -> None:
        """Keep only the latest ended jobs in memory. The others stay on the disk."""
        for is_change in False, True:
            ended = [
                j for j in self.jobs.values() if j.outcome and j.summary.is_change == is_change
            ]
            for job in sorted(ended, key=lambda job: job.ended or 0)[:-MOST_RECENT]:
                if job.id != self.running:
                    del self.jobs[job.id]

    def _is_ready(self, job: JobRecord) -> bool:
        if job.stance is not Stance.APPROVED or self.name not in job.sites:
            return False
        has_tries = job.summary.is_stored or job.attempts < job.most_attempts
        return (has_tries or job.id == self.running) and bool(self.verdict(job, job.sites).sites)

    def _is_put_off(self, change: JobRecord) -> bool:
        """Whether the site has since approved another change, which must end first."""
        later = [j for j in self.approved_changes() if (j.decided or 0) >= (change.decided or 0)]
        is_replaced = any(other.replaces_proposer_of(change) for other in later)
        return is_replaced and change.stance is Stance.APPROVED and self.name != COORDINATOR

    def _stance_to_tell(self, job: JobRecord) -> Stance:
        if job.outcome is None or (job.is_declined and job.proposer != self.name):
            return job.stance
        if job.outcome is JobOutcome.MISSED:  # it has nothing more to do with the job
            return Stance.DONE if job.proposer == self.name else Stance.CANCELLED
        return _LAST_STANCE[job.outcome]

    def _finished_training(self) -> JobRecord | None:
        job = self.jobs.get(self.memory.last_stored or "")
        is_usable = job and job.outcome is JobOutcome.DONE and job.federation == self.federation
        return job if is_usable else None

    def _has_room_for(self, proposer: str) -> bool:
        return self.count_open(proposer) < MOST_OPEN and not self.allowance.is_used_up(proposer)
