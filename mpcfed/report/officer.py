"""The data-protection officer's page: every job that was put to a site, and what came of it."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mpcfed.analysis.presentation import epsilon_text
from mpcfed.federation.folder import read_settings
from mpcfed.privacy.ledger import Ledger
from mpcfed.report.page import (
    Block,
    BulletList,
    Conclusion,
    FigureTable,
    Page,
    Section,
    require_free,
    require_page_name,
)
from mpcfed.report.wording import counted
from mpcfed.service.accounts import account_of, answers_of, decision_of, moment, state_of
from mpcfed.service.records import BY_POLICY, JobOutcome, JobRecord
lazy from mpcfed.privacy.accounting import epsilon_of

_EXACT = "exact figures"


def write_page(folder: Path, jobs: Sequence[JobRecord], out: Path) -> None:
    require_page_name(out)
    require_free(out)
    settings, charges = read_settings(folder), Ledger(folder).charges()
    spent = epsilon_of(charges, settings.delta) if charges else None
    officer_page(settings.name, jobs, spent, settings.delta).save(out)


def officer_page(site: str, jobs: Sequence[JobRecord], spent: float | None, delta: float) -> Page:
    """Return the page. `spent` is the epsilon in the site's ledger, or None if that is empty."""
    ran = [job for job in jobs if job.attempts]
    overview = FigureTable(
        ["Job", "Came", "Kind", "From", "State", "Privacy"],
        [
            (j.short_id, moment(j.received), j.kind, j.proposer, state_of(j, None), _privacy(j))
            for j in jobs
        ],
        minor=[1, 3],
    )
    details: list[Block] = [
        BulletList(account_of(job), f"{job.short_id}: {job.kind}") for job in jobs
    ]
    return Page(
        f"Jobs at {site}",
        f"From this site's own records, at {moment(time.time())}.",
        [Section("All jobs", [overview] if jobs else []), Section("Each job in full", details)],
        f"{counted(len(jobs), 'job')} came to this site, and {len(ran):,} used its rows.",
        [_who_decided(ran), _columns(ran), _spent(ran, spent, delta)],
        results=[_line(job) for job in jobs],
    )


def _who_decided(ran: Sequence[JobRecord]) -> Conclusion:
    by_policy = sum(job.decided_by == BY_POLICY for job in ran)
    people = sorted({job.decided_by for job in ran} - {BY_POLICY, ""})
    return Conclusion(
        "Who approved the jobs that ran?",
        f"{len(ran) - by_policy:,} by a person, {by_policy:,} by policy",
        f"The users were {', '.join(people)}." if people else "No user approved one.",
    )


def _columns(ran: Sequence[JobRecord]) -> Conclusion:
    columns = sorted({column for job in ran for column in job.summary.columns})
    return Conclusion(
        "Which columns were used?", counted(len(columns), "column"), ", ".join(columns)
    )


def _spent(ran: Sequence[JobRecord], spent: float | None, delta: float) -> Conclusion:
    exact = sum(job.summary.is_exact for job in ran)
    detail = f"{counted(exact, 'job')} gave exact figures, which no epsilon covers."
    if spent is None:
        return Conclusion("What privacy was spent?", "No job had noise", detail)
    answer = f"ε\xa0=\xa0{epsilon_text(spent)}"
    return Conclusion(
        "What privacy was spent?", answer, f"By the ledger, at δ = {delta:g}. {detail}"
    )


def _privacy(job: JobRecord) -> str:
    if not job.attempts:
        return "nothing opened"
    if job.summary.epsilon is None:
        return _EXACT
    return "at most " * (job.outcome is not JobOutcome.DONE) + f"ε = {job.summary.epsilon:g}"


def _line(job: JobRecord) -> dict[str, Any]:
    return {
        "job": job.id,
        "kind": job.kind,
        "came": moment(job.received),
        "ended": moment(job.ended),
        "site that asked": job.proposer,
        "user who asked": job.asked_by,
        "this site": decision_of(job),
        "other sites": " ".join(answers_of(job)),
        "state": state_of(job, None),
        "columns": ", ".join(job.summary.columns),
        "opened to": ", ".join(job.sites) if job.attempts else "",
        "statement": " ".join(job.summary.sentences),
        "privacy": _privacy(job),
    }
