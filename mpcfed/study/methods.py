"""The ways to train on a divided table: federated, in one place, and each site alone."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.arithmetic.fixed_point import FixedPoint
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.runner import Run, SumMethod
from mpcfed.jobs.step import Step
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.local.baselines import Baseline, pooled
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.record import Record, SiteRecord
from mpcfed.learning.site_training import make_training
from mpcfed.protocol.messages import Message, encode
from mpcfed.protocol.parameters import Parameters
from mpcfed.simulation.loopback import PLAIN
from mpcfed.simulation.plain import sum_method
from mpcfed.study.tasks import Scale, StudyTask
from mpcfed.tables.schema import Rows

Sites = Mapping[str, tuple[Rows, Rows]]  # each one's training rows and held-out rows
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Trained:
    record: Record
    metrics: Metrics
    workload: Workload | None = None  # which holds the model, if there is a single one
    sent_bytes_per_site: int | None = None


class ScaledAverage(Average):
    """Each site's weighted change is rounded at the given scale, however coarse that is."""

    def __init__(self, usual: Average, weights: Sequence[float], scale: Scale) -> None:
        super().__init__(usual.layout, weights, usual.least, usual.field, usual.dealers)
        terms = len(self.dealers)
        self._codec = FixedPoint(self.field, scale.precision, scale.base, terms, total_weight=1)


def federated(task: StudyTask, sites: Sites) -> Trained:
    plan = task.plan
    # As in `simulate`, the sums that `plain` leaves secure are additive ones.
    protocol = "additive" if task.protocol == PLAIN else task.protocol
    parameters = Parameters.choose(sorted(sites), protocol)
    gates = [Gate() for _ in parameters.names]
    jobs = [
        make_training(plan, gate.ledger, _workload(task, *sites[name]), parameters, index)
        for index, (name, gate) in enumerate(zip(parameters.names, gates, strict=True))
    ]
    rows = plan.privacy.rows if plan.privacy else {name: len(sites[name][0]) for name in sites}
    sent = np.zeros(parameters.sites + 1)  # by each party

    def count(sender: int, recipients: list[int], message: Message) -> None:
        sent[sender] += len(recipients) * sum(map(len, encode(message)))

    weights = [float(rows[name]) for name in parameters.names]
    run = Run.in_process(parameters, weights, gates, _sum_method(task), count)
    recorder = Recorder(jobs, task.protocol)
    for turn in run.turns(*jobs):
        recorder.note(turn, bytes_per_site := math.ceil(sent[:-1].mean()))
    for job in jobs:
        job.require_no_divergence(turn)
    tuners = zip(parameters.names, jobs, strict=True) if plan.fine_tune else ()
    tuned = {name: job.fine_tune(turn) for name, job in tuners}
    record = recorder.record(turn, simulated=True, fine_tuned=tuned)
    jobs[0].load(turn)
    figures = _metrics(record.scores) | _on_own_rows(record)
    return Trained(record, figures, jobs[0].workload, bytes_per_site)


def central(task: StudyTask, sites: Sites) -> Trained:
    training, held_out = map(pooled, zip(*sites.values(), strict=True))
    baseline, record = Baseline(task.plan, task.table_schema, training), _baseline_record(task)
    record.sites.append(_site_record("central", baseline, held_out))
    record.scores = record.sites[0].scores
    return Trained(record, _metrics(record.scores), baseline.workload)


def alone(task: StudyTask, sites: Sites) -> Trained:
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


def _sum_method(task: StudyTask) -> SumMethod:
    def at_scale(step: Step, weights: Sequence[float]) -> Step:
        if task.scale and isinstance(step.aggregation, Average):
            return replace(step, aggregation=ScaledAverage(step.aggregation, weights, task.scale))
        return step

    return sum_method(PLAIN) if task.protocol == PLAIN else SumMethod(adapt=at_scale)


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
