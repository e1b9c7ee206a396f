"""Runs in which a few named holders keep the shares of many sites."""

import random

import pytest

from mpcfed.tools.evidence.world import parameters_with_holders
from tests.protocol.test_faults import run_with_faults
from tests.protocol.world import ProgramWorld, World


def drawn_parameters(draw):
    holders = draw.choice([3, 4, 4, 5, 7])
    dealers = draw.choice([3, 5, 6, 10])
    return parameters_with_holders(dealers, holders, min(dealers, draw.choice([0, 0, 1, holders])))


def run_schedule(seed):
    draw = random.Random(seed)
    parameters, delay = drawn_parameters(draw), draw.choice([0.05, 0.5, 2])
    if seed % 4:
        layout = draw.choice([b"", b"\x90"])
        world = World(parameters, seed, 3, draw.choice([2, 23]), delay, 0.2, layout)
    else:
        world = ProgramWorld(parameters, seed, 2, 4, delay, 0.2)
    run_with_faults(world, draw, delays=45, sends=8)


@pytest.mark.parametrize("seed", range(16))
def test_fault_schedules_with_holders(seed):
    run_schedule(seed)
