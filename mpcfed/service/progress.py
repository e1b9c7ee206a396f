"""Moves each open job on, by what the other parties have said about it.

Their word can delay or end a job here, or choose among the sets of sites that are safe.
"""

from collections.abc import Sequence

from mpcfed.service.consent import apply_policy
from mpcfed.service.desk import Desk
from mpcfed.service.notes import Position, Stance
from mpcfed.service.records import JobOutcome, JobRecord


def advance(desk: Desk, now: float) -> None:
    """Act on all that has been heard and decided so far."""
    desk.now = now
    desk.allowance.advance(now)
    for job in desk.open_jobs:
        _advance_job(desk, job)
    desk.forget_old_jobs()


def _advance_job(desk: Desk, job: JobRecord) -> None:
    _note_answers(desk, job)
    apply_policy(desk, job)
    if job.federation != desk.federation:
        desk.end(job, JobOutcome.CANCELLED, "the federation has changed since: propose it again")
    elif job.proposer == desk.name:
        _choose_sites(desk, job)
    elif position := desk.positions.get(job.proposer):
        _follow(desk, job, position)
    if job.id == desk.running or job.summary.is_change:
        return
    if failed := desk.failed_at(job):
        desk.end(job, JobOutcome.FAILED, f"it failed at {', '.join(failed)}: see the log there")
    elif any(desk.stance_of(site, job.id) is Stance.DONE for site in job.sites):
        _end_without_this_site(desk, job)
    elif not job.summary.is_stored and job.attempts >= job.most_attempts:
        desk.end(job, JobOutcome.FAILED, "it was cut short, and may not be tried again")


def _note_answers(desk: Desk, job: JobRecord) -> None:
    for party, position in desk.positions.items():
        stance = position.stances.get(job.id)
        if stance is Stance.DONE:
            stance = Stance.APPROVED
        is_answer = stance not in (None, Stance.FAILED, Stance.CANCELLED)
        if party == job.proposer and stance is Stance.DECLINED:
            is_answer = False  # it only reports that others have declined
        if stance and is_answer and stance != job.answers.get(party):
            job.answers = job.answers | {party: stance}
            desk.note_changed(job)


def _choose_sites(desk: Desk, job: JobRecord) -> None:
    if job.summary.is_change and (job.sites or desk.running):
        return
    is_bound = _has_fixed_sites(desk, job)
    verdict = desk.verdict(job, job.sites if is_bound else None)
    if verdict.refusal:
        desk.end(job, JobOutcome.DECLINED, verdict.refusal)
    elif not is_bound:
        _set_sites(desk, job, verdict.sites)


def _follow(desk: Desk, job: JobRecord, position: Position) -> None:
    """Follow the proposer's choice of sites, and its word that the job is over."""
    listing, stance = position.proposals.get(job.id), position.stances.get(job.id)
    is_bound = _has_fixed_sites(desk, job)
    if listing and not is_bound:
        _set_sites(desk, job, listing.sites)
    if stance is Stance.DECLINED:
        refusal = desk.verdict(job).refusal or f"{job.proposer} or too many others declined"
        desk.end(job, JobOutcome.DECLINED, refusal)
    elif stance is Stance.CANCELLED:
        desk.end(job, JobOutcome.CANCELLED, f"{job.proposer} cancelled it")
    elif job.id == desk.running:
        return  # it ends here in its own time, with its own result or error
    elif stance is Stance.FAILED:
        desk.end(job, JobOutcome.FAILED, f"it failed at {job.proposer}: see the log there")
    elif listing is None:
        desk.end(
            job, JobOutcome.MISSED, f"it ended while this site heard nothing of {job.proposer}"
        )
    elif stance is Stance.DONE and not job.summary.is_change:
        _end_without_this_site(desk, job)


def _end_without_this_site(desk: Desk, job: JobRecord) -> None:
    if job.is_declined:
        desk.end(job, JobOutcome.DECLINED, "the others went on without this site")
        return
    helpers = [site for site in job.sites if site in desk.positions]
    can_catch_up = any(desk.positions[site].can_hand_over == job.id for site in helpers)
    if not (can_catch_up and job.attempts):
        desk.end(job, JobOutcome.MISSED, "the others finished it without this site")


def _set_sites(desk: Desk, job: JobRecord, sites: Sequence[str]) -> None:
    if job.sites != list(sites):
        job.sites = list(sites)
        desk.note_changed(job)


def _has_fixed_sites(desk: Desk, job: JobRecord) -> bool:
    """A job keeps its sites while it runs, and a training keeps them once it has begun."""
    return job.id == desk.running or (job.summary.is_stored and job.attempts > 0)
