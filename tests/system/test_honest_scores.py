"""No row that was trained on is scored as held out, and a run is bound to its table."""

import shutil

import numpy as np
import polars as pl
import pytest

from mpcfed.learning.record import Record
from tests.helpers import edit, last_json, mpcfed

slow = pytest.mark.slow
MEMORISE = "--model", "mlp:64", "--epochs", 10, "--optimizer", "adam", "--lr", 0.01


def noise(people, seed=0):
    draw = np.random.default_rng(seed)
    columns = {f"x{n}": draw.normal(size=people).round(2) for n in range(40)}
    return pl.DataFrame(columns | {"y": draw.integers(0, 2, people), "pid": range(people)})


def run(launch, folders):
    *sites, hub = [launch(folder) for folder in folders]
    summaries = [site.result() for site in sites]
    hub.result()
    return summaries[0]


def change_tables(folders, change):
    for folder in folders[:-1]:
        change(pl.read_parquet(folder / "rows.parquet")).write_parquet(folder / "rows.parquet")


def change_plans(folders, old, new):
    for folder in folders:
        edit(folder / "federation.toml", old, new)


@pytest.mark.parametrize("person", ["--person", pytest.param("--ignore", marks=slow)])
def test_noise_scores_as_noise_when_people_are_at_several_sites(tmp_path, person):
    people = noise(1500)
    visits = [people.sample(1000, seed=n).with_columns(h=pl.lit(h)) for n, h in enumerate("ABC")]
    pl.concat(visits).write_csv(tmp_path / "visits.csv")
    options = "--label", "y", person, "pid", "--site-column", "h", "--rounds", 4, *MEMORISE
    done = mpcfed("simulate", tmp_path / "visits.csv", *options, "--out", tmp_path, "--json")
    assert last_json(done.stdout)["metrics"]["auc"] == pytest.approx(0.5, abs=0.13)


@slow
def test_a_run_goes_on_with_its_rows_in_any_order_and_with_no_others(tmp_path, launch):
    noise(900).drop("pid").write_csv(tmp_path / "noise.csv")
    options = "--label", "y", "--sites", 3, "--rounds", 13, *MEMORISE
    mpcfed("simulate", tmp_path / "noise.csv", *options, "--prepare", "--out", tmp_path)
    folders = [*sorted(tmp_path.glob("sites/*")), tmp_path / "coordinator"]
    first = run(launch, folders)

    change_tables(folders, lambda table: table.sort("x3"))
    change_plans(folders, "rounds = 13", "rounds = 15")
    second = run(launch, folders)
    assert (second["rounds"], second["metrics"]["rows"]) == (15, first["metrics"]["rows"])
    assert second["metrics"]["auc"] == pytest.approx(0.5, abs=0.13)

    change_tables(folders, lambda table: table[1:])
    record = Record.read(folders[0] / "models" / "run-1.json")
    parties = [launch(folder) for folder in folders[1:]]
    shown = mpcfed("peer", folders[0])
    assert "nothing was trained" in shown.stdout
    assert "it had 300 rows, and now has 299" in shown.stderr
    assert [party.result().get("trained") for party in parties] == [False, False, None]
    assert Record.read(folders[0] / "models" / "run-1.json") == record

    change_plans(folders, "rounds = 15", "rounds = 16")
    assert "put the earlier table back" in mpcfed("peer", folders[0], check=False).stderr
    assert "now has 299" in mpcfed("check", folders[0], "--wait", 0, check=False).stdout

    # Neither another seed nor a larger fraction brings a training row among those scored.
    cards = [folder / f"{folder.name}.card" for folder in folders]
    start = "--start-from", second["model"], "--run", "run-2", "--rounds", 1, "--seed", 5
    mpcfed("init", *cards, *start, "--out", tmp_path / "run-2.toml")
    edit(tmp_path / "run-2.toml", "held_out = 0.2", "held_out = 0.5")
    for folder in folders:
        shutil.copy(tmp_path / "run-2.toml", folder / "federation.toml")
        shutil.copy(second["model"], folder / "start.safetensors")
    assert "1 person has changed" in mpcfed("peer", folders[0], check=False).stderr
    for folder in folders[:-1]:
        mpcfed("changes", folder, "--consent")
    third = run(launch, folders)
    assert 0 <= first["metrics"]["rows"] - third["metrics"]["rows"] <= 3
    assert third["metrics"]["auc"] == pytest.approx(0.5, abs=0.13)

    # Nor does a new export in which every row differs a little, and so draws a new lot.
    change_tables(folders, lambda table: table.with_columns(pl.col("x0") + 0.01))
    change_plans(folders, 'run = "run-2"', 'run = "run-3"')
    assert run(launch, folders)["metrics"]["rows"] is None


@slow
def test_a_site_whose_ledger_is_emptied_stops_and_its_simulated_model_is_no_start(
    tmp_path, launch, patients
):
    private = "--dp", "distributed", "--noise", 8, "--rounds", 4
    options = patients, "--label", "ill", "--sites", 3, *private, "--out", tmp_path, "--json"
    simulated = last_json(mpcfed("simulate", *options).stdout)
    mpcfed("simulate", *options, "--prepare")
    folders = [*sorted(tmp_path.glob("sites/*")), tmp_path / "coordinator"]
    real = run(launch, folders)
    cards = [folder / f"{folder.name}.card" for folder in folders]
    start = "init", *cards, *private, "--rows", 80, "--out", tmp_path / "next.toml", "--start-from"
    assert "no ledger knows" in mpcfed(*start, simulated["model"], check=False).stderr
    mpcfed(*start, real["model"])

    (folders[0] / "ledger.sqlite").write_bytes(b"")
    change_plans(folders, "rounds = 4", "rounds = 8")
    for command in ["peer"], ["status"], ["check", "--wait", 0]:
        done = mpcfed(*command, folders[0], check=False)
        assert "is gone or has gone back" in done.stdout + done.stderr
    forgetful = shutil.copytree(folders[0], tmp_path / "forgetful")
    shutil.rmtree(forgetful / "history")
    (forgetful / "charges.sqlite").unlink()
    assert "does not know what run-1 has cost" in mpcfed("peer", forgetful, check=False).stderr
    shutil.copy(folders[0] / "charges.sqlite", folders[0] / "ledger.sqlite")
    assert run(launch, folders)["epsilon"] > 1.3 * real["epsilon"]


@pytest.mark.parametrize(
    "plan",
    ["--lr 1.2 --rounds 3", pytest.param("--lr 300 --dp distributed --epsilon 2", marks=slow)],
)
def test_a_model_that_has_diverged_is_not_saved(tmp_path, patients, plan):
    options = "--label", "cost", "--sites", 3, *plan.split(), "--out", tmp_path / "out"
    assert "diverged" in mpcfed("simulate", patients, *options, check=False).stderr
    assert not list(tmp_path.rglob("*.safetensors"))


@slow
def test_sites_that_share_no_column_are_told_so_without_a_person_column(tmp_path):
    people = noise(60)
    parts = [people.select(f"x{n}", "y", h=pl.lit(h)) for n, h in enumerate("ABC")]
    pl.concat(parts, how="diagonal").write_csv(tmp_path / "parts.csv")
    options = "--label", "y", "--site-column", "h", "--out", tmp_path
    shown = mpcfed("simulate", tmp_path / "parts.csv", *options, check=False).stderr
    assert "the sites hold different columns" in shown
