"""What a release has stored must open in every later one. Never change the folders here.

In `1/`, three sites with synthetic tables have made a private run, then two rounds of SCAFFOLD
and a pooled importance. They were stopped in a third round, after dealing. In `2/`, they were
stopped likewise in a run of SCAFFOLD, and north and the coordinator were killed. The keys guard
nothing.
"""

import csv
import re
import shutil
from pathlib import Path

import pytest

from mpcfed.learning.record import Record
from tests.helpers import last_json, mpcfed, own_ports

SITES = "north", "south", "west"


@pytest.fixture(params=["1"])
def stored(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored"))


def scores(path):
    with path.open(encoding="utf-8-sig") as file:
        return [float(row["p(yes)"]) for row in csv.DictReader(file)]


def finish(stored, launch):
    """Returns a site's summary of the run, which all must have ended with one model."""
    folders = [stored / name for name in (*SITES, "coordinator")]
    ports = dict(zip(range(31701, 31705), own_ports(), strict=False))
    for path in stored.glob("*/*.toml"):
        path.write_text(re.sub(r":(3170\d)", lambda m: f":{ports[int(m[1])]}", path.read_text()))
    *sites, hub = [launch(folder) for folder in folders]
    summaries = [site.result() for site in sites]
    hub.result()
    assert {(each["rounds"], each["model_digest"]) for each in summaries} == {
        (3, summaries[0]["model_digest"])
    }
    assert last_json(mpcfed("audit", *folders, "--json").stdout)["holds"]
    return summaries[0]


@pytest.mark.parametrize("stored", ["2"], indirect=True)
def test_a_run_of_the_second_format_goes_on_with_its_scores(stored, launch):
    assert finish(stored, launch)["metrics"]


def test_the_interrupted_run_goes_on_and_its_journals_hold(stored, launch):
    summary = finish(stored, launch)
    # Its rows were shuffled into their sides, so any of them may have been trained on.
    record = Record.read(Path(summary["record"]))
    assert not any([summary["metrics"], record.scores, record.rounds[-1].metrics])
    assert not any(site.scores for site in record.sites)


@pytest.mark.parametrize("run", ["private", "exact"])
def test_a_model_gives_the_same_scores(stored, run):
    model, out = stored / "north" / "models" / f"{run}.safetensors", stored / "scores.csv"
    mpcfed("predict", model, stored / "patients.csv", "--out", out)
    assert scores(out) == pytest.approx(scores(stored / f"{run}-scores.csv"), abs=1e-5)


def test_the_ledger_remembers_what_was_spent(stored):
    status = last_json(mpcfed("status", stored / "north", "--json").stdout)
    assert status["spent"] == pytest.approx(0.889, abs=0.002)  # the Rényi bound gave 0.997


def test_the_cards_make_a_federation(stored):
    out = stored / "federation.toml"
    mpcfed("init", *stored.glob("*/*.card"), "--out", out)
    keys = re.findall(r"[0-9a-f]{64}", (stored / "north" / "federation.toml").read_text())
    assert set(re.findall(r"[0-9a-f]{64}", out.read_text())) == set(keys)


def test_a_record_and_its_importance_are_reported(stored):
    page = stored / "report.html"
    mpcfed("report", stored / "north" / "models" / "exact.json", "--out", page)
    assert "smoker" in page.read_text()


def test_a_study_is_reported_and_running_it_again_loses_nothing(stored):
    mpcfed("report", stored / "study", "--out", stored / "report.html")
    runs = {path: path.read_bytes() for path in (stored / "study" / "runs").iterdir()}
    mpcfed("study", stored / "study.toml", "--out", stored / "study")
    assert {path: path.read_bytes() for path in runs} == runs
