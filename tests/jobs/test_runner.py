"""A job that somebody adds runs in memory and on real peers, and always under the site's policy."""

import runpy
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from mpcfed.errors import InputError, RunError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.job import Job, RunSetup
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.one_sum import OneSum
from mpcfed.jobs.runner import Run, Runner
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE
from mpcfed.learning.plans.plan import ModelDesign, Plan
from mpcfed.network.links import Links
from mpcfed.privacy.ledger import Charge
from mpcfed.protocol.messages import Reason
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, State
from mpcfed.runtime.node import Node, coordinate
from tests.helpers import (
    MPCFED,
    ROOT,
    edit,
    in_threads,
    last_json,
    library_folders,
    mpcfed,
    wait_until,
)

OlderThanMean = runpy.run_path(ROOT / "examples" / "analysis.py")["OlderThanMean"]
AGES = [34, 51, 80], [45, 47], [29, 62, 91]


def test_a_new_analysis_runs_in_one_process():
    run = Run.in_process(Parameters.choose(list("abc")))
    assert run.answer(*map(OlderThanMean, AGES)) == 3 / 8


@pytest.mark.parametrize("relayed", [False, True])
def test_jobs_come_and_go_on_the_same_links(tmp_path, monkeypatch, relayed):
    *folders, hub = library_folders(tmp_path, relayed=relayed)
    opened, open_links = [], Links.__init__
    monkeypatch.setattr(Links, "__init__", lambda *given: opened.append(open_links(*given)))

    def serve():
        with Node(Folder.load(hub)) as node:
            for _ in range(4):
                coordinate(node)

    def work(folder, ages):
        with Runner(Folder.load(folder)) as runner:
            return [
                answer
                for _ in range(2)
                for answer in (
                    runner.run(OlderThanMean(ages)),
                    int(runner.run(OneSum(len(ages))).arrays[LONE]),
                )
            ]

    with ThreadPoolExecutor(4) as pool:
        served = pool.submit(serve)
        assert list(pool.map(work, folders, AGES)) == [[3 / 8, 8] * 2] * 3
        served.result()
    assert len(opened) == 4
    assert last_json(mpcfed("audit", *folders, hub, "--json").stdout)["holds"]


class NeverEnough(Job):
    """It asks for noised sums for ever, and knows nothing of caps or ledgers."""

    state_type = JobState

    def __init__(self):
        self.contributions = 0

    def next_step(self, turn):
        noised = NoisedSum(1, 4.0, range(3), least=3, colluders=1)
        return Step("count", noised, self._contribute, lambda *_: JobState(), Charge(4.0, 1, 1))

    def answer(self, turn):
        raise AssertionError("it never ends")

    def _contribute(self):
        self.contributions += 1
        return {LONE: np.ones(1)}


def test_a_job_that_ignores_privacy_cannot_pass_a_sites_cap(tmp_path):
    folders, job = library_folders(tmp_path), NeverEnough()
    edit(folders[0] / "site.toml", "format = 1", "epsilon_cap = 2")

    def work(index, folder):
        with Runner(Folder.load(folder), private=True) as runner:
            runner.run(NeverEnough() if index else job)

    (capped, *_), _ = in_threads(folders, work)
    with pytest.raises(RunError, match="past its cap of 2"):
        capped.result()
    with Runner(Folder.load(folders[0]), private=True) as runner:
        assert runner.gate.ledger.charges() == [Charge(4.0, 1, job.contributions)]
        assert runner.gate.spent() <= 2 < runner.gate.spent(Charge(4.0, 1, 1))


def test_a_job_without_noise_sends_nothing_from_a_site_with_a_cap(tmp_path):
    folders = library_folders(tmp_path)
    for folder in folders[:3]:
        edit(folder / "site.toml", "format = 1", "epsilon_cap = 2")
    with pytest.raises(InputError, match="sets epsilon_cap"):
        Runner(Folder.load(folders[0]))

    def claim_to_be_private(folder, ages):
        runner = Runner(Folder.load(folder), private=True)
        with pytest.raises(InputError, match="sets epsilon_cap"), runner:
            runner.run(OlderThanMean(ages))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(claim_to_be_private, folders, AGES))
    assert not any(b"Deal" in path.read_bytes() for path in tmp_path.rglob("journal.jsonl"))


def test_an_exact_sum_is_not_let_through_for_naming_a_charge(tmp_path):
    folder = library_folders(tmp_path)[0]
    edit(folder / "site.toml", "format = 1", "epsilon_cap = 2")
    job = OlderThanMean(AGES[0])
    step = replace(job.next_step(job.turn_at(State(b""), [1] * 3)), charge=Charge(1e3, 1, 1))
    with pytest.raises(InputError, match="sets epsilon_cap"):
        Gate(Folder.load(folder)).admit(step, State(b""), lambda: None)


def test_an_interrupt_during_the_farewell_ends_the_driver_before_the_links(tmp_path, launch):
    folder = library_folders(tmp_path, deadlines={"silence": 60})[0]
    site = launch(folder, [*MPCFED, "withdraw", folder])
    journal = folder / "journal.jsonl"
    wait_until(lambda: journal.exists() and b"Leave" in journal.read_bytes())
    assert site.stop(signal.SIGINT) == 130
    assert "Traceback" not in site.log
    assert last_json(journal.read_text())["reason"] == Reason.WITHDRAWN


class LaterPlan(Plan):
    warm_up: int = 0


def test_a_new_plan_setting_does_not_break_a_stored_run(tmp_path):
    folders = library_folders(tmp_path)

    def run_under(plan, step):
        design = ModelDesign(plan, None)
        setup = RunSetup(design.terms, is_stored=True, defaults=design.default_terms)
        with Runner(Folder.load(folders[step[0]])) as runner:
            return int(runner.run(OneSum(1, step=step[1], setup=setup)).arrays[LONE])

    for number, plan in enumerate([Plan(), LaterPlan()]):
        sites, _ = in_threads(folders, lambda i, _, p=plan, n=number: run_under(p, (i, n)))
        assert [site.result() for site in sites] == [3] * 3
    with pytest.raises(InputError, match=r"began on other terms: 'plan\.warm_up'"):
        run_under(LaterPlan(warm_up=1), (0, 2))


@dataclass(frozen=True)
class Inner(JobState):
    count: int


@dataclass(frozen=True)
class Outer(JobState):
    group: Arrays = field(default_factory=dict)
    inner: Inner | None = None
    is_done: bool = False
    vector: np.ndarray | None = None


def test_a_typed_state_is_stored_as_named_arrays_without_its_defaults():
    assert Outer().to_arrays() == {}
    arrays = Outer({"w": np.ones(2)}, Inner(0), True, np.zeros(3)).to_arrays()
    assert set(arrays) == {"group/w", "inner/count", "is done", "vector"}
    again = Outer.from_arrays(arrays)
    assert (again.inner.count, again.is_done, list(again.group)) == (0, True, ["w"])
    assert again.vector is arrays["vector"]
