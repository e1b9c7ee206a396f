"""A liar can falsify what a scoring opens. That may cost the pooled metrics, but not the model."""

import math
import random

import numpy as np
import pytest

from mpcfed.analysis import metrics
from mpcfed.arithmetic.field import Field
from mpcfed.compute.program import map_arrays
from mpcfed.errors import RangeError
from mpcfed.jobs.values import LONE
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.federated.state import TrainingState
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.record import Record
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.state import State
from mpcfed.report.run_page import run_page
from tests.learning.test_liars import make_jobs

SITES = frozenset(range(3))
CENSUS = {"scorable": True, "rows": 90, "classes enough": [True] * 3, "class rows": [30] * 3}


@pytest.fixture
def job():
    """A site whose training has ended, so that only the scoring is left."""
    job = make_jobs(3, plan=Plan(rounds=1))[0]
    job.workload.next_stage = lambda *_: None
    return job


def turn_at(job, state):
    return job.turn_at(State(b"run", arrays=state.to_arrays()), [1] * 3)


def after_census(job, **false):
    opened = {name: np.array(value) for name, value in (CENSUS | false).items()}
    step = job.next_step(turn_at(job, TrainingState(rounds=1)))
    assert step.purpose == metrics.CENSUS
    return turn_at(job, step.apply({LONE: opened}, SITES))


@pytest.mark.parametrize(
    "false",
    [
        {"rows": 0, "class rows": [0] * 3},
        {"rows": 3 * 2**30, "class rows": [2**30] * 3},
        {"class rows": [90, 0, 0]},
        {"class rows": [2**35] * 3},
    ],
)
def test_impossible_counts_end_the_scoring_with_a_warning(job, false, caplog):
    turn = after_census(job, **false)
    assert job.next_step(turn) is None
    assert job.answer(turn) is None
    assert "A site may have lied" in caplog.text


def test_a_false_failure_of_a_program_ends_the_scoring_too(job):
    step = job.next_step(after_census(job))
    assert step.purpose == metrics.MEANS
    assert job.next_step(turn_at(job, step.on_overflow(RangeError()))) is None


def false_outputs(program, draw):
    """Return any outputs that are within the program's bounds, as a liar could bring about."""
    outputs = [0] * bool(program.failures)

    def add(slot):
        choices = [1] if slot.kind == "b" else draw.choice([[0], [0, 7], [slot.low], [slot.high]])
        for value in draw.choices(choices, k=math.prod(slot.shape)):
            outputs.append(min(max(value, slot.low), slot.high))

    map_arrays(add, program.result)
    return Field.WIDE.from_signed(np.array(outputs))


@pytest.mark.parametrize("seed", range(4))
def test_false_figures_leave_a_record_that_can_be_read_and_reported(job, seed):
    turn, draw = after_census(job), random.Random(seed)
    while step := job.next_step(turn):
        total = false_outputs(step.aggregation.program, draw)
        turn = job.turn_at(State(b"run", arrays=step.settle(Outcome(SITES, total=total))), [1] * 3)
    record = Record.model_validate_json(Recorder([job], "shamir").record(turn).model_dump_json())
    assert 0 <= record.scores.metrics["accuracy"] <= 1
    assert run_page(record).findings
