import re

import numpy as np
import pytest
import safetensors.numpy

from mpcfed.tables.writing import write_csv
from tests.helpers import last_json, mpcfed

slow = pytest.mark.slow


def simulate(table, out, *options):
    return last_json(mpcfed("simulate", table, *options, "--out", out, "--json").stdout)


@slow
def test_a_round_under_sharing_equals_a_plain_one(tmp_path, patients):
    options = (
        "--label",
        "ill",
        "--site-column",
        "town",
        "--rounds",
        1,
        "--model",
        "mlp:8",
        "--dropout",
        0.2,
    )
    summaries = [
        simulate(patients, tmp_path, *options, "--protocol", p)
        for p in ("plain", "shamir", "additive")
    ]
    plain, shamir, additive = (safetensors.numpy.load_file(s["model"]) for s in summaries)
    assert summaries[0]["model"] != summaries[1]["model"]  # a different model is never overwritten
    for name, weights in plain.items():
        assert abs(weights).max() > 0
        assert abs(shamir[name] - weights).max() <= 1e-6
        assert (shamir[name] == additive[name]).all()


@slow
@pytest.mark.parametrize("every", [15, 1])
def test_regression_on_correlated_columns_with_client_sampling(tmp_path, every):
    draw = np.random.default_rng(0)
    cause = draw.normal(size=1500)
    cost = 1000 + 200 * cause + draw.normal(0, 20, 1500)
    columns = {f"x{n}": cause + draw.normal(0, 0.1, 1500) for n in range(40)}
    with (tmp_path / "costs.csv").open("w") as file:
        write_csv(columns | {"cost": cost}, file)
    options = "--label", "cost", "--sites", 6, "--sampling", 0.5, "--score-every", every
    summary = simulate(tmp_path / "costs.csv", tmp_path, *options)
    assert summary["metrics"]["rmse"] == pytest.approx(20, rel=0.2)  # the noise alone
    scores = mpcfed("predict", summary["model"], tmp_path / "costs.csv", "--json").stdout
    assert last_json(scores)["prediction"] == pytest.approx(1000 + 200 * cause[-1], abs=25)


def test_a_diverging_run_stops_with_the_cause(tmp_path, patients):
    options = "--label", "cost", "--sites", 3, "--lr", 1e4, "--out", tmp_path
    assert "not finite or too large" in mpcfed("simulate", patients, *options, check=False).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--label ill --sites 2", "at least 3 sites"),
        ("--label sick --sites 3", "no column is named 'sick'"),
        ("--label ill", "either --sites"),
        ("--label ill --sites 3 --model forest", "write logistic"),
        ("--label ill --sites 3 --lr 0 --rounds 0", "rounds: Input should be greater"),
        ("--label ill --sites 3 --protocol plain --prepare", "a real peer refuses"),
    ],
)
def test_a_mistake_gets_its_cause_on_standard_error(tmp_path, patients, options, cause):
    done = mpcfed("simulate", patients, *options.split(), "--out", tmp_path, "--json", check=False)
    assert cause in done.stderr
    assert not done.stdout


@slow
def test_the_demo_shows_a_model_a_regression_and_what_was_opened(tmp_path):
    (tmp_path / "shap.py").write_text("raise ImportError")  # it must do without that extra
    shown = mpcfed("demo", cwd=tmp_path).stdout
    assert float(shown.split("accuracy ")[1][:5]) > 0.93
    assert shown.count("  site-") == 5
    assert re.search(r"mean radius.* 2[.]8\d", shown)  # the odds ratio in the pooled table
    assert "The sites learn which classes" in " ".join(shown.split())
    assert "Report messages" in shown
    assert "not expected" not in shown
    assert (tmp_path / "mpcfed-demo" / "model.safetensors").exists()
    page = tmp_path / "mpcfed-demo" / "model.report.html"
    assert shown.endswith(f"{page.as_uri()}\n")
    assert "site-5 alone" in page.read_text()


@slow
@pytest.mark.parametrize("protocol", ["shamir", "additive"])
def test_four_hospitals_reach_the_pooled_auc(tmp_path, data, protocol):
    options = "--label", "disease", "--site-column", "hospital", "--protocol", protocol
    runs = [simulate(data / "heart.csv", tmp_path, *options, "--seed", seed) for seed in range(5)]
    print("AUC", [run["metrics"]["auc"] for run in runs])
    assert np.mean([run["metrics"]["auc"] for run in runs]) >= 0.85


@slow
@pytest.mark.parametrize(
    ("table", "options", "metric", "target"),
    [
        (
            "mnist_2k",
            "--label digit --sites 3 --model mlp:128,128 --dropout 0.5 --rounds 50"
            " --epochs 5 --batch-size 16 --lr 0.01",
            "accuracy",
            0.88,
        ),
        ("mhealth", "--label activity --site-column subject --model mlp:64,64", "accuracy", 0.9),
        ("diabetes130", "--label readmitted --positive <30 --sites 10", "auc", 0.63),
    ],
)
def test_public_data_is_learnt(tmp_path, data, table, options, metric, target):
    summary = simulate(data / f"{table}.csv.gz", tmp_path, *options.split())
    print(table, summary["metrics"])
    assert summary["metrics"][metric] >= target
