"""No fault that the protocol survives gives a false alarm."""

import random

import numpy as np
import pytest

import mpcfed
from mpcfed.federation.folder import Folder
from mpcfed.runtime.node import try_links
from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import QUICK, edit, in_threads, library_folders
from tests.tools.audit.journalled import (
    JournalledProgramWorld,
    JournalledWorld,
    findings,
    read_lines,
)


def run_schedule(root, seed, kind):
    draw = random.Random(seed)
    sites, protocol = draw.choice([3, 4, 5, 7]), draw.choice(["shamir", "shamir", "additive"])
    delay, layout = draw.choice([0.05, 0.5, 2]), draw.choice([b"", b"\x90"])
    steps = 4 if kind is JournalledWorld else 2
    world = kind(root, sites, protocol, seed=seed, steps=steps, delay=delay, layout=layout)
    world.tears, pauses = seed % 3 > 0, [0, 0.5, 5, 60]
    for _ in range(draw.randrange(4)):
        pair = draw.sample(world.parties, 2)
        world.later(draw.random() * delay * 35, world.partition, *pair, draw.choice(pauses))
        victim = draw.choice(world.parties)
        world.later(draw.random() * delay * 35, world.crash, victim, draw.choice(pauses))
    for party in draw.sample(world.parties, 3):
        world.crash_at[party] = draw.randrange(1, 16 * sites), draw.choice(pauses)
    assert world.finished_everywhere()
    folders = world.close()
    audit = audit_journals(folders)
    assert (audit.findings, audit.absent) == ([], [])
    lines = [line for folder in folders for line in read_lines(folder)]
    receipts = [line["parties"] for line in lines if line["event"] == "received"]
    assert audit.matched == sum(map(len, receipts)) > 0
    assert not findings(draw.sample(folders, draw.choice([1, 2])))


@pytest.mark.parametrize("kind", [JournalledWorld, JournalledProgramWorld])
@pytest.mark.parametrize("seed", [*range(12), 60])  # in that, a vote leaves with two flights
def test_partitions_crashes_and_torn_lines(tmp_path, seed, kind):
    run_schedule(tmp_path, seed, kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [JournalledWorld, JournalledProgramWorld])
def test_a_hundred_more_schedules(tmp_path, kind):
    for seed in range(12, 112):
        run_schedule(tmp_path / str(seed), seed, kind)


def test_a_site_that_is_away_for_many_rounds_and_catches_up(tmp_path):
    world = JournalledWorld(tmp_path, 5, steps=20)
    world.run(lambda: world.opened)
    world.crash(0, 6)
    assert world.finished_everywhere()
    audit = audit_journals(world.close())
    assert not audit.findings
    assert "Snapshot" in {row["kind"] for row in audit.parties[0]["received"]}
    assert audit.parties[1]["smallest_sum"] == 4


def test_sitting_out_going_wide_and_a_later_check_of_the_links_on_real_sockets(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder) as federation:
            federation.average(np.nan if index == 3 else 1.0)
            # A short value would be in the wide field from the start.
            return federation.average(np.full(5000, 100.0 * index))[0]

    folders = library_folders(tmp_path, 4, deadlines=QUICK | {"silence": 30})
    sites, hub = in_threads(folders, work)
    assert [party.result() for party in (*sites, hub)] == [150] * 4 + [None]
    assert any(line["wide"] for line in read_lines(folders[0]) if line["event"] == "committed")
    edit(folders[0] / "federation.toml", '"s1"', '"s9"')  # every site gets another number
    try_links(Folder.load(folders[0]), 0)
    audit = audit_journals(folders)
    assert not audit.findings
    assert [party["starts"] for party in audit.parties] == [2, 1, 1, 1, 1]
    assert "SitOut" in {row["kind"] for row in audit.parties[3]["sent"]}
