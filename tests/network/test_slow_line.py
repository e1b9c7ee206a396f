"""A slow line slows a round and never stops it. Real sockets, with size and deadlines scaled down.

One share takes longer to cross the line than `silence`, and a result longer than `linger`.
"""

import threading
from contextlib import suppress

import numpy as np
import pytest

import mpcfed
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.site import Site
from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import in_threads
from tests.network.slow_line import SlowLine

RATE = 40_000  # bytes a second
DEADLINES = {"silence": 3, "linger": 1, "give_up": 90}


def update(site, size):
    return np.linspace(site, site + 1, size, dtype=np.float32)


def average_everywhere(folders, size, before_each=(lambda: None,)):
    def work(site, folder):
        with mpcfed.connect(folder) as federation:
            for prepare in before_each:
                prepare()
                result = federation.average(update(site, size))
            return result

    sites, hub = in_threads(folders, work)
    hub.result()
    for site in sites:
        np.testing.assert_allclose(site.result(), update((len(sites) - 1) / 2, size), atol=1e-5)


def count_received(folders, kind):
    audit = audit_journals(folders)
    assert not audit.findings
    return sum(row["messages"] for row in audit.parties[0]["received"] if row["kind"] == kind)


@pytest.mark.parametrize("relayed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_round_ends_and_nothing_is_sent_twice(tmp_path, relayed):
    size = 70_000
    with SlowLine(RATE, RATE) as line:
        average_everywhere(line.federation(tmp_path, 3, DEADLINES, relayed=relayed), size)
    needed = 6 * size  # a share of 2 bytes a value, and to each site a piece and a slice
    assert needed < line.up.carried < 1.5 * needed
    assert needed < line.down.carried < 1.5 * needed


@pytest.mark.slow
def test_a_broken_connection_does_not_start_the_transfer_again(tmp_path):
    size = 70_000
    with SlowLine(RATE, None) as line:
        carry = line.up.carry_bytes

        def break_once_near_the_end_of_the_share(count):
            if line.up.carried < 120_000 <= line.up.carried + count:
                line.break_connections()
            carry(count)

        line.up.carry_bytes = break_once_near_the_end_of_the_share
        average_everywhere(
            folders := line.federation(tmp_path, 3, DEADLINES | {"silence": 8}), size
        )
    assert count_received(folders, "Hello") == 2
    assert line.up.carried < 6 * size + 120_000


@pytest.mark.slow
@pytest.mark.parametrize("relayed", [False, True])
def test_a_line_that_becomes_slow_in_mid_run(tmp_path, relayed):
    with SlowLine(None, None) as line:

        def slow_down():
            line.up.rate = line.down.rate = RATE

        folders = line.federation(tmp_path, 3, DEADLINES, relayed=relayed)
        average_everywhere(folders, 70_000, [lambda: None, lambda: None, slow_down])


@pytest.mark.slow
def test_a_line_that_is_slow_only_towards_the_site(tmp_path):
    with SlowLine(None, RATE) as line:
        average_everywhere(folders := line.federation(tmp_path, 4, DEADLINES), 100_000)
    assert count_received(folders, "Snapshot") == 0


@pytest.mark.slow
@pytest.mark.parametrize("relayed", [False, True])
def test_a_site_that_missed_the_end_fetches_the_result_once(tmp_path, relayed):
    size, has_ended = 100_000, threading.Event()

    def work(site, folder):
        if site == 0:
            with suppress(KeyboardInterrupt), mpcfed.connect(folder):
                raise KeyboardInterrupt
            assert has_ended.wait(60)
        with mpcfed.connect(folder) as federation:
            result = federation.average(update(site, size))
            has_ended.set()
            return result

    with SlowLine(RATE, RATE) as line:
        folders = line.federation(tmp_path, 4, DEADLINES, relayed=relayed)
        sites, hub = in_threads(folders, work)
    hub.result()
    for site in sites:
        np.testing.assert_allclose(site.result(), update(2, size), atol=1e-5)
    assert line.down.carried < 2 * 4 * size
    assert count_received(folders, "Snapshot") == 1


def test_a_finished_site_starts_to_linger_only_when_its_transfers_have_ended():
    site = Site(Parameters.choose(["a", "b", "c"]), 0, {}, 1)
    linger = site.parameters.deadlines.linger
    site.close()
    for now, transferring, is_finished in [
        (0, {1}, False),
        (10 * linger, {1}, False),
        (11 * linger - 1, set(), False),
        (11 * linger, set(), True),
    ]:
        site.transferring = frozenset(transferring)
        site.advance(now)
        assert site.finished == is_finished


def test_a_transfer_that_never_ends_keeps_a_finished_site_only_so_long():
    site = Site(Parameters.choose(["a", "b", "c"]), 0, {}, 1)
    deadlines = site.parameters.deadlines
    site.close()
    site.transferring = frozenset({1})
    for now in 0, deadlines.slow, deadlines.slow + deadlines.linger:
        assert not site.finished
        site.advance(now)
    assert site.finished
