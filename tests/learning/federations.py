"""Five unlike sites in one process, on the real state machines or with a plain sum."""

from dataclasses import replace

import numpy as np
import torch

from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.in_process import InProcess
from mpcfed.jobs.step import Offer
from mpcfed.learning.federated.training import Job, trained_rounds
from mpcfed.learning.local.workload import TableWorkload
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.round import Outcome
from mpcfed.simulation.plain import PlainAverage
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

SIZES = 12, 20, 31, 45, 60
SCHEMA = Schema(
    numbers=["x", "y", "z"], label={"name": "kind", "kind": "multiclass", "classes": list("pqr")}
)


def site_rows(site, count, seed=0):
    draw = np.random.default_rng([site, seed])
    numbers = draw.normal(size=(count, 3)) + np.eye(3)[site % 3]
    labels = (numbers + draw.normal(size=(count, 3))).argmax(axis=1)
    return Rows(numbers, np.zeros((count, 0), np.int32), labels)


def make_jobs(plan, protocol="shamir"):
    parameters = Parameters.choose(list("abcde"), protocol)
    tables = [(site_rows(site, size), site_rows(site, 25, 1)) for site, size in enumerate(SIZES)]
    return [
        Job(plan, TableWorkload(plan, SCHEMA, *rows, torch.device("cpu")), parameters, site)
        for site, rows in enumerate(tables)
    ]


class Late:
    """A step whose update is made, and then misses the sum."""

    def __init__(self, step):
        self.task, self.settle, self._contribute = step.task, step.settle, step.contribute

    def offer(self, site):
        self._contribute()
        return Offer()


def states(jobs, *, plain=False, late=None):
    """Every state of a run. `late` has the site that misses a round, by the round's number."""
    federation = InProcess(jobs[0].parameters)
    while steps := [step for job in jobs if (step := job.next_step(federation.state, SIZES))]:
        if isinstance(steps[0].aggregation, Average):
            if (site := (late or {}).get(trained_rounds(federation.state) + 1)) is not None:
                steps[site] = Late(steps[site])
            if plain:
                steps = _added_in_the_clear(steps)
        federation.round(steps)
        yield federation.state


def last_state(jobs, **options):
    *_, state = states(jobs, **options)
    return state


def _added_in_the_clear(steps):
    """Steps that ignore the secure sum, and commit the float32 one of `--protocol plain`."""
    average = PlainAverage(steps[0].aggregation, list(SIZES))
    updates = [step.contribute() for step in steps]
    total = sum(average.encode(update, site) for site, update in enumerate(updates))
    arrays = replace(steps[0], aggregation=average).settle(Outcome(average.dealers, total=total))
    zeros = {name: np.zeros_like(each) for name, each in updates[0].items()}
    return [
        replace(step, contribute=lambda: zeros, apply=lambda *_, **__: arrays) for step in steps
    ]
