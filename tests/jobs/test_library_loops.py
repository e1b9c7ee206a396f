"""Loops as people write them: with several calls a round, threads, crashes and miscounts."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

import mpcfed
from mpcfed.protocol.messages import Task
from mpcfed.protocol.site import Site
from tests.helpers import QUICK, in_threads, library_folders, wait_until
from tests.jobs.test_library import results, wire  # noqa: F401

# A test that waited for any of these would run into pytest's own limit.
PATIENT = {"silence": 4, "linger": 1000, "slow": 1000, "give_up": 1000}


class Killed(BaseException):
    pass


def weights(x):
    return [np.full(3, float(x)), {"bias": torch.tensor(float(x))}]


@pytest.mark.parametrize(
    ("kill_after", "victims"),
    [(("model", 0), {0, 1, 2}), (("model", 2), {1}), (("loss", 2), {1}), (("loss", 3), {0, 1, 2})],
)
def test_a_loop_with_two_calls_a_round_resumes_after_either(tmp_path, kill_after, victims):
    def train(index, folder, kill_after):
        losses = {}
        with mpcfed.connect(folder) as federation:
            _, latest = federation.resume(model=weights(0))
            rows = latest.get("rows") or federation.sum(10, name="rows")
            model = latest.get("model", weights(0))
            for number in federation.rounds(4):
                model = federation.average(weights(model[0][0] + index), name="model")
                if kill_after == ("model", number):
                    raise Killed
                losses[number] = federation.sum(round(model[0][0]), name="loss")
                if kill_after == ("loss", number):
                    raise Killed
        return rows, model[1]["bias"].item(), losses[3], federation.next_call

    def work(index, folder):
        with suppress(Killed):
            return train(index, folder, kill_after if index in victims else None)
        return train(index, folder, None)

    expected = 30, pytest.approx(4, abs=1e-5), 12, 9
    assert results(library_folders(tmp_path), work) == [expected] * 3


def test_resume_gives_the_last_result_of_each_name_and_finds_an_unnamed_one(tmp_path):
    def first(index, folder):
        with mpcfed.connect(folder) as federation:
            assert federation.resume(model=weights(0)) == (0, {})
            for number in range(2):
                federation.average(weights(index + number))
                federation.sum(number)

    def second(index, folder):
        with mpcfed.connect(folder) as federation:
            calls, model = federation.resume(like=weights(0))
            assert (calls, model[1]["bias"].item(), federation.resume()) == (4, 2, (4, 3))
            for number in range(2):
                federation.sum([np.array(number), {"n": 1}], name="counts")
                federation.compute(lambda total: (total > 2,), number, name="enough")
            with pytest.raises(mpcfed.RangeError):
                federation.sum(np.int8(100), name="small")
            with pytest.raises(mpcfed.OutOfStepError, match="call 6 of the run had other names"):
                federation.resume(counts=1)
            return federation.resume()

    folders, last = library_folders(tmp_path), {"counts": [3, {"n": 3}], "enough": (True,)}
    results(folders, first)
    assert results(folders, second) == [(9, last | {"small": None})] * 3


def test_names_that_would_defeat_resuming_are_refused(tmp_path, monkeypatch):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            for name in "", "(sum)", "like", 3, "x" * 101:
                with pytest.raises(mpcfed.InputError, match="a call's name is text"):
                    federation.sum(1, name=name)
            for _ in federation.rounds(1):
                federation.sum(1, name="a")
                with pytest.raises(mpcfed.InputError, match="already had a call named 'a'"):
                    federation.sum(1, name="a")
            with pytest.raises(mpcfed.InputError, match="allows 1 names"):
                federation.sum(1, name="b")
            return federation.sum(1, name="a")

    monkeypatch.setattr("mpcfed.jobs.calls.MAX_NAMES", 1)
    assert results(library_folders(tmp_path), work) == [3] * 3


def test_a_second_loop_over_rounds_is_refused_unless_it_resumes_the_first(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            first = [federation.sum(number) for number in federation.rounds(2)]
            with pytest.raises(mpcfed.InputError, match="a run has one loop"):
                next(federation.rounds(2))
            federation.resume()
            return first, [federation.sum(number) for number in federation.rounds(3)]

    assert results(library_folders(tmp_path), work) == [([0, 3], [3, 6])] * 3


def test_resuming_by_a_name_that_the_average_lacked_does_not_lose_the_model(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.average(weights(index))
            with pytest.raises(mpcfed.InputError, match="call 0 had that form and no name"):
                federation.resume(model=weights(0))
            return federation.resume(loss=0.0), federation.resume(like=weights(0))[1][1]["bias"]

    assert results(library_folders(tmp_path), work) == [((1, {}), 1)] * 3


def test_calls_of_other_names_are_never_added_up(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.sum(1, name="deaths" if index else "births")

    sites, _ = in_threads(library_folders(tmp_path), work)
    assert all(isinstance(site.exception(), mpcfed.RunError) for site in sites)
    assert any("sum named 'births'" in str(site.exception()) for site in sites)


def test_two_threads_get_their_own_result_or_an_error(tmp_path):
    has_tried = threading.Event()

    def work(index, folder):
        with mpcfed.connect(folder) as federation, ThreadPoolExecutor(2) as pool:
            for call in [pool.submit(federation.average, x) for x in (1.0, 101.0)]:
                assert "needs a `name`" in str(call.exception())
            if index:
                has_tried.wait()
            one = pool.submit(federation.average, 1.0, name="one")
            if not index:
                try:
                    wait_until(federation._lock.locked)
                    with pytest.raises(mpcfed.InputError, match="another thread is in a call"):
                        federation.average(101.0)
                finally:
                    has_tried.set()
            return one.result(), federation.average(101.0)

    assert results(library_folders(tmp_path), work) == [pytest.approx((1, 101), abs=1e-6)] * 3


def miscounted(tmp_path, sites, kind, calls, deadlines=PATIENT):
    """Return how each site ends, and then how the coordinator does."""

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            for _ in range(calls if index == 0 else 2):
                getattr(federation, kind)(1)

    sites, hub = in_threads(library_folders(tmp_path, sites, deadlines=deadlines), work)
    return [party.exception() for party in [*sites, hub]]


@pytest.mark.parametrize("sites", [3, 4])
def test_a_call_too_many_is_an_error_at_once_and_only_there(tmp_path, sites):
    odd, *others = miscounted(tmp_path, sites, "average", 3)
    assert isinstance(odd, mpcfed.OutOfStepError)
    assert "one call more than was made at s" in str(odd)
    assert others == [None] * sites


@pytest.mark.parametrize(("sites", "kind"), [(3, "average"), (4, "sum"), (4, "average")])
def test_a_call_too_few_is_an_error_at_once_and_stops_those_who_need_it(tmp_path, sites, kind):
    can_spare = (sites, kind) == (4, "average")  # the others then linger for the one that has left
    deadlines = PATIENT | {"silence": 2, "linger": 1} if can_spare else PATIENT
    odd, *others = miscounted(tmp_path, sites, kind, 1, deadlines)
    assert isinstance(odd, mpcfed.OutOfStepError | mpcfed.RunError)
    if can_spare:
        assert "there is a further call at s" in str(odd)
        assert others == [None] * sites
    else:
        assert all(isinstance(error, mpcfed.RunError) for error in others)
        assert any("the program at s0 has ended before it" in str(error) for error in others)


def test_tied_weights_are_sent_once_and_come_back_under_every_name(tmp_path, wire):  # noqa: F811
    def work(index, folder):
        model = torch.nn.Sequential(torch.nn.Embedding(50, 4), torch.nn.Linear(4, 50, bias=False))
        model[1].weight = torch.nn.init.constant_(model[0].weight, index)
        with mpcfed.connect(folder) as federation:
            results = [federation.average(model.state_dict()), federation.resume()[1]]
            best = model[0].weight.detach()  # at one site, the same tensor by chance
            federation.average({"now": best, "best": best.clone() if index else best})
        return [{name: each.mean().item() for name, each in r.items()} for r in results]

    expected = pytest.approx({"0.weight": 1, "1.weight": 1}, abs=1e-6)
    assert results(library_folders(tmp_path), work) == [[expected] * 2] * 3
    assert {(m.round, m.size) for m in wire if isinstance(m, Task)} == {(0, 200), (1, 400)}


def test_a_value_and_a_result_are_freed_without_the_garbage_collector(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            value = [np.ones(5000)]
            arrays = [weakref.ref(each) for each in (*value, *federation.average(value))]
            del value
            federation.sum(1)
            return [array() for array in arrays]

    gc.disable()
    try:
        assert results(library_folders(tmp_path), work) == [[None, None]] * 3
    finally:
        gc.enable()


def test_a_long_call_frees_the_last_ones_shares_once_every_site_has_made_it(tmp_path, monkeypatch):
    deal, kept = Site.deal, {}

    def note_rounds(site, number, elements):
        kept[number, site.index] = sorted(site._rounds)
        deal(site, number, elements)

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            return [federation.average(np.full(size, index))[0] for size in (1, 1, 100)]

    monkeypatch.setattr(Site, "deal", note_rounds)
    monkeypatch.setattr("mpcfed.protocol.site._LONG_TASK", 100)
    assert results(library_folders(tmp_path), work) == [[1, 1, 1]] * 3
    assert [(kept[1, site], kept[2, site]) for site in range(3)] == [([0, 1], [2])] * 3


@pytest.mark.slow
def test_a_slow_site_resumes_inside_the_loop_and_skips_ahead(tmp_path):
    def work(index, folder):
        done = {}
        with mpcfed.connect(folder) as federation:
            for number in federation.rounds(4):
                if (index, number) == (3, 0):
                    wait_until(lambda: federation._peer.state.step >= 2)
                try:
                    done[number] = federation.average(number, name="n")
                except mpcfed.OutOfStepError:
                    federation.resume()
        return done

    deadlines = QUICK | {"silence": 2, "slow": 0.5}
    *quick, slow = results(library_folders(tmp_path, 4, deadlines=deadlines), work)
    assert quick == [{0: 0, 1: 1, 2: 2, 3: 3}] * 3
    assert {(3, 3)} <= slow.items() <= {(1, 1), (2, 2), (3, 3)}
