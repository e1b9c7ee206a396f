"""Decides what a party says about each job, and which jobs it may run. It does no I/O.

A site runs a job only if it has approved that job's digest itself. All that others say can delay or
end a job here, or choose among the sets of sites that are safe, but can never stand in for that.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from mpcfed.errors import InputError, MessageError
from mpcfed.federation.configuration import COORDINATOR, Agreement, ApprovalPolicy
from mpcfed.service.differences import DIFFERENCE, LEFT_OUT, Differences
from mpcfed.service.documents import JobDocument, federation_id
from mpcfed.service.notes import MOST_OPEN, MOST_RECENT, Listing, Offer, Position, Stance
from mpcfed.service.quorums import Answers, Verdict, judge
from mpcfed.service.records import BY_POLICY, JobRecord, Memory, Outcome, Summary

# What one proposer may leave here in a day without having it approved. A megabyte counts as a job.
DAILY_ALLOWANCE = 500
MOST_ATTEMPTS = 10  # at a question. One with noise has a single attempt, since each would cost.
# What a policy that names no `most_epsilon` may approve in all. Noise stands in for the disclosure
# rule, so a large epsilon, or many small ones, would show single people.
POLICY_EPSILON = 3
_DAY = 86400
_TAKES_NO_PART = Stance.ASIDE, Stance.DECLINED
_LAST_STANCE = {
    Outcome.DONE: Stance.DONE,
    Outcome.FAILED: Stance.FAILED,
    Outcome.CANCELLED: Stance.CANCELLED,
    Outcome.DECLINED: Stance.DECLINED,
}


def _replaces_proposer(change: JobRecord, other: JobRecord) -> bool:
    """Whether a change removes the site that has proposed the other, or gives it a new key."""
    return change is not other and other.proposer in (change.summary.leaver, change.summary.excused)


class Desk:
    """One party's view of the jobs. The coordinator has one too, which sees only changes.

    Its owner passes on what it hears and what the operator decides, and then calls `advance`. It
    must save `take_changed()` and `memory` before it sends `position()` or `offers()`.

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
        self._changed: dict[str, JobRecord] = {}
        self._unapproved: Counter[str] = Counter()
        self._day = 0
        self._forget_old_jobs()

    @property
    def open_jobs(self) -> list[JobRecord]:
        return [job for job in self.jobs.values() if job.outcome is None]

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

    def is_flooding(self, proposer: str) -> bool:
        return self._unapproved[proposer] >= DAILY_ALLOWANCE

    def admit(self, proposer: str, size: int) -> None:
        """Count a document of this many bytes against its proposer's allowance."""
        self._unapproved[proposer] += 1 + (size >> 20)

    def require_own(self, job: str, document: JobDocument, proposer: str) -> None:
        """Refuse a document that a site has copied from another, or from another federation."""
        if document.proposer != proposer:
            raise MessageError(f"its job {job[:8]} was proposed by another site")
        if document.federation != self.federation:
            raise MessageError(f"its job {job[:8]} belongs to another federation.toml")

    def add(self, job: str, document: JobDocument, summary: Summary | InputError) -> JobRecord:
        """Take in a job that has been examined. One that could not be understood is declined."""
        record = self.jobs[job] = JobRecord(
            **document.model_dump(include={"kind", "federation", "proposer", "asked_by", "note"}),
            id=job,
            named=sorted(document.sites),
            received=self.now,
            answer_by=self.now + 3600 * document.wait_hours,
            summary=summary if isinstance(summary, Summary) else Summary(),
        )
        self._changed[job] = record
        is_own = document.proposer == self.name
        if isinstance(summary, InputError):
            self._decide(record, Stance.DECLINED, "")
            self.end(record, Outcome.DECLINED, f"it was refused: {summary}")
        elif is_own and self._count_open(self.name) > MOST_OPEN:
            self.end(record, Outcome.FAILED, f"a site may have {MOST_OPEN} open jobs at a time")
        elif is_own or self.name == COORDINATOR:
            try:
                self._consent(record, document.asked_by)
            except InputError as error:
                if is_own:
                    self.end(record, Outcome.FAILED, str(error))
        return record

    def cautions(self, job: JobRecord) -> list[str]:
        """Return why only the operator can approve the job."""
        is_left_out = job.summary.is_exact and not self._takes_part(job)
        return [
            *job.summary.cautions,
            *[DIFFERENCE] * self._shows_difference(job),
            *[LEFT_OUT] * is_left_out,
        ]

    def approve(self, job: JobRecord, user: str, *, accepts_difference: bool = False) -> None:
        """Approve a job, or try a held one again."""
        self._require_open(job)
        if job.stance in _TAKES_NO_PART:
            raise InputError(f"this site has declined job {job.short_id}, which is final")
        self._consent(job, user)
        self.memory.accepts_difference |= accepts_difference

    def decline(self, job: JobRecord, user: str, *, let_others_go_on: bool = False) -> None:
        """Take no part in a job, even if it has begun."""
        self._require_open(job)
        if job.summary.is_change and job.stance is Stance.APPROVED:
            raise InputError("the approval of a change is final, since others may have made it")
        if job.proposer == self.name:  # the others could not finish it without its proposer's word
            self._decide(job, Stance.DECLINED, user)
            self.end(job, Outcome.DECLINED, "this site has withdrawn its own job")
        elif let_others_go_on or self.policy.others_may_go_on:
            self._decide(job, Stance.ASIDE, user)
        elif self._can_stand_aside(job):
            self._stand_aside(job, user)
        else:
            self._decide(job, Stance.DECLINED, user)

    def cancel(self, job: JobRecord, user: str) -> None:
        self._require_open(job)
        if job.proposer != self.name:
            raise InputError(f"only {job.proposer} can cancel its job. This site can decline it")
        if job.summary.is_change and job.sites:
            raise InputError("all have approved this change, so it can no longer be cancelled")
        self.end(job, Outcome.CANCELLED, f"{user} cancelled it")

    def begin(self, job: JobRecord, attempt: str) -> None:
        self.running, self.memory.attempt = job.id, attempt
        job.attempts += 1
        self._changed[job.id] = job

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
        self._changed[job.id] = job

    def hold(self, job: JobRecord, problem: str) -> None:
        if job.outcome is None and job.stance is Stance.APPROVED:
            job.stance, job.remark = Stance.HELD, problem
            self._changed[job.id] = job

    def end(self, job: JobRecord, outcome: Outcome, remark: str = "") -> None:
        if job.outcome is None:
            job.outcome, job.ended, job.remark = outcome, self.now, remark
            self._changed[job.id] = job

    def advance(self, now: float) -> None:
        """Act on all that has been heard and decided so far."""
        self.now = now
        if (day := int(now // _DAY)) != self._day:
            self._day, self._unapproved = day, Counter()
        for job in self.open_jobs:
            self._advance_job(job)
        self._forget_old_jobs()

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

    def offers(self) -> list[Offer]:
        """Return the jobs that this site would run now, oldest first."""
        ready = [job for job in self.open_jobs if not job.summary.is_change and self._is_ready(job)]
        # The store holds one run, so a training that has begun keeps others waiting.
        joined = [job for job in self.open_jobs if job.stance not in _TAKES_NO_PART]
        begun = {job.id for job in joined if job.summary.is_stored and job.attempts}
        ready = [j for j in ready if not (j.summary.is_stored and begun - {j.id})]
        last = self._finished_training()
        present = set(last.sites) - self.away if last else ()
        if last and any(self.stance_of(site, last.id) is Stance.APPROVED for site in present):
            ready.insert(0, last)  # a site has missed the end, and needs the model
        return [
            Offer(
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
                is_removed = job.summary.leaver == self.name and job.stance in _TAKES_NO_PART
                has_answered = job.stance is Stance.APPROVED or is_removed
                if (
                    has_answered
                    and not self._is_put_off(job)
                    and self.verdict(job, job.sites).sites
                ):
                    return job
        return None

    def note_change(self, change: JobRecord) -> None:
        leaver = change.summary.leaver
        is_willing = change.answers.get(leaver or "") is Stance.APPROVED
        self.differences.note_change(None if is_willing else leaver)
        self.end(change, Outcome.DONE)

    def stance_of(self, party: str, job: str) -> Stance | None:
        position = self.positions.get(party)
        return position.stances.get(job) if position else None

    def failed_at(self, job: JobRecord) -> list[str]:
        return [site for site in job.sites if self.stance_of(site, job.id) is Stance.FAILED]

    def verdict(self, job: JobRecord, sites: Sequence[str] | None = None) -> Verdict:
        """Judge among whom the job can run, or else whether it can run among the given sites."""
        stances = job.answers | {self.name: job.stance}
        away = set(self.away)
        if self.now >= job.answer_by:
            silent = (Stance.ASKED, Stance.HELD, None)
            away |= {card.name for card in self.agreement.sites if stances.get(card.name) in silent}
        consenting = {*self.memory.may_be_left_out, *[self.name] * self.policy.others_may_go_on}
        return judge(job, self.agreement, Answers(stances, away, consenting), sites)

    def _advance_job(self, job: JobRecord) -> None:
        self._note_answers(job)
        self._apply_policy(job)
        if job.federation != self.federation:
            self.end(job, Outcome.CANCELLED, "the federation has changed since: propose it again")
        elif job.proposer == self.name:
            self._choose_sites(job)
        elif position := self.positions.get(job.proposer):
            self._follow(job, position)
        if job.id == self.running or job.summary.is_change:
            return
        if failed := self.failed_at(job):
            self.end(job, Outcome.FAILED, f"it failed at {', '.join(failed)}: see the log there")
        elif any(self.stance_of(site, job.id) is Stance.DONE for site in job.sites):
            self._end_without_this_site(job)
        elif not job.summary.is_stored and job.attempts >= self._most_attempts(job):
            self.end(job, Outcome.FAILED, "it was cut short, and may not be tried again")

    def _note_answers(self, job: JobRecord) -> None:
        for party, position in self.positions.items():
            stance = position.stances.get(job.id)
            if stance is Stance.DONE:
                stance = Stance.APPROVED
            is_answer = stance not in (None, Stance.FAILED, Stance.CANCELLED)
            if party == job.proposer and stance is Stance.DECLINED:
                is_answer = False  # it only reports that others have declined
            if stance and is_answer and stance != job.answers.get(party):
                job.answers = job.answers | {party: stance}
                self._changed[job.id] = job

    def _apply_policy(self, job: JobRecord) -> None:
        """Approve what the policy allows, and take back what it no longer does."""
        if job.summary.is_change or job.attempts:
            return
        # An epsilon at a larger delta than the site's own is no measure against `most_epsilon`.
        epsilon = None if job.summary.has_larger_delta else job.summary.epsilon
        is_allowed = not self.cautions(job) and self.policy.allows(
            job.kind, job.proposer, job.summary.columns, epsilon
        )
        if not self._takes_part(job):
            if job.stance is Stance.ASKED and self.policy.others_may_go_on:
                self._decide(job, Stance.ASIDE, BY_POLICY)
            elif job.stance is Stance.ASKED and self._can_stand_aside(job):
                self._stand_aside(job, "")
        elif job.stance is Stance.ASKED and is_allowed:
            cost = 0 if self.policy.most_epsilon else job.summary.epsilon or 0
            if self.memory.epsilon_by_policy + cost <= POLICY_EPSILON + 1e-9:  # for rounding
                self.memory.epsilon_by_policy += cost
                self._consent(job, BY_POLICY)
        elif job.stance is Stance.APPROVED and (
            self._shows_difference(job) or (job.decided_by == BY_POLICY and not is_allowed)
        ):
            self._decide(job, Stance.ASKED, "")

    def _choose_sites(self, job: JobRecord) -> None:
        if job.summary.is_change and (job.sites or self.running):
            return
        is_bound = job.id == self.running or (job.summary.is_stored and job.attempts)
        verdict = self.verdict(job, job.sites if is_bound else None)
        if verdict.refusal:
            self.end(job, Outcome.DECLINED, verdict.refusal)
        elif not is_bound:
            self._set_sites(job, verdict.sites)

    def _follow(self, job: JobRecord, position: Position) -> None:
        """Follow the proposer's choice of sites, and its word that the job is over."""
        listing, stance = position.proposals.get(job.id), position.stances.get(job.id)
        is_bound = job.id == self.running or (job.summary.is_stored and job.attempts)
        if listing and not is_bound:
            self._set_sites(job, listing.sites)
        if stance is Stance.DECLINED:
            refusal = self.verdict(job).refusal or f"{job.proposer} or too many others declined"
            self.end(job, Outcome.DECLINED, refusal)
        elif stance is Stance.CANCELLED:
            self.end(job, Outcome.CANCELLED, f"{job.proposer} cancelled it")
        elif job.id == self.running:
            return  # it ends here in its own time, with its own result or error
        elif stance is Stance.FAILED:
            self.end(job, Outcome.FAILED, f"it failed at {job.proposer}: see the log there")
        elif listing is None:
            self.end(
                job, Outcome.MISSED, f"it ended while this site heard nothing of {job.proposer}"
            )
        elif stance is Stance.DONE and not job.summary.is_change:
            self._end_without_this_site(job)

    def _end_without_this_site(self, job: JobRecord) -> None:
        if job.stance in _TAKES_NO_PART:
            self.end(job, Outcome.DECLINED, "the others went on without this site")
            return
        helpers = [site for site in job.sites if site in self.positions]
        can_catch_up = any(self.positions[site].can_hand_over == job.id for site in helpers)
        if not (can_catch_up and job.attempts):
            self.end(job, Outcome.MISSED, "the others finished it without this site")

    def _is_ready(self, job: JobRecord) -> bool:
        if job.stance is not Stance.APPROVED or self.name not in job.sites:
            return False
        has_tries = job.summary.is_stored or job.attempts < self._most_attempts(job)
        return (has_tries or job.id == self.running) and bool(self.verdict(job, job.sites).sites)

    def _consent(self, job: JobRecord, user: str) -> None:
        """Agree to a job. For a site that the job does not name, that is to stand aside."""
        if job.summary.is_change and self.name != COORDINATOR:
            # Two changes could otherwise be made in different orders at different sites.
            for other in self._approved_changes():
                # Only its proposer can end a change, so one that is gone must be replaceable.
                is_orphan = other.proposer in self.away and _replaces_proposer(job, other)
                if other is not job and not is_orphan:
                    raise InputError(f"the change {other.short_id} must end before another")
        if job.stance is Stance.ASKED and self._unapproved[job.proposer]:
            self._unapproved[job.proposer] -= 1
        self._decide(job, Stance.APPROVED if self._takes_part(job) else Stance.ASIDE, user)

    def _approved_changes(self) -> list[JobRecord]:
        return [j for j in self.open_jobs if j.summary.is_change and j.stance is Stance.APPROVED]

    def _is_put_off(self, change: JobRecord) -> bool:
        """Whether the site has since approved another change, which must end first."""
        later = [j for j in self._approved_changes() if (j.decided or 0) >= (change.decided or 0)]
        is_replaced = any(_replaces_proposer(other, change) for other in later)
        return is_replaced and change.stance is Stance.APPROVED and self.name != COORDINATOR

    def _can_stand_aside(self, job: JobRecord) -> bool:
        """A site that was never in an exact answer is shown by no difference from one."""
        has_begun = any(each.summary.is_exact and each.attempts for each in self.open_jobs)
        return not (job.summary.is_exact and (self.differences.rosters or has_begun))

    def _stand_aside(self, job: JobRecord, user: str) -> None:
        """Let the others go on, though the operator has consented to no difference."""
        self._decide(job, Stance.ASIDE, user)
        # They may run it at any time from now on, even after an exact job with this site.
        self.memory.has_stood_aside |= job.summary.is_exact and not self.verdict(job).refusal

    def _decide(self, job: JobRecord, stance: Stance, user: str) -> None:
        job.stance, job.decided_by, job.decided, job.remark = stance, user, self.now, ""
        self._changed[job.id] = job

    def _set_sites(self, job: JobRecord, sites: Sequence[str]) -> None:
        if job.sites != list(sites):
            job.sites = list(sites)
            self._changed[job.id] = job

    def _takes_part(self, job: JobRecord) -> bool:
        return job.summary.is_change or self.name in job.named

    def _shows_difference(self, job: JobRecord) -> bool:
        is_at_stake = job.summary.is_exact and self._takes_part(job)
        is_shown = is_at_stake and self.differences.would_show(self.name, self.positions.values())
        return is_shown and not self.policy.others_may_go_on

    def _stance_to_tell(self, job: JobRecord) -> Stance:
        if job.outcome is None or (job.stance in _TAKES_NO_PART and job.proposer != self.name):
            return job.stance
        if job.outcome is Outcome.MISSED:  # it has nothing more to do with the job
            return Stance.DONE if job.proposer == self.name else Stance.CANCELLED
        return _LAST_STANCE[job.outcome]

    def _finished_training(self) -> JobRecord | None:
        job = self.jobs.get(self.memory.last_stored or "")
        is_usable = job and job.outcome is Outcome.DONE and job.federation == self.federation
        return job if is_usable else None

    def _count_open(self, proposer: str) -> int:
        return sum(job.proposer == proposer for job in self.open_jobs)

    def _has_room_for(self, proposer: str) -> bool:
        return self._count_open(proposer) < MOST_OPEN and not self.is_flooding(proposer)

    @staticmethod
    def _require_open(job: JobRecord) -> None:
        if job.outcome:
            raise InputError(f"job {job.short_id} has already ended: {job.outcome}")

    @staticmethod
    def _most_attempts(job: JobRecord) -> int:
        return MOST_ATTEMPTS if job.summary.is_exact else 1

    def _forget_old_jobs(self) -> None:
        """Keep only the latest ended jobs in memory. The others stay on the disk."""
        for is_change in False, True:
            ended = [
                j for j in self.jobs.values() if j.outcome and j.summary.is_change == is_change
            ]
            for job in sorted(ended, key=lambda job: job.ended or 0)[:-MOST_RECENT]:
                if job.id != self.running:
                    del self.jobs[job.id]
