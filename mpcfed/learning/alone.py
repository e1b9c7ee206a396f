"""The baselines: training with no federation, on one site's rows or on all rows in one place."""

import torch

from mpcfed.learning import metrics
from mpcfed.learning.job import Job
from mpcfed.learning.parts import part_of
from mpcfed.learning.plan import Plan
from mpcfed.learning.record import Scores
from mpcfed.learning.workload import TableWorkload
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import State
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

_ANY_SITES = Parameters.choose("abc")  # a job needs some, and nothing is shared with them


def train_alone(plan: Plan, schema: Schema, training: Rows, held_out: Rows) -> Scores:
    """With the plan's model, optimizer and number of epochs, and with no strategy or noise."""
    plain = {"strategy": "fedavg", "privacy": None, "stragglers": 0, "sampling": 1}
    plan = plan.model_copy(update=plain | ({} if plan.patience else {"score_every": 0}))
    workload = TableWorkload(plan, schema, training, held_out, torch.device("cpu"))
    job, state = Job(plan, workload, _ANY_SITES, 0), State(b"")
    while step := job.next_step(state, [1] * _ANY_SITES.sites):
        state = State(b"", arrays=step.apply(step.contribute()))  # its own is the whole sum
    return metrics.scores_of(part_of(state.arrays, "metrics"))
