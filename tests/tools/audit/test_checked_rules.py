"""The journals of checked rounds: honest runs raise no alarm, and each rule can be broken."""

import random
from dataclasses import replace

import pytest

from mpcfed import Field, RunError, connect
from mpcfed.cli.audit_text import print_audit
from mpcfed.federation.folder import Folder
from mpcfed.proof.dealer import prove
from mpcfed.protocol import checked_dealing
from mpcfed.protocol.machine import Effects, StoredMessage
from mpcfed.protocol.messages import Check, CheckedTask, CheckProposal, CheckVote, to_bitmap
from mpcfed.tools.audit.findings import AuditRule
from mpcfed.tools.audit.journals import audit_journals
from mpcfed.tools.evidence.checked_world import beyond
from mpcfed.tools.evidence.world import DEADLINES
from tests.helpers import in_threads, library_folders
from tests.protocol.world import CheckedWorld
from tests.tools.audit import test_rules
from tests.tools.audit.journalled import JournalledWorld, read_lines
from tests.tools.audit.test_rules import ALL, BINDING, HUB, PIECE, QUORUM, RUN, SITES

TASK = CheckedTask(*BINDING, "checked", 2, Field.WIDE, ALL, 5, False, b"")
CHECK, LAST = Check(*BINDING, b""), to_bitmap([4])


class JournalledCheckedWorld(JournalledWorld, CheckedWorld):
    provers = {4: beyond}


class Round(test_rules.Round):
    def check(self, holders=SITES):
        self.vote()
        for site in holders:
            self.send(site, SITES, CHECK)

    def vote_again(self, left_out=LAST, witnesses=ALL, voters=SITES):
        self.send(HUB, SITES, CheckProposal(RUN, 0, witnesses, left_out))
        for site in voters:
            self.send(site, SITES, CheckVote(*BINDING, witnesses, left_out))

    def name(self, site, left_out):
        self.journals[site].write(Effects(left_out=[(RUN, 0, frozenset({left_out}))]))


@pytest.fixture
def parties(tmp_path):
    parties = Round(library_folders(tmp_path, len(SITES), liars=1))
    for site in SITES:
        parties.journals[site].write(Effects(records=[StoredMessage(0, site, site, TASK)]))
    return parties


def run(root, seed, crashes, **roles):
    paths = library_folders(root, 5, liars=1, **roles)
    chosen = replace(Folder.load(paths[0]).agreement.parameters, deadlines=DEADLINES)
    world = JournalledCheckedWorld(root, paths=paths, chosen=chosen, seed=seed)
    draw, world.tears = random.Random(seed), seed % 2
    for party in draw.sample(world.parties, crashes):
        world.crash_at[party] = draw.randrange(10, 60), draw.choice([0, 0.5, 5, 60])
    assert world.finished_everywhere()
    return world.close()


@pytest.mark.parametrize("roles", [{}, {"holders": ["s0", "s1", "s2", "s3"]}])
def test_every_journal_names_the_site_that_is_left_out(tmp_path, capsys, roles):
    folders = run(tmp_path, 0, crashes=0, **roles)
    audit = audit_journals(folders)
    assert not audit.findings
    assert [party["left_out"] for party in audit.parties] == [{"s4": 2}] * 5 + [{}]
    assert audit.parties[0]["smallest_sum"] == 4
    assert read_lines(folders[0])[0]["format"] == 3
    print_audit(audit)
    assert "Rounds in which the proof of s4 failed: 2" in capsys.readouterr().out


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 12), marks=pytest.mark.slow)])
def test_crashes_in_checked_rounds_raise_no_false_alarm(tmp_path, seeds):
    for seed in seeds:
        assert audit_journals(run(tmp_path / str(seed), seed, crashes=3)).findings == []


def test_three_sites_on_real_sockets_stop_and_name_the_cheat(tmp_path, monkeypatch, caplog):
    def work(index, folder):
        with connect(folder) as federation:
            federation.average(1.0, bound=2)

    def cheat(claim, dealer, *rest):
        return (beyond if dealer == 2 else prove)(claim, dealer, *rest)

    monkeypatch.setattr(checked_dealing, "prove", cheat)
    folders = library_folders(tmp_path, 3, liars=1)
    sites, _ = in_threads(folders, work)
    for site in sites[:2]:
        with pytest.raises(RunError, match="s2") as stop:
            site.result()
        assert stop.value.suspects == {2}
    assert caplog.text.count("a false proof: s2") >= 2
    audit = audit_journals(folders)
    assert not audit.findings
    assert [party["left_out"] for party in audit.parties[:2]] == [{"s2": 1}] * 2


def test_a_checked_round_with_a_bare_second_quorum_breaks_no_rule(parties):
    parties.check()
    parties.name(0, 4)
    parties.vote_again(voters=range(QUORUM))
    parties.send(0, [1], PIECE)
    parties.commit(0, 0)
    assert not parties.found()


def test_a_check_needs_a_winning_first_vote(parties):
    parties.vote(range(QUORUM - 1))
    parties.send(0, [1], CHECK)
    assert parties.found() == {(AuditRule.NO_QUORUM, "s0")}


def test_a_piece_of_a_checked_sum_needs_a_winning_second_vote(parties):
    parties.check()
    parties.vote_again(voters=range(QUORUM - 1))
    parties.send(0, [1], PIECE)
    assert parties.found() == {(AuditRule.NO_QUORUM, "s0")}


def test_only_a_witness_needs_all_check_shares_to_vote(parties):
    parties.check(range(4))
    parties.vote_again(witnesses=to_bitmap(range(1, 5)), voters=[0, 1])
    assert parties.found() == {(AuditRule.BASELESS_VOTE, "s1")}


def test_a_site_may_not_name_a_dealer_on_no_evidence(parties):
    parties.check(range(4))
    parties.name(0, 3)
    assert parties.found() == {(AuditRule.BASELESS_CHARGE, "s0")}


def test_two_votes_on_who_is_left_out_are_found(parties):
    parties.check()
    parties.vote_again(voters=[0])
    parties.send(0, [1], CheckVote(*BINDING, ALL, b""))
    assert parties.found() == {(AuditRule.TWO_VOTES, "s0")}


def test_a_sum_of_too_few_that_passed_is_found(parties):
    parties.check()
    parties.vote_again(to_bitmap([3, 4]))
    parties.send(0, [1], PIECE)
    assert parties.found() == {(AuditRule.UNDERSIZED, "s0")}
