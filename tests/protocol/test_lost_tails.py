"""Up to D crashes are borne, whichever of a site's last messages are lost with it."""

import itertools
import random
from dataclasses import replace

import pytest

from mpcfed.protocol.messages import Deal, Report, to_bitmap
from tests.protocol.world import World, parameters_for


def dies_once_it_has_reported(world, deprived, missed_first_by=()):
    """Site 3 deals last. Its report gets through, but its shares for some are still under way."""

    def lose(sender, recipient, message):
        if sender == 3 and isinstance(message, Report):
            world.later(1, world.crash, 3, None)
            for site in missed_first_by:
                world.partition(site, 3, 1000)
        is_under_way = sender == 3 and isinstance(message, Deal) and recipient in deprived
        return None if is_under_way else message

    world.training_time = lambda site: 2 * (site == 3)
    world.tamper = lose


@pytest.mark.parametrize(("deprived", "seed"), list(itertools.product(range(4), range(2))))
def test_a_site_that_dies_with_a_share_under_way_does_not_stall_the_round(deprived, seed):
    world = World(parameters_for(4), seed, steps=1)
    dies_once_it_has_reported(world, range(deprived))
    assert world.finished_everywhere()


def test_a_sampled_round_is_skipped_when_a_dealer_dies_with_a_share_under_way():
    world = World(parameters_for(4), steps=1)
    dies_once_it_has_reported(world, {2}, missed_first_by={2})
    usual = world.task
    world.task = lambda site: replace(
        usual(site), dealers=to_bitmap([0, 1, 2 if site.state.round else 3]), optional=True
    )
    assert world.finished_everywhere()
    assert world.opened == {0: set(), 1: {0, 1, 2}}


def lose_tails(seed):
    """As in protocols/round.pml, but on the real machines, with sampling and with two deaths."""
    draw = random.Random(seed)
    sites, dropouts = draw.choice([(4, 1), (5, 1), (6, 2), (7, 2)])
    world = World(parameters_for(sites, colluders=1, dropouts=dropouts), seed)
    usual = world.task

    def sampled(site):
        dealers = random.Random(seed + site.state.round).sample(range(sites), 3)
        return replace(usual(site), dealers=to_bitmap(dealers), least=3, optional=True)

    def lose(sender, recipient, message):
        if (sender, recipient) in allowance:
            allowance[sender, recipient] -= 1
            if allowance[sender, recipient] < 0:
                world.later(lifetime, world.crash, sender, None)
                return None
        return message

    world.task = draw.choice([usual, sampled])
    world.training_time = lambda site: 1 + draw.random()
    world.run(world.started)
    victims, lifetime = draw.sample(range(sites), dropouts), draw.choice([0.1, 1, 3])
    allowance = {
        (victim, other): draw.randrange(9) for victim in victims for other in world.parties
    }
    world.tamper = lose
    assert world.finished_everywhere()


@pytest.mark.parametrize(
    "seeds", [range(180, 190), pytest.param(range(180), marks=pytest.mark.slow)]
)
def test_the_rest_finish_whatever_tail_each_link_of_the_dead_loses(seeds):
    for seed in seeds:
        lose_tails(seed)
