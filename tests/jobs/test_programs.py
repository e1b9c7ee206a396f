"""`secure_compute`, steps of jobs with programs, and `Federation.compute` on real sockets."""

import time
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import mpcfed
from mpcfed.compute import Evaluator, require
from mpcfed.federation.folder import Folder
from mpcfed.jobs import peer
from mpcfed.jobs.computation import Computation
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.job import Job
from mpcfed.jobs.one_program import OneProgram
from mpcfed.jobs.runner import Run
from mpcfed.jobs.state import JobState
from mpcfed.network import links
from mpcfed.protocol import messages
from mpcfed.protocol.output_proposer import OutputProposer
from mpcfed.protocol.parameters import PROTOCOLS, Parameters
from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import QUICK, edit, in_threads, library_folders
from tests.jobs.test_library import results, wire  # noqa: F401

Pair = namedtuple("Pair", "low high")


def is_large(total):
    return total[0] * total[1] > 10


def at_least_ten(total):
    require(total >= 10, "There are too few patients.")
    return total


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("sites", [3, 4, 7])
def test_a_program_runs_under_every_scheme(protocol, sites):
    values = [np.array([site, 2, -3]) for site in range(sites)]
    total = np.sum(values, axis=0)

    def program(total):
        return total[0] * total[1], total.argmin(), total > 5

    found = mpcfed.secure_compute(program, values, protocol=protocol)
    np.testing.assert_equal(found, program(total))


def test_the_result_has_the_form_that_the_program_gives_it():
    def program(total):
        b, a = total.values()
        return {1: Pair(a.min(), a.max()), "1": [b / 2, ()], "": {"tuple": a > 4}}

    value = {"b": 1.5, "a": torch.tensor([1, 2])}
    found = mpcfed.secure_compute(program, [value] * 3, bounds={"a": (0, 9)})
    np.testing.assert_equal(found, {1: (3, 6), "1": [2.25, ()], "": {"tuple": [False, True]}})
    assert (found[1].high, type(found[1].high)) == (6, np.int64)
    assert mpcfed.secure_compute(lambda total: (), [1, 2, 3]) == ()


@pytest.mark.parametrize(
    ("program", "values", "error", "cause"),
    [
        (at_least_ten, [1, 2, 3], mpcfed.RangeError, "too few patients"),
        (abs, [1, 2, 10**7], mpcfed.RangeError, "site 2, the value is outside its bounds"),
        (abs, [1.0, np.nan, 2.0], mpcfed.RangeError, "site 1, the value holds NaN"),
        (abs, [[1], [2], [3, 4]], mpcfed.InputError, "site 2 is not like"),
        (abs, [1, 2], mpcfed.InputError, "at least 3 sites"),
        ([1, 2, 3], [1, 2, 3], mpcfed.InputError, "a program is a function"),
    ],
)
def test_what_cannot_be_computed_is_an_error_that_names_the_cause(program, values, error, cause):
    with pytest.raises(error, match=cause):
        mpcfed.secure_compute(program, values)


def test_a_program_whose_flights_the_links_could_not_carry_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(messages, "MAX_BODY_BYTES", 4000)
    values = [np.arange(20)] * 3
    assert mpcfed.secure_compute(lambda total: np.outer(total, total), values)[19, 19] == 57**2
    with pytest.raises(mpcfed.InputError, match="4,000 bytes in one flight"):
        mpcfed.secure_compute(lambda total: total > 0, values)


@dataclass(frozen=True)
class Spread(JobState):
    mean: float | None = None
    above: int | None = None


@dataclass
class CountAboveTheMean(Job):
    rows: np.ndarray
    state_type = Spread

    def next_step(self, turn):
        if turn.state.mean is None:
            own = {"sum": self.rows.sum(), "rows": len(self.rows)}
            return turn.compute("mean", lambda t: np.round(t["sum"] / t["rows"]), own, Spread)
        if turn.state.above is None:
            own = {"above": (self.rows > turn.state.mean).sum()}
            return turn.exact_sum("count", own, lambda t: Spread(turn.state.mean, t["above"]))
        return None

    def answer(self, turn):
        return turn.state.mean, turn.state.above


