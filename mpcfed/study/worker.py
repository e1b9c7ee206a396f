"""Carries out a study's tasks, on this machine or on Dask. Importing this imports torch.

A task trains on a divided table by one of three methods: federated, central, or each site alone.
"""

import math
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.arithmetic.fixed_point import FixedPoint
from mpcfed.errors import Error, InputError
from mpcfed.federation.configuration import SMALLEST_CELL
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.runner import Run, SumMethod
from mpcfed.jobs.step import Step
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.local.baselines import Baseline, pooled
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.models.model_file import Description, HeldOut, save_model
from mpcfed.learning.models.weights import model_digest
from mpcfed.learning.record import Record, SiteRecord
from mpcfed.learning.site_training import make_training
from mpcfed.protocol import messages
from mpcfed.protocol.parameters import Parameters
from mpcfed.simulation.attackers import under_attack
from mpcfed.simulation.executor import Emit
from mpcfed.simulation.loopback import PLAIN
from mpcfed.simulation.plain import sum_method
from mpcfed.study import rehabilitation
from mpcfed.study.central_model import screened
from mpcfed.study.results import Result
from mpcfed.study.tasks import Scale, StudyTask, TableFile, TaskEnded, TaskOrder, file_digest
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.identity import hold_out
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.table import Table

# Training draws from torch's global generator, which a Dask worker's threads would share.
_ONE_AT_A_TIME = threading.Lock()


Sites = Mapping[str, tuple[Rows, Rows]]  # each one's training rows and held-out rows
_CPU = torch.device("cpu")


def run_order(order: TaskOrder, emit: Emit) -> None:
    tempfile.tempdir = str(order.scratch)  # which is removed even if this process is killed
    emit(carry_out(order.task))


def carry_out(task: StudyTask) -> TaskEnded:
    """Run a task, and return its result or the cause of its failure."""
    try:
        with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="mpcfed-") as scratch:
            torch.set_num_threads(1)  # which gives the same bits on any number of cores
            return _train(task, Path(scratch))
    except Error as error:
        return TaskEnded.failed(str(error))


def _train(task: StudyTask, scratch: Path) -> TaskEnded:
    sites = _sites(task)
    start = time.thread_time()
    trained = METHODS[task.method](task, sites)
    record, workload = trained.record, trained.workload
    result = Result(
        seed=task.plan.seed,
        rounds=record.rounds[-1].round if record.rounds else None,
        metrics=trained.metrics,
        epsilon=record.epsilon,
        cpu_s=round(time.thread_time() - start, 3),
        sent_bytes_per_site=trained.sent_bytes_per_site,
        model_digest=model_digest(workload.model.state_dict()) if workload else None,
    )
    model = _model_file(workload, record, scratch) if workload else None
    return TaskEnded(result=result, record=record, model=model)


def _sites(task: StudyTask) -> Sites:
    plan, schema = task.plan, task.table_schema
    table, rows = _read(task.table.model_dump_json(), schema.model_dump_json())
    parts = task.division.divide(table, rows, plan.seed, schema if plan.privacy else None)
    return {
        name: hold_out(rows.take(part), schema, plan.held_out, plan.seed)
        for name, part in parts.items()
    }


@lru_cache(maxsize=2)  # a private plan's schema has bounds, and that of its baselines has none
def _read(table_file: str, schema: str) -> tuple[Table, Rows]:
    columns = Schema.model_validate_json(schema)
    table = labelled_rows(_read_table(table_file), columns)
    return table, encode(table, columns)


@lru_cache(maxsize=1)
def _read_table(table_file: str) -> Table:
    file = TableFile.model_validate_json(table_file)
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as scratch:
        path = Path(file.path) if file.path else rehabilitation.write(Path(scratch))
        if file_digest(path) != file.digest:
            raise InputError(f"{path} is not the table that the study began with")
        return read_table(path, file.read)


def _model_file(workload: Workload, record: Record, scratch: Path) -> bytes:
    path = scratch / "model.safetensors"
    description = Description(
        sites=[site.name for site in record.sites],
        rounds=record.model_round,
        plan=record.plan,
        schema=workload.schema,
        preprocessing=workload.preprocessing,
        held_out=HeldOut(fraction=record.plan.held_out, seed=record.plan.seed),
    )
    save_model(path, workload.model, description)
    return path.read_bytes()


