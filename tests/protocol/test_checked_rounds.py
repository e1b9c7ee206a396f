"""Checked rounds under faults. `mpcfed audit` has the liars, in tools/evidence/."""

import random
from dataclasses import replace

import pytest

from mpcfed import Field, InputError, RunError
from mpcfed.protocol import messages
from mpcfed.protocol.bounds import bounds_of, with_bounds
from mpcfed.protocol.messages import (
    Alarm,
    Check,
    CheckProposal,
    CheckReport,
    CheckVote,
    Deal,
    Piece,
    Proposal,
    Task,
    Vote,
    to_bitmap,
)
from mpcfed.protocol.parameters import Parameters
from mpcfed.tools.evidence.checked_world import CheckedTrial, beyond
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.world import parameters_with_holders
from tests.protocol.test_faults import run_with_faults
from tests.protocol.world import CheckedWorld, ProgramWorld, World, parameters_for

FOUR = parameters_for(4, liars=1)
TASK = Task(b"run", 0, b"state", "test", 2, Field.WIDE, to_bitmap([0, 2, 3]), 3, False, b"")
BOUNDS = {3: 30, 0: 10, 2: 20}


def run_schedule(seed, kind=CheckedWorld):
    """Returns how many rounds were skipped."""
    draw = random.Random(seed)
    sites = draw.choice([3, 4, 4, 5, 7])
    parameters = parameters_for(sites, liars=1 + (sites == 7 and seed % 2))
    if seed % 5 == 4:
        parameters = parameters_with_holders(6, 4, with_data=seed % 3, liars=1)
    world = kind(parameters, seed, 2, 5, draw.choice([0.05, 0.5, 2]), duplication=0.2)
    if parameters.dealers > 4 and draw.random() < 0.5:
        world.provers = {1: beyond}
    run_with_faults(world, draw, delays=45, sends=18)
    if kind is CheckedWorld:
        assert len(world.left_out) == world.steps  # no other round's sum was opened
        for number in world.left_out:
            assert world.opened[number].isdisjoint(world.provers)
    return len(world.opened) - world.steps


def test_fault_schedules_of_checked_rounds():
    assert sum(map(run_schedule, range(12))) > 0  # the faults do cut checks short


@pytest.mark.parametrize("kind", [World, ProgramWorld])
def test_fault_schedules_of_rounds_without_a_bound(kind):
    for seed in range(5):
        run_schedule(seed, kind)


@pytest.mark.slow
def test_more_fault_schedules_with_liars():
    assert sum(map(run_schedule, range(12, 60))) > 2
    for seed in range(5, 25):
        run_schedule(seed, World)


@pytest.mark.parametrize("kind", [Vote, Check, CheckVote, Piece])
def test_the_rest_finish_when_a_holder_dies_in_place_of_any_step(kind):
    trial = CheckedTrial(FOUR, ())
    trial.crash_before[2] = kind
    assert trial.play() is Ending.RIGHT
    assert len(trial.sites) == 3


def test_a_witness_that_restarts_votes_by_its_stored_verdict():
    """The holder whose check shares it would need again has died, so the quorum needs its vote."""
    trial = CheckedTrial(FOUR, {FOUR.coordinator})
    held_back = []
    trial._rewrite = lambda a, b, m: held_back.append(m) if hasattr(m, "left_out") else m
    trial.run(lambda: held_back)
    witness, *_ = (site for site in range(4) if held_back[0].openers[0] >> site & 1)
    trial._rewrite = lambda a, b, m: m
    trial.crash(3, None)
    trial.crash(witness, 0.1)
    trial.later(1, lambda: [trial.partition(site, FOUR.coordinator, 0) for site in range(3)])
    assert trial.play() is Ending.RIGHT
    assert trial.opened == {0: {0, 1, 2, 3}}


def test_a_backup_that_forgot_its_vote_on_the_proofs_cannot_rejoin():
    world = CheckedWorld(FOUR, steps=1)
    world.run(lambda: (CheckVote, 0, 0) in world.monitor.said)
    world.tamper = lambda a, b, message: None if isinstance(message, Piece) else message
    world.run(seconds=1)
    world.crash(0, 0.1)
    disk = world.disks[0]
    disk.records = {key: wire for key, wire in disk.records.items() if key[3] is not CheckVote}
    with pytest.raises(RunError, match="this folder is older"):
        world.run(seconds=5)


def test_with_liars_no_site_is_suspected_for_its_silence():
    parameters = replace(FOUR, dropouts=0, deadlines=replace(FOUR.deadlines, give_up=20))
    trial = CheckedTrial(parameters, {0}, lambda a, b, m: None if (b, type(m)) == (1, Vote) else m)
    assert trial.play() is Ending.STOPPED
    assert "gave up waiting" in trial.errors[0]
    assert set(trial.suspects.values()) == {frozenset()}


def test_an_alarm_is_refused_where_no_site_may_lie():
    def alarm(sender, recipient, message):
        return Alarm(*message.binding, b"") if isinstance(message, Vote) else message

    trial = Trial(parameters_for(4), {0}, alarm)
    assert trial.play() is Ending.RIGHT
    assert (1, 0, "an Alarm is only for a federation that allows for liars") in trial.refusals


def test_a_bound_is_refused_where_no_site_may_lie():
    with pytest.raises(InputError, match="allows for liars"):
        CheckedWorld(parameters_for(4)).run()


def test_a_task_carries_a_bound_for_each_dealer():
    assert bounds_of(with_bounds(TASK, BOUNDS)) == BOUNDS
    with pytest.raises(InputError, match="for each of its dealers"):
        with_bounds(TASK, BOUNDS | {1: 5})
    with pytest.raises(InputError, match="wide field"):
        with_bounds(replace(TASK, field=Field.NARROW), BOUNDS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"liars": 4}, "from 0 to 3, and not 4"),
        ({"liars": -1}, "from 0 to 3"),
        ({"liars": 3, "colluders": 5}, "from 0 to 2"),
        ({"liars": 1, "protocol": "additive"}, "shamir only"),
    ],
)
def test_too_many_liars_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Parameters.choose(list("abcdefghij"), **options)


@pytest.mark.parametrize("made_up", [{"run": b"another run"}, {"round": 10**9}])
def test_a_report_on_a_made_up_round_draws_no_proposal(made_up):
    """One would have the coordinator propose twice in a real round, or never again."""

    def react(sender, recipient, message):
        if isinstance(message, Proposal | CheckProposal) and message.openers:
            report = CheckReport(message.run, message.round, to_bitmap([3]), False, b"")
            yield FOUR.coordinator, replace(report, **made_up)

    trial = CheckedTrial(FOUR, [3], react=react, steps=2)
    assert trial.play() is Ending.RIGHT
    proposals = {m for _, _, m in trial.honest_sends if isinstance(m, CheckProposal)}
    assert sorted(proposal.round for proposal in proposals) == [0, 1]


def test_a_share_that_its_proof_makes_too_long_to_send_is_refused_at_once(monkeypatch):
    trial = CheckedTrial(FOUR, [])
    trial.play()
    longest = max(len(m.body) for _, _, m in trial.honest_sends if isinstance(m, Deal))
    monkeypatch.setattr(messages, "MAX_BODY_BYTES", longest)
    assert CheckedTrial(FOUR, []).play() is Ending.RIGHT
    monkeypatch.setattr(messages, "MAX_BODY_BYTES", longest - 1)
    with pytest.raises(InputError, match="a share and its proof are limited"):
        CheckedTrial(FOUR, []).play()
