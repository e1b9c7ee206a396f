import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as oracle

from mpcfed import secure_sum
from mpcfed.learning import metrics


def pooled(classes, outputs, targets):
    tallies = []
    for part in np.split(np.arange(len(targets)), [0, 7, 500]):
        tallies.append(metrics.empty_tally(classes))
        tallies[-1]["rows"] += len(part)
        metrics.add_batch(tallies[-1], outputs[part], targets[part])
    return metrics.summarise(secure_sum(tallies))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("confidence", [0.01, 1, 4])
def test_pooled_accuracy_and_auc_equal_scikit_learns(classes, confidence):
    draw = np.random.default_rng(0)
    targets = draw.integers(0, classes, 900)
    outputs = confidence * (draw.normal(size=(900, classes)) + np.eye(classes)[targets])
    chances = softmax(outputs, axis=1)
    auc = oracle.roc_auc_score(
        targets, chances[:, 1] if classes == 2 else chances, multi_class="ovr"
    )
    found = pooled(classes, outputs, targets)
    assert found["auc"] == pytest.approx(auc, abs=1e-3)
    assert found["accuracy"] == oracle.accuracy_score(targets, outputs.argmax(axis=1))


def test_pooled_errors_equal_scikit_learns():
    outputs, targets = np.random.default_rng(0).normal(1e6, 100, (2, 900))
    found = pooled(0, outputs, targets)
    assert found["rmse"] == pytest.approx(oracle.root_mean_squared_error(targets, outputs))
    assert found["mae"] == pytest.approx(oracle.mean_absolute_error(targets, outputs))


def test_what_is_undefined_is_none():
    assert pooled(2, np.ones((600, 2)), np.zeros(600, int))["auc"] is None
    nothing = metrics.summarise(metrics.empty_tally(2))
    assert nothing.pop("rows") == 0
    assert set(nothing.values()) == {None}
