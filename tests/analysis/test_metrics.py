import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as oracle

from mpcfed import secure_sum
from mpcfed.analysis import metrics

SWAPPED = [0, 1, 1, 0], [1, 0, 0, 1]


def pooled_tally(classes, outputs, targets, rough=False):
    tallies = []
    for part in np.split(np.arange(len(targets)), [0, 7, 500]):
        tallies.append(metrics.empty_tally(classes))
        tallies[-1]["rows"] += len(part)
        metrics.add_batch(tallies[-1], outputs[part], targets[part])
    opened = secure_sum(metrics.first_sum(tally, rough=rough) for tally in tallies)
    if metrics.needs_second_sum(opened):
        opened |= secure_sum(metrics.second_sum(tally, opened, curves=True) for tally in tallies)
    return opened


def pooled(*arguments):
    return metrics.summarise(pooled_tally(*arguments))


def some_results(classes, confidence, rows=900):
    draw = np.random.default_rng(0)
    targets = draw.choice(classes, rows, p=softmax(np.linspace(1, 0, classes)))
    return confidence * (draw.normal(size=(rows, classes)) + np.eye(classes)[targets]), targets


def auc_of(outputs, targets):
    chances = softmax(outputs, axis=1)
    chances = chances[:, 1] if outputs.shape[1] == 2 else chances
    return oracle.roc_auc_score(targets, chances, multi_class="ovr")


@pytest.mark.parametrize(("classes", "rough"), [(2, False), (5, False), (5, True)])
@pytest.mark.parametrize("confidence", [0.01, 1, 4])
def test_pooled_metrics_equal_scikit_learns(classes, confidence, rough):
    outputs, targets = some_results(classes, confidence)
    scores = metrics.scores_of(pooled_tally(classes, outputs, targets, rough))
    found, predicted = scores.metrics, outputs.argmax(axis=1)
    assert found["auc"] == pytest.approx(auc_of(outputs, targets), abs=1e-3)
    assert found["accuracy"] == oracle.accuracy_score(targets, predicted)
    average = "binary" if classes == 2 else "macro"
    rates = oracle.precision_recall_fscore_support(targets, predicted, average=average)[:3]
    assert (found["precision"], found["recall"], found["f1"]) == pytest.approx(rates)
    labels = [curve.label for curve in scores.curves]
    assert labels == ([1] if classes == 2 else list(range(classes)))
    specificities = [oracle.recall_score(targets != n, predicted != n) for n in labels]
    assert found["specificity"] == pytest.approx(np.mean(specificities))
    assert scores.confusion == oracle.confusion_matrix(targets, predicted).tolist()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_curves_run_through_scikit_learns_points(classes):
    outputs, targets = some_results(classes, 1)
    for curve in metrics.scores_of(pooled_tally(classes, outputs, targets)).curves:
        truth = targets == curve.label, softmax(outputs, axis=1)[:, curve.label]
        roc = oracle.roc_curve(*truth, drop_intermediate=False)[:2]
        for ours, theirs in (
            ((curve.false_positive_rate, curve.recall), roc),
            ((curve.precision, curve.recall), oracle.precision_recall_curve(*truth)[:2]),
        ):
            gaps = abs(np.array(ours)[:, :, None] - np.array(theirs)[:, None]).max(axis=0)
            assert gaps.min(axis=1).max() < 1e-6
        assert len(curve.recall) > 60
        assert curve.auc == pytest.approx(oracle.roc_auc_score(*truth), abs=1e-3)


@pytest.mark.parametrize("rows", [40, 333, 1999, 30_000])
@pytest.mark.parametrize("shift", [0, 3, -3, 50])
def test_a_cell_holds_many_rows_even_beside_the_confusion_matrix(rows, shift):
    outputs, targets = some_results(2, 1, rows)
    opened = pooled_tally(2, outputs + np.array([0, shift]), targets)
    sizes = np.trim_zeros(opened["cells"][0].sum(axis=0), "b")
    assert sizes.sum() == rows
    assert sizes.min() >= 10
    edges, predicted_first = np.cumsum([0, *sizes]), opened["confusion"][:, 0].sum()
    inside = min(predicted_first, rows - predicted_first) >= max(10, rows / 200)
    assert predicted_first in edges or not inside


def test_too_few_rows_make_an_auc_but_no_curve():
    outputs, targets = some_results(2, 1, rows=19)
    scores = metrics.scores_of(pooled_tally(2, outputs, targets))
    assert scores.metrics["auc"] == pytest.approx(auc_of(outputs, targets))
    assert scores.curves == []


def test_the_rank_of_a_classs_only_row_is_not_opened():
    outputs, targets = some_results(3, 1)
    targets = np.append(2, targets[1:] % 2)
    opened = pooled_tally(3, outputs, targets)
    assert opened["ranks"][2] == opened["cells"][2].sum() == 0
    assert [curve.label for curve in metrics.scores_of(opened).curves] == [0, 1]
    for labels in targets == 2, targets != 2:
        assert "ranks" not in pooled_tally(2, outputs[:, :2], labels)


def test_above_a_hundred_classes_nothing_is_ranked():
    outputs, targets = some_results(101, 3)
    opened = pooled_tally(101, outputs, targets)
    assert not metrics.needs_second_sum(opened)
    for tally in opened, metrics.empty_tally(101):
        assert metrics.scores_of(tally).metrics["auc"] is None


@pytest.mark.parametrize("classes", [2, 4])
def test_neighbours_can_swap_classes_without_a_change_in_either_sum(classes):
    """Two pairs of one cell swap in opposite directions: counts by score and class would differ."""
    outputs, targets = some_results(classes, 1)
    outputs[:4] = 0
    outputs[:4, 1] = 20, 21, 22, 23
    sums = [pooled_tally(classes, outputs, np.append(first, targets[4:])) for first in SWAPPED]
    np.testing.assert_equal(*sums)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_sites_own_auc_is_exact_however_close_or_equal_its_scores(classes):
    outputs, targets = some_results(classes, 1e-5, rows=30)
    outputs += np.arange(classes)
    outputs[:6] = outputs[6]
    tally = metrics.empty_tally(classes)
    tally["rows"] += 30
    metrics.add_batch(tally, outputs, targets)
    ranked = metrics.with_exact_bins(
        tally, [(outputs[:9], targets[:9]), (outputs[9:], targets[9:])]
    )
    assert metrics.summarise(ranked)["auc"] == pytest.approx(auc_of(outputs, targets))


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
