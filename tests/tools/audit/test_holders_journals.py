"""The audit of journals in a federation that names its holders."""

import random
from dataclasses import replace

import pytest

from mpcfed.protocol.machine import Effects
from mpcfed.protocol.messages import Deal, Leave, Proposal, Reason, ResultVote, Vote, to_bitmap
from mpcfed.protocol.state import State
from mpcfed.simulation.loopback import write_folders
from mpcfed.tools.audit.findings import AuditRule
from mpcfed.tools.evidence.world import parameters_with_holders
from tests.protocol.test_faults import run_with_faults
from tests.tools.audit.journalled import (
    JournalledProgramWorld,
    JournalledWorld,
    Script,
    findings,
    forge,
    read_lines,
)

DEALERS, HOLDERS, HUB = range(5), range(5, 9), 9
BINDING = b"r" * 32, 0, b"s" * 32
SETS = to_bitmap(DEALERS), to_bitmap(HOLDERS)
DEAL = Deal(*BINDING, b"task", b"tag", True, bytes(32))
VOTE = Vote(*BINDING, *SETS, False, b"dealings")
RESULT = ResultVote(*BINDING, *SETS, False, False, b"dealings", b"digest", b"")


@pytest.fixture
def paths(tmp_path):
    sites, regions = {f"s{i}": {} for i in DEALERS}, [f"h{i}" for i in range(4)]
    return list(write_folders(tmp_path, sites, {"holders": regions}, without_data=regions).values())


@pytest.mark.parametrize("seed", range(4))
def test_honest_runs_with_faults_raise_no_alarm(tmp_path, paths, seed):
    kind = JournalledWorld if seed % 2 else JournalledProgramWorld
    chosen = parameters_with_holders(5, 4)
    world = kind(tmp_path, paths=paths, chosen=chosen, seed=seed, size=4, delay=0.5)
    run_with_faults(world, random.Random(seed), delays=45, sends=8)
    assert findings(world.close()) == set()


def decided(paths):
    parties = Script(paths)
    for dealer in DEALERS:
        parties.send(dealer, HOLDERS, DEAL)
    parties.send(HUB, HOLDERS, Proposal(*BINDING[:2], *SETS, False))
    for holder in HOLDERS:
        parties.send(holder, HOLDERS, VOTE)
    return parties


@pytest.mark.parametrize(("votes", "found"), [(3, set()), (2, {"s0", "h0"})])
def test_every_site_needs_a_quorum_of_votes_on_the_result(paths, votes, found):
    parties = decided(paths)
    for holder in HOLDERS[:votes]:
        parties.send(holder, range(HUB), RESULT)
    for site in DEALERS[0], HOLDERS[0]:
        parties.journals[site].write(Effects(state=State(BINDING[0], 1)))
    assert findings(parties.close()) == {(AuditRule.NO_QUORUM, name) for name in found}


def test_a_holder_that_tells_sites_different_results_is_named(paths):
    parties = decided(paths)
    parties.send(5, [0], RESULT)
    parties.send(5, [1], replace(RESULT, digest=b"another"))
    assert findings(parties.close()) == {(AuditRule.TWO_VOTES, "h0")}


def test_a_vote_on_a_result_needs_a_decided_round(paths):
    parties = Script(paths)
    parties.send(5, DEALERS, RESULT)
    assert findings(parties.close()) == {(AuditRule.BASELESS_VOTE, "h0")}


def test_a_share_for_a_site_that_is_no_holder_shows(paths):
    parties = Script(paths)
    parties.send(0, [1], DEAL)
    assert findings(parties.close()) == {(AuditRule.NO_HOLDER, "s0")}


@pytest.mark.parametrize(
    ("witnesses", "is_blamed"),
    [([5], False), ([5, 6], True), ([1, 2], False), ([1, 2, 5], False), ([1, 2, 3, 5], True)],
)
def test_more_holders_than_may_collude_are_enough_witnesses(tmp_path, witnesses, is_blamed):
    sites, regions = {f"s{i}": {} for i in DEALERS}, [f"h{i}" for i in range(4)]
    roles = {"holders": regions, "corrupt_dealers": 2}
    parties = Script(list(write_folders(tmp_path, sites, roles, without_data=regions).values()))
    parties.send(0, witnesses, Leave(int(Reason.PAUSED)))
    paths = parties.close()
    forge(paths[0], read_lines(paths[0])[:1])
    assert (findings(paths) == {(AuditRule.TRUNCATED, "s0")}) == is_blamed
