from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as oracle

from mpcfed.analysis import metrics
from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.procedures import as_script
from mpcfed.compute import trace
from mpcfed.jobs.script import Scripted
from mpcfed.privacy.disclosure import Rule
from mpcfed.tools.disclosure.watching import watch

FOUR_DECIMALS = 5.1e-5


def outcomes(classes, outputs, targets):
    return Outcomes.of(classes, np.full(len(targets), 1 / 3), outputs, targets)


def scoring(whole, rule=Rule()):  # noqa: B008
    """What a site sees when four sites score the rows. One of them has none."""
    sites = [metrics.Scoring(whole.take(np.arange(len(whole)) % 3 == n), rule) for n in range(4)]
    return watch([Scripted(as_script(site.next_stage, site.scores)) for site in sites])


def pooled(*arguments):
    view = scoring(outcomes(*arguments))
    assert view.refusal is None
    return view.answer


def some_results(classes, confidence, rows=900):
    draw = np.random.default_rng(0)
    targets = draw.choice(classes, rows, p=softmax(np.linspace(1, 0, classes)))
    return confidence * (draw.normal(size=(rows, classes)) + np.eye(classes)[targets]), targets


def auc_of(outputs, targets):
    chances = softmax(outputs, axis=1)
    chances = chances[:, 1] if outputs.shape[1] == 2 else chances
    return oracle.roc_auc_score(targets, chances, multi_class="ovr")


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("confidence", [0.01, 4])
def test_pooled_metrics_equal_scikit_learns(classes, confidence):
    outputs, targets = some_results(classes, confidence)
    scores, predicted = pooled(classes, outputs, targets), outputs.argmax(axis=1)
    average, labels = ("binary", [1]) if classes == 2 else ("macro", range(classes))
    rates = oracle.precision_recall_fscore_support(targets, predicted, average=average)
    expected = dict(zip(["precision", "recall", "f1"], rates, strict=False)) | {
        "accuracy": oracle.accuracy_score(targets, predicted),
        "specificity": np.mean([oracle.recall_score(targets != n, predicted != n) for n in labels]),
        "loss": 1 / 3,
        "rows": 900,
    }
    assert all(value == round(value, 4) for value in scores.metrics.values())
    assert scores.metrics.pop("auc") == pytest.approx(auc_of(outputs, targets), abs=1e-3)
    assert scores.metrics == pytest.approx(expected, abs=FOUR_DECIMALS)
    if classes == 2:
        assert scores.confusion == oracle.confusion_matrix(targets, predicted).tolist()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_curves_run_through_scikit_learns_points(classes):
    outputs, targets = some_results(classes, 1)
    curves = pooled(classes, outputs, targets).curves
    assert [curve.label for curve in curves] == list(range(classes == 2, classes))
    for curve in curves:
        truth = targets == curve.label, softmax(outputs, axis=1)[:, curve.label]
        roc = oracle.roc_curve(*truth, drop_intermediate=False)[:2]
        for ours, theirs in (
            ((curve.false_positive_rate, curve.recall), roc),
            ((curve.precision, curve.recall), oracle.precision_recall_curve(*truth)[:2]),
        ):
            gaps = abs(np.array(ours)[:, :, None] - np.array(theirs)[:, None]).max(axis=0)
            assert gaps.min(axis=1).max() < FOUR_DECIMALS
        assert len(curve.recall) > (10 if classes == 2 else 3)
        assert curve.auc == pytest.approx(oracle.roc_auc_score(*truth), abs=1e-3)


@pytest.mark.parametrize(("rows", "shift"), [(70, 0), (333, 0.7), (1999, -3), (1999, 50)])
def test_every_range_of_a_curve_has_enough_people_of_both_classes_outside_any_site(rows, shift):
    outputs, targets = some_results(2, 1, rows)
    whole = outcomes(2, outputs + np.array([0, shift]), targets)
    ((ranges,),) = scoring(whole).named("ranges")
    assert ranges.sum() == rows
    by_score = np.argsort(whole.log_odds[:, 0])
    for part in filter(len, np.split(by_score, ranges.sum(axis=1).cumsum())):
        counts = np.bincount(part % 3 * 2 + targets[part], minlength=6).reshape(3, 2)
        assert (counts.sum(axis=0) - counts.max(axis=0) >= 5).all()


def test_a_good_models_few_errors_hide_its_cells_but_not_its_score():
    targets = np.arange(90) % 2
    outputs = np.eye(2)[targets] * 3
    outputs[:2] = outputs[1::-1]
    scores = pooled(2, outputs, targets)
    assert scores.metrics["accuracy"] == 0.9778
    assert (scores.confusion, scores.curves) == ([], [])


