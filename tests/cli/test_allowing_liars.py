"""`liars` in federation.toml, in its amendments, and in the commands."""

import json
import shutil
import tomllib

import pytest
import tomlkit
from typer.testing import CliRunner

from mpcfed.bench.case import BenchCase
from mpcfed.bench.local import measure
from mpcfed.cli import app
from mpcfed.errors import InputError
from mpcfed.federation.folder import Folder, read_agreement
from mpcfed.learning.check import check_folder
from mpcfed.learning.record import Record
from mpcfed.service.kinds import understand
from mpcfed.service.quorums import among
from mpcfed.study.planning import plan_study
from tests.helpers import edit, last_json, library_folders, mpcfed
from tests.service.nodes import SCHEMA, command, write_federation

WEIGHTS = {"a": 10, "b": 20, "c": 30, "d": 40}


def test_without_liars_the_file_and_the_terms_are_as_before(tmp_path):
    path = library_folders(tmp_path)[0] / "federation.toml"
    assert not {"liars", "weights"} & {
        *tomllib.loads(path.read_text()),
        *read_agreement(path).terms,
    }


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"liars": 2}, "liars must be from 0 to 1"),
        ({"liars": -1}, "liars must be from 0 to 1"),
        ({"liars": 1, "protocol": "additive"}, "shamir only"),
        ({"liars": 1, "plan": {"privacy": {}}}, "liars cannot go with differential privacy"),
        ({"weights": WEIGHTS}, "goes with liars"),
        ({"liars": 1, "weights": {"a": 1}}, "a figure for each of a, b, c, d"),
        ({"liars": 1, "weights": WEIGHTS | {"a": 0}}, "weights.a"),
        ({"liars": 1, "weights": WEIGHTS | {"a": 1e6}}, "at most 10,000 times"),
    ],
)
def test_settings_that_cannot_go_together_are_refused(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        write_federation(tmp_path, "abcd", **settings)


def test_named_holders_need_an_honest_majority_of_the_sites_with_data(tmp_path):
    regions = list("tuvwxyz")
    with pytest.raises(InputError, match="a round needs at least 5 sites"):
        write_federation(tmp_path, "abcd", without_data=regions, holders=regions, liars=2)


def test_init_writes_it_and_check_says_what_it_buys(tmp_path):
    folders = write_federation(tmp_path, "abcd")
    schema, out = tmp_path / "schema.toml", tmp_path / "federation.toml"
    cards = [folder / f"{name}.card" for name, folder in folders.items()]
    init = "init", *cards, "--schema", schema, "--out", out, "--liars", 1
    schema.write_text(tomlkit.dumps({"schema": SCHEMA | {"bounds": {}}}))
    with pytest.raises(InputError, match="with liars, inputs are scaled by public bounds"):
        command(*init)
    command(*init, "--bounds", "age=0:120,cost=0:2000", "--weights", "a=10,b=20,c=30,d=40")
    shutil.copy(out, folders["a"])
    checkup = check_folder(folders["a"], 0)
    said = " ".join(checkup.statement)
    assert checkup.problems == []
    for part in "can still send any update within", "make up 40%", "take each site at its word":
        assert part in said
    assert "mean, deviation" not in said

    edit(folders["a"] / "federation.toml", "d = 40", "d = 41")
    assert check_folder(folders["a"], 0).fingerprint != checkup.fingerprint
    edit(folders["a"] / "site.toml", 'name = "a"', 'name = "a"\nweight = 60')
    with pytest.raises(InputError, match="This site's is 10, so leave out `weight`"):
        Folder.load(folders["a"])


def test_a_standing_federation_amends_its_liars_and_weights(tmp_path):
    folders = write_federation(tmp_path, "abcde")
    path = folders["a"] / "federation.toml"
    card = read_agreement(path).sites[-1].model_dump()

    def amend(kind, **settings):
        amendment = understand(kind, settings)
        said = " ".join(amendment.summary(read_agreement(path)).sentences)
        amendment.write(path)
        return said, read_agreement(path)

    said, agreement = amend("thresholds", liars=1, weights=WEIGHTS | {"e": 5})
    assert "liars = 1 (now 0). The weights are then a 10, b 20" in said
    assert among(agreement, "abe").agreed_weights == [10, 20, 5]
    assert amend("leave", site="e")[1].agreed_weights == [10, 20, 30, 40]
    with pytest.raises(InputError, match="gives `weights`"):
        amend("join", card=card)
    assert amend("join", card=card, weights={"e": 7})[1].agreed_weights == [10, 20, 30, 40, 7]
    assert amend("thresholds", liars=0)[1].agreed_weights is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--liars 2", "liars must be from 0 to 1"),
        ("--liars 1 --protocol plain", "shamir only"),
        ("--liars 1 --dp site --epsilon 1", "differential privacy"),
        ("--liars 1 --attack loud", "unknown attack"),
        ("--attack exceed", "a number of attackers"),
        ("--attackers 1", "goes with --attack"),
        ("--attack exceed --attackers 4", "none of the 4 sites"),
        ("--liars 1 --attack exceed --prepare", "no real peer can be told to lie"),
    ],
)
def test_simulate_refuses_what_it_cannot_do(patients, tmp_path, monkeypatch, options, cause):
    monkeypatch.setattr("mpcfed.simulation.executor.START_METHOD", "spawn")  # starts no server
    arguments = f"simulate {patients} --label ill --sites 4 --out {tmp_path / 'out'} {options}"
    error = CliRunner().invoke(app, arguments.split()).exception
    assert isinstance(error, InputError)
    assert cause in str(error)


def test_a_study_checks_and_attacks_only_its_federated_runs(patients):
    (path := patients.with_name("study.toml")).write_text("""
        table = { path = "patients.csv", label = "ill" }
        repeats = 1
        settings = { sites = 4, attackers = 1 }
        grid = { liars = [0, 1], attack = ["none", "drift"] }
    """)
    tasks = plan_study(path).tasks.values()
    assert sorted(task.method for task in tasks) == ["alone", "central", *["federated"] * 4]
    assert all(bool(task.liars) == bool(task.table_schema.bounds) for task in tasks)
    assert sum(bool(task.attack) for task in tasks) == 2
    assert not {"liars", "attack"} & json.loads(next(iter(tasks)).model_dump_json()).keys()


@pytest.mark.slow
def test_real_peers_with_named_holders_leave_out_and_name_an_attacker(patients, tmp_path):
    options = "--label ill --ignore cost --sites 5 --holders 3 --rounds 3 --lr 0.5 --score-every 0"
    options += " --liars 1 --attack exceed --json"
    done = mpcfed("simulate", patients, *options.split(), "--out", tmp_path / "out")
    summary = last_json(done.stdout)
    assert summary["exclusions"] == {"site-5": 3}
    assert summary["metrics"]["auc"] > 0.8
    assert done.stderr.count("site-5") == 3
    record = Record.read(tmp_path / "out" / "model.json")
    assert [entry.excluded for entry in record.rounds] == [["site-5"]] * 3
    assert "exceed" in record.attack


@pytest.mark.slow
def test_bench_measures_a_checked_round():
    figures = measure(BenchCase("shamir", 3, 2000, liars=1), 1)
    assert (figures["liars"], figures["field"]) == (1, "wide")
    assert figures["compute_cpu_s"] > 0
