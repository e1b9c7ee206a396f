import re

import numpy as np
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score

from mpcfed.analysis.presentation import epsilon_text
from mpcfed.analysis.scores import Scores
from mpcfed.learning.record import SiteRecord
from mpcfed.report.measures import Judge
from mpcfed.report.run_page import run_page
from mpcfed.report.study_page import study_page
from mpcfed.study.results import Study
from tests.helpers import mpcfed
from tests.report.results import record, scores, words, write_study

UNMEASURED = "On their own rows, not measured; on all sites' rows, "


def answers(page):
    return [finding.answer.replace("\xa0", " ") for finding in page.findings]


@pytest.mark.parametrize(
    ("central", "alone", "rows", "expected"),
    [
        (0.905, [0.7, 0.8], 2000, ["Yes", "yes for both sites"]),
        (0.96, [0.7, 0.9], 2000, ["No", "for 1 of 2 sites"]),
        (0.96, [0.86, 0.9], 20, ["Too close to call", "too close to call"]),
        (0.8, [0.897, 0.9], 2000, ["Yes", "no clear gain"]),
        (0.9, [0.9, 0.97], 2000, ["Yes", "no"]),
    ],
)
def test_a_runs_conclusion_follows_from_its_scores(central, alone, rows, expected):
    own = {f"s{n}": scores(auc, rows) for n, auc in enumerate(alone)}
    run = record(scores=scores(0.9, rows), central=scores(central, rows), alone=own)
    assert answers(run_page(run))[:2] == [expected[0], UNMEASURED + expected[1]]


def run_with_own_rows(alone, rows=2000, loss=None, **more):
    """The federated model has an AUC of 0.9 everywhere, and each lone one 0.7 on all rows."""
    ours = scores(0.9, rows)
    ours.metrics["loss"] = loss or ours.metrics["loss"]
    sites = [
        SiteRecord(name=f"s{n}", scores=ours, alone=scores(auc, rows), **more)
        for n, auc in enumerate(alone)
    ]
    return record(sites=sites, alone={site.name: scores(0.7) for site in sites})


@pytest.mark.parametrize(
    ("run", "expected", "tone"),
    [
        (run_with_own_rows([0.9, 0.895]), "no clear gain", "unsure"),
        (run_with_own_rows([0.87, 0.86], 40), "too close to call", "unsure"),
        (run_with_own_rows([0.8, 0.8], loss=0.4), "yes on average, but worse in loss", "bad"),
        (
            run_with_own_rows([0.87, 0.86], 40, loss=0.14),
            "too close to call, and perhaps worse in loss",
            "unsure",
        ),
        (run_with_own_rows([0.6, 0.96]), "yes on average, but worse for s1", "bad"),
        (run_with_own_rows([0.96, 0.96]), "no, and worse in loss and worse for s0, s1", "bad"),
    ],
)
def test_a_gain_on_all_rows_does_not_hide_how_sites_fare_on_their_own(run, expected, tone):
    found = run_page(run).findings[1]
    assert found.answer == f"On their own rows, {expected}; on all sites' rows, yes for both sites"
    assert found.tone == tone


def test_the_answer_is_yes_if_sites_gain_on_their_own_rows_with_the_model_they_would_use():
    for run in run_with_own_rows([0.8, 0.7]), run_with_own_rows([0.9], fine_tuned=scores(0.97)):
        page = run_page(run)
        assert (page.findings[1].answer, page.findings[1].tone) == ("Yes on average", "good")
    assert "s0 0.970 0.900 0.011 gains" in words(page.html())
    assert ("alone", "own rows") in [(line["model"], line["scored_on"]) for line in page.results]


def test_sites_that_each_have_one_class_are_judged_by_the_loss():
    run = run_with_own_rows([0.99, 0.99])
    for site in run.sites:
        site.scores.metrics["auc"] = site.alone.metrics["auc"] = None
    found = run_page(run).findings[1]
    assert found.answer.startswith("On their own rows, no,")
    assert "the loss is 0.100, against 0.010 alone" in found.detail


@pytest.mark.slow
def test_heart_is_not_said_to_gain_plainly_on_each_hospitals_own_patients(tmp_path, data):
    study = tmp_path / "study.toml"
    study.write_text(
        'repeats = 5\ntable = { path = "heart.csv", label = "disease" }\n'
        'settings.site_column = "hospital"'
    )
    mpcfed("study", study, "--data", data, "--out", tmp_path / "out")
    results = Study.load(tmp_path / "out")
    found, ((_, case),) = study_page(results).findings[1], results.cases()
    assert re.fullmatch("On their own rows, .*worse in loss.* rows, yes on average", found.answer)
    for name in "own_auc", "own_loss":
        ours, alone = (results.summary(case, each)[name].mean for each in ("federated", "alone"))
        assert f"{ours:.3f}, against {alone:.3f} alone" in found.detail