@dataclass(frozen=True)
class Trained:
    """What one of the methods has trained, with its scores."""

    record: Record
    metrics: Metrics
    workload: Workload | None = None  # it holds the model, if there is a single one
    sent_bytes_per_site: int | None = None


class ScaledAverage(Average):
    """An average that rounds each site's weighted change at a given scale, however coarse."""

    def __init__(self, usual: Average, weights: Sequence[float], scale: Scale) -> None:
        super().__init__(usual.layout, weights, usual.least, usual.field, usual.dealers)
        terms = len(self.dealers)
        self._codec = FixedPoint(self.field, scale.precision, scale.base, terms, total_weight=1)


def federated(task: StudyTask, sites: Sites) -> Trained:
    """Train one model by the real protocol, with all the sites in this process."""
    plan = task.plan
    # As in `simulate`, the sums that `plain` leaves secure are additive ones.
    protocol = "additive" if task.protocol == PLAIN else task.protocol
    parameters = Parameters.choose(sorted(sites), protocol, liars=task.liars)
    gates = [Gate() for _ in parameters.names]
    jobs = [
        make_training(plan, gate.ledger, _workload(task, *sites[name]), parameters, index)
        for index, (name, gate) in enumerate(zip(parameters.names, gates, strict=True))
    ]
    rows = plan.privacy.rows if plan.privacy else {name: len(sites[name][0]) for name in sites}
    sent = np.zeros(parameters.sites + 1)  # by each party

    def count(sender: int, recipients: list[int], message: messages.Message) -> None:
        sent[sender] += len(recipients) * sum(map(len, messages.encode(message)))

    weights = [float(rows[name]) for name in parameters.names]
    method = _sum_method(task)
    if task.attack:
        method = under_attack(method, task.attack, parameters.dealers)
    run = Run.in_process(parameters, weights, gates, method, count)
    recorder = Recorder(jobs, task.protocol)
    for turn in run.turns(*jobs):
        recorder.note(turn, bytes_per_site := math.ceil(sent[:-1].mean()))
    for job in jobs:
        job.require_no_divergence(turn)
    tuners = zip(parameters.names, jobs, strict=True) if plan.fine_tune else ()
    tuned = {name: job.fine_tune(turn) for name, job in tuners}
    record = recorder.record(turn, simulated=True, fine_tuned=tuned)
    record.attack = str(task.attack) if task.attack else None
    jobs[0].load(turn)
    figures = _metrics(record.scores) | _on_own_rows(record)
    return Trained(record, figures, jobs[0].workload, bytes_per_site)


def central(task: StudyTask, sites: Sites) -> Trained:
    """Train one model on the rows of all sites together."""
    training, held_out = map(pooled, zip(*sites.values(), strict=True))
    baseline, record = Baseline(task.plan, task.table_schema, training), _baseline_record(task)
    record.sites.append(_site_record("central", baseline, held_out))
    record.scores = record.sites[0].scores
    return Trained(record, _metrics(record.scores), screened(baseline))


def alone(task: StudyTask, sites: Sites) -> Trained:
    """Train a model at each site on its own rows, and score it on the rows of all."""
    record, everyones = _baseline_record(task), pooled([held_out for _, held_out in sites.values()])
    for name, (training, held_out) in sorted(sites.items()):
        baseline = Baseline(task.plan, task.table_schema, training)
        record.alone[name] = baseline.scores(everyones)
        record.sites.append(_site_record(name, baseline, held_out))
    return Trained(record, _mean(record.alone.values()) | _on_own_rows(record))


METHODS = {"federated": federated, "central": central, "alone": alone}


def _baseline_record(task: StudyTask) -> Record:
    """Return a record with no sites yet. A baseline is not trained in rounds."""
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
    rows, counts = baseline.workload.rows, baseline.workload.class_counts(SMALLEST_CELL)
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
    """Return the mean metrics of the model that each site would use, on its own held-out rows."""
    own = _mean(site.fine_tuned or site.scores for site in record.sites)
    return {f"own_{name}": value for name, value in own.items() if name != "rows"}


def _mean(scores: Iterable[Scores | None]) -> Metrics:
    """Return each metric's mean over the sites where it is defined."""
    known: dict[str, list[float]] = {}
    for each in scores:
        for name, value in _metrics(each).items():
            known.setdefault(name, []).extend([] if value is None else [value])
    return {name: statistics.mean(values) if values else None for name, values in known.items()}
