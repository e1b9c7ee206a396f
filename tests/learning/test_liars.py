"""Training where some sites lie, through the checked protocol."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from mpcfed.errors import InputError, LieError
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.runner import SECURE_SUM, Run
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.federated.training import sample_sites
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.plans.new_plan import plan_settings
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.site_training import make_training
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import State
from mpcfed.report.run_page import run_page
from mpcfed.simulation.attack import Attack
from mpcfed.simulation.attackers import under_attack
from mpcfed.tables.schema import Rows, Schema
from tests.learning.federations import SCHEMA, site_rows

BOUNDED = SCHEMA.model_copy(update={"bounds": dict.fromkeys("xyz", (-3.0, 3.0))})
PLAN = Plan(rounds=4, lr=0.5, batch_size=10, score_every=0)
CPU = torch.device("cpu")


def workload(plan, site=0, schema=BOUNDED):
    return TableWorkload(plan, schema, site_rows(site, 60), site_rows(site, 30, 1), CPU)


def make_jobs(sites=5, liars=1, plan=PLAN, make_workload=workload):
    parameters = Parameters.choose(list("abcdefghij")[:sites], liars=liars)
    return [
        make_training(plan, Gate().ledger, make_workload(plan, site), parameters, site)
        for site in range(sites)
    ]


def unscreened(jobs):
    """Spare the programs that screen and score, which take most of the time."""
    for job in jobs:
        job.releases_metrics, job.workload.next_stage = False, lambda *_: None
    return jobs


def train(jobs, attack=None, scores=True):
    """Return the record, and the model's accuracy on rows that no site has."""
    parameters = jobs[0].parameters
    method = under_attack(SECURE_SUM, attack, len(jobs)) if attack else SECURE_SUM
    recorder = Recorder(jobs, "shamir")
    for turn in Run.in_process(parameters, method=method).turns(*jobs):
        recorder.note(turn)
    jobs[0].load(turn)
    if not scores:
        return None
    rows, trained = site_rows(0, 2000, 9), jobs[0].workload
    outputs = trained.model(torch.from_numpy(trained.preprocessing.features(rows)))
    return recorder.record(turn), float(np.mean(outputs.argmax(1).numpy() == rows.labels))


@pytest.fixture(scope="module")
def clean():
    record, accuracy = train(unscreened(make_jobs()))
    assert accuracy > 0.6
    assert record.exclusions == {}
    return record, accuracy


def test_a_site_beyond_the_bound_is_left_out_and_named_and_unchecked_it_ruins_the_model(clean):
    record, accuracy = train(unscreened(make_jobs()), Attack("exceed", 1))
    assert accuracy > clean[1] - 0.02
    assert record.exclusions == {"e": 4}
    assert [entry.excluded for entry in record.rounds] == [["e"]] * 4
    assert "e in 4 rounds" in str(run_page(record).findings)
    unchecked = unscreened(make_jobs(liars=0))
    for job, checked in zip(unchecked, make_jobs(), strict=True):
        job.workload.preprocessing = checked.workload.preprocessing
    assert train(unchecked, Attack("exceed", 1))[1] < 0.4


@pytest.mark.parametrize("kind", ["reverse", "drift", "undo"])
def test_a_site_that_pushes_from_inside_the_bound_passes_and_does_little(clean, kind):
    record, accuracy = train(unscreened(make_jobs()), Attack(kind, 1))
    assert record.exclusions == {}
    assert accuracy > clean[1] - 0.05
    assert accuracy != clean[1]


def test_at_three_sites_a_site_beyond_the_bound_stops_the_run():
    with pytest.raises(LieError) as stop:
        train(unscreened(make_jobs(3)), Attack("exceed", 1))
    assert stop.value.suspects == {2}


def test_the_bound_begins_at_the_scale_of_the_updates():
    def first_bound(lr):
        plan = Plan(rounds=1, lr=lr)
        return train(unscreened(make_jobs(3, plan=plan)))[0].rounds[0].bound

    assert first_bound(1e-3) / first_bound(1e-9) == pytest.approx(1e6, rel=0.6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"class_weights": True}, "class_weights"),
        ({"patience": 2}, "patience"),
        ({"strategy": "scaffold"}, "scaffold"),
        ({"privacy": {"mode": "site", "noise": 1, "rows": {"a": 1}}}, "differential privacy"),
    ],
)
def test_a_plan_that_a_liar_could_steer_is_refused(settings, cause):
    with pytest.raises(InputError, match=f"liars cannot go with {cause}"):
        make_jobs(plan=Plan(**settings))


def test_inputs_need_public_bounds():
    with pytest.raises(InputError, match="with liars, inputs are scaled by public bounds"):
        make_jobs(make_workload=lambda plan, site: workload(plan, site, SCHEMA))


