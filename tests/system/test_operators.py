"""A federation set up and run with the operators' commands alone."""

import csv
import json
import signal
import socket
from pathlib import Path

import pytest
import safetensors.torch
import torch

from mpcfed.federation.folder import read_agreement
from mpcfed.runtime.status import read_status
from tests.helpers import MPCFED, edit, last_json, mpcfed, own_ports, wait_until, write_patients

NAMES = "aalborg", "køge", "odense"


def make_site(root, name, ports, seed):
    rows = write_patients(root / f"{name}.csv", seed=seed)
    address = ["--address", f"localhost:{next(ports)}"] if ports and name != "køge" else []
    mpcfed("keygen", root / name, "--data", rows, *address)
    return root / name


def hand_out(root, folders, *options):
    draft = root / "federation.toml"
    draft.unlink(missing_ok=True)
    mpcfed("init", *(f / f"{f.name}.card" for f in folders), "--out", draft, *options)
    edit(draft, "silence = 30", "silence = 6")
    for folder in folders:
        (folder / "federation.toml").write_text(draft.read_text())


@pytest.fixture
def folders(tmp_path):
    """Three sites, one of which only dials out, then the coordinator."""
    ports = own_ports()
    folders = [make_site(tmp_path, name, ports, seed) for seed, name in enumerate(NAMES)]
    mpcfed("keygen", tmp_path / "coordinator", "--address", f"127.0.0.1:{next(ports)}")
    folders.append(tmp_path / "coordinator")
    hand_out(tmp_path, folders, "--table", tmp_path / "odense.csv", "--label", "ill", "--rounds", 8)
    return folders


def run(launch, folders, fresh=()):
    *sites, hub = [launch(folder, fresh=folder in fresh) for folder in folders]
    summaries = [site.result() for site in sites]
    assert hub.result() == {"finished": True}
    assert len({summary["model_digest"] for summary in summaries}) == 1
    return summaries[0], sites


def test_check_train_predict_and_continue(tmp_path, launch, folders):
    hub = launch(folders[3])
    checks = [
        launch(folder, [*MPCFED, "check", folder, "--json", "--wait", 60]) for folder in folders[:3]
    ]
    findings = [check.result() for check in checks]
    assert len({found["fingerprint"] for found in findings}) == 1
    assert findings[1]["links"] == dict.fromkeys(["aalborg", "odense", "coordinator"], "direct")
    assert hub.stop(signal.SIGTERM) == 130

    first, sites = run(launch, folders, fresh=folders[2:])  # a site and the coordinator
    assert [event["round"] for event in sites[0].events if "round" in event] == list(range(1, 9))
    assert [e["round"] for e in sites[0].events if "round" in e and e["metrics"]] == [8]
    assert first["metrics"]["auc"] > 0.9
    assert (first["sites"], first["epsilon"]) == (3, None)
    assert first["metrics"]["rows"] == pytest.approx(144, abs=30)
    assert "finished" in mpcfed("status", folders[0]).stdout

    new = tmp_path / "new.csv"
    new.write_text("Smoker;Age;Town;Cost;Case\nyes;85,5;north;1200;=1+1\nno;;west;800;b\n")
    scores = list(
        csv.DictReader(
            mpcfed("predict", first["model"], new, "--keep", "case", fresh=True).stdout.splitlines()
        )
    )
    assert [(s["row"], s["case"], s["prediction"]) for s in scores] == [
        ("2", "'=1+1", "yes"),
        ("3", "b", "no"),
    ]
    torch.nn.Sequential(torch.nn.Linear(7, 2)).load_state_dict(
        safetensors.torch.load_file(first["model"])
    )

    for folder in folders:
        edit(folder / "federation.toml", "rounds = 8", "rounds = 11")
    second, sites = run(launch, folders)
    assert [event["round"] for event in sites[0].events if "round" in event] == list(range(1, 12))
    assert second["model_digest"] != first["model_digest"]


