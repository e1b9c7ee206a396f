"""Real processes, killed with SIGKILL after a chosen message."""

import random
import signal
import sys
from pathlib import Path

import pytest

from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import QUICK, library_folders, mpcfed, wait_until

SCRIPT = Path(__file__).with_name("crashing_party.py")
CALLS = 3
PROGRAM_KILLS = [("shamir", (2, n)) for n in (14, 58, 60, 64)]
PROGRAM_KILLS += [("shamir", (5, 7)), ("additive", (2, 30)), ("additive", (2, 60))]


def start(launch, folders, victims, use="average"):
    parties = []
    for index, folder in enumerate(folders):
        command = [sys.executable, SCRIPT, folder, use, CALLS]
        parties.append(launch(folder, [*command, victims.get(index, 0)]))
        parties[-1].command = list(map(str, command))
    return parties


def require_one_result(parties):
    *sites, hub = parties
    for site in sites:
        site.result()
    results = [[e["result"] for e in site.events if "result" in e][-1] for site in sites]
    assert len(set(results)) == 1
    assert hub.result() == {"finished": True}
    for site in sites:
        acts = {(tuple(e["act"]), e["digest"]) for e in site.events if "act" in e}
        assert len(acts) == len({act for act, _ in acts}) > 0  # none was done in two ways
    require_no_alarm(hub.folder.parent)


def require_no_alarm(root):
    audit = audit_journals(list(root.rglob("journal.jsonl")))
    assert (audit.findings, audit.absent) == ([], [])


def steps(quick, *slow):
    return [quick, *(pytest.param(step, marks=pytest.mark.slow) for step in slow)]


# A site sends 4 calls, 4 shares, a report, 4 votes, 4 pieces and 4 slices in a round.
@pytest.mark.parametrize("message", steps(5, 2, 8, 9, 10, 15, 18, 21, 26, 60))
def test_the_rest_finish_when_one_of_five_is_killed_for_good(tmp_path, launch, message):
    folders = library_folders(tmp_path, 5, deadlines=QUICK | {"linger": 2})
    parties = start(launch, folders, {1: message})
    assert parties.pop(1).popen.wait(60) == -signal.SIGKILL
    require_one_result(parties)


@pytest.mark.parametrize("protocol", ["shamir", "additive"])
@pytest.mark.parametrize(
    "victim", steps((2, 11), *((2, n) for n in (3, 6, 9, 16, 19, 62, 65)), (5, 2), (5, 10), (5, 15))
)
def test_a_run_finishes_after_any_party_is_killed_and_restarted(tmp_path, launch, protocol, victim):
    parties = start(launch, library_folders(tmp_path, 5, protocol=protocol), dict([victim]))
    assert parties[victim[0]].popen.wait(60) == -signal.SIGKILL
    parties[victim[0]].start()
    require_one_result(parties)


# With a program, a site's report is its 9th message, and its flights begin at the 14th.
@pytest.mark.parametrize(
    ("protocol", "victim"),
    [
        ("shamir", (2, 24)),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in PROGRAM_KILLS),
    ],
)
def test_no_two_attempts_open_after_a_kill_in_mid_program(tmp_path, launch, protocol, victim):
    folders = library_folders(tmp_path, 5, protocol=protocol)
    parties = start(launch, folders, dict([victim]), "compute")
    assert parties[victim[0]].popen.wait(90) == -signal.SIGKILL
    parties[victim[0]].start()
    require_one_result(parties)
    acts = [event["act"] for site in parties[:5] for event in site.events if "act" in event]
    computed, opened = ({act[1] for act in acts if act[0] == kind} for kind in ("Flight", "Piece"))
    assert len(opened) == CALLS
    assert computed > opened or victim != (2, 24)


# A checked round has 20 messages of a site, and a call's second round is the average. So site 2
# dies among its check shares or its pieces, and the others must wait for it.
@pytest.mark.slow
@pytest.mark.parametrize("message", [32, 39])
def test_a_checked_run_finishes_after_a_kill_and_names_the_outlier(tmp_path, launch, message):
    folders = library_folders(tmp_path, 4, liars=1, dropouts=0, deadlines=QUICK | {"give_up": 600})
    parties = start(launch, folders, {2: message}, "checked")
    assert parties[2].popen.wait(90) == -signal.SIGKILL
    parties[2].start()
    require_one_result(parties)
    acts = [event["act"] for site in parties[:4] for event in site.events if "act" in event]
    assert len({act[1] for act in acts if act[0] == "Piece"}) == 2 * CALLS  # none was opened twice
    assert all(party["left_out"].keys() == {"s3"} for party in audit_journals(folders).parties[:4])


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["shamir", "additive"])
def test_real_peers_killed_singly_and_all_at_once_agree_on_the_model(
    tmp_path, launch, patients, protocol
):
    options = "--label", "ill", "--sites", 5, "--rounds", 400, "--protocol", protocol, "--prepare"
    mpcfed("simulate", patients, *options, "--score-every", 40, "--out", tmp_path)
    parties = [
        launch(folder) for folder in (*sorted(tmp_path.glob("sites/*")), tmp_path / "coordinator")
    ]
    draw = random.Random(1)
    for number, victims in (
        (20, [draw.choice(parties[:5])]),
        (90, parties[5:]),
        (160, parties),
        (230, parties[:2]),
    ):
        wait_until(lambda number=number: all(site.reached(number) for site in parties[:5]))
        for victim in victims:
            victim.stop()
        for victim in victims:
            victim.start()
    summaries = [site.result() for site in parties[:5]]
    assert len({summary["model_digest"] for summary in summaries}) == 1
    assert summaries[0]["rounds"] == 400
    assert parties[5].result() == {"finished": True}
    require_no_alarm(tmp_path)