class Counting(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.linear = step, nn.Linear(3, 3)
        self.register_buffer("calls", torch.tensor(7))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    def forward(self, inputs):
        self.calls += self.step
        return self.linear(inputs)


def with_model(make_model):
    def make(plan, site):
        made = workload(plan, site)
        torch.manual_seed(0)
        made.model = make_model()
        made.differentiator = super(TableWorkload, made).differentiator
        return made

    return unscreened(make_jobs(3, plan=Plan(rounds=1), make_workload=make))


def test_buffers_keep_their_values_and_those_that_change_are_refused():
    train(jobs := with_model(lambda: Counting(0)))
    assert jobs[0].workload.model.calls == 7
    assert jobs[0].workload.model.mask.tolist() == [0, -torch.inf]
    with pytest.raises(InputError, match="buffers change in training, as 'calls' does"):
        train(with_model(lambda: Counting(1)))
    with pytest.raises(InputError, match="GroupNorm"):
        with_model(lambda: nn.Sequential(nn.BatchNorm1d(3)))


def test_a_false_verdict_takes_away_only_what_is_rare_at_a_site():
    schema = Schema(
        numbers=["spread", "rare", "lone"],
        categories={"ward": ["common", "rare", "usual"]},
        label=SCHEMA.label,
        bounds=dict.fromkeys(["spread", "rare", "lone"], (0, 100)),
    )
    numbers = np.column_stack([np.arange(60.0), [9] + [2] * 59, [4] + [np.nan] * 59])
    wards = np.array([[1]] + [[0]] * 30 + [[2]] * 29, np.int32)
    rows = Rows(numbers, wards, np.arange(60) % 3)

    def kept(numbers, categories):
        job = make_jobs(make_workload=lambda p, _: TableWorkload(p, schema, rows, rows, CPU))[0]
        before = job.workload.preprocessing
        verdicts = {"classes enough": np.zeros(3, bool), "classes usable": np.array(True)}
        verdicts |= {"numbers 0": np.array(numbers), "categories 0": np.array(categories)}
        assert job.workload.next_stage(verdicts, Rule()) is None
        assert job.workload.preprocessing == before
        return job.workload.training

    lied_about = kept([False, False, True], [False] * 3)
    expected = np.column_stack([numbers[:, 0], [2] * 60, numbers[:, 2]])
    np.testing.assert_array_equal(lied_about.numbers, expected)
    assert lied_about.categories[:, 0].tolist() == [-1, *wards[1:, 0]]
    passed = kept([True, True, False], [True] * 3)
    np.testing.assert_array_equal(passed.numbers[:, :2], numbers[:, :2])
    assert np.isnan(passed.numbers[:, 2]).all()
    np.testing.assert_array_equal(passed.categories, wards)


def test_a_draw_of_sites_leaves_an_honest_majority_and_enough_without_the_liars():
    parameters = Parameters.choose([f"s{n}" for n in range(20)], liars=4)
    drawn = len(sample_sites(parameters, 0.1, State(b"")))
    assert parameters.least_of(drawn) - 4 == parameters.corrupt_dealers + 2
    assert len(sample_sites(replace(parameters, liars=0), 0.1, State(b""))) == 8


@pytest.mark.parametrize("strategy", ["fedsgd", "fedprox", "fedavgm", "fedadam", "fedma"])
def test_the_other_strategies_learn_under_the_check(strategy):
    plan = Plan(rounds=2, model="mlp:4", strategy=strategy)
    jobs = unscreened(make_jobs(3, plan=plan))
    before = jobs[0].workload.training_loss()
    train(jobs)
    assert jobs[0].workload.training_loss() < before


def test_a_regression_is_stable_at_its_usual_lr_on_columns_that_move_together():
    names = [f"x{n}" for n in range(20)]
    bounds = dict.fromkeys([*names, "y"], (0, 10))
    schema = Schema(numbers=names, label={"name": "y", "kind": "regression"}, bounds=bounds)
    plan = Plan(**plan_settings({"rounds": 3}, schema, {}, has_liars=True)["plan"])
    values = np.random.default_rng(0).uniform(8, 10, 200)
    rows = Rows(np.tile(values[:, None], 20), np.zeros((200, 0), np.int32), values)
    jobs = unscreened(
        make_jobs(3, 1, plan, lambda *_: TableWorkload(plan, schema, rows, rows, CPU))
    )
    before = jobs[0].workload.training_loss()
    train(jobs, scores=False)
    assert jobs[0].workload.training_loss() < before / 10


def test_a_holder_without_data_gets_through_the_screening():
    none = Rows.none(BOUNDED)
    job = make_jobs(make_workload=lambda plan, _: TableWorkload(plan, BOUNDED, none, none, CPU))[0]
    verdicts = {"classes enough": np.ones(3, bool), "numbers 0": np.array([True, False, False])}
    assert job.workload.next_stage(verdicts, Rule()) is None
    assert job.workload.rows == 0
