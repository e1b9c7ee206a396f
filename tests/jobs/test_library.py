"""`mpcfed.connect`, with a thread for each site and real sockets between them."""

import errno
import logging
import sqlite3
import threading
import time
from functools import partial

import numpy as np
import pytest
import torch

import mpcfed
from mpcfed.jobs.step import Step
from mpcfed.network.links import Links
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.messages import Deal, Proposal, SitOut, Task, decode, encode
from mpcfed.runtime.journal import unstamped
from mpcfed.runtime.status import read_status
from tests.helpers import edit, in_threads, library_folders
from tests.runtime.forensics import decrypted

unrecorded_send = Links.send


@pytest.fixture
def wire(monkeypatch):
    """Every message that any party sends."""
    messages = []

    def record(links, party, head, body, relayed=False):
        if not relayed:
            messages.append(decode(unstamped(head), bytes(body)))
        return unrecorded_send(links, party, head, body, relayed=relayed)

    monkeypatch.setattr(Links, "send", record)
    return messages


def results(folders, work):
    sites, hub = in_threads(folders, work)
    found = [site.result() for site in sites]
    hub.result()
    return found


@pytest.mark.parametrize("protocol", ["shamir", "additive"])
def test_averages_and_sums_of_tensors_and_arrays(tmp_path, protocol):
    def work(index, folder):
        with mpcfed.connect(folder, weight=[1, 1, 2][index]) as federation:
            state = {"w": torch.full((300, 1000), float(index)), "steps": torch.tensor(4 * index)}
            small = federation.average(state)
            small["w"] += 1  # the caller's own copy
            large = federation.average(100.0 if index == 0 else 0.0)  # moves to the wide field
            return small, large, federation.sum(np.array([2**60, index])), federation.next_call

    for small, large, total, calls in results(library_folders(tmp_path, protocol=protocol), work):
        assert torch.equal(small["w"], torch.full((300, 1000), 2.25))
        assert (small["steps"].item(), large, total.tolist(), calls) == (5, 25, [3 * 2**60, 3], 3)


def test_a_labelled_table_is_refused_before_anything_is_sent_about_it(tmp_path, wire):
    pandas = pytest.importorskip("pandas")

    def work(index, folder):
        counts = pandas.Series(list("abbccc"[index:] + "ab")).value_counts()
        with mpcfed.connect(folder) as federation:
            for call in federation.sum, federation.average, partial(federation.compute, np.max):
                with pytest.raises(mpcfed.InputError, match="cannot compare its labels"):
                    call(counts)
            return federation.sum(counts.reindex(list("abc")).to_numpy()).tolist()

    assert results(library_folders(tmp_path), work) == [[4, 8, 9]] * 3
    assert {message.round for message in wire if isinstance(message, Task)} == {0}


def test_a_site_with_nan_sits_out_and_only_it_learns_which_tensor(tmp_path, caplog, wire):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            return federation.average({"good": 1.0, "bad": np.nan if index == 3 else float(index)})

    assert results(library_folders(tmp_path, 4), work) == [pytest.approx({"good": 1, "bad": 1})] * 4
    assert caplog.text.count("'bad': a value is NaN or infinite") == 1
    assert {message.wide for message in wire if isinstance(message, SitOut)} == {False}