@pytest.mark.slow
def test_a_new_run_with_another_roster_starts_from_the_model(tmp_path, launch, folders):
    first, _ = run(launch, folders)
    folders.insert(3, make_site(tmp_path, "viborg", None, 9))
    options = "--start-from", first["model"], "--run", "run-2", "--rounds", 1, "--lr", 1e-12
    hand_out(tmp_path, folders, *options)
    for folder in folders[:4]:
        (folder / "start.safetensors").write_bytes(Path(first["model"]).read_bytes())
    second, sites = run(launch, folders)
    assert second["model_digest"] == first["model_digest"]  # it began there, and learnt nothing
    assert second["metrics"] is None
    assert all("could show the figures of viborg" in site.log for site in sites)
    assert Path(first["model"]).exists()


def test_another_plan_is_named_and_fails_the_run_everywhere(launch, folders):
    edit(folders[2] / "federation.toml", "lr = 0.1", "lr = 0.2")
    parties = [launch(folder) for folder in folders]
    for party in parties:
        assert party.result(status=1) is None
    assert "'plan.lr' is '0.1' there, '0.2' here" in parties[2].log


@pytest.mark.slow
def test_a_site_can_pause_and_then_withdraw(launch, folders):
    for folder in folders:
        edit(folder / "federation.toml", "rounds = 8", "rounds = 100000")
    parties = [launch(folder) for folder in folders]
    wait_until(lambda: parties[0].reached(3))
    assert "in use by another" in mpcfed("peer", folders[0], check=False).stderr
    assert parties[0].stop(signal.SIGINT) == 130
    wait_until(lambda: "aalborg (paused)" in (read_status(folders[1])["waiting_for"] or ""))
    assert "aalborg: paused" in mpcfed("status", folders[1]).stdout
    mpcfed("withdraw", folders[0])
    for party in parties[1:]:
        party.result(status=1)
    assert "aalborg has withdrawn" in parties[1].log + parties[2].log + parties[3].log
    assert (folders[1] / "models" / "run-1-unfinished.safetensors").exists()
    assert "this site has withdrawn" in mpcfed("peer", folders[0], check=False).stderr


def test_a_malformed_cell_is_shown_at_its_own_site_alone(tmp_path, launch, folders):
    with (tmp_path / "odense.csv").open("a") as rows:
        rows.write("north,Test Person,no,900,no\n")
    other, hub = launch(folders[0]), launch(folders[3])
    assert "row 242, column 'age': 'Test Person'" in mpcfed("peer", folders[2], check=False).stderr
    wait_until(lambda: "waiting for a link to køge (no link), odense (no link)" in other.log)
    assert "Test Person" not in other.log + hub.log


def test_check_lists_all_problems_at_once(tmp_path, folders):
    edit(tmp_path / "aalborg.csv", "smoker", "smokes")
    (folders[0] / "secret.key").chmod(0o644)
    port = read_agreement(folders[0] / "federation.toml").sites[0].member.address.port
    with socket.create_server(("127.0.0.1", port)):
        found = last_json(mpcfed("check", folders[0], "--json", check=False).stdout)
    for problem, cause in zip(
        found["problems"],
        ["did you mean 'smokes'", "chmod 600", f"{port}: the port is in use"],
        strict=True,
    ):
        assert cause in problem


def test_stats_run_on_the_folders_and_leave_no_run_behind(tmp_path, launch, folders):
    hub = launch(folders[3])
    sites = [launch(folder, [*MPCFED, "stats", folder, "--json"]) for folder in folders[:3]]
    (summary,) = {json.dumps(site.result()) for site in sites}
    assert json.loads(summary)["rows"] == 720
    assert sum(json.loads(summary)["columns"]["ill"]["categories"].values()) == 720
    assert hub.result() == {"finished": True}
    assert "Deal: a share of the update" in mpcfed("audit", *folders).stdout
