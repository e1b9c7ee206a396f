"""The record of a run: metrics by round, early stopping and fine-tuning."""

import numpy as np
import pytest
import torch
from sklearn import metrics as oracle

from mpcfed.learning.parts import part_of
from mpcfed.learning.plan import Plan
from mpcfed.learning.record import Record
from mpcfed.learning.recorder import Recorder
from tests.learning.federations import SIZES, last_state, make_jobs, states

OVERFITS = {"model": "mlp:32", "optimizer": "adam", "lr": 0.02, "epochs": 3}


def recorded(plan, **options):
    jobs = make_jobs(plan)
    recorder = Recorder(jobs, "shamir")
    for state in states(jobs, **options):
        recorder.note(state)
    return recorder.record(state), state


def scikit_learns(outputs, targets):
    chances = outputs.double().softmax(1)
    return {
        "accuracy": oracle.accuracy_score(targets, outputs.argmax(1)),
        "auc": oracle.roc_auc_score(targets, chances, multi_class="ovr"),
        "loss": oracle.log_loss(targets, chances),
    }


def test_every_round_has_each_sites_metrics_and_the_pooled_ones(tmp_path):
    jobs = make_jobs(Plan(rounds=3, model="mlp:8"))
    recorder = Recorder(jobs, "shamir")
    for state in states(jobs):
        if entry := recorder.note(state):
            jobs[0].load(state)
            batches = [next(iter(job.workload.held_out())) for job in jobs]
            results = [(jobs[0].workload.model(x).detach(), y) for x, y in batches]
            for name, result in zip("abcde", results, strict=True):
                for metric, value in scikit_learns(*result).items():
                    assert entry.site_metrics[name][metric] == pytest.approx(value, abs=1e-6)
            for metric, value in scikit_learns(*map(torch.cat, zip(*results, strict=True))).items():
                assert entry.metrics[metric] == pytest.approx(value, abs=1e-3)
    recorder.record(state).save(tmp_path / "record.json")
    record = Record.read(tmp_path / "record.json")
    assert [entry.round for entry in record.rounds] == [1, 2, 3]
    assert record.scores.metrics == record.rounds[-1].metrics
    assert [(site.rows, sum(site.class_counts)) for site in record.sites] == [(n, n) for n in SIZES]
    assert (
        sum(np.array(s.scores.confusion) for s in record.sites) == record.scores.confusion
    ).all()


def test_metrics_are_pooled_only_when_asked_for_and_all_sites_are_there():
    record, _ = recorded(Plan(rounds=7, score_every=2), late={4: 0})
    assert [entry.round for entry in record.rounds if entry.metrics] == [2, 6, 7]
    assert [entry.round for entry in record.rounds if entry.site_metrics] == [2, 4, 6, 7]


def test_a_peers_history_outlives_a_crash_that_cut_a_line_short(tmp_path):
    jobs, history = make_jobs(Plan(rounds=3)), tmp_path / "history"
    for state in states(jobs):
        (recorder := Recorder(jobs[:1], "shamir", history)).note(state)
        with history.open("a") as file:
            file.write('\n{"round": 9, "metr')
    record = recorder.record(state)
    assert [(e.round, *e.site_metrics) for e in record.rounds] == [(1, "a"), (2, "a"), (3, "a")]
    assert [site.name for site in record.sites if site.scores or site.rows] == ["a"]


def test_early_stopping_goes_back_to_the_model_with_the_least_loss():
    record, state = recorded(Plan(rounds=50, patience=3, **OVERFITS))
    losses = [entry.metrics["loss"] for entry in record.rounds]
    assert 1 < record.model_round == np.argmin(losses) + 1 == len(losses) - 3 < 47
    assert record.scores.metrics["loss"] == min(losses)
    short = last_state(make_jobs(Plan(rounds=record.model_round, **OVERFITS)))
    np.testing.assert_equal(part_of(state.arrays, "model"), part_of(short.arrays, "model"))


def test_fine_tuning_fits_a_sites_own_rows_and_leaves_the_shared_model():
    jobs = make_jobs(Plan(rounds=2, fine_tune=20))
    state, workload = last_state(jobs), jobs[0].workload
    inputs, targets = workload.examples(torch.arange(workload.rows))

    def loss():
        return workload.loss(workload.model(inputs), targets).item()

    jobs[0].load(state)
    before = loss()
    assert jobs[0].fine_tune(state).metrics["rows"] == 25
    assert loss() < 0.9 * before
    jobs[0].load(state)
    assert loss() == before
