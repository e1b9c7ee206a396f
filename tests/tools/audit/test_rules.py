"""Parties that break a rule of the protocol, and whose journals say so truthfully."""

from dataclasses import replace

import pytest

from mpcfed import Field
from mpcfed.protocol.machine import Effects, StoredMessage
from mpcfed.protocol.messages import Deal, Piece, Proposal, Task, Vote, to_bitmap
from mpcfed.protocol.state import State
from mpcfed.tools.audit.findings import AuditRule
from tests.helpers import edit, library_folders
from tests.tools.audit.journalled import Script, findings, forge, read_lines

SITES, HUB, QUORUM = range(5), 5, 4
RUN = b"r" * 32
BINDING, ALL = (RUN, 0, b"s" * 32), to_bitmap(SITES)
DEAL = Deal(*BINDING, b"task", b"tag", True, bytes(32))
PROPOSAL = Proposal(RUN, 0, ALL, ALL, False)
VOTE = Vote(*BINDING, ALL, ALL, False, b"dealings")
OTHER_VOTE = replace(VOTE, members=to_bitmap(range(4)))
PIECE = Piece(*BINDING, 1, bytes(8))


class Round(Script):
    def deal(self, dealers=SITES):
        for site in dealers:
            self.send(site, SITES, DEAL)

    def vote(self, voters=SITES):
        self.deal()
        self.send(HUB, SITES, PROPOSAL)
        for site in voters:
            self.send(site, SITES, VOTE)

    def commit(self, site, number):
        self.journals[site].write(Effects(state=State(RUN, number + 1)))

    def found(self):
        return findings(self.close())


@pytest.fixture
def parties(tmp_path):
    return Round(library_folders(tmp_path, len(SITES)))


def test_a_bare_quorum_and_repeated_messages_break_no_rule(parties):
    for _ in range(2):
        parties.vote(range(QUORUM))
        parties.send(0, [1], PIECE)
        parties.commit(0, 0)
    assert not parties.found()


@pytest.mark.parametrize(
    ("sender", "second", "rule"),
    [
        (0, replace(DEAL, tag=b"another"), AuditRule.TWO_DEALINGS),
        (0, OTHER_VOTE, AuditRule.TWO_VOTES),
        (0, replace(VOTE, dealings=b"others"), AuditRule.TWO_VOTES),
        (HUB, replace(PROPOSAL, members=OTHER_VOTE.members), AuditRule.TWO_PROPOSALS),
    ],
)
def test_a_second_act_shows_at_the_sender_and_at_the_recipient(parties, sender, second, rule):
    parties.vote()
    parties.send(sender, [1], second)
    expected = {(rule, "coordinator" if sender == HUB else "s0")}
    assert parties.found() == expected
    assert findings([parties.paths[sender]]) == findings([parties.paths[1]]) == expected


def test_two_sites_show_that_the_coordinator_told_them_different_things(parties):
    parties.send(HUB, [0], PROPOSAL)
    parties.send(HUB, [1], replace(PROPOSAL, members=OTHER_VOTE.members))
    paths = parties.close()
    assert findings(paths[:1]) == findings(paths[1:2]) == set()
    assert findings(paths[:2]) == {(AuditRule.TWO_PROPOSALS, "coordinator")}


def test_two_opened_sums_show_in_the_journals_of_two_honest_sites(parties):
    parties.deal()
    for site, vote in (0, VOTE), (1, OTHER_VOTE):
        parties.send(HUB, [site], replace(PROPOSAL, members=vote.members))
        for voter in site, 2, 3, 4:
            parties.send(voter, [site] if voter != site else [2], vote)
        parties.send(site, [2], PIECE)
    assert AuditRule.TWO_SUMS in {rule for rule, _ in findings(parties.close()[:2])}


