"""Training under the disclosure rule: what it opens, and what its model's file holds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mpcfed.analysis.importance import PooledImportance, importance_statement
from mpcfed.analysis.procedures import as_script
from mpcfed.analysis.screening import Screening
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.runner import Run
from mpcfed.jobs.script import Scripted
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.models.model_file import Description, ModelFile, save_model
from mpcfed.learning.models.prediction import predict_table
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.plans.statement import training_statement
from mpcfed.learning.site_training import make_training
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tools.disclosure.watching import watch
from tests.learning.saved_models import read

PARAMETERS = Parameters.choose([f"site-{number:04}" for number in range(3)])
COLUMNS = {"numbers": ["age", "flag", "cost"], "categories": {"ward": ["east", "west", "leprosy"]}}
BINARY = Schema(**COLUMNS, label={"name": "ill", "kind": "binary", "classes": ["no", "yes"]})
THREE = Schema(**COLUMNS, label={"name": "ill", "kind": "multiclass", "classes": list("abc")})
NUMBER = Schema(**COLUMNS, label={"name": "ill", "kind": "regression"})


def patients(count=600, seed=0):
    """One patient has the flag, one a huge cost, and one the ward for leprosy."""
    draw, row = np.random.default_rng(seed), np.arange(count)
    ages = draw.normal(50, 9, count)
    cost = np.where(row == 8, 7654321, draw.normal(100, 9, count))
    wards = np.where(row == 9, 2, draw.integers(2, size=count)).astype(np.int32)
    ill = (ages + draw.normal(0, 9, count) > 50) * 1
    return Rows(np.column_stack([ages, row == 7, cost]), wards[:, None], ill)


def jobs_of(plan, schema, training, held_out=None, start=None, gates=None):
    jobs = []
    for site, gate in enumerate(gates or [Gate() for _ in range(3)]):
        sides = (
            rows.take(np.arange(site, len(rows), 3)) for rows in (training, held_out or training)
        )
        workload = TableWorkload(plan, schema, *sides, torch.device("cpu"))
        if start:
            workload.start_from(start)
        jobs.append(make_training(plan, gate.ledger, workload, PARAMETERS, site))
    return jobs


def saved(path, job, plan):
    """Save the model as the last scoring has loaded it."""
    parts = {"schema": job.workload.schema, "preprocessing": job.workload.preprocessing}
    save_model(path, job.workload.model, Description(sites=[], rounds=1, plan=plan, **parts))
    return ModelFile.read(path)


@pytest.mark.parametrize("schema", [BINARY, THREE, NUMBER], ids=["two", "three", "number"])
def test_every_value_that_training_opens_is_in_its_answer_or_its_statement(schema):
    plan, rows = Plan(rounds=2, score_every=0, class_weights=True), patients()
    labels = rows.labels + (rows.numbers[:, 0] > 60) * (schema is not BINARY)
    rows = replace(rows, labels=labels if schema.classes else labels + rows.numbers[:, 0])
    view = watch(jobs_of(plan, schema, rows))
    assert view.answer.metrics["loss"] > 0
    view, statement = (
        replace(view, answer=view.answer.model_dump()),
        training_statement(plan, schema, 5),
    )
    assert view.unexplained(statement) == []
    assert len(view.unexplained(replace(statement, besides={}))) > 5


def test_neither_an_update_nor_the_file_shows_what_one_patient_has(tmp_path, caplog):
    jobs = jobs_of(plan := Plan(rounds=2, model="mlp:4"), BINARY, patients())
    view = watch(jobs)
    for update in view.named("0.weight"):
        assert (abs(update).max(axis=0) > 1e-6).tolist() == [1, 0, 0, 1, 1, 0]
    assert [each[1:].tolist() for each in view.named("total")] == [[0, 0]]
    assert jobs[0].left_out == ["flag", "cost"]
    preprocessing = saved(tmp_path / "model", jobs[0], plan).description.preprocessing
    assert b"leprosy" not in (tmp_path / "model").read_bytes()
    assert preprocessing.mean[1:] == preprocessing.scale[1:] == preprocessing.class_counts == [0, 0]
    table = tmp_path / "new.csv"
    table.write_text("age,flag,cost,ward\n60,1,5,leprosy\n60,0,9,\n60,0,9,east\n")
    rare, missing, usual = predict_table(tmp_path / "model", read(table))["p(yes)"]
    assert rare == missing != usual
    assert "too rare to train on" in caplog.text


def test_a_run_from_a_model_leaves_out_what_has_become_rare_and_takes_up_what_has_not(tmp_path):
    jobs = jobs_of(plan := Plan(rounds=1), BINARY, patients())
    watch(jobs)
    later = patients(seed=1)
    later.categories[1:][later.categories[1:] == 0] = 2  # one patient at most is left in the east
    jobs = jobs_of(plan, BINARY, later, start=saved(tmp_path / "model", jobs[0], plan))
    (update,) = watch(jobs).named("0.weight")
    assert (abs(update[0, 3:]) > 1e-6).tolist() == [False, True, True]
    assert not jobs[0].workload.preprocessing.features(later)[:, 3:].sum(axis=1).any()


def test_the_rows_of_a_class_that_one_patient_has_are_not_trained_on():
    def updates(age):
        rows = patients()
        rows.labels[20], rows.numbers[20, 0] = 2, age
        return watch(jobs_of(Plan(rounds=1), THREE, rows)).named("0.weight")

    np.testing.assert_array_equal(updates(30), updates(80))


@pytest.mark.parametrize(
    ("schema", "labels", "cause"),
    [
        (BINARY, np.arange(600) < 4, "fewer than two classes"),
        (NUMBER, np.append(1e7, np.arange(599)), "a few lie far beyond"),
    ],
)
def test_a_label_that_fails_the_rule_is_refused_before_any_sum(schema, labels, cause):
    view = watch(jobs_of(Plan(), schema, replace(patients(), labels=labels * 1)))
    assert cause in view.refusal
    assert all(array.values.dtype == bool for array in view.opened)


def test_a_private_run_pays_for_its_noised_metrics():
    def run(**more):
        privacy = {"mode": "distributed", "noise": 3, "rows": dict.fromkeys(PARAMETERS.names, 200)}
        plan, gates = Plan(rounds=10, lr=1, privacy=privacy | more), [Gate() for _ in range(3)]
        jobs = jobs_of(plan, bounded, rows, held_out, gates=gates)
        for job in jobs:
            job.releases_metrics = False
        scores = Run.in_process(PARAMETERS, gates=gates).answer(*jobs)
        assert gates[0].spent() == pytest.approx(jobs[0].budget.plan_cost)
        return scores, gates[0].spent(), jobs

    bounded = BINARY.model_copy(
        update={"bounds": {"age": (20, 80), "flag": (0, 1), "cost": (0, 1e7)}}
    )
    rows, held_out = patients(), patients(30_000, seed=1)
    (none, cheap, _), (noised, dear, jobs) = run(), run(metrics_noise=4)
    assert (none, noised.is_noised, noised.confusion) == (None, True, [])
    assert dear > cheap + 0.1
    right = np.concatenate([job.workload.outcomes().values["accuracy"] for job in jobs])
    assert noised.metrics["accuracy"] == pytest.approx(right.mean(), abs=0.01)


def test_pooled_importance_opens_only_the_columns_that_pass():
    sizes = abs(patients().numbers)
    view = watch([PooledImportance(sizes[n::3], None, 200, 1, Rule()) for n in range(3)])
    assert view.answer == (600, [pytest.approx(sizes[:, 0].mean()), None, None])
    assert view.named("sizes")[0][1:].tolist() == [0, 0]
    assert view.unexplained(importance_statement(5)) == []


def pooled_totals(training, held_out=None, **options):
    """Return the sums of the values and of their squares that open before training."""
    schema = Schema(numbers=["cost"], label=BINARY.label)

    def sites(values):
        rows = Rows(
            values[:, None], np.zeros((len(values), 0), np.int32), np.arange(len(values)) % 2
        )
        return map(rows.take, np.split(np.arange(len(values)), 3))

    rests = [None] * 3 if held_out is None else sites(held_out)
    view = watch(
        [
            Scripted(
                as_script(
                    Screening(schema, rows, Rule(), held_out=rest, **options).next_stage, dict
                )
            )
            for rows, rest in zip(sites(training), rests, strict=True)
        ]
    )
    total, squares = (view.named(name)[0].item() for name in ("total", "squares"))
    return total, squares + total**2 / len(training)


def test_the_statistics_of_all_rows_less_those_of_training_are_not_a_held_out_person():
    draw = np.random.default_rng(0)
    costs = draw.uniform(1000, 9000, 240) * (np.arange(240) % 10 == 0)
    total, _ = pooled_totals(costs, np.where(np.arange(60) == 30, 4821.0, 0))
    assert 500 < abs(total - costs.sum()) < 0.1 * costs.sum()
    total, _ = pooled_totals(costs, draw.uniform(1000, 9000, 60))
    assert total == pytest.approx(costs.sum(), rel=1e-12)


def test_an_unlabelled_row_is_not_all_that_the_statistics_before_training_leave_out():
    ages = 40.0 + np.arange(240) % 8
    assert pooled_totals(ages)[0] == ages.sum()
    assert pooled_totals(ages, has_unlabelled=True)[0] < ages.sum() - 3 * 5 * 39


@pytest.mark.parametrize("usual", [2, 3])
def test_the_statistics_before_training_do_not_count_a_rare_value_among_few(usual):
    stages = np.arange(240.0) % usual
    stages[100 // usual * usual - 1] = usual
    without = stages.clip(max=usual - 1)
    assert pooled_totals(stages) == pytest.approx((without.sum(), (without**2).sum()))
