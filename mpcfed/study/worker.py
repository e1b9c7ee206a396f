"""Carries out tasks, on this machine or on Dask. Importing this imports torch."""

import tempfile
import threading
import time
from functools import lru_cache
from pathlib import Path

import torch

from mpcfed.errors import Error, InputError
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.models.model_file import Description, HeldOut, save_model
from mpcfed.learning.models.weights import model_digest
from mpcfed.learning.record import Record
from mpcfed.simulation.executor import Emit
from mpcfed.study import rehabilitation
from mpcfed.study.methods import METHODS, Sites
from mpcfed.study.results import Result
from mpcfed.study.tasks import StudyTask, TableFile, TaskEnded, TaskOrder, file_digest
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.identity import hold_out
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.table import Table

# Training draws from torch's global generator, which a Dask worker's threads would share.
_ONE_AT_A_TIME = threading.Lock()


def run_order(order: TaskOrder, emit: Emit) -> None:
    tempfile.tempdir = str(order.scratch)  # which is removed even if this process is killed
    emit(carry_out(order.task))


def carry_out(task: StudyTask) -> TaskEnded:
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
    plan = task.plan
    table, rows = _read(task.table.model_dump_json(), task.table_schema.model_dump_json())
    schema = task.table_schema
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