def test_with_no_dropouts_allowed_nan_stops_the_run_everywhere_and_names_the_site(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.average(np.inf if index == 1 else 1.0)

    sites, hub = in_threads(library_folders(tmp_path), work)
    assert all(isinstance(party.exception(), mpcfed.RunError) for party in [*sites, hub])
    assert any("s1 sat out" in str(site.exception()) for site in sites)


@pytest.mark.parametrize(
    ("large", "small"),
    [
        (np.array([[100, 1]] * 3, np.int8), np.array([1, 2], np.int32)),
        # Their sum fits the float32 that carries it, and overflows only on the way back.
        (
            torch.tensor([[255 * 2.0**120, 1], [2.0**119, 1], [0, 1]]).bfloat16(),
            torch.arange(1.0, 3),
        ),
    ],
)
def test_the_call_after_an_overflow_gets_its_own_result(tmp_path, large, small):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            with pytest.raises(mpcfed.RangeError, match="'n': the result overflows"):
                federation.sum({"n": large[index]})
            return federation.sum({"n": small})["n"].tolist(), federation.next_call

    assert results(library_folders(tmp_path), work) == [([3, 6], 2)] * 3


def test_a_call_that_was_interrupted_is_never_answered_from_what_it_left(tmp_path, monkeypatch):
    settle, interrupted = Step.settle, threading.local()

    def interrupt_once(step, outcome):
        arrays = settle(step, outcome)
        if vars(interrupted).pop("due", False):
            raise KeyboardInterrupt
        return arrays

    def fail(folder):
        with mpcfed.connect(folder) as federation:
            interrupted.due = True
            with pytest.raises(KeyboardInterrupt):
                federation.average(np.ones(2, np.float32))
            with pytest.raises(mpcfed.InputError, match="not the call that was left unfinished"):
                federation.average(np.ones((2, 1), np.float32))
            federation.average(np.ones(2, np.float32))

    def work(index, folder):
        if index == 0:
            with pytest.raises(mpcfed.LocalError, match="interrupted as it ended"):
                fail(folder)
        with mpcfed.connect(folder) as federation:
            return federation.average(np.ones(2, np.float32)).tolist()

    monkeypatch.setattr(Step, "settle", interrupt_once)
    assert results(library_folders(tmp_path), work) == [[1, 1]] * 3


def test_another_shape_is_named_before_any_share_is_sent(tmp_path, wire):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.average({"w": np.zeros((3, 2) if index else (2, 3))})

    sites, _ = in_threads(library_folders(tmp_path), work)
    assert all(isinstance(site.exception(), mpcfed.RunError) for site in sites)
    # Whichever site notices first names it. The others may hear only that it has failed.
    shapes = "'float64[2, 3]'", "'float64[3, 2]'"
    told = [f"'w' is {there} there, {here} here" for there, here in (shapes, shapes[::-1])]
    assert any(text in str(site.exception()) for site in sites for text in told)
    assert not any(isinstance(message, Deal) for message in wire)


def test_training_for_three_times_the_silence_deadline_keeps_a_site_in(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    folders, seen = library_folders(tmp_path, 4, deadlines={"silence": 1.5}), []

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            if index == 3:
                time.sleep(5)
                seen.append(read_status(folders[0]))
            return federation.average(float(index))

    assert results(folders, work) == [1.5] * 4
    assert "is away" not in caplog.text
    assert seen[0]["waiting_for"] == "shares from s3 (direct)"
    assert "waiting for shares from s3" in caplog.text


def test_a_rerun_must_resume_and_is_then_given_the_last_result(tmp_path):
    folders = library_folders(tmp_path)

    def first(index, folder):
        with mpcfed.connect(folder) as federation:
            assert federation.resume() == (0, None)
            return [federation.sum({"n": torch.tensor(call)})["n"] for call in range(2)]

    def second(index, folder):
        with mpcfed.connect(folder) as federation:
            with pytest.raises(mpcfed.OutOfStepError, match="call 0, but the run is at call 2"):
                federation.sum(1)
            return federation.resume(like={"n": torch.tensor(0)}), federation.sum(1)

    assert results(folders, first) == [[0, 3]] * 3
    assert results(folders, second) == [((2, {"n": 3}), 3)] * 3


def test_replayed_malformed_and_oversized_messages_are_logged_and_the_run_goes_on(
    tmp_path, wire, caplog
):
    def earlier(index, folder):
        with mpcfed.connect(folder) as federation:
            return federation.sum(5)

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            driver = federation._peer.driver
            for bad in [encode(old_share), (b"\xc1", b""), (bytes(5000), b"")] * (index == 0):
                driver.call(lambda bad=bad: unrecorded_send(driver.links, 1, *bad))
            return federation.sum(1)

    assert results(library_folders(tmp_path / "earlier"), earlier) == [15] * 3
    old_share = next(message for message in wire if isinstance(message, Deal))
    assert results(library_folders(tmp_path / "later"), work) == [3] * 3
    for cause in (
        "Deal belongs to another run",
        "message is not valid msgpack",
        "message is too large",
    ):
        assert f"refused a message from s0: the {cause}" in caplog.text


def test_the_rounds_themselves_earn_each_party_room_for_its_messages(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("mpcfed.network.links.SPARE_MESSAGES", 0)

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            return [federation.sum(call) for call in range(50)]

    assert results(library_folders(tmp_path), work) == [list(range(0, 150, 3))] * 3
    assert "ignoring" not in caplog.text


@pytest.mark.parametrize("wide", [False, True])
def test_a_coordinator_cannot_have_rounds_skipped_without_end(tmp_path, monkeypatch, wide):
    def skip(coordinator, reports, late):
        report = next(iter(reports.values()))
        return Proposal(report.run, report.round, b"", b"", wide)

    monkeypatch.setattr(Coordinator, "_choose", skip)
    monkeypatch.setattr("mpcfed.jobs.peer.MAX_SKIPS", 5)

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.average(1.0)

    sites, _ = in_threads(library_folders(tmp_path), work)
    assert all(isinstance(site.exception(), mpcfed.RunError) for site in sites)
    assert any("5 rounds in a row skipped" in str(site.exception()) for site in sites)


def test_a_second_process_on_a_folder_is_refused(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            with (
                pytest.raises(mpcfed.LocalError, match="in use by another"),
                mpcfed.connect(folder),
            ):
                pass
            return federation.sum(1)

    assert results(library_folders(tmp_path), work) == [3] * 3


def test_no_share_is_left_on_disk_in_a_page_or_the_log(tmp_path, wire):
    barrier = threading.Barrier(3)

    def on_disk(number):
        shares = {m.body[-32:] for m in wire if isinstance(m, Deal) and m.round == number}
        raw = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        assert not any(share in raw for share in shares)
        stored = b"".join(map(decrypted, tmp_path.glob("sites/*")))
        return sum(share in stored for share in shares)

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            for _ in range(3):
                federation.average(np.ones(500))
            barrier.wait()
            found = [on_disk(number) for number in range(3)]
            barrier.wait()
            return found

    assert results(library_folders(tmp_path), work) == [[0, 0, 6]] * 3
    assert on_disk(2) == 0


def test_a_full_disk_is_a_clear_error_and_the_same_call_then_goes_through(tmp_path):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def average_on_a_full_disk(folder, vector):
        with mpcfed.connect(folder) as federation:
            federation._peer.driver._store._files._write_records = no_room
            federation.average(vector)

    def work(index, folder):
        vector = np.full(50_000, float(index))
        if index == 0:
            with pytest.raises(mpcfed.LocalError, match="disk is full"):
                average_on_a_full_disk(folder, vector)
        with mpcfed.connect(folder) as federation:
            return federation.average(vector)

    assert np.allclose(results(library_folders(tmp_path), work), 1, atol=1e-6, rtol=0)


def test_a_store_of_a_later_format_is_left_untouched(tmp_path):
    folder = library_folders(tmp_path)[0]
    sqlite3.connect(folder / "state.sqlite").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(mpcfed.LocalError, match="needs a newer mpcfed"), mpcfed.connect(folder):
        pass


@pytest.mark.parametrize("by_program", [False, True])
def test_an_exact_sum_over_a_changed_roster_needs_consent(tmp_path, by_program):
    *sites, hub = library_folders(tmp_path, 4, dropouts=0)

    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            return federation.compute(abs, 1) if by_program else federation.sum(1)

    assert results([*sites, hub], work) == [4] * 4
    text = (hub / "federation.toml").read_text()
    last_site = text[text.rindex("[[sites]]") :]
    for folder in *sites[:3], hub:
        edit(folder / "federation.toml", last_site, "")
        edit(folder / "federation.toml", "run-1", "run-2")

    def consenting(index, folder):
        with pytest.raises(mpcfed.InputError, match="could show the figures of s3"):
            work(index, folder)
        edit(folder / "site.toml", "format = 1", "exact_sums_with = ['s0', 's1', 's2']")
        return work(index, folder)

    assert results([*sites[:3], hub], consenting) == [3] * 3
