import numpy as np
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score

from mpcfed.learning.record import Scores
from mpcfed.tools.report.measures import Judge, epsilon_text
from mpcfed.tools.report.run_page import run_page
from mpcfed.tools.report.study_page import study_page
from mpcfed.tools.study.results import Study
from tests.tools.report.results import record, scores, write_study


def answers(page):
    return [finding.answer.replace("\xa0", " ") for finding in page.findings]


@pytest.mark.parametrize(
    ("central", "alone", "rows", "expected"),
    [
        (0.905, [0.7, 0.8], 2000, ["Yes", "Yes, for both sites"]),
        (0.96, [0.7, 0.9], 2000, ["No", "For 1 of 2 sites"]),
        (0.96, [0.86, 0.9], 20, ["Too close to call", "Too close to call"]),
        (0.8, [0.897, 0.9], 2000, ["Yes", "No clear gain"]),
        (0.9, [0.9, 0.97], 2000, ["Yes", "No"]),
    ],
)
def test_a_runs_conclusion_follows_from_its_scores(central, alone, rows, expected):
    own = {f"s{n}": scores(auc, rows) for n, auc in enumerate(alone)}
    run = record(scores=scores(0.9, rows), central=scores(central, rows), alone=own)
    assert answers(run_page(run))[:2] == expected


def test_a_smaller_error_is_the_better_one():
    ours, central, alone = (Scores(metrics={"rmse": e, "rows": 900}) for e in (500, 300, 800))
    run = record(scores=ours, central=central, alone={"north": alone}, classes=[], rounds=[])
    assert answers(run_page(run))[:2] == ["No", "Yes"]


def test_a_real_private_run_claims_nothing_but_its_epsilon_rounded_up():
    run = record(epsilon=1.991, scores=None)
    for entry in run.rounds:
        entry.metrics = None
    page = run_page(run)
    assert answers(page) == ["Not measured", "Not measured", "ε = 2 was spent"]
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
