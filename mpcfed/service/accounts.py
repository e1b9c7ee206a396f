"""A job's record in plain words, for the operator who decides and the officer who looks back."""

import time

from mpcfed.service.notes import Stance
from mpcfed.service.overview import Overview
from mpcfed.service.records import JobRecord

_STATES = {Stance.ASKED: "waiting", Stance.ASIDE: "declined"}
_DEEDS = {
    Stance.APPROVED: "approved",
    Stance.HELD: "approved",
    Stance.ASIDE: "stood aside",
    Stance.DECLINED: "declined",
}


def state_of(job: JobRecord, overview: Overview | None) -> str:
    """Return one word for how far the job has come at this site."""
    if job.outcome:
        return job.outcome
    if overview and overview.running == job.id:
        return "running"
    return _STATES.get(job.stance, job.stance)


def moment(seconds: float | None) -> str:
    return "" if seconds is None else time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))


def decision_of(job: JobRecord) -> str:
    """Say what this site has decided, who decided it, and when."""
    if job.stance not in _DEEDS:
        return "has not answered"
    by_whom = f", by {job.decided_by}" if job.decided_by else ""
    return f"{_DEEDS[job.stance]} at {moment(job.decided)}{by_whom}"


def answers_of(job: JobRecord) -> list[str]:
    """Say what the other parties have answered."""
    by_deed: dict[str, list[str]] = {}
    for party, stance in sorted(job.answers.items()):
        if stance in _DEEDS:
            by_deed.setdefault(_DEEDS[stance], []).append(party)
    return [f"{', '.join(parties)} {deed}." for deed, parties in by_deed.items()]


def account_of(job: JobRecord, overview: Overview | None = None) -> list[str]:
    """Return a paragraph for each thing that there is to say about the job."""
    seen = overview.jobs.get(job.id) if overview else None
    asker = f"{job.asked_by} at {job.proposer}"
    lines = [f"Job {job.short_id}, from {asker}, came at {moment(job.received)}."]
    lines += [f"They write: {job.note}"] if job.note else []
    lines += job.summary.sentences
    if job.summary.sentences and not job.summary.is_change:
        lines.append(f"It asks for the rows of {', '.join(job.named)}.")
    lines += [each for each in seen.cautions if each not in lines] if seen else []
    lines += [f"This site {decision_of(job)}.", *answers_of(job)]
    if job.attempts:
        lines.append(f"It ran among {', '.join(job.sites)}, and only they get its result.")
    if seen and seen.waiting_for:
        lines.append(f"It waits for {', '.join(seen.waiting_for)}.")
    remark = f": {job.remark}" if job.remark else ""
    return [*lines, f"State: {state_of(job, overview)}{remark}"]