def test_a_smaller_error_is_the_better_one():
    ours, central, alone = (Scores(metrics={"rmse": e, "rows": 900}) for e in (500, 300, 800))
    run = record(scores=ours, central=central, alone={"north": alone}, classes=[], rounds=[])
    assert answers(run_page(run))[:2] == ["No", f"{UNMEASURED}yes"]


@pytest.mark.parametrize(
    ("pooled", "own", "expected"),
    [
        (0.9, 0.9, ["Yes", "Yes"]),
        (0.9, 0.87, ["Yes", "No clear difference"]),
        (0.9, 0.6, ["Yes", "No"]),
        (0.515, 0.8, ["Not clearly", "Yes, and better"]),
    ],
)
def test_a_real_site_answers_with_the_scores_that_it_has(pooled, own, expected):
    sites = [SiteRecord(name="north", rows=800, scores=scores(own, 200)), SiteRecord(name="west")]
    page = run_page(record(pooled, sites=sites))
    assert answers(page) == [*expected, "Nothing, since there is no noise"]
    assert f"{own:.3f} on this site's 200 held-out rows" in page.findings[1].detail


def test_a_real_private_run_claims_nothing_but_its_epsilon_rounded_up():
    run = record(epsilon=1.991, scores=None)
    for entry in run.rounds:
        entry.metrics = None
    page = run_page(run)
    assert answers(page) == [*["The scores are kept private"] * 2, "ε = 2 was spent"]
    assert "A private run releases none" in page.summary
    assert "ε by round" in page.html()
    assert epsilon_text(0.07) == "0.07"


def test_a_study_pairs_its_repeats_and_prices_noise_against_the_same_case(tmp_path):
    noisy = [0.7, 0.9, 0.8]  # far wider than the gaps, which only pairing can then show
    baselines = {"central": [0.75, 0.951, 0.85], "alone": [0.6, 0.801, 0.7]}
    cases = [
        ({"lr": 1}, {"federated": noisy} | baselines),
        ({"lr": 2}, {"federated": [None, 0.95, 0.85]} | baselines),
        ({"lr": 1, "dp": "local", "epsilon": 1}, {"federated": [0.5, 0.7, ...]} | baselines),
        ({"lr": 1, "dp": "site", "epsilon": 1}, {"federated": [0.5, 0.5, 0.5]} | baselines),
        ({"lr": 1, "dp": "local", "epsilon": 8}, {"federated": [0.69, 0.89, 0.79]} | baselines),
    ]
    page = study_page(Study.load(write_study(tmp_path, cases)))
    assert answers(page) == [
        "In 1 of 2 cases",
        "Yes on average, in both cases",
        "In AUC: 0.200 to 0.300 at ε = 1; 0.010 at ε = 8",
    ]
    assert "clearly worse in 1" in page.findings[0].detail
    assert "The best alone is west, with 0.790" in page.findings[1].detail
    notices = " ".join(page.notices)
    assert "1 run that failed" in notices
    assert "1 of 45 runs are to come" in notices


def test_a_baseline_from_elsewhere_in_the_study_counts_only_with_the_same_settings(tmp_path):
    cases = [({"lr": lr}, {"federated": [0.8]}) for lr in (1, 2)]
    page = study_page(Study.load(write_study(tmp_path, [*cases, ({"lr": 2}, {"central": [0.9]})])))
    assert answers(page)[0] == "No"


def test_chance_is_students_interval_over_repeats():
    ours, theirs = [0.8, 0.83, 0.79, 0.85], [0.78, 0.84, 0.7, 0.8]
    pairs = [(scores(a).metrics, scores(b).metrics) for a, b in zip(ours, theirs, strict=True)]
    gap = Judge("auc").gap("", pairs)
    interval = ttest_rel(ours, theirs).confidence_interval()
    assert (gap.lead - gap.chance, gap.lead + gap.chance) == pytest.approx(interval)


def test_chance_in_one_run_is_how_much_auc_varies_between_samples():
    draw, labels = np.random.default_rng(0), np.arange(300) < 60
    aucs = [roc_auc_score(labels, draw.exponential(1 + 3 * labels)) for _ in range(200)]
    metrics = scores(np.mean(aucs), 300).metrics
    gap = Judge("auc", 0.2).gap("", [(metrics, metrics)])
    assert gap.chance == pytest.approx(1.96 * np.std(aucs), rel=0.15)
