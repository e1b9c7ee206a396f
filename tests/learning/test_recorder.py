"""The record of a run: metrics by round, early stopping and fine-tuning."""

import numpy as np
import pytest
import torch
from sklearn import metrics as oracle

from mpcfed.analysis import metrics
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.federated.state import BestModel, TrainingState
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.record import Record
from tests.learning.federations import SIZES, Late, Sites, last_turn, make_jobs, turns

OVERFITS = {"model": "mlp:32", "optimizer": "adam", "lr": 0.02, "epochs": 3}


def recorded(plan, **options):
    jobs = make_jobs(plan)
    recorder = Recorder(jobs, "shamir")
    for turn in turns(jobs, **options):
        recorder.note(turn)
    return recorder.record(turn), turn


def scikit_learns(outputs, targets):
    chances = outputs.double().softmax(1)
    return {
        "accuracy": oracle.accuracy_score(targets, outputs.argmax(1)),
        "loss": oracle.log_loss(targets, chances),
    }


def test_every_round_has_each_sites_metrics_and_the_pooled_ones(tmp_path):
    jobs = make_jobs(Plan(rounds=3, model="mlp:8"))
    recorder = Recorder(jobs, "shamir")
    for turn in turns(jobs):
        if entry := recorder.note(turn):
            jobs[0].load(turn)
            batches = [next(iter(job.workload.held_out())) for job in jobs]
            results = [(jobs[0].workload.model(x).detach(), y) for x, y in batches]
            for name, result in zip("abcde", results, strict=True):
                for metric, value in scikit_learns(*result).items():
                    assert entry.site_metrics[name][metric] == pytest.approx(value, abs=6e-5)
            for metric, value in scikit_learns(*map(torch.cat, zip(*results, strict=True))).items():
                assert entry.metrics[metric] == pytest.approx(value, abs=1e-3)
    recorder.record(turn).save(tmp_path / "record.json")
    record = Record.read(tmp_path / "record.json")
    assert [entry.round for entry in record.rounds] == [1, 2, 3]
    assert record.scores.metrics == record.rounds[-1].metrics
    assert [site.rows for site in record.sites] == list(SIZES)
    assert record.sites[0].class_counts is None  # twelve rows make no three classes of five
    assert sum(record.sites[-1].class_counts) == SIZES[-1]


def test_metrics_are_pooled_only_when_asked_for_and_all_sites_are_there():
    record, _ = recorded(Plan(rounds=7, score_every=2), late={4: 0})
    assert [entry.round for entry in record.rounds if entry.metrics] == [2, 6, 7]
    assert [entry.round for entry in record.rounds if entry.site_metrics] == [2, 4, 6, 7]


def test_a_peers_history_outlives_a_crash_that_cut_a_line_short(tmp_path):
    jobs, history = make_jobs(Plan(rounds=3)), tmp_path / "history"
    for turn in turns(jobs):
        (recorder := Recorder(jobs[:1], "shamir", history)).note(turn)
        with history.open("a") as file:
            file.write('\n{"round": 9, "metr')
    record = recorder.record(turn)
    assert [(e.round, *e.site_metrics) for e in record.rounds] == [(1, "a"), (2, "a"), (3, "a")]
    assert [site.name for site in record.sites if site.scores or site.rows] == ["a"]


def test_early_stopping_goes_back_to_the_model_with_the_least_loss():
    record, turn = recorded(Plan(rounds=50, patience=3, **OVERFITS))
    losses = [entry.metrics["loss"] for entry in record.rounds]
    assert 1 < record.model_round == np.argmin(losses) + 1 == len(losses) - 3 < 47
    assert record.scores.metrics["loss"] == pytest.approx(min(losses), abs=3e-4)
    short = last_turn(make_jobs(Plan(rounds=record.model_round, **OVERFITS)))
    np.testing.assert_equal(turn.state.model, short.state.model)


def test_only_the_kept_model_is_scored_in_detail():
    jobs = make_jobs(Plan(rounds=50, patience=2, **OVERFITS))
    sites, purposes = Sites(jobs), []
    while steps := sites.steps(jobs):
        purposes.append(steps[0].purpose)
        sites.round(steps)
    assert purposes[-3:] == [metrics.MEANS, metrics.RATES, metrics.COUNTS]
    assert purposes.count(metrics.RATES) == purposes.count(metrics.CENSUS) == 1


def test_a_site_that_is_away_for_a_later_stage_costs_only_the_details():
    jobs = make_jobs(Plan(rounds=3))
    sites, recorder = Sites(jobs), Recorder(jobs, "shamir")
    while steps := sites.steps(jobs):
        if steps[0].purpose == metrics.RATES:
            steps[1] = Late(steps[1])
        sites.round(steps)
        recorder.note(sites.turn)
    record = recorder.record(sites.turn)
    assert [entry.metrics["rows"] for entry in record.rounds] == [125] * 3
    assert record.scores.metrics["accuracy"] > 0.5
    assert (record.scores.curves, record.scores.metrics["recall"]) == ([], None)


def test_sites_that_restart_before_every_sum_end_with_the_same_scores():
    plan = Plan(rounds=50, patience=1, **OVERFITS)
    jobs = make_jobs(plan)
    sites = Sites(jobs)
    while steps := sites.steps(make_jobs(plan)):
        sites.round(steps)
    assert jobs[0].answer(sites.turn) == (unbroken := make_jobs(plan))[0].answer(
        last_turn(unbroken)
    )


def test_early_stopping_keeps_the_latest_model_once_no_rows_are_held_out():
    earlier = BestModel({"w": np.zeros(1)}, loss=0.5, round=2, failures=1)
    state = TrainingState(rounds=9, best=earlier)
    assert state.back_to_best().model_round == 2
    assert state.with_best_noted(None).back_to_best() is None


def test_fine_tuning_fits_a_sites_own_rows_and_leaves_the_shared_model():
    jobs = make_jobs(Plan(rounds=2, fine_tune=20))
    turn, workload = last_turn(jobs), jobs[0].workload
    inputs, targets = workload.examples(torch.arange(workload.rows))

    def loss():
        return workload.loss(workload.model(inputs), targets).item()

    jobs[0].load(turn)
    before = loss()
    assert jobs[0].fine_tune(turn).metrics["rows"] == 25
    assert loss() < 0.9 * before
    jobs[0].load(turn)
    assert loss() == before
