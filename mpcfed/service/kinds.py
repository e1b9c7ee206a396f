"""The kinds of job: how a party understands each without its table, and how a site runs it."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.files import validate
from mpcfed.federation.folder import Folder
from mpcfed.federation.models import keep_model
from mpcfed.federation.policy import require_exact_release
from mpcfed.jobs.statement import Statement
from mpcfed.service.documents import JobDocument
from mpcfed.service.quorums import among
from mpcfed.service.records import Summary
from mpcfed.service.run_links import JobFolder
lazy from mpcfed.analysis import asking
lazy from mpcfed.jobs.runner import Runner

# Each class is imported only when a job of its kind comes. A job names a key, and never a class.
QUESTIONS = {
    "stats": "mpcfed.analysis.stats.question:StatsQuestion",
    "regress": "mpcfed.analysis.regression.regress:RegressQuestion",
    "compare": "mpcfed.analysis.regression.compare:CompareQuestion",
    "evaluate": "mpcfed.learning.evaluation:EvaluateQuestion",
    "survival": "mpcfed.analysis.survival.question:SurvivalQuestion",
}
TRAINING = "train"
CHANGES = {
    "join": "mpcfed.service.amendments:Joining",
    "leave": "mpcfed.service.amendments:Leaving",
    "key": "mpcfed.service.amendments:NewKey",
    "schema": "mpcfed.service.amendments:NewSchema",
    "thresholds": "mpcfed.service.amendments:NewThresholds",
}
KINDS = QUESTIONS | {TRAINING: "mpcfed.service.training:TrainingOrder"} | CHANGES

Deliver = Callable[[dict[str, Any]], None]


def understand(kind: str, settings: dict[str, Any], where: str = "") -> Any:
    """Return a job's settings as the class of its kind, or raise InputError."""
    if kind not in KINDS:
        raise InputError(f"there is no kind of job {kind!r}: choose {', '.join(KINDS)}")
    return validate(resolve_name(KINDS[kind]), settings | {"kind": kind}, where)


def examine(document: JobDocument, model: bytes, folder: Folder) -> Summary:
    """Return what the job would do, or raise InputError if it cannot run. No table is read."""
    agreement, kind = folder.agreement, document.kind
    if folder.is_coordinator and kind not in CHANGES:
        raise InputError("the coordinator is told only of changes to the federation")
    asked = understand(kind, document.settings)
    if kind in CHANGES:
        summary: Summary = asked.summary(agreement)
        return summary
    names = set(document.sites)
    if len(names) < len(document.sites) or names - set(agreement.parameters.names):
        raise InputError(f"name each site once, out of {', '.join(agreement.parameters.names)}")
    if document.proposer not in names:
        raise InputError("the site that proposes a job must take part in it")
    agreement, path = among(agreement, names), _model_path(asked, model, folder)
    statement: Statement
    if kind == TRAINING:
        statement = asked.statement(agreement, agreement.parameters.dealer_names, path)
    else:
        statement = asking.statement_for(asked.at_site(folder.path), agreement)
    privacy = asked.plan.privacy if kind == TRAINING else None
    summary = Summary(
        sentences=statement.sentences(),
        columns=list(statement.columns),
        cautions=list(statement.cautions),
        on_trust=list(statement.on_trust),
        epsilon=statement.epsilon,
        has_larger_delta=bool(privacy and privacy.delta > folder.settings.delta),
        is_stored=kind == TRAINING,
    )
    if document.proposer == folder.settings.name:  # before the others are asked in vain
        require_allowed(summary, folder)
    return summary


def require_allowed(summary: Summary, folder: Folder) -> None:
    """Raise InputError if the site's own files rule the job out, whoever approves it."""
    if summary.is_exact:
        require_exact_release(folder)


def run_job(document: JobDocument, model: bytes, folder: JobFolder, deliver: Deliver) -> None:
    """Read the table and take part. The result is delivered before the site lingers for others."""
    asked = understand(document.kind, document.settings)
    path = _model_path(asked, model, folder)
    if document.kind == TRAINING:
        asked.run(replace(folder, model=path), lambda summary: deliver({"findings": summary}))
        return
    asked = asked.at_site(folder.path)
    statement = asdict(asking.statement_for(asked, folder.agreement))
    with Runner(folder, private=not asked.is_exact) as runner:
        job = asking.site_job(asked, folder)
        with runner.join(job.setup) as (run, peer):
            findings = run.answer(job)
            peer.agree()
            deliver({"findings": findings, "statement": statement})


def _model_path(asked: Any, model: bytes, folder: Folder) -> Path | None:
    digest = getattr(asked, "model", None)
    if model and not digest:
        raise InputError("a model came with a job that has no use for one")
    return keep_model(folder.path, digest, model) if digest else None
