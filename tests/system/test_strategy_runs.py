"""Strategies and records among real processes."""

from pathlib import Path

import pytest
import safetensors.numpy

from mpcfed.learning.record import Record
from mpcfed.learning.strategies import STRATEGIES
from tests.helpers import edit, last_json, mpcfed, wait_until


def simulate(table, out, options):
    done = mpcfed("simulate", table, "--label", "ill", *options.split(), "--out", out, "--json")
    return last_json(done.stdout)


@pytest.mark.slow
def test_a_run_that_stops_early_keeps_its_record_baselines_and_fine_tuned_models(
    tmp_path, patients
):
    options = (
        "--sites 3 --partition skewed:smoker --ignore cost --model mlp:32 --optimizer adam --lr 0.1"
        " --strategy fedavgm --rounds 200 --patience 2 --fine-tune 1 --baselines"
    )
    summary = simulate(patients, tmp_path, options)
    record, names = Record.read(Path(summary["record"])), ["site-1", "site-2", "site-3"]
    assert summary["model_round"] + 2 == summary["rounds"] == len(record.rounds) < 200
    assert summary["metrics"]["loss"] == min(entry.metrics["loss"] for entry in record.rounds)
    assert all(list(entry.site_metrics) == names and entry.sent_bytes for entry in record.rounds)
    assert list(record.alone) == names
    assert record.central.metrics["rows"] == summary["metrics"]["rows"]
    models = [summary["model"], *(summary["fine_tuned"][name]["model"] for name in names)]
    assert len({safetensors.numpy.load_file(path)["0.bias"].tobytes() for path in models}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES[1:])  # test_simulate.py has FedAvg
def test_two_rounds_under_sharing_equal_plain_ones(tmp_path, patients, strategy):
    options = f"--sites 3 --partition unbalanced --model mlp:8 --rounds 2 --strategy {strategy}"
    plain, shamir = (
        safetensors.numpy.load_file(simulate(patients, tmp_path, f"{options} {more}")["model"])
        for more in ("--protocol plain", "")
    )
    assert all(weights.any() for weights in plain.values())
    assert max(abs(shamir[name] - plain[name]).max() for name in plain) <= 1e-5


@pytest.mark.slow
def test_scaffold_outlives_a_site_that_falls_behind_and_a_crash_of_all(tmp_path, launch, patients):
    simulate(patients, tmp_path, "--sites 4 --strategy scaffold --rounds 80 --prepare")
    folders = [*sorted(tmp_path.glob("sites/*")), tmp_path / "coordinator"]
    for folder in folders:
        edit(folder / "federation.toml", "silence = 30", "silence = 4")
    *sites, hub = map(launch, folders)
    wait_until(lambda: sites[0].reached(10))
    sites[0].stop()
    left_at = sites[0].events[-1]["round"]
    wait_until(lambda: sites[1].reached(left_at + 5))
    for party in (*sites[1:], hub):
        party.stop()
    for party in (*sites, hub):
        party.start()
    summaries = [site.result() for site in sites]
    assert len({summary["model_digest"] for summary in summaries}) == 1
    assert summaries[0]["metrics"]["auc"] > 0.9
    record = Record.read(Path(summaries[0]["record"]))
    assert {1, 80} <= {entry.round for entry in record.rounds}
    assert len(record.rounds) < 80  # it caught up
    assert {name for entry in record.rounds for name in entry.site_metrics} == {"site-1"}
