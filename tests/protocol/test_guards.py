"""Parties that deviate, and folders that should not be in the run."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from mpcfed.errors import InputError, RunError
from mpcfed.protocol.messages import (
    Deal,
    Leave,
    Piece,
    Proposal,
    Reason,
    Slice,
    Snapshot,
    Vote,
    to_bitmap,
)
from mpcfed.protocol.state import State
from mpcfed.tools.evidence.simulator import Disk
from tests.protocol.world import World, parameters_for


def sent(world, kind):
    return [key for key in world.monitor.said if key[0] is kind]


def tampered(change, sites=5, **options):
    world = World(parameters_for(sites), **options)
    world.tamper = change
    return world


def test_a_coordinator_that_proposes_too_few_members_gets_no_vote():
    world = tampered(
        lambda a, b, m: replace(m, members=to_bitmap([0, 1, 2])) if isinstance(m, Proposal) else m
    )
    assert not world.run(seconds=500)
    assert not sent(world, Vote)
    assert {cause for _, _, cause in world.refusals} == {
        "the proposed members are too few, or not dealers"
    }


@pytest.mark.parametrize("misled", [1, 2, 3, 4])
def test_a_coordinator_that_proposes_two_sets_gets_at_most_one_opened(misled):
    def split(sender, recipient, message):
        if isinstance(message, Proposal) and recipient < misled:
            return replace(message, members=to_bitmap([0, 1, 2, 3]))
        return message

    world = tampered(split, steps=1)
    world.run(seconds=500)
    assert world.opened == {1: {0: {0, 1, 2, 3, 4}}, 4: {0: {0, 1, 2, 3}}}.get(misled, {})
    assert bool(sent(world, Piece)) == bool(world.opened)


def test_a_dealer_that_gives_two_dealings_gets_neither_opened():
    world = tampered(
        lambda a, b, m: replace(m, tag=bytes(16)) if isinstance(m, Deal) and a == 0 and b > 2 else m
    )
    assert not world.run(seconds=500)
    assert not sent(world, Piece)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seeded": False, "body": b"\xff\xff\xff\x7f" * 8}, "not below p"),
        ({"seeded": False, "body": bytes(12)}, "wrong length"),
        ({"seeded": True, "body": bytes(31)}, "wrong length"),
        ({"task": bytes(32)}, "not for this round's task"),
        ({"run": bytes(32)}, "another run"),
    ],
)
def test_a_bad_or_replayed_share_is_refused_and_the_run_goes_on(change, cause):
    world = tampered(lambda a, b, m: replace(m, **change) if isinstance(m, Deal) and a == 0 else m)
    assert world.finished_everywhere()
    assert list(world.opened.values()) == [{1, 2, 3, 4}] * 2
    assert world.refusals
    assert all(sender == 0 and cause in text for _, sender, text in world.refusals)


def zeroed(message):
    return replace(message, body=bytes(len(message.body)))


def test_a_false_piece_stops_the_run():
    world = tampered(lambda a, b, m: zeroed(m) if isinstance(m, Piece) and a == 0 else m)
    with pytest.raises(RunError, match="false one"):
        world.run()


@pytest.mark.parametrize("steps", [1, 2])
def test_a_fork_is_caught_by_the_next_or_the_closing_vote(steps):
    world = tampered(
        lambda a, b, m: zeroed(m) if isinstance(m, Slice) and (a, b) == (0, 1) else m, steps=steps
    )
    world.wrong_sum = lambda site: None
    with pytest.raises(RunError, match="holds another result"):
        world.run()


def test_a_state_that_one_site_alone_vouches_for_is_not_taken():
    def forge(sender, recipient, message):
        if isinstance(message, Snapshot) and not forged:
            false = State(message.run, 99, 99, arrays={"total": np.zeros(1)})
            forged.append(false)
            return Snapshot(false.run, false.round, false.digest, false.to_bytes())
        return message

    forged = []
    world = tampered(forge, steps=6)
    world.crash_at[0] = 12, 100
    assert world.finished_everywhere()
    assert forged


def test_other_terms_stop_the_run_before_any_share():
    world = World(parameters_for(4))
    world.terms = lambda site: {"plan.lr": "0.5" if site == 2 else "0.1"}
    with pytest.raises(RunError, match=r"has other terms: 'plan.lr' is '0.[15]' there"):
        world.run()
    assert not sent(world, Deal)


def test_another_layout_stops_the_run_before_any_share():
    world = World(parameters_for(3), layout=b"\x92\xa1w\xa3[2]")
    usual = world.task
    world.task = lambda site: (
        replace(usual(site), body=b"\x92\xa1w\xa3[3]") if site.index else usual(site)
    )
    with pytest.raises(RunError, match=r"made another call: 'w' is '\[[23]\]' there"):
        world.run()
    assert not sent(world, Deal)


def after_a_round():
    world = World(parameters_for(5), steps=50)
    world.run(lambda: 0 in world.opened and all(site.state.round for site in world.sites))
    return world


def test_a_folder_from_a_backup_cannot_rejoin():
    world = after_a_round()
    backup = copy.deepcopy(world.disks[3])
    world.run(lambda: 2 in world.opened)
    world.tamper = lambda a, b, m: None if isinstance(m, Snapshot) else m  # or it may skip ahead
    world.crash(3, 1)
    world.disks[3] = backup
    with pytest.raises(RunError, match="restored from a backup"):
        world.run()


def test_a_vote_that_a_backup_forgot_is_remembered_by_sites_that_restarted():
    world = tampered(lambda a, b, m: None if isinstance(m, Piece) else m, sites=4)
    world.run(lambda: (Deal, 3, 0) in world.monitor.said)
    backup = copy.deepcopy(world.disks[3])
    world.run(seconds=2)
    assert (Vote, 3, 0) in world.monitor.said
    assert not any(key[-1] is Vote for key in backup.records)
    for site in range(4):
        world.crash(site, 1)
    world.disks[3] = backup
    with pytest.raises(RunError, match="restored from a backup"):
        world.run()


def test_a_sum_that_needs_a_site_that_has_withdrawn_fails_at_once():
    world = World(parameters_for(5))
    usual = world.task
    world.task = lambda site: replace(usual(site), least=5)
    world.training_time = lambda site: 20 * (site == 4)
    world.run(seconds=10)
    world.transmit(4, 0, Leave(int(Reason.WITHDRAWN)))
    with pytest.raises(RunError, match="s4 has withdrawn"):
        world.run(seconds=5)


@pytest.mark.parametrize("others_went_on", [True, False])
def test_another_call_after_a_restart_is_refused_unless_it_is_overtaken(others_went_on):
    world = World(parameters_for(5, "shamir" if others_went_on else "additive"), steps=3)
    world.run(lambda: (Deal, 3, 1) in world.monitor.said)
    world.crash(3, 60)
    world.run(seconds=50)
    usual = world.task
    world.task = lambda site: replace(usual(site), purpose="other" if site.index == 3 else "test")
    if others_went_on:
        assert world.finished_everywhere()
    else:
        with pytest.raises(InputError, match="not the call that was made before the restart"):
            world.run()


def test_a_folder_that_lost_its_state_cannot_rejoin():
    world = after_a_round()
    world.crash(3, 1)
    world.disks[3] = Disk()
    with pytest.raises(RunError, match="no part of"):
        world.run()


def test_terms_cannot_be_changed_in_the_course_of_a_run():
    world = after_a_round()
    world.terms = lambda site: {"plan": "another"}
    world.crash(3, 1)
    with pytest.raises(InputError, match="began on other terms"):
        world.run()


def test_two_runs_on_the_same_terms_have_different_ids():
    assert after_a_round().sites[0].state.run != after_a_round().sites[0].state.run


def test_a_run_that_makes_no_progress_fails_and_says_why():
    parameters = parameters_for(3)
    world = World(replace(parameters, deadlines=replace(parameters.deadlines, give_up=100)))
    world.crash_at[2] = 1, None
    with pytest.raises(RunError, match=r"gave up waiting for (a link to|reports from) .*s2"):
        world.run()