def test_a_job_mixes_programs_and_sums_and_opens_only_the_outputs_of_its_program():
    sent = []
    run = Run.in_process(Parameters.choose("abc"), on_send=lambda *send: sent.append(send[2]))
    jobs = [CountAboveTheMean(np.array(rows)) for rows in ([1, 2], [3, 40], [50])]
    assert run.answer(*jobs) == (19, 2)
    opened = [m.body for m in sent if isinstance(m, messages.Slice) and m.round == 0]
    assert len(b"".join(opened)) == 2 * 8  # the number of the failed check, and the mean


@pytest.mark.parametrize("size", [1, 3000])
@pytest.mark.parametrize("sites", [3, 10])
@pytest.mark.parametrize("kind", [int, float])
def test_a_comparison_takes_at_most_fifteen_flights_between_the_votes(size, sites, kind):
    def note(sender, recipients, message):
        if (sender, 1 in recipients) == (0, True):
            kinds.append(type(message))

    kinds, value = [], np.arange(2 * size).reshape(2, size).astype(kind)
    job = OneProgram(Computation(lambda total: total[0] < total[1], value, sites), value)
    run = Run.in_process(Parameters.choose([f"s{n}" for n in range(sites)]), on_send=note)
    assert job.result(run.answer(*[job] * sites).arrays).all()
    between = kinds[kinds.index(messages.Vote) + 1 : kinds.index(messages.OutputVote)]
    assert set(between) == {messages.Flight}
    assert len(between) == kinds.count(messages.Flight) <= 15


def test_a_site_with_a_cap_on_epsilon_deals_to_no_program(tmp_path):
    folder = library_folders(tmp_path)[0]
    edit(folder / "site.toml", "format = 1", "epsilon_cap = 2")
    gates, sent = [Gate(Folder.load(folder)), Gate(), Gate()], []
    run = Run.in_process(
        Parameters.choose("abc"), gates=gates, on_send=lambda *s: sent.append(s[2])
    )
    with pytest.raises(mpcfed.InputError, match="sets epsilon_cap"):
        run.answer(*[CountAboveTheMean(np.arange(3))] * 3)
    assert set(map(type, sent)) == {messages.Hello}


