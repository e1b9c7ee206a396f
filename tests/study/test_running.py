import csv
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from mpcfed.errors import InputError, LocalError
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.study.results import Study
from mpcfed.study.running import run_study
from tests.helpers import MPCFED, Process, edit, last_json, mpcfed, own_ports, wait_until

SMALL = "repeats = 2\nsettings = { sites = 3, rounds = 2 }\ngrid.lr = [0.1, 0.5]\n"
LONG = "repeats = 1\nmethods = ['federated']\nsettings.sites = 3\ngrid.rounds = [1, 1000000, 2]"


def sheet(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def models(folder):
    return {key: result.model_digest for key, result in Study.load(folder).found.items()}


@pytest.mark.slow
def test_a_study_runs_in_parallel_and_then_only_what_is_missing(write_study, tmp_path):
    study, out = write_study("title = '=1+1'\n" + SMALL), tmp_path / "out"
    done = mpcfed("study", study, "--out", out, "--jobs", 2, "--json")
    *runs, totals = map(json.loads, done.stdout.splitlines())
    assert [run["run"] for run in runs] == list(range(1, 13))
    lines, summary = sheet(out / "results.csv"), sheet(out / "summary.csv")
    assert (totals["runs"], totals["failed"], len(lines), len(summary)) == (12, 0, 12, 6)
    first, second = (float(line["auc"]) for line in lines[:2])
    assert float(summary[0]["auc"]) == pytest.approx((first + second) / 2)
    assert float(summary[0]["auc_sd"]) == pytest.approx(abs(first - second) / 2**0.5)
    assert summary[0]["experiment"] == "'=1+1"
    before, key = models(out), lines[0]["key"]
    assert ModelFile.read(out / "runs" / f"{key}.safetensors").digest == before[key]

    (out / "runs" / f"{key}.result.json").write_text("{")
    edit(study, "0.5]", "0.5, 1e30]")  # which diverges
    edit(study, "repeats = 2", "repeats = 2\nmethods = ['federated']")
    done = mpcfed("study", study, "--out", out, check=False)
    assert "3 of 6 runs are in" in done.stderr
    assert "2 of 6 runs failed" in done.stderr
    assert "federated" in done.stdout
    assert models(out)[key] == before[key]
    assert [bool(line["error"]) for line in sheet(out / "results.csv")] == [False] * 4 + [True] * 2


def test_a_folder_with_other_files_is_left_alone(plan, tmp_path):
    with pytest.raises(InputError, match="something else"):
        run_study(plan(SMALL), tmp_path, print)
    assert not (tmp_path / "results.csv").exists()


@pytest.mark.slow
def test_a_private_case_says_what_a_real_run_would_not_release(write_study, tmp_path):
    study = write_study(SMALL.replace("lr = [0.1, 0.5]", "dp = ['local']\ngrid.epsilon = [1]"))
    assert "would not release" in mpcfed("study", study, cwd=tmp_path).stdout
    summary = last_json(mpcfed("study", study, "--json", cwd=tmp_path).stdout)["summary"]
    assert [line["not_released"] for line in summary] == ["metrics", None, None]
    assert sheet(tmp_path / "study-results" / "results.csv")[0]["not_released"] == "metrics"


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_a_worker_that_dies_fails_only_its_own_run(write_study, plan, tmp_path):
    out, planned = tmp_path / "results", plan(LONG)
    command = [*MPCFED, "study", write_study(LONG), "--out", out, "--jobs", 1, "--json"]
    study = Process(tmp_path, command, fresh=True)  # so that the workers are its descendants
    try:
        wait_until(lambda: study.events)
        with pytest.raises(LocalError, match="in use"):
            run_study(planned, out, print)
        (worker,) = (each for child in children(study.popen.pid) for each in children(child))
        began = processor_ticks(worker)
        wait_until(lambda: processor_ticks(worker) > began + 10)  # so it is in the long run
        os.kill(worker, signal.SIGKILL)
        assert study.result(1)["failed"] == 1
    finally:
        study.stop()
    assert ["error" in event for event in study.events[:3]] == [False, True, False]
    assert "signal 9" in study.events[1]["error"]


def processor_ticks(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers of two threads each: its address, then their processes."""
    pytest.importorskip("distributed")
    port, started = next(own_ports()), []
    address, quiet = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    quiet += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, *quiet, "--nthreads", 2, "--no-nanny"]
    for number, role in enumerate([["scheduler", "--port", port, *quiet], worker, worker]):
        (folder := tmp_path / f"dask-{number}").mkdir()
        started.append(Process(folder, [sys.executable, "-m", "dask", *role]))
    try:
        wait_until(lambda: all("Registered to" in each.log for each in started[1:]))
        yield address, *started
    finally:
        for process in started:
            process.stop()


@pytest.mark.slow
def test_dask_gives_the_same_models_and_a_lost_scheduler_loses_no_run(
    write_study, cluster, tmp_path
):
    address, scheduler, *_ = cluster
    study = write_study(SMALL.replace("rounds = 2", "rounds = 5, model = 'mlp:8', dropout = 0.2"))
    mpcfed("study", study, "--out", tmp_path / "there", "--scheduler", address)
    mpcfed("study", study, "--out", tmp_path / "here")
    assert len(models(tmp_path / "there")) == 12
    assert models(tmp_path / "there") == models(tmp_path / "here")

    out = tmp_path / "cut"
    command = [*MPCFED, "study", write_study(LONG), "--out", out, "--scheduler", address, "--json"]
    cut = Process(tmp_path, command)
    try:
        wait_until(lambda: cut.events)
        scheduler.stop()
        cut.result(1)
    finally:
        cut.stop()
    assert "the scheduler has gone" in cut.log
    assert len(sheet(out / "results.csv")) == len(cut.events)
