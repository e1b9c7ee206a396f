"""A site's own decision on each job: by its operator, or by the policy in its site.toml.

Only these functions approve a job, and nothing that another party says can stand in for that.
"""

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.service.desk import Desk
from mpcfed.service.differences import DIFFERENCE, LEFT_OUT
from mpcfed.service.documents import JobDocument
from mpcfed.service.notes import MOST_OPEN, Stance
from mpcfed.service.records import BY_POLICY, JobOutcome, JobRecord, Summary

# What a policy that names no `most_epsilon` may approve in all. Noise stands in for the disclosure
# rule, so a large epsilon, or many small ones, would show single people.
POLICY_EPSILON = 3


def take_in(
    desk: Desk, job: str, document: JobDocument, summary: Summary | InputError
) -> JobRecord:
    """Take in a job that has been examined. One that could not be understood is declined."""
    record = desk.jobs[job] = JobRecord(
        **document.model_dump(include={"kind", "federation", "proposer", "asked_by", "note"}),
        id=job,
        named=sorted(document.sites),
        received=desk.now,
        answer_by=desk.now + 3600 * document.wait_hours,
        summary=summary if isinstance(summary, Summary) else Summary(),
    )
    desk.note_changed(record)
    is_own = document.proposer == desk.name
    if isinstance(summary, InputError):
        _decide(desk, record, Stance.DECLINED, "")
        desk.end(record, JobOutcome.DECLINED, f"it was refused: {summary}")
    elif is_own and desk.count_open(desk.name) > MOST_OPEN:
        desk.end(record, JobOutcome.FAILED, f"a site may have {MOST_OPEN} open jobs at a time")
    elif is_own or desk.name == COORDINATOR:
        try:
            _consent(desk, record, document.asked_by)
        except InputError as error:
            if is_own:
                desk.end(record, JobOutcome.FAILED, str(error))
    return record


def cautions(desk: Desk, job: JobRecord) -> list[str]:
    """Return why only the operator can approve the job."""
    is_left_out = job.summary.is_exact and not _takes_part(desk, job)
    return [
        *job.summary.cautions,
        *([] if desk.policy.trusts_other_sites else job.summary.on_trust),
        *[DIFFERENCE] * _shows_difference(desk, job),
        *[LEFT_OUT] * is_left_out,
    ]


def approve(desk: Desk, job: JobRecord, user: str, *, accepts_difference: bool = False) -> None:
    """Approve a job, or try a held one again."""
    job.require_open()
    if job.is_declined:
        raise InputError(f"this site has declined job {job.short_id}, which is final")
    _consent(desk, job, user)
    desk.memory.accepts_difference |= accepts_difference


def decline(desk: Desk, job: JobRecord, user: str, *, let_others_go_on: bool = False) -> None:
    """Take no part in a job, even if it has begun."""
    job.require_open()
    if job.summary.is_change and job.stance is Stance.APPROVED:
        raise InputError("the approval of a change is final, since others may have made it")
    if job.proposer == desk.name:  # the others could not finish it without its proposer's word
        _decide(desk, job, Stance.DECLINED, user)
        desk.end(job, JobOutcome.DECLINED, "this site has withdrawn its own job")
    elif let_others_go_on or desk.policy.others_may_go_on:
        _decide(desk, job, Stance.ASIDE, user)
    elif _can_stand_aside(desk, job):
        _stand_aside(desk, job, user)
    else:
        _decide(desk, job, Stance.DECLINED, user)


def cancel(desk: Desk, job: JobRecord, user: str) -> None:
    job.require_open()
    if job.proposer != desk.name:
        raise InputError(f"only {job.proposer} can cancel its job. This site can decline it")
    if job.summary.is_change and job.sites:
        raise InputError("all have approved this change, so it can no longer be cancelled")
    desk.end(job, JobOutcome.CANCELLED, f"{user} cancelled it")


def apply_policy(desk: Desk, job: JobRecord) -> None:
    """Approve what the policy allows, and take back what it no longer does."""
    if job.summary.is_change or job.attempts:
        return
    # An epsilon at a larger delta than the site's own is no measure against `most_epsilon`.
    epsilon = None if job.summary.has_larger_delta else job.summary.epsilon
    is_allowed = not cautions(desk, job) and desk.policy.allows(
        job.kind, job.proposer, job.summary.columns, epsilon
    )
    if not _takes_part(desk, job):
        if job.stance is Stance.ASKED and desk.policy.others_may_go_on:
            _decide(desk, job, Stance.ASIDE, BY_POLICY)
        elif job.stance is Stance.ASKED and _can_stand_aside(desk, job):
            _stand_aside(desk, job, "")
    elif job.stance is Stance.ASKED and is_allowed:
        cost = 0 if desk.policy.most_epsilon else job.summary.epsilon or 0
        if desk.memory.epsilon_by_policy + cost <= POLICY_EPSILON + 1e-9:  # for rounding
            desk.memory.epsilon_by_policy += cost
            _consent(desk, job, BY_POLICY)
    elif job.stance is Stance.APPROVED and (
        _shows_difference(desk, job) or (job.decided_by == BY_POLICY and not is_allowed)
    ):
        _decide(desk, job, Stance.ASKED, "")


def _consent(desk: Desk, job: JobRecord, user: str) -> None:
    """Agree to a job. For a site that the job does not name, that is to stand aside."""
    if job.summary.is_change and desk.name != COORDINATOR:
        # Two changes could otherwise be made in different orders at different sites.
        for other in desk.approved_changes():
            # Only its proposer can end a change, so one that is gone must be replaceable.
            is_orphan = other.proposer in desk.away and job.replaces_proposer_of(other)
            if other is not job and not is_orphan:
                raise InputError(f"the change {other.short_id} must end before another")
    if job.stance is Stance.ASKED:
        desk.allowance.give_back(job.proposer)
    _decide(desk, job, Stance.APPROVED if _takes_part(desk, job) else Stance.ASIDE, user)


def _can_stand_aside(desk: Desk, job: JobRecord) -> bool:
    """Whether the others can go on without this site, and show nothing of it by that.

    They can if the job has noise, or if this site has never been part of an exact answer.
    """
    has_begun = any(each.summary.is_exact and each.attempts for each in desk.open_jobs)
    return not (job.summary.is_exact and (desk.differences.rosters or has_begun))


def _stand_aside(desk: Desk, job: JobRecord, user: str) -> None:
    """Let the others go on, though the operator has consented to no difference."""
    _decide(desk, job, Stance.ASIDE, user)
    # They may run it at any time from now on, even after an exact job with this site.
    desk.memory.has_stood_aside |= job.summary.is_exact and not desk.verdict(job).refusal


def _decide(desk: Desk, job: JobRecord, stance: Stance, user: str) -> None:
    job.stance, job.decided_by, job.decided, job.remark = stance, user, desk.now, ""
    desk.note_changed(job)


def _takes_part(desk: Desk, job: JobRecord) -> bool:
    return job.summary.is_change or desk.name in job.named


def _shows_difference(desk: Desk, job: JobRecord) -> bool:
    is_at_stake = job.summary.is_exact and _takes_part(desk, job)
    is_shown = is_at_stake and desk.differences.would_show(desk.name, desk.positions.values())
    return is_shown and not desk.policy.others_may_go_on
