"""Runs on the state machines in which a few named holders keep the shares of many sites."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from mpcfed.errors import InputError, RunError, SitesGoneError
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.values import LONE
from mpcfed.protocol.inbox import Inbox
from mpcfed.protocol.messages import Hello, Leave, Reason, Roll, Want, encode, to_bitmap
from mpcfed.protocol.parameters import Parameters
from mpcfed.tools.evidence import Ending
from mpcfed.tools.evidence.lying_holders import forking
from mpcfed.tools.evidence.simulator import Disk
from mpcfed.tools.evidence.world import parameters_with_holders
from tests.protocol.test_faults import run_with_faults
from tests.protocol.world import ProgramWorld, World, parameters_for


def run_schedule(seed):
    draw = random.Random(seed)
    holders, dealers = draw.choice([3, 4, 4, 5, 7]), draw.choice([3, 5, 6])
    with_data = min(dealers, draw.choice([0, 0, 1, holders]))
    parameters = parameters_with_holders(dealers, holders, with_data)
    delay = draw.choice([0.05, 0.5, 2])
    if seed % 4:
        layout = draw.choice([b"", b"\x90"])
        world = World(parameters, seed, 3, draw.choice([2, 23]), delay, 0.2, layout)
    else:
        world = ProgramWorld(parameters, seed, 2, 4, delay, 0.2)
    run_with_faults(world, draw, delays=45, sends=8)


class Absences(World):
    """In each round, another tenth of the sites crash before they can deal."""

    def begin(self, site, task):
        is_its_turn = (site.index + task.round) % 10 == 0 and site.index < self.parameters.dealers
        if is_its_turn and task.round not in self.opened:
            self.crash(site.index, None)
            self.restarting.add(site.index)
            self.later(1, self.return_after, site.index, task.round)
        else:
            super().begin(site, task)

    def return_after(self, site, number):
        if number in self.opened:
            self.boot(site)
        else:
            self.later(1, self.return_after, site, number)


def run_harsh_schedule(seed):
    """A tenth away in each round, one holder dead for good, and links and restarts at fault too."""
    draw = random.Random(seed)
    holders = draw.choice([4, 4, 5])
    parameters = parameters_with_holders(10, holders)
    world = Absences(parameters, seed, 3, 5, draw.choice([0.05, 0.3]), duplication=0.1)
    assert world.run(lambda: sum(s.started for s in world.sites if s.index >= 10) == holders)
    victim, *living = draw.sample(sorted(parameters.holders), len(parameters.holders))
    world.crash_at[victim] = world.sends[victim] + draw.randrange(1, 50), None
    for _ in range(draw.randrange(3)):
        pair = draw.choice(living), draw.choice([*range(10), parameters.coordinator])
        world.later(draw.random() * 15, world.partition, *pair, draw.choice([0, 0.5, 5]))
    if draw.random() < 0.5:
        party = draw.choice([*living, parameters.coordinator])
        world.later(draw.random() * 15, world.crash, party, draw.choice([0, 0.5, 5]))
    assert world.finished_everywhere()
    assert {site.index for site in world.sites} == set(range(parameters.sites)) - {victim}
    assert all(len(members) <= 9 for members in world.opened.values())
    assert not world.refusals


@pytest.mark.parametrize("seed", range(8))
def test_fault_schedules_with_holders(seed):
    run_schedule(seed)
    run_harsh_schedule(seed)


def test_an_early_request_for_pieces_is_not_lost_when_an_older_one_overtakes_it():
    inbox = Inbox(0)
    for openers in [3, 9], [3]:
        inbox.put(1, Want(b"run", 0, b"state", to_bitmap(openers)))
    assert inbox.take(0) == [(1, Want(b"run", 0, b"state", to_bitmap([3, 9])))]
    run_harsh_schedule(924)  # in which they wait for the winner


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 200, 100))
def test_more_fault_schedules_with_holders(first):
    for seed in range(first, first + 100):
        run_schedule(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1000, 100))
def test_a_thousand_schedules_with_a_tenth_away_and_a_holder_dead(first):
    for seed in range(first, first + 100):
        run_harsh_schedule(seed)


def test_two_of_seven_holders_and_the_coordinator_cannot_fork_the_sites():
    parameters, taken = parameters_with_holders(4, 7), 0
    for count in range(6):
        trial = forking(parameters, sorted(parameters.holders)[:count], seed=count)
        assert trial.play(seconds=20) not in (Ending.BREACH, Ending.STOPPED), trial.errors
        taken += bool(trial.results)
    assert taken >= 2


def traffic_of_a_dealer(dealers):
    """The messages of site 0 by kind, and their bytes. Only the roll is left out of those."""
    world, kinds, sizes = World(parameters_with_holders(dealers, 4), size=4000), Counter(), []
    world.training_time = lambda site: 0

    def count(sender, recipient, message):
        if 0 in (sender, recipient) and world._sessions.get(frozenset((sender, recipient))):
            kinds[type(message).__name__] += 1
            sizes.extend(() if isinstance(message, Roll) else map(len, encode(message)))
        return message

    world.tamper, world.delay = count, 0.01
    assert world.finished_everywhere()
    return kinds, sum(sizes)


def test_a_dealers_messages_do_not_grow_with_the_sites():
    (few, few_bytes), (many, many_bytes) = traffic_of_a_dealer(5), traffic_of_a_dealer(25)
    assert few == many == {"Hello": 8, "Roll": 4, "Deal": 8, "ResultVote": 8, "Done": 8}
    assert many_bytes < 1.01 * few_bytes


@pytest.mark.parametrize(
    ("gone", "stops"), [([0, 1], False), ([0, 1, 2], True), ([0, 10], False), ([10, 11], True)]
)
def test_holders_and_dealers_that_leave_count_against_their_own_bounds(gone, stops):
    world = World(parameters_with_holders(10, 4))
    world.run(world.started)
    holder = world.machines[13]
    for site in gone:
        holder.receive(site, Leave(int(Reason.WITHDRAWN)))
    if stops:
        with pytest.raises(SitesGoneError, match="withdrawn"):
            holder.advance(world.now)
    else:
        holder.advance(world.now)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"holders": ["a", "b"]}, "3 to 100 holders"),
        ({"holders": ["a", "b", "x"]}, "not among the sites: 'x'"),
        ({"holders": ["a", "b", "b"]}, "named twice"),
        ({"protocol": "additive"}, "shamir only"),
        ({"without_data": ["region"]}, "must be among the `holders`: region"),
        ({"colluders": 2}, "with 3 holders"),
        ({"corrupt_dealers": 0}, "corrupt_dealers >= 1"),
        ({"corrupt_dealers": 3, "least": 4}, r"corrupt_dealers \+ 2 <= least"),
        ({"least": 7}, "least <= sites"),
        ({"holders": [], "least": 4}, "go with `holders`"),
    ],
)
def test_unsafe_or_mistaken_roles_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        Parameters.choose("abcdef", **{"holders": ["a", "b", "c"]} | changes)


def test_every_default_leaves_two_honest_members_in_any_draw():
    for dealers, holders in itertools.product(range(3, 60), (3, 7, 10)):
        chosen = parameters_with_holders(dealers, holders, min(dealers, holders))
        assert chosen.corrupt_dealers >= min(chosen.colluders, dealers - 2)
        for drawn in range(chosen.corrupt_dealers + 2, dealers + 1):
            assert chosen.corrupt_dealers + 2 <= chosen.least_of(drawn) <= drawn
        assert chosen.least_of(dealers) == chosen.least


def test_shared_noise_at_a_hundred_sites_is_within_1_6_of_a_curators_and_enough():
    chosen, size = parameters_with_holders(100, 7), 20_000
    noised = NoisedSum(size, 1.0, range(100), chosen.least, chosen.corrupt_dealers)
    parts = [noised.encode({LONE: np.zeros(size)}, site) for site in range(100)]

    def deviation(sites):
        total = np.zeros(size, noised.field.dtype)
        for part in parts[:sites]:
            noised.field.add_into(total, part)
        return noised.decode(total, range(sites))[LONE].std()

    assert deviation(100) < 1.6
    assert deviation(chosen.least - chosen.corrupt_dealers) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("chosen", [parameters_for(5), parameters_with_holders(5, 4)])
def test_an_optional_program_is_skipped_while_a_site_is_away(chosen):
    world = ProgramWorld(chosen, size=2)
    world.task = lambda site: replace(ProgramWorld.task(world, site), optional=True)
    world.run(world.started)
    world.crash(0, None)
    assert world.run(lambda: 1 in world.opened)
    assert world.opened[1] == set()


def test_a_site_that_has_lost_its_state_is_told_so():
    world = World(parameters_with_holders(5, 4), steps=50)
    world.run(lambda: world.opened)
    world.crash(0, 0.1)
    world.disks[0] = Disk()
    with pytest.raises(RunError, match="a run that this folder is no part of"):
        world.run()


def test_a_site_that_is_no_holder_cannot_call_a_holders_folder_old():
    world = World(parameters_with_holders(5, 4))
    world.tamper = lambda a, b, m: replace(m, seen=10**6) if (a, type(m)) == (0, Hello) else m
    assert world.finished_everywhere()
