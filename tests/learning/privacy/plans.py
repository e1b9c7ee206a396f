import numpy as np
import torch

from mpcfed.federation.configuration import SiteSettings
from mpcfed.learning.local.workload import TableWorkload
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.private.budget import Budget
from mpcfed.learning.private.training import PrivateJob
from mpcfed.privacy.ledger import Ledger
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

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


def budget_of(plan, folder, run="run-1", **site):
    return Budget(plan, plan.privacy, Ledger(folder), SiteSettings(name="a", **site), run)


def job_of(plan, folder, rows, site=0, **settings):
    folder.mkdir(exist_ok=True)
    workload = TableWorkload(plan, SCHEMA, rows, rows, torch.device("cpu"))
    return PrivateJob(
        plan, plan.privacy, budget_of(plan, folder, **settings), workload, PARAMETERS, site
    )
