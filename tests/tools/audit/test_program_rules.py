"""Parties that break a rule of a program's round, and whose journals say so truthfully."""

from dataclasses import replace

import pytest

from mpcfed import Field
from mpcfed.federation.folder import Folder
from mpcfed.protocol.machine import Effects, StoredMessage
from mpcfed.protocol.messages import (
    Flight,
    OutputProposal,
    OutputVote,
    ProgramTask,
    encode,
    to_bitmap,
)
from mpcfed.runtime import chain
from mpcfed.runtime.journal import Journal
from mpcfed.tools.audit.findings import AuditRule
from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import library_folders
from tests.tools.audit import test_rules
from tests.tools.audit.journalled import findings
from tests.tools.audit.test_rules import ALL, BINDING, HUB, PIECE, QUORUM, RUN, SITES, VOTE

TASK = ProgramTask(*BINDING, "program", 1, Field.WIDE, ALL, 5, False, b"", program=b"p", outputs=1)
FLIGHT = Flight(*BINDING, 1, b"")


class Round(test_rules.Round):
    def vote_again(self, openers=ALL, voters=SITES, to=SITES):
        self.send(HUB, SITES, OutputProposal(RUN, 0, openers))
        for site in voters:
            self.send(site, to, OutputVote(*BINDING, openers))


@pytest.fixture
def parties(tmp_path):
    parties = Round(library_folders(tmp_path, len(SITES)))
    for site in SITES:
        parties.journals[site].write(Effects(records=[StoredMessage(0, site, site, TASK)]))
    return parties


def test_a_whole_round_with_bare_quorums_breaks_no_rule(parties):
    parties.vote(range(QUORUM))
    parties.send(0, SITES, FLIGHT)
    parties.vote_again(voters=range(QUORUM))
    parties.send(0, [1], PIECE)
    parties.commit(0, 0)
    assert not parties.found()


@pytest.mark.parametrize("number", [1, 2])
def test_a_flight_needs_a_winning_first_vote(parties, number):
    parties.vote(range(QUORUM - 1))
    parties.send(0, [1], replace(FLIGHT, number=number))
    assert parties.found() == {(AuditRule.NO_QUORUM, "s0")}


def test_later_flights_are_counted_at_both_ends_and_wait_for_no_disk(parties, monkeypatch):
    parties.vote()
    syncs = []
    monkeypatch.setattr(chain, "sync_file", syncs.append)
    for number in range(1, 101):
        parties.send(0, [1, 2], replace(FLIGHT, number=number, body=b"share"))
    assert len(syncs) == 1
    audit = audit_journals(parties.close())
    assert not audit.findings
    size = 100 * len(encode(FLIGHT)[0] + b"share")
    total = {"kind": "Flight", "messages": 100, "bytes": size}
    assert total | {"party": "s2"} in audit.parties[0]["sent"]
    assert total | {"party": "s0"} in audit.parties[2]["received"]


@pytest.mark.parametrize(("sender", "recipient"), [(0, 4), (4, 0)])
def test_a_flight_stays_among_the_holders_who_compute(parties, sender, recipient):
    four = to_bitmap(range(4))
    parties.deal()
    parties.send(HUB, SITES, replace(test_rules.PROPOSAL, openers=four))
    for site in SITES:
        parties.send(site, SITES, replace(VOTE, openers=four))
    parties.send(sender, [recipient], FLIGHT)
    assert parties.found() == {(AuditRule.NO_QUORUM, f"s{sender}")}


@pytest.mark.parametrize(("openers", "voters"), [(ALL, 0), (ALL, QUORUM - 1), (b"", 5)])
def test_a_piece_needs_a_second_vote_that_opens_the_outputs(parties, openers, voters):
    parties.vote()
    parties.vote_again(openers, range(voters))
    parties.send(0, [1], PIECE)
    assert parties.found() == {(AuditRule.NO_QUORUM, "s0")}


def test_a_site_cannot_go_on_from_the_first_vote_alone(parties):
    parties.vote()
    parties.commit(0, 0)
    assert parties.found() == {(AuditRule.NO_QUORUM, "s0")}


def test_a_flight_after_a_restart_is_a_second_attempt(parties):
    parties.vote()
    parties.journals[0]._chain.close()
    parties.journals[0] = Journal(Folder.load(parties.paths[0]), [StoredMessage(0, 0, 0, VOTE)])
    parties.send(0, [1], FLIGHT)
    assert parties.found() == {(AuditRule.TWO_ATTEMPTS, "s0")}


def test_a_second_vote_needs_a_proposal_and_a_first_winner(parties):
    parties.vote_again(voters=[0])
    parties.vote()
    parties.send(1, SITES, OutputVote(*BINDING, b""))
    assert parties.found() == {(AuditRule.BASELESS_VOTE, "s0"), (AuditRule.BASELESS_VOTE, "s1")}


def test_too_few_openers_of_the_outputs_show(parties):
    parties.vote()
    parties.vote_again(to_bitmap(range(QUORUM - 1)), voters=[0])
    assert parties.found() == {(AuditRule.UNDERSIZED, "coordinator"), (AuditRule.UNDERSIZED, "s0")}


def test_outputs_that_one_site_opens_and_another_skips_show(parties):
    parties.vote()
    parties.vote_again(voters=[0, 2, 3, 4], to=[0, 2])
    parties.vote_again(b"", voters=[1, 2, 3, 4], to=[1, 2])
    parties.send(0, [2], PIECE)
    parties.commit(1, 0)
    found = parties.found()
    assert {(AuditRule.TWO_VOTES, "s2"), (AuditRule.TWO_PROPOSALS, "coordinator")} < found
    assert (AuditRule.TWO_SUMS, ("s0", "s1")) in findings(parties.paths[:2])
