"""Whole runs on the state machines, under seeded schedules of faults."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcfed.protocol.machine import FOREVER
from mpcfed.protocol.messages import Task
from mpcfed.protocol.parameters import PROTOCOLS
from tests.protocol.world import ProgramWorld, World, parameters_for


def greeted(world):
    return world.started() and all(site.may_deal or site.state.round for site in world.sites)


@settings(max_examples=25)
@given(
    sites=st.integers(3, 30),
    protocol=st.sampled_from(list(PROTOCOLS)),
    size=st.integers(0, 70),
    seed=st.integers(0, 2**32),
    data=st.data(),
)
def test_sums_are_exact_under_any_allowed_dropouts_and_order(sites, protocol, size, seed, data):
    parameters = parameters_for(sites, protocol)
    world = World(parameters, seed, steps=1, size=size, duplication=0.1)
    world.run(world.started)
    for site in data.draw(st.sets(st.integers(0, sites - 1), max_size=parameters.dropouts)):
        world.crash_at[site] = world.sends[site] + data.draw(st.integers(1, 4 * sites)), None
    assert world.finished_everywhere()
    assert not world.refusals


@pytest.mark.parametrize("protocol", ["shamir", "additive"])
def test_thirty_sites_with_the_most_dropouts_allowed(protocol):
    world = World(parameters_for(30, protocol), steps=1, size=500)
    world.run(world.started)
    for site in range(world.parameters.dropouts):
        world.crash_at[5 * site] = world.sends[5 * site] + 1 + 20 * site, None
    assert world.finished_everywhere()


@pytest.mark.parametrize("send", range(1, 42))
def test_the_rest_finish_when_one_of_five_dies_at_any_step(send):
    world = World(parameters_for(5), seed=send, steps=3)
    world.run(world.started)
    world.crash_at[send % 5] = world.sends[send % 5] + send, None
    assert world.finished_everywhere()
    assert len(world.sites) == 4


@pytest.mark.parametrize("protocol", ["shamir", "additive"])
@pytest.mark.parametrize("party", [0, 4])
def test_a_run_finishes_after_a_restart_at_any_step(protocol, party):
    for send in range(1, 32):
        world = World(parameters_for(4, protocol), seed=send)
        world.crash_at[party] = send, (0.1, 30)[send % 2]
        assert world.finished_everywhere()
        assert len(world.sites) == 4


@pytest.mark.parametrize("seed", range(10))
def test_a_call_that_one_site_missed_is_announced_again_after_a_restart(seed):
    world = World(parameters_for(3), seed, layout=b"\x90")
    world.tamper = lambda a, b, message: None if (a, b, type(message)) == (0, 1, Task) else message
    world.run(seconds=2)
    world.tamper = lambda a, b, message: message
    world.crash(0, 1)
    assert world.finished_everywhere()


def run_schedule(seed):
    draw = random.Random(seed)
    parameters = parameters_for(
        draw.choice([3, 4, 5, 5, 7, 10]), draw.choice(["shamir", "shamir", "additive"])
    )
    layout = draw.choice([b"", b"\x90"])
    world = World(
        parameters, seed, 4, delay=draw.choice([0.05, 0.5, 2]), duplication=0.2, layout=layout
    )
    run_with_faults(world, draw, delays=35, sends=16)


def run_program_schedule(seed):
    draw = random.Random(seed)
    parameters = parameters_for(draw.choice([3, 3, 4, 4, 5, 7]), draw.choice(list(PROTOCOLS)))
    world = ProgramWorld(parameters, seed, 2, 4, draw.choice([0.05, 0.5, 2]), duplication=0.2)
    run_with_faults(world, draw, delays=70, sends=24)
    assert len(world.outputs) == world.steps  # no other round's outputs were opened
    return len(world.abandoned)


def run_with_faults(world, draw, delays, sends):
    """Loss, delay, duplication, partitions and crashes, of any party or of all at once."""
    parameters = world.parameters

    def moment():
        return draw.random() * world.delay * delays

    def duration():
        return draw.choice([0, 0.5, 5, 60])

    for _ in range(draw.randrange(6)):
        world.later(moment(), world.partition, *draw.sample(world.parties, 2), duration())
    for _ in range(draw.randrange(4)):
        world.later(moment(), world.crash, draw.choice(world.parties), duration())
    for party in draw.sample(world.parties, draw.randrange(3)):
        world.crash_at[party] = draw.randrange(1, sends * parameters.sites), duration()
    if draw.random() < 0.2:
        blackout = moment()
        for party in world.parties:
            world.later(blackout, world.crash, party, duration())
    assert world.finished_everywhere()
    assert len(world.sites) == parameters.sites
    assert not world.refusals


@pytest.mark.parametrize("seed", range(60))
def test_fault_schedules(seed):
    run_schedule(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1000, 100))
def test_a_thousand_fault_schedules(first):
    for seed in range(first, first + 100):
        run_schedule(seed)


def test_fault_schedules_of_programs():
    assert sum(map(run_program_schedule, range(25))) > 5  # the faults do cut attempts short


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1000, 100))
def test_a_thousand_fault_schedules_of_programs(first):
    assert sum(map(run_program_schedule, range(first, first + 100))) > 20


def test_training_for_three_times_the_silence_deadline_keeps_a_site_in():
    world = World(parameters_for(5))
    world.training_time = lambda site: 12 if site == 2 else 0
    assert world.finished_everywhere()
    assert all(2 in members for members in world.opened.values())


def test_a_site_slower_than_the_round_deadline_is_left_out_but_keeps_up():
    world = World(parameters_for(5))
    world.training_time = lambda site: 100 if site == 2 else 0
    assert world.finished_everywhere()
    assert list(world.opened.values()) == [{0, 1, 3, 4}] * 2


@pytest.mark.parametrize(("protocol", "dead"), [("additive", {1}), ("shamir", {1, 3})])
def test_with_too_many_away_the_round_waits_and_says_for_whom(protocol, dead):
    world = World(parameters_for(5, protocol))
    world.training_time = lambda site: 5
    world.run(lambda: greeted(world))
    for site in dead:
        world.crash(site, 500)
    assert not world.run(seconds=400)
    assert {site.waiting() for site in world.sites} == {("shares from", frozenset(dead))}
    assert world.finished_everywhere()


def test_a_site_that_was_away_for_many_rounds_catches_up_and_takes_part_again():
    world = World(parameters_for(5), steps=40)
    world.run(lambda: greeted(world))
    world.crash(0, 12)
    assert world.finished_everywhere()
    present = [0 in members for _, members in sorted(world.opened.items())]
    assert present.count(False) > 3
    assert present[-1]


def test_shares_are_erased_once_the_next_round_has_a_quorum():
    world = World(parameters_for(3), steps=5)
    while not world.run(seconds=0.05):
        world.now += 0.05
        assert all(len({key[0] for key in disk.records} - {FOREVER}) <= 2 for disk in world.disks)
    assert {key[0] for disk in world.disks for key in disk.records} == {FOREVER}
