import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from mpcfed.learning.local.baselines import Baseline
from mpcfed.learning.plans.plan import Plan
from mpcfed.tables.encoding import encode
from mpcfed.tables.identity import hold_out
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.source import Source

HOPELESS = {"lr": 50, "rounds": 1}  # a baseline must not depend on the plan's own training


def made_up(classes, count, columns=6, seed=0, curved=False):
    """A schema and rows with a weak signal. No classes make a regression."""
    draw = np.random.default_rng(seed)
    numbers = draw.normal(size=(count, columns))
    signal = 4 * numbers[:, 0] * numbers[:, 1] if curved else numbers[:, 0]
    labels = signal + draw.normal(size=count)
    label = {"name": "y", "kind": "regression"}
    if classes:
        labels = np.digitize(labels, [0, 1][: classes - 1])
        kind = "binary" if classes == 2 else "multiclass"
        label = {"name": "y", "kind": kind, "classes": list("pqr")[:classes]}
    schema = Schema(numbers=[f"x{n}" for n in range(columns)], label=label)
    return schema, Rows(numbers, np.zeros((count, 0), np.int32), labels)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_logistic_baseline_is_scikit_learns(classes, weighted):
    (schema, training), (_, held_out) = made_up(classes, 80), made_up(classes, 500, seed=1)
    baseline = Baseline(Plan(class_weights=weighted, **HOPELESS), schema, training)
    features = baseline.workload.preprocessing.features
    theirs = LogisticRegression(class_weight="balanced" if weighted else None)
    chances = theirs.fit(features(training), training.labels).predict_proba(features(held_out))
    if weighted:
        chances = chances * np.bincount(training.labels)
        chances /= chances.sum(axis=1, keepdims=True)
    loss = baseline.scores(held_out).metrics["loss"]
    assert loss == pytest.approx(log_loss(held_out.labels, chances), abs=1e-3)


def test_a_linear_regression_baseline_is_scikit_learns():
    (schema, training), (_, held_out) = made_up(0, 80), made_up(0, 500, seed=1)
    baseline = Baseline(Plan(**HOPELESS), schema, training)
    features = baseline.workload.preprocessing.features
    predicted = Ridge().fit(features(training), training.labels).predict(features(held_out))
    rmse = baseline.scores(held_out).metrics["rmse"]
    assert rmse == pytest.approx(root_mean_squared_error(held_out.labels, predicted), abs=1e-3)


def test_a_network_learns_a_curved_signal_and_stops_before_it_learns_noise():
    plan = Plan(model="mlp:32", **HOPELESS)
    (schema, training), (_, held_out) = (made_up(2, 600, 3, seed, True) for seed in (0, 1))
    assert Baseline(plan, schema, training).scores(held_out).metrics["auc"] > 0.9
    (schema, training), (_, held_out) = (made_up(2, 200, 40, seed) for seed in (0, 1))
    assert Baseline(plan, schema, training).scores(held_out).metrics["loss"] < 0.9


@pytest.mark.parametrize("model", ["logistic", pytest.param("mlp:4", marks=pytest.mark.slow)])
@pytest.mark.parametrize("count", [1, 30])
def test_a_site_with_one_class_gets_a_baseline_with_a_finite_loss(model, count):
    schema, rows = made_up(2, 200)
    training = rows.take(np.flatnonzero(rows.labels == 1)[:count])
    found = Baseline(Plan(model=model), schema, training).scores(rows).metrics
    assert found["recall"] > 0.9
    assert found["loss"] < 20


@pytest.mark.slow
def test_on_diabetes_the_central_fit_matches_scikit_learn_and_beats_lone_sites(data):
    table, schema = Source(data / "diabetes130.csv.gz", "readmitted", "<30").read([])
    training, held_out = hold_out(encode(table, schema), schema, 0.2, 0)
    central = Baseline(Plan(), schema, training)
    features, auc = central.workload.preprocessing.features, central.scores(held_out).metrics["auc"]
    theirs = LogisticRegression(max_iter=1000).fit(features(training), training.labels)
    expected = roc_auc_score(held_out.labels, theirs.decision_function(features(held_out)))
    assert auc == pytest.approx(expected, abs=0.002)
    for site in range(3):
        alone = Baseline(Plan(), schema, training.take(np.arange(site, len(training), 3)))
        assert alone.scores(held_out).metrics["auc"] < auc
