"""The ways to train on a divided table: federated, in one place, and each site alone."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from mpcfed.federation.configuration import SiteSettings
from mpcfed.learning import metrics
from mpcfed.learning.alone import final_scores, lone_job, lone_states, pooled
from mpcfed.learning.job import Job
from mpcfed.learning.record import Metrics, Record, Scores, SiteRecord
from mpcfed.learning.recorder import Recorder
from mpcfed.learning.workload import TableWorkload
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.rows import Rows
from mpcfed.tools.loopback import PLAIN
from mpcfed.tools.study.federation import Federation
from mpcfed.tools.study.tasks import Task

Sites = Mapping[str, tuple[Rows, Rows]]  # each one's training rows and held-out rows
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Trained:
    record: Record
    metrics: Metrics
    job: Job | None = None  # whose workload holds the model, if there is a single one
    sent_bytes_per_site: int | None = None


def federated(task: Task, sites: Sites, scratch: Path) -> Trained:
    plan = task.plan
    # As in `simulate`, the sums that `plain` leaves secure are additive ones.
    protocol = "additive" if task.protocol == PLAIN else task.protocol
    parameters = Parameters.choose(sorted(sites), protocol)
    jobs = [
        _job(task, parameters, name, _workload(task, *sites[name]), scratch)
        for name in parameters.names
    ]
    rows = plan.privacy.rows if plan.privacy else {name: len(sites[name][0]) for name in sites}
    weights = [float(rows[name]) for name in parameters.names]
    federation = Federation(jobs, weights, task.protocol, task.scale)
    recorder = Recorder(jobs, task.protocol)
    for state in federation.states():
        recorder.note(state, federation.sent_bytes_per_site)
    tuners = zip(parameters.names, jobs, strict=True) if plan.fine_tune else ()
    tuned = {name: job.fine_tune(state) for name, job in tuners}
    record = recorder.record(state, simulated=True, fine_tuned=tuned)
    jobs[0].load(state)
    figures = _metrics(record.scores) | _on_own_rows(record)
    return Trained(record, figures, jobs[0], federation.sent_bytes_per_site)


def central(task: Task, sites: Sites, scratch: Path) -> Trained:
    training, held_out = map(pooled, zip(*sites.values(), strict=True))
    job = lone_job(task.plan, task.table_schema, training, held_out)
    recorder = Recorder([job], task.protocol)
    for state in lone_states(job):
        recorder.note(state)
    record = recorder.record(state, simulated=True)
    record.sites = [record.sites[job.site].model_copy(update={"name": "central"})]
    for entry in record.rounds:
        entry.site_metrics = {}
    return Trained(record, _metrics(record.scores), job)


def alone(task: Task, sites: Sites, scratch: Path) -> Trained:
    schema, everyones = task.table_schema, pooled([held_out for _, held_out in sites.values()])
    record = Record(
        plan=task.plan,
        protocol=task.protocol,
        simulated=True,
        label=schema.label.name if schema.label else None,
        classes=list(schema.classes),
        sites=[],
        rounds=[],
        model_round=task.plan.rounds,
    )
    for name, (training, held_out) in sorted(sites.items()):
        job = lone_job(task.plan, schema, training, everyones)
        record.alone[name] = final_scores(job)
        own = _workload(task, training, held_out)
        own.model.load_state_dict(job.workload.model.state_dict())
        own.preprocessing = job.workload.preprocessing
        at_home = metrics.scores_of(own.tally(metrics.empty_tally(own.classes)))
        record.sites.append(
            SiteRecord(name=name, rows=own.rows, class_counts=own.class_counts(), scores=at_home)
        )
    return Trained(record, _mean(record.alone.values()) | _on_own_rows(record))


METHODS = {"federated": federated, "central": central, "alone": alone}


def _workload(task: Task, training: Rows, held_out: Rows) -> TableWorkload:
    return TableWorkload(task.plan, task.table_schema, training, held_out, _CPU)


def _job(
    task: Task, parameters: Parameters, name: str, workload: TableWorkload, scratch: Path
) -> Job:
    plan, place = task.plan, (parameters, parameters.names.index(name))
    if plan.privacy is None:
        return Job(plan, workload, *place)
    # Opacus takes seconds to import.
    from mpcfed.learning.privacy.budget import Budget
    from mpcfed.learning.privacy.job import PrivateJob

    (scratch / name).mkdir()
    site = SiteSettings(name=name, delta=plan.privacy.delta)
    budget = Budget(plan, plan.privacy, scratch / name, site, "study")
    return PrivateJob(plan, plan.privacy, budget, workload, *place)


def _metrics(scores: Scores | None) -> Metrics:
    return scores.metrics if scores else {}


def _on_own_rows(record: Record) -> Metrics:
    """Of the model that each site would use, on that site's held-out rows."""
    own = _mean(site.fine_tuned or site.scores for site in record.sites)
    return {f"own_{name}": value for name, value in own.items() if name != "rows"}


def _mean(scores: Iterable[Scores | None]) -> Metrics:
    """Over the sites where a metric is defined."""
    known: dict[str, list[float]] = {}
    for each in scores:
        for name, value in _metrics(each).items():
            known.setdefault(name, []).extend([] if value is None else [value])
    return {name: statistics.mean(values) if values else None for name, values in known.items()}
