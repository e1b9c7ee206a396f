"""Five unlike sites in one process, on the real state machines or with a plain sum."""

from dataclasses import replace

import numpy as np
import torch

from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.in_process import InProcess
from mpcfed.jobs.step import Offer
from mpcfed.learning.federated.training import Training
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import SECURE
from mpcfed.protocol.state import State
from mpcfed.simulation.plain import PlainAverage
from mpcfed.tables.schema import Rows, Schema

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
        Training(plan, TableWorkload(plan, SCHEMA, *rows, torch.device("cpu")), parameters, site)
        for site, rows in enumerate(tables)
    ]


class Late:
    """A step whose update is made, and then misses the sum."""

    def __init__(self, step):
        self.task, self.begin, self.settle = step.task, step.begin, step.settle
        self._contribute = step.contribute

    def offer(self, site):
        self._contribute()
        return Offer()


class Sites:
    """Runs jobs a round at a time, so that a test can look at their steps or change them."""

    def __init__(self, jobs, weights=SIZES, gates=None):
        self._first, self._weights = jobs[0], weights
        self._gates = gates or [Gate() for _ in jobs]
        self._rounds = InProcess(jobs[0].parameters, weights, SECURE, None)

    @property
    def turn(self):
        return self._first.turn_at(self._rounds.state, self._weights)

    def steps(self, jobs):
        turn = self.turn
        return [
            gate.admit(step, turn.shared, lambda: None)
            for job, gate in zip(jobs, self._gates, strict=True)
            if (step := job.next_step(turn))
        ]

    def round(self, steps):
        self._rounds.round(self._rounds.state, *steps)


def first_step(job, weights=(1, 1, 1)):
    return job.next_step(job.turn_at(State(b""), weights))


def turns(jobs, *, plain=False, late=None, **options):
    """Every turn of a run. `late` has the site that misses a round, by the round's number."""
    sites = Sites(jobs, **options)
    while steps := sites.steps(jobs):
        if isinstance(steps[0].aggregation, Average):
            if (site := (late or {}).get(sites.turn.state.rounds + 1)) is not None:
                steps[site] = Late(steps[site])
            if plain:
                steps = _added_in_the_clear(steps)
        sites.round(steps)
        yield sites.turn


def last_turn(jobs, **options):
    *_, turn = turns(jobs, **options)
    return turn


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
