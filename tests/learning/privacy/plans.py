import numpy as np
import torch

from mpcfed.federation.folder import Folder
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.step import Step
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.private.training import PrivateTraining
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import State
from mpcfed.tables.schema import Rows, Schema
from tests.helpers import edit, library_folders

NAMES = "a", "b", "c"
PARAMETERS = Parameters.choose(NAMES)
SCHEMA = Schema(
    numbers=["x", "y"],
    bounds={"x": (-3, 3), "y": (0, 100)},
    label={"name": "ill", "kind": "binary", "classes": ["no", "yes"]},
)


def private_plan(mode, rows=20, privacy=(), **plan):
    return Plan(**plan, privacy={"mode": mode, "rows": dict.fromkeys(NAMES, rows), **dict(privacy)})


def some_rows(count, seed=0):
    draw = np.random.default_rng(seed)
    numbers = np.column_stack([draw.uniform(-3, 3, count), draw.normal(20, 2, count)])
    return Rows(numbers, np.zeros((count, 0), np.int32), (numbers[:, 0] > 0).astype(np.int64))


def job_of(plan, rows, site=0, gate=None):
    workload = TableWorkload(plan, SCHEMA, rows, rows, torch.device("cpu"))
    return PrivateTraining(plan, plan.privacy, (gate or Gate()).ledger, workload, PARAMETERS, site)


def capped_gate(folder, epsilon_cap):
    """The gate of a site with a cap, whose folder is made on first use."""
    if not (site := folder / "sites" / "s0").exists():
        library_folders(folder)
        edit(site / "site.toml", "format = 1", f"epsilon_cap = {epsilon_cap}")
    return Gate(Folder.load(site))


def spend(gate, charge, run, rounds):
    for number in rounds:
        step = Step("noised", NoisedSum(1, 1, range(3), 3, 1), dict, None, charge)
        gate.admit(step, State(run, number), None).contribute()