def test_a_cell_is_shown_only_if_none_follows_from_it_by_subtraction():
    def matrix(counts):
        cells = np.repeat(np.arange(np.size(counts)), np.ravel(counts))
        return pooled(len(counts), np.eye(len(counts))[cells % len(counts)], cells // len(counts))

    assert matrix([[30, 1], [12, 30]]).confusion == []
    assert matrix([[30, 0], [12, 30]]).confusion == [[30, None], [12, 30]]
    shown = matrix(np.eye(4, dtype=int) * 27 + 3).confusion
    assert shown == np.where(np.eye(4), 30, None).tolist()


@pytest.mark.parametrize("ill", [np.arange(4), np.arange(0, 300, 3)], ids=["few", "one site's"])
def test_no_metric_opens_unless_both_classes_have_enough_people(ill):
    outputs, _ = some_results(2, 1, rows=300)
    view = scoring(outcomes(2, outputs, np.isin(np.arange(300), ill)))
    assert {name for name, value in view.answer.metrics.items() if value} == {"rows"}
    assert {array.purpose for array in view.opened} == {metrics.CENSUS}
    assert not view.named("class rows")[0].any()


def test_a_rare_class_among_many_is_left_out_of_the_means_and_hides_the_counts():
    outputs, targets = some_results(3, 1)
    targets = np.append(2, targets[1:] % 2)
    scores, chances = pooled(3, outputs, targets), softmax(outputs, axis=1)
    areas = [oracle.roc_auc_score(targets == n, chances[:, n]) for n in range(2)]
    assert scores.class_aucs == [*(pytest.approx(area, abs=1e-3) for area in areas), None]
    assert scores.metrics["auc"] == pytest.approx(np.mean(areas), abs=1e-3)
    assert (scores.class_rows, scores.confusion, scores.curves) == ([], [], [])


def test_many_classes_are_scored_on_the_way_by_a_sum_of_two_integers():
    outputs, targets = some_results(3, 1)
    whole = outcomes(3, outputs, targets)
    sites = [
        metrics.Scoring(whole.take(np.arange(900) % 3 == n), Rule(), detailed=False)
        for n in range(3)
    ]
    view = watch([Scripted(as_script(site.next_stage, site.scores)) for site in sites])
    opened = {
        each.name: each.values.tolist() for each in view.opened if each.purpose == metrics.MEANS
    }
    right = int((outputs.argmax(axis=1) == targets).sum())
    assert opened == {"loss": 3333, "right": right}
    assert (view.answer.metrics["loss"], view.answer.metrics["accuracy"]) == (
        0.3333,
        round(right / 900, 4),
    )


def test_the_rows_of_one_person_count_once():
    outputs, targets = some_results(2, 1)
    whole = replace(outcomes(2, outputs, targets), persons=np.where(targets, 0, np.arange(900)))
    assert scoring(whole).answer.metrics["accuracy"] is None


def test_above_a_hundred_classes_nothing_is_ranked():
    scores = pooled(101, *some_results(101, 3, rows=3000))
    assert (scores.metrics["auc"], scores.confusion) == (None, [])
    assert 0 < scores.metrics["recall"] < 1


@pytest.mark.parametrize("classes", [2, 4])
def test_a_sites_own_auc_is_exact_however_close_or_equal_its_scores(classes):
    outputs, targets = some_results(classes, 1e-5, rows=90)
    outputs += np.arange(classes)
    outputs[:6] = outputs[6]
    own = metrics.own_scores(outcomes(classes, outputs, targets), 5)
    assert own.metrics["auc"] == pytest.approx(auc_of(outputs, targets), abs=FOUR_DECIMALS)


@pytest.mark.parametrize("size", [0.1, 100, 1e7])
def test_pooled_errors_equal_scikit_learns(size):
    outputs, targets = np.random.default_rng(0).normal(1e6, size, (2, 900))
    found, close = pooled(0, outputs, targets).metrics, {"rel": 1e-5, "abs": FOUR_DECIMALS}
    assert found["rmse"] == pytest.approx(oracle.root_mean_squared_error(targets, outputs), **close)
    assert found["mae"] == pytest.approx(oracle.mean_absolute_error(targets, outputs), **close)


def test_one_huge_error_is_not_given_away_by_the_means():
    outputs, targets = np.random.default_rng(0).normal(size=(2, 900))
    targets[7] = 5000
    view = scoring(outcomes(0, outputs, targets))
    assert view.answer.metrics == {"mae": None, "rmse": None, "loss": None, "rows": 900}
    assert not any(array.values.any() for array in view.opened if array.purpose == metrics.MEANS)


def test_the_bounds_hold_for_ten_million_rows():
    site = metrics.Scoring(outcomes(3, *some_results(3, 1)), Rule())
    known = {"rows": 10**7, "scorable": True, "classes enough": np.ones(3, bool), "loss": 1}
    stage = site.next_stage(known)
    assert trace(stage.program, stage.own, 100, stage.bounds).result.keys() > {"auc", "f1"}


def test_with_no_rows_nothing_is_known():
    assert set(scoring(Outcomes.joined(2, [])).answer.metrics.values()) == {None}
