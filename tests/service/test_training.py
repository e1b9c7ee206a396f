"""Training as a job on served nodes."""

import json

import pytest
import tomlkit

from mpcfed.learning.models.model_file import ModelFile
from mpcfed.service.book import Book
from mpcfed.service.overview import read_overview
from tests.helpers import write_patients
from tests.service.nodes import command, status

pytestmark = pytest.mark.slow
TRAIN = {"approve": ["train", "count"]}


def model_of(nodes, job, names):
    summaries = []
    for name in names:
        nodes.record(name, job, "done")
        summaries.append(Book(nodes[name]).result(job)["findings"])
    assert len({summary["model_digest"] for summary in summaries}) == 1
    return summaries[0]


def test_a_job_picks_its_label_and_a_model_is_retrained_on_new_rows(federation, tmp_path):
    nodes = federation("abc", TRAIN).start()
    options = "--label", "smoker", "--columns", "age,ill", "--rounds", 3, "--name", "smoking"
    first = json.loads(command("train", nodes["a"], *options, "--json"))
    path = nodes["a"] / "models" / first["model"]
    schema = ModelFile.read(path).description.table_schema
    assert (schema.label.name, set(schema.column_names)) == ("smoker", {"age", "ill", "smoker"})
    assert path.name.startswith("smoking-")

    for seed, name in enumerate("abc", 10):
        nodes.until(lambda name=name: not read_overview(nodes[name]).running)
        write_patients(nodes[name] / "rows.csv", 80, seed)
    (nodes["c"] / "models" / path.name).unlink()  # so to this site it comes from outside
    order = tmp_path / "again.toml"
    order.write_text(tomlkit.dumps({"kind": "train", "start_from": str(path)}))
    job = json.loads(command("propose", nodes["a"], order, "--json"))["job"]
    assert nodes.record("b", job, "approved")
    assert "did not help to train" in nodes.record("c", job).summary.cautions[0]
    assert nodes.record("c", job).state == "asked"
    nodes.approve(job, "c")
    again = ModelFile.read(nodes["a"] / model_of(nodes, job, "abc")["model"])
    assert again.description.plan.start_from == first["model_digest"] != again.digest
    assert again.description.table_schema == schema
    assert "Not measured" not in command("report", nodes["a"])


def test_a_running_job_resumes_after_all_restart_and_another_can_be_cancelled(federation):
    nodes = federation("abc", TRAIN).start()
    job = nodes.propose("b", kind="train", plan={"rounds": 60})
    nodes.until(lambda: status(nodes["b"])[1].get("round", 0) > 0 or Book(nodes["b"]).result(job))
    nodes.stop()
    assert model_of(nodes.start(), job, "abc")["rounds"] == 60

    endless = nodes.propose("b", kind="train", plan={"rounds": 10**6})
    nodes.until(lambda: status(nodes["c"])[1].get("of") == 10**6)
    assert status(nodes["c"])[1]["job"] == f"{endless[:12]} (train)"
    queued = nodes.propose("a", kind="count")
    command("cancel", nodes["b"], endless)
    nodes.record("c", endless, "cancelled")
    assert nodes.findings(queued, "abc")["rows"] == 180


def test_a_private_job_goes_on_without_a_site_that_is_away(federation):
    nodes = federation("abcd", TRAIN).start("a", "b", "c", "coordinator")
    plan = {"rounds": 3, "privacy": {"mode": "distributed", "epsilon": 2}}
    job = nodes.propose("a", kind="train", rows=60, plan=plan)
    summary = model_of(nodes, job, "abc")
    assert (summary["sites"], round(summary["epsilon"])) == (3, 2)
    command("jobs", nodes["b"], "--out", page := nodes["b"] / "officer.html")
    assert "ε = 2" in page.read_text()


def test_with_liars_a_job_is_checked_and_so_is_one_that_goes_on_from_its_model(
    federation, tmp_path
):
    nodes = federation("abc", TRAIN, liars=1, weights={"a": 1, "b": 1, "c": 2}).start()
    first = json.loads(command("train", nodes["a"], "--rounds", 2, "--json"))
    path = nodes["a"] / "models" / first["model"]
    assert first["exclusions"] == {}
    assert ModelFile.read(path).description.origin.liars == 1
    order = tmp_path / "again.toml"
    order.write_text(tomlkit.dumps({"kind": "train", "start_from": str(path)}))
    job = json.loads(command("propose", nodes["a"], order, "--json"))["job"]
    assert "liars can make up 50%" in " ".join(nodes.record("b", job).summary.sentences)
    again = ModelFile.read(nodes["a"] / model_of(nodes, job, "abc")["model"])
    assert again.description.preprocessing == ModelFile.read(path).description.preprocessing
    assert again.digest != first["model_digest"]
