"""The ways to train on a divided table: federated, in one place, and each site alone."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from mpcfed.federation.configuration import SiteSettings
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.federated.training import Job
from mpcfed.learning.local.baselines import Baseline, pooled
from mpcfed.learning.local.workload import TableWorkload, Workload
from mpcfed.learning.record import Metrics, Record, Scores, SiteRecord
from mpcfed.privacy.ledger import Ledger
from mpcfed.protocol.parameters import Parameters
from mpcfed.simulation.loopback import PLAIN
from mpcfed.study.federation import Federation
from mpcfed.study.tasks import StudyTask
from mpcfed.tables.rows import Rows

Sites = Mapping[str, tuple[Rows, Rows]]  # each one's training rows and held-out rows
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Trained:
    record: Record
    metrics: Metrics
    workload: Workload | None = None  # which holds the model, if there is a single one
    sent_bytes_per_site: int | None = None


def federated(task: StudyTask, sites: Sites, scratch: Path) -> Trained:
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
    for job in jobs:
        job.require_no_divergence(state)
    tuners = zip(parameters.names, jobs, strict=True) if plan.fine_tune else ()
    tuned = {name: job.fine_tune(state) for name, job in tuners}
    record = recorder.record(state, simulated=True, fine_tuned=tuned)
    jobs[0].load(state)
    figures = _metrics(record.scores) | _on_own_rows(record)
    return Trained(record, figures, jobs[0].workload, federation.sent_bytes_per_site)


def central(task: StudyTask, sites: Sites, scratch: Path) -> Trained:
    training, held_out = map(pooled, zip(*sites.values(), strict=True))
    baseline, record = Baseline(task.plan, task.table_schema, training), _baseline_record(task)
    record.sites.append(_site_record("central", baseline, held_out))
    record.scores = record.sites[0].scores
    return Trained(record, _metrics(record.scores), baseline.workload)


def alone(task: StudyTask, sites: Sites, scratch: Path) -> Trained:
    record, everyones = _baseline_record(task), pooled([held_out for _, held_out in sites.values()])
    for name, (training, held_out) in sorted(sites.items()):
        baseline = Baseline(task.plan, task.table_schema, training)
        record.alone[name] = baseline.scores(everyones)
        record.sites.append(_site_record(name, baseline, held_out))
    return Trained(record, _mean(record.alone.values()) | _on_own_rows(record))


METHODS = {"federated": federated, "central": central, "alone": alone}


def _baseline_record(task: StudyTask) -> Record:
    """Returns a record with no sites yet. A baseline is not trained in rounds."""
    schema = task.table_schema
    return Record(
        plan=task.plan,
        protocol=task.protocol,
        simulated=True,
        label=schema.label.name if schema.label else None,
        classes=list(schema.classes),
        sites=[],
        rounds=[],
        model_round=0,
    )


def _site_record(name: str, baseline: Baseline, held_out: Rows) -> SiteRecord:
    rows, counts = baseline.workload.rows, baseline.workload.class_counts()
    return SiteRecord(name=name, rows=rows, class_counts=counts, scores=baseline.scores(held_out))


def _workload(task: StudyTask, training: Rows, held_out: Rows) -> TableWorkload:
    return TableWorkload(task.plan, task.table_schema, training, held_out, _CPU)


def _job(
    task: StudyTask, parameters: Parameters, name: str, workload: TableWorkload, scratch: Path
) -> Job:
    plan, place = task.plan, (parameters, parameters.names.index(name))
    if plan.privacy is None:
        return Job(plan, workload, *place)
    # Opacus takes seconds to import.
    from mpcfed.learning.private.budget import Budget
    from mpcfed.learning.private.training import PrivateJob

    site = SiteSettings(name=name, delta=plan.privacy.delta)
    budget = Budget(plan, plan.privacy, Ledger(None), site, "study")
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