@pytest.mark.parametrize(("members", "openers", "least"), [(2, 5, 0), (5, 3, 0), (4, 5, 5)])
def test_too_few_members_or_openers(parties, members, openers, least):
    task = Task(*BINDING, "sum", 1, Field.NARROW, ALL, least, False, b"")
    for site in 0, 1:
        parties.journals[site].write(Effects(records=[StoredMessage(0, site, site, task)]))
    sets = {"members": to_bitmap(range(members)), "openers": to_bitmap(range(openers))}
    parties.send(HUB, SITES, replace(PROPOSAL, **sets))
    assert parties.found() == {(AuditRule.UNDERSIZED, "coordinator")}


def test_one_sites_word_on_the_least_members_does_not_convict_the_coordinator(parties):
    task = Task(*BINDING, "sum", 1, Field.NARROW, ALL, 5, False, b"")
    parties.journals[0].write(Effects(records=[StoredMessage(0, 0, 0, task)]))
    parties.send(HUB, SITES, replace(PROPOSAL, members=OTHER_VOTE.members))
    assert parties.found() == {(AuditRule.UNDERSIZED, ("coordinator", "s0"))}


@pytest.mark.parametrize(("dealers", "proposer"), [(SITES, None), (SITES, 2), (range(4), HUB)])
def test_a_vote_with_no_proposal_or_without_a_share(parties, dealers, proposer):
    parties.deal(dealers)
    if proposer:
        parties.send(proposer, SITES, PROPOSAL)
    parties.send(0, SITES, VOTE)
    assert parties.found() == {(AuditRule.BASELESS_VOTE, "s0")}


def test_opening_or_going_on_one_vote_short(parties):
    parties.vote(range(QUORUM - 1))
    parties.send(0, [1], PIECE)
    parties.commit(2, 0)
    assert parties.found() == {(AuditRule.NO_QUORUM, "s0"), (AuditRule.NO_QUORUM, "s2")}


def test_a_piece_of_a_round_that_was_left(parties):
    parties.vote()
    parties.commit(0, 2)
    parties.send(0, [1], PIECE)
    assert (AuditRule.STALE, "s0") in parties.found()


@pytest.mark.parametrize(
    ("sender", "recipient", "culprit"), [(0, HUB, "s0"), (HUB, 0, "coordinator")]
)
def test_a_share_to_or_from_the_coordinator_shows_at_either_end(
    parties, sender, recipient, culprit
):
    parties.send(sender, [recipient], DEAL)
    paths = parties.close()
    assert findings(paths[:1]) == findings(paths[HUB:]) == {(AuditRule.COORDINATOR, culprit)}


@pytest.mark.parametrize("odd", [0, 4])
def test_other_thresholds_in_one_run(tmp_path, odd):
    paths = library_folders(tmp_path, len(SITES))
    edit(paths[odd] / "federation.toml", "colluders = 1", "colluders = 2")
    parties = Round(paths)
    parties.deal()
    assert parties.found() == findings(paths[::-1]) == {(AuditRule.OTHER_TERMS, f"s{odd}")}
    pair = tuple(sorted(("s2", f"s{odd}")))
    assert findings([paths[2], paths[odd]]) == {(AuditRule.OTHER_TERMS, pair)}


@pytest.mark.parametrize("hide", [lambda lines: lines[:1], lambda lines: lines[:-2]])
def test_a_site_cannot_hide_a_second_vote_by_changing_its_journal(parties, hide):
    parties.vote()
    parties.send(0, [1, 2], OTHER_VOTE)
    paths = parties.close()
    forge(paths[0], hide(read_lines(paths[0])))
    assert findings(paths) == {(AuditRule.TRUNCATED, "s0"), (AuditRule.TWO_VOTES, "s0")}


def test_misconduct_shows_beside_a_journal_that_another_party_has_lost(parties):
    parties.vote()
    parties.send(0, [1], OTHER_VOTE)
    paths = parties.close()
    (paths[1] / "journal.jsonl").unlink()
    assert findings(paths) == {(AuditRule.TWO_VOTES, "s0"), (AuditRule.MISSING, "s1")}
