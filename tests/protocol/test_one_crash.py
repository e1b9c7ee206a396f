"""One crash is within the dropouts, whichever of the site's last messages are lost with it."""

import itertools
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
