import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import mpcfed as library
from mpcfed.analysis.presentation import epsilon_text
from mpcfed.learning.record import Record
from mpcfed.protocol.messages import Deal
from mpcfed.runtime.store import inspect_store
from tests.helpers import ROOT, edit, last_json, library_folders, mpcfed, wait_until

slow = pytest.mark.slow


def charged_rounds(folder):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as ledger:
        return {number for (number,) in ledger.execute("SELECT round FROM charges")}


@pytest.mark.parametrize(
    "options",
    [
        "--dp distributed --epsilon 4",
        pytest.param("--dp local --epsilon 6", marks=slow),
        pytest.param("--dp site --epsilon 100", marks=slow),
    ],
)
def test_a_mode_and_an_epsilon_make_a_plan_that_learns(tmp_path, patients, options):
    basics = "--label", "ill", "--sites", 3, "--ignore", "town", "--out", tmp_path, "--json"
    summary = last_json(mpcfed("simulate", patients, *basics, *options.split()).stdout)
    target = float(options.split()[-1])
    assert 0.95 * target < summary["epsilon"] <= target
    assert summary["protects"] == ("site" if "site" in options else "row")
    assert summary["not_released"] == ["metrics"]
    assert summary["metrics"]["auc"] > 0.6


@slow
def test_a_sites_own_model_trains_through_opacus_unless_it_has_batch_norm(tmp_path):
    factory = tmp_path / "cnn.py"
    factory.write_text((ROOT / "examples" / "cnn.py").read_text())
    options = "--factory", f"{factory}:make", "--sites", 3, "--out", tmp_path, "--json"
    options += "--dp", "local", "--epsilon", 8, "--rows", 480
    assert "'1.running_mean'" in mpcfed("simulate", *options, check=False).stderr
    edit(factory, "BatchNorm2d(16)", "GroupNorm(4, 16)")
    assert last_json(mpcfed("simulate", *options).stdout)["metrics"]["accuracy"] > 0.6


@slow
def test_kills_never_lower_the_ledger_and_a_real_run_releases_no_metrics(
    tmp_path, launch, patients
):
    options = "--label", "ill", "--sites", 3, "--dp", "distributed", "--epsilon", 2, "--rounds", 150
    mpcfed("simulate", patients, *options, "--prepare", "--out", tmp_path)
    folders = sorted(tmp_path.glob("sites/*"))
    assert (
        1.9 < last_json(mpcfed("check", folders[0], "--wait", 0, "--json").stdout)["epsilon"] <= 2
    )
    victim, *others, _ = (launch(folder) for folder in (*folders, tmp_path / "coordinator"))
    earlier = set()
    for number in 10, 40, 70, 100:
        wait_until(lambda number=number: victim.reached(number))
        victim.stop()
        charged = charged_rounds(folders[0])
        records, _ = inspect_store(folders[0] / "state.sqlite", "run-1")
        dealt = {each.round for each in records if each.sender == 0 and type(each.message) is Deal}
        assert charged >= dealt | earlier | set(range(number))
        earlier = charged
        victim.start()
    (summary,) = {
        (s["epsilon"], s["metrics"], s["model_digest"])
        for s in (p.result() for p in (victim, *others))
    }
    assert (charged_rounds(folders[0]), summary[1]) == (set(range(150)), None)
    assert 1.9 < summary[0] <= 2
    record = Record.read(Path(victim.events[-1]["record"]))
    assert not any(entry.metrics or entry.site_metrics for entry in record.rounds)
    assert not any(each.scores for each in (record, *record.sites))
    spent = f"over all runs: epsilon {epsilon_text(summary[0])}\n"
    assert spent in mpcfed("status", folders[0]).stdout


def test_a_site_with_a_cap_releases_nothing_without_noise(tmp_path):
    folder = library_folders(tmp_path)[0]
    edit(folder / "site.toml", "format = 1", "epsilon_cap = 3")
    with pytest.raises(library.InputError, match="sets epsilon_cap"), library.connect(folder):
        pass
    assert "sets epsilon_cap" in mpcfed("stats", folder, check=False).stderr


def test_nothing_exact_is_released_under_a_private_plan(tmp_path):
    folder = library_folders(tmp_path, plan={"privacy": {"mode": "local", "epsilon": 1}})[0]
    with pytest.raises(library.InputError, match="exact sums would void"), library.connect(folder):
        pass
    assert "exact sums would void" in mpcfed("stats", folder, check=False).stderr


@slow
@pytest.mark.timeout(900)
def test_mnist_beats_the_thesis_at_an_eighth_of_its_epsilon(tmp_path, data):
    options = "--label digit --sites 10 --model mlp:128,128 --dp distributed --epsilon 2 --json"
    command = "simulate", data / "mnist_2k.csv.gz", *options.split(), "--out", tmp_path
    runs = [
        last_json(mpcfed(*command, "--seed", seed).stdout)["metrics"]["accuracy"]
        for seed in range(5)
    ]
    print("accuracy", runs)
    assert np.mean(runs) >= 0.75
