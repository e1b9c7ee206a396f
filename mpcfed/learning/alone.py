"""The baselines: training with no federation, on one site's rows or on all rows in one place."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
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
    return final_scores(lone_job(plan, schema, training, held_out))


def lone_job(plan: Plan, schema: Schema, training: Rows, held_out: Rows) -> Job:
    """With the plan's model, optimizer and number of epochs, and with no strategy or noise."""
    plain = {"strategy": "fedavg", "privacy": None, "stragglers": 0, "sampling": 1}
    plan = plan.model_copy(update=plain)
    workload = TableWorkload(plan, schema, training, held_out, torch.device("cpu"))
    return Job(plan, workload, _ANY_SITES, 0)


def lone_states(job: Job) -> Iterator[State]:
    """Run it to its end, and leave the last model in its workload."""
    state = State(b"")
    while step := job.next_step(state, [1] * _ANY_SITES.sites):
        state = State(b"", arrays=step.apply(step.contribute()))  # its own is the whole sum
        yield state
    job.load(state)


def final_scores(job: Job) -> Scores:
    if not job.plan.patience:  # nothing else would read the scores on the way
        job.plan = job.plan.model_copy(update={"score_every": 0})
    (state,) = deque(lone_states(job), maxlen=1)
    return metrics.scores_of(part_of(state.arrays, "metrics"))


def pooled(parts: Sequence[Rows]) -> Rows:
    names = "numbers", "categories", "labels"
    return Rows(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