def test_programs_are_numbered_calls_and_a_failed_check_counts(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            large = federation.compute(is_large, np.array([index, 2]))
            with pytest.raises(mpcfed.RangeError, match="too few patients"):
                federation.compute(at_least_ten, index)
            assert federation.resume() == (2, None)
            total = federation.sum(index)
            last = federation.compute(lambda t: {"a": (t, [t * t]), 2: t > 1}, index, bounds=(0, 2))
            return large, total, last, federation.next_call

    def again(index, folder):
        with mpcfed.connect(folder) as federation:
            with pytest.raises(mpcfed.OutOfStepError):
                federation.compute(is_large, np.array([index, 2]))
            return federation.resume(), federation.compute(at_least_ten, 4)

    folders, last = library_folders(tmp_path), {"a": (3, [9]), 2: True}
    assert results(folders, work) == [(True, 3, last, 4)] * 3
    assert results(folders, again) == [((4, last), 12)] * 3
    audit = audit_journals(folders)
    assert (audit.findings, audit.absent) == ([], [])


@pytest.mark.parametrize("other", ["program", "sum"])
def test_another_call_at_one_site_is_named_before_any_share_is_sent(tmp_path, wire, other):  # noqa: F811
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            if index == 4 and other == "sum":
                federation.sum(1)
            federation.compute(lambda total: total > 3 + (index == 4), 1)

    sites, _ = in_threads(library_folders(tmp_path, 5), work)  # a sum could do without one of five
    assert all(isinstance(site.exception(), mpcfed.RunError) for site in sites)
    assert any("made another call" in str(site.exception()) for site in sites)
    assert any("'program' is" in str(site.exception()) for site in sites)
    assert not any(isinstance(message, messages.Deal) for message in wire)


def test_a_value_outside_its_bounds_stops_the_run_everywhere_and_names_the_site(tmp_path, caplog):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.compute(abs, 11 if index == 1 else 1, bounds=10)

    sites, _ = in_threads(library_folders(tmp_path, 4), work)
    assert all(isinstance(site.exception(), mpcfed.RunError) for site in sites)
    assert any("s1 sat out" in str(site.exception()) for site in sites)
    assert caplog.text.count("outside its bounds, -10 to 10") == 1


def test_a_flight_that_takes_longer_than_the_silence_loses_no_link(tmp_path, monkeypatch, wire):  # noqa: F811
    receive, slowed = Evaluator.receive, iter([True])

    def receive_slowly(evaluator, bodies):
        if next(slowed, False):
            time.sleep(3.5)
        receive(evaluator, bodies)

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            # Its matrix product is long enough to be worth a thread.
            return federation.compute(lambda x: np.trace(x @ x) > 0, np.eye(256, dtype=int), 1)

    monkeypatch.setattr(Evaluator, "receive", receive_slowly)
    folders = library_folders(tmp_path, deadlines=QUICK | {"silence": 2})
    assert results(folders, work) == [True] * 3
    assert {message.round for message in wire if isinstance(message, messages.Flight)} == {0}


@pytest.mark.parametrize(("side", "offloaded"), [(2, 1), (200, 3)])
def test_flights_are_offloaded_only_if_they_have_much_arithmetic(side, offloaded):
    def program(total):
        flags = total > 0
        return flags[:, None] * np.ones(side, int) @ np.ones((side, side), int)

    def count(work):
        works.append(work())

    works, value = [], np.arange(side)
    run = Run.in_process(Parameters.choose("abc"))
    run.rounds._sites[0].offload = count
    run.answer(*[OneProgram(Computation(program, value, 3), value)] * 3)
    assert len(works) == offloaded


def test_an_error_in_a_flights_arithmetic_reaches_the_caller(tmp_path, monkeypatch):
    def run_out_of_memory(evaluator):
        raise MemoryError

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.compute(is_large, [1, 2])

    monkeypatch.setattr(Evaluator, "send", run_out_of_memory)
    folders = library_folders(tmp_path, deadlines=QUICK | {"give_up": 3})
    sites, _ = in_threads(folders, work)
    assert any(isinstance(site.exception(), MemoryError) for site in sites)


def test_many_flights_stay_within_the_links_allowance(tmp_path, monkeypatch, caplog):
    def program(total):
        flag = total > 0
        for _ in range(150):
            flag = flag & flag
        return flag

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            return federation.compute(program, 1)

    monkeypatch.setattr(links, "SPARE_MESSAGES", 20)
    monkeypatch.setattr(peer, "MAX_ATTEMPTS", 1)
    assert results(library_folders(tmp_path), work) == [True] * 3
    assert "far more messages" not in caplog.text


def test_a_coordinator_cannot_have_a_program_repeated_for_ever(tmp_path, monkeypatch, wire):  # noqa: F811
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.compute(lambda total: total * total, index)

    monkeypatch.setattr(peer, "MAX_ATTEMPTS", 3)
    monkeypatch.setattr(OutputProposer, "_choose", lambda *_: set())
    sites, _ = in_threads(library_folders(tmp_path), work)
    assert any("cut short 3 times" in str(site.exception()) for site in sites)
    assert {message.round for message in wire if isinstance(message, messages.Deal)} == {0, 1, 2}
    assert not any(isinstance(message, messages.Piece) for message in wire)
