"""A training run that was stopped before there was a disclosure rule goes on under the rule.

Each archive in `before-the-rule/` holds three sites in a run of two rounds. Three people at s1 have
a dose, and three at s2 are in isolation. Never change the archives. The keys guard nothing.

The first release, whose runs have no scores, stored these:

- first-sum-dealt: s0 has dealt in the first sum of statistics, and the others have not begun it.
- second-sum-voted: all have voted in the second sum, and none has stored the result.
- second-sum-stored-at-one: only s0 has stored that result, and it has dealt in the first round.
- scoring-begun-at-one: only s0 has stored the first round's model, and it has dealt its metrics.

A version with the second format of the store made these:

- between-scoring-sums: all have stored the first sum of the first scoring, and none has gone on.
- last-scoring-stored-at-one: only s0 has stored that of the last scoring, and it has dealt ranks.
- finished: all have saved the model.
"""

import threading
from collections import Counter

import numpy as np
import pytest

from mpcfed.errors import RunError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.step import Step
from mpcfed.learning import site_run
from mpcfed.learning.federated.retired import RETIRED
from mpcfed.learning.federated.state import BestModel, TrainingState
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.protocol.opening import Opening
from tests import helpers
from tests.formats.test_sums_under_way import run, unpack

# For each archive, the rounds of training that its three sites have yet to store, in all.
ROUNDS_LEFT = {
    "first-sum-dealt": 6,
    "second-sum-voted": 6,
    "second-sum-stored-at-one": 6,
    "scoring-begun-at-one": 5,
    "between-scoring-sums": 3,
    "last-scoring-stored-at-one": 0,
}
SCORED = "between-scoring-sums", "last-scoring-stored-at-one"


@pytest.fixture
def train(monkeypatch):
    """Trains a site in a thread. Sites share torch's generator, so they make models in turn."""
    lock, make = threading.Lock(), site_run.SiteTraining

    def make_in_turn(*arguments, **options):
        with lock:
            return make(*arguments, **options)

    def work(_, folder):
        summaries = []
        site_run.train_site(Folder.load(folder), lambda _: None, summaries.append)
        return summaries[0]

    monkeypatch.setattr(site_run, "SiteTraining", make_in_turn)
    return work


@pytest.fixture
def opened(monkeypatch):
    """The purpose of each sum or program, once for each site that sends out its share of it."""
    purposes, contribute = [], Opening.contribute

    def record(opening, share):
        purposes.append(opening._site._rounds[opening._binding[1]].task.purpose)
        contribute(opening, share)

    monkeypatch.setattr(Opening, "contribute", record)
    return purposes


@pytest.mark.parametrize(
    "case", [pytest.param(n, marks=[] if "at-one" in n else pytest.mark.slow) for n in ROUNDS_LEFT]
)
def test_it_ends_with_one_screened_model(tmp_path, monkeypatch, train, opened, case):
    applied, settle = [], Step.settle
    monkeypatch.setattr(
        Step, "settle", lambda step, outcome: applied.append(step.purpose) or settle(step, outcome)
    )
    folders = unpack(case, tmp_path, "before-the-rule")
    for folder in folders:  # a site that is behind waits a quarter of this before it asks
        helpers.edit(folder / "federation.toml", "silence = 30", "silence = 8")
    summaries = run(folders, train)
    assert len({each["model_digest"] for each in summaries}) == 1
    assert Counter(applied)["training"] == ROUNDS_LEFT[case]
    assert opened
    assert not set(opened) & {"statistics", "metrics", "ranks"}
    for folder, summary in zip(folders, summaries, strict=False):
        assert (summary["rounds"], summary["left_out"]) == (2, ["dose"])
        assert summary["metrics"]["auc"] > 0.8 if case in SCORED else not summary["metrics"]
        path = folder / "models" / "run-1.safetensors"
        figures = ModelFile.read(path).description.preprocessing
        assert figures.mean == [pytest.approx(60, abs=2), 0]
        assert figures.scale == [pytest.approx(12, abs=2), 0]
        assert figures.frequencies[0][1] is None
        assert figures.class_counts == [0, 0]
        assert b"isolation" not in path.read_bytes()
    # It would find a second dealing or vote in a round.
    assert helpers.last_json(helpers.mpcfed("audit", *folders, "--json").stdout)["holds"]


def test_a_finished_model_stays_as_it_was_saved(tmp_path, train, opened):
    folders = unpack("finished", tmp_path, "before-the-rule")
    saved = {path: path.read_bytes() for path in tmp_path.glob("sites/*/models/*")}
    assert [summary["trained"] for summary in run(folders, train)] == [False] * 3
    assert {path: path.read_bytes() for path in tmp_path.glob("sites/*/models/*")} == saved
    assert not opened


def test_no_model_is_saved_before_the_screening(tmp_path, monkeypatch, train):
    def fail(*_):
        raise RunError("stopped")

    monkeypatch.setattr(Step, "offer", fail)
    folders = unpack("between-scoring-sums", tmp_path, "before-the-rule")
    sites, _ = helpers.in_threads(folders, train)
    assert all(isinstance(site.exception(), RunError) for site in sites)
    assert not list(tmp_path.rglob("*-unfinished.*"))


def test_one_site_is_believed_only_about_figures():
    def arrays(weight=1.0, total=5.0, best=None, **fields):
        best = best and BestModel({"w": np.array(best)}, 0.5, 1, 0)
        known = {"statistics": {"total": np.array(total)}, "model": {"w": np.array(weight)}}
        return TrainingState(**known, best=best, **{"rounds": 2} | fields).to_arrays()

    before, figures = arrays(best=3.0), {"metrics/rows": np.array(9)}
    assert RETIRED.could_lead(before, arrays(best=1.0, scored=True) | figures)
    assert RETIRED.could_lead(before, arrays(3.0, best=3.0, kept_round=1))
    for forged in arrays(7.0), arrays(best=7.0), arrays(total=6.0), arrays(rounds=3):
        assert not RETIRED.could_lead(before, forged)
    assert not RETIRED.could_lead(before, before | {"memory/w": np.array(1.0)})
