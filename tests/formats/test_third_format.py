"""What versions 0.3.0 and 0.4.0 have stored must open in every later one.

Never change the archives in `3/`. Version 0.3.0 made the first below, and 0.4.0 the others.
Their rows are synthetic, and their keys guard nothing. Each federation has three sites, and was
copied while it ran, so its files are as a crash leaves them. The scores beside it are those of the
model with which the original went on to end. A batch has all rows, so no shuffle changes them.

- served: a regression is done, and saved as `fit.json`. Only b has approved a job of `stats`. A
  training job has voted in its second round of three. Site a made `a.zip` before that job came.
- library: `library_loop` has voted in the program of its second round.
- liars: a run with `liars = 1` has checked the proofs of its second round, and is voting on them.
- scattering: a model of images with its record, and no federation.
"""

import logging
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mpcfed
from mpcfed.learning.record import Record
from mpcfed.service.book import Book
from mpcfed.tools.audit.journals import audit_journals
from tests.formats.test_runs_before_the_rule import train  # noqa: F401
from tests.formats.test_sums_under_way import extract, run, unpack
from tests.service.nodes import Nodes, command


def library_loop(site, folder):
    """Returns the results at which the loop resumed, and those at which it ended."""
    with mpcfed.connect(folder) as federation:
        found = federation.resume()[1] or {}
        rows = found.get("rows") or federation.sum(10 + site, name="rows")
        model = found.get("model", {"weight": np.zeros(3)})
        for number in federation.rounds(3):
            model = federation.average({"weight": model["weight"] + site}, name="model")
            square = federation.compute(
                lambda total: total * total, site + number, 20, name="square"
            )
            loss = federation.sum(model["weight"][0] * site, name="loss")
    ended = {"rows": rows, "model": model, "square": square, "loss": loss}
    return [each | {"model": each["model"]["weight"].mean()} for each in (found, ended)]


def require_same_scores(model, table, expected):
    out = expected.with_name("now.csv")
    command("predict", model, table, "--out", out)
    now, then = (pl.read_csv(path) for path in (out, expected))
    assert_frame_equal(now, then, abs_tol=1e-4)
    out.unlink()


@pytest.fixture
def served(tmp_path, monkeypatch):
    # A command run in this process closes its streams, while the nodes' threads may log to them.
    monkeypatch.setattr(logging, "raiseExceptions", False)
    nodes = Nodes({folder.name: folder for folder in unpack("served", tmp_path, "3")})
    yield nodes
    nodes.stop()


def jobs_by_kind(folder):
    return {job.kind: job for job in Book(folder).records()}


def test_served_nodes_keep_the_ended_job_and_finish_the_open_ones(served, tmp_path, train):  # noqa: F811
    jobs = jobs_by_kind(served["a"])
    states = {kind: job.state for kind, job in jobs.items()}
    assert states == {"regress": "done", "stats": "asked", "train": "approved"}
    memory = Book(served["a"]).memory()
    assert (memory.last_stored, memory.settled) == (jobs["train"].id, [["a", "b", "c"]])

    served.start()
    for name in "abc":
        served.record(name, jobs["train"].id, "done")
        (model,) = served[name].glob("models/*.safetensors")
        require_same_scores(model, tmp_path / "patients.csv", tmp_path / "risk-scores.csv")
    served.approve(jobs["stats"].id, "ac")
    assert served.findings(jobs["stats"].id, "abc")["rows"] == 180
    served.stop()
    command("jobs", served["b"], jobs["regress"].id, "--out", again := tmp_path / "again.json")
    require_same_scores(again, tmp_path / "patients.csv", tmp_path / "fit-scores.csv")
    assert audit_journals(list(served.folders.values())).findings == []


def test_a_saved_regression_gives_the_same_scores(served, tmp_path):
    require_same_scores(*(tmp_path / f for f in ("fit.json", "patients.csv", "fit-scores.csv")))


def test_a_site_remembers_the_people_that_it_has_answered_on(served):
    table = served["a"] / "rows.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-2]))
    with pytest.raises(mpcfed.InputError, match="2 people have changed"):
        command("changes", served["a"])


def test_the_descriptions_of_columns_make_a_schema(served, tmp_path):
    descriptions = [served[name] / f"{name}.columns" for name in "abc"]
    command("merge", *descriptions, "--out", out := tmp_path / "schema.toml")
    schema = tomllib.loads(out.read_text())["schema"]
    assert schema["numbers"] == ["age", "cost"]
    assert schema["categories"]["town"] == ["north", "south", "west"]


def test_a_backup_is_restored(served, tmp_path):
    command("restore", tmp_path / "a.zip", new := tmp_path / "new")
    for name in "secret.key", "a.columns", "history/answered.safetensors":
        assert (new / name).read_bytes() == (served["a"] / name).read_bytes()
    jobs = jobs_by_kind(new)
    assert {kind: job.state for kind, job in jobs.items()} == {"regress": "done", "stats": "failed"}
    assert Book(new).result(jobs["regress"].id) == Book(served["a"]).result(jobs["regress"].id)
    assert audit_journals(list(new.glob("earlier-journals/*"))).findings == []


def test_a_library_loop_finds_each_named_result_and_goes_on(tmp_path):
    folders = unpack("library", tmp_path, "3")
    for found, ended in run(folders, library_loop):
        assert found == pytest.approx({"rows": 33, "model": 2, "square": 9, "loss": 3}, abs=1e-4)
        assert ended == pytest.approx({"rows": 33, "model": 3, "square": 81, "loss": 9}, abs=1e-4)
    assert audit_journals(folders).findings == []


def test_a_checked_round_goes_on_to_the_same_model(tmp_path, train):  # noqa: F811
    folders = unpack("liars", tmp_path, "3")
    summaries = run(folders, train)
    (_,) = {summary["model_digest"] for summary in summaries}
    require_same_scores(summaries[0]["model"], tmp_path / "patients.csv", tmp_path / "scores.csv")
    record = Record.read(Path(summaries[0]["record"]))
    assert (record.liars, [bool(each.bound) for each in record.rounds]) == (1, [True] * 3)
    assert audit_journals(folders).findings == []


def test_a_scattering_model_gives_the_same_scores(tmp_path):
    extract("scattering", tmp_path, "3")
    require_same_scores(*(tmp_path / f for f in ("model.safetensors", "images.csv", "scores.csv")))
    assert Record.read(tmp_path / "model.json").plan.model == "scattering:8x8"
