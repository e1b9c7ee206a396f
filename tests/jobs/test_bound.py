import math

import numpy as np
import pytest

from mpcfed.arithmetic.field import Field
from mpcfed.errors import NotFiniteError
from mpcfed.jobs.bound import (
    LARGEST_BOUND,
    SMALLEST_BOUND,
    BoundSearch,
    is_below_median,
    towards_median,
)
from mpcfed.jobs.bounded import BoundedAverage
from mpcfed.jobs.checked import BEYOND
from mpcfed.jobs.values import flatten
from mpcfed.proof.claim import largest_bound
from mpcfed.protocol.parameters import Parameters

PARAMETERS = Parameters.choose(list("abcdefg"), liars=2)
WEIGHTS = [1, 7, 30, 200, 1000, 5, 10_000]


def search_for(norms, lie=lambda: 0, liars=0):
    search, questions = BoundSearch(), 0
    while not search.found:
        beyond = sum(norm > search.guess for norm in norms) + lie()
        search = search.after(is_too_low=is_below_median(beyond, len(norms) + liars))
        search, questions = BoundSearch.from_arrays(search.to_arrays()), questions + 1
    return search.found, questions


def test_the_search_finds_the_median_at_any_scale_in_few_questions():
    for median in 2.0 ** np.linspace(-63, 63, 500):
        found, questions = search_for([median / 3, median, median * 1.9])
        assert median <= found <= 1.5 * median
        assert questions <= 15
    assert search_for([1.2] * 3)[1] == 2
    assert search_for([0] * 3)[0] == SMALLEST_BOUND
    assert search_for([1e30] * 3)[0] == LARGEST_BOUND


@pytest.mark.parametrize(("honest", "liars"), [(2, 1), (8, 2), (4, 3)])
def test_whatever_bits_the_liars_send_the_bound_stays_near_the_honest_norms(honest, liars):
    draw, norms = np.random.default_rng(0), np.geomspace(1e-3, 4e-3, honest)
    for lie in lambda: 0, lambda: liars, lambda: int(draw.integers(liars + 1)):
        bound = search_for(norms, lie, liars)[0]
        for _ in range(300):
            assert norms[0] / 1.3 <= bound <= norms[-1] * 1.5
            bound = towards_median(bound, int((norms > bound).sum()) + lie(), honest + liars)


def test_the_bound_follows_norms_that_shrink():
    bound, norms = 1.0, np.linspace(0.8, 1.2, 10)
    for _ in range(60):
        norms *= 0.9
        bound = towards_median(bound, int((norms > bound).sum()), 10)
    assert norms[0] < bound < norms[-1]


def squared_norm(elements):
    signed = (int(each) for each in elements[:-1])
    return sum(min(each, Field.WIDE.prime - each) ** 2 for each in signed)


@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
def test_an_honest_update_is_within_its_bound_after_rounding(scale):
    draw, size = np.random.default_rng(0), 2500
    layout = flatten({"x": np.zeros(size)})[1]
    average = BoundedAverage(layout, WEIGHTS, scale, PARAMETERS, 6)
    assert max(average.norm_bounds.values()) <= largest_bound(PARAMETERS.scheme(Field.WIDE).packing)
    for site, bound in average.norm_bounds.items():
        unit = 2 * average.largest_error([site])
        # Every value of the last one rounds up, by as much as it can.
        rounding_up = np.full(size, (math.floor(scale / 50 / unit - 0.501) + 0.501) * unit)
        for update in draw.normal(size=size) * scale, np.eye(size)[3] * scale, rounding_up:
            assert (bound - 60) ** 2 * 0.8 < squared_norm(average.encode({"x": update}, site))
            assert squared_norm(average.encode({"x": update}, site)) <= bound**2


def test_the_average_is_that_of_the_scaled_updates_and_counts_those_beyond():
    draw = np.random.default_rng(1)
    updates = [{"w": draw.normal(size=(4, 5)) * n / 10, "b": np.float64(0)} for n in range(7)]
    average = BoundedAverage(flatten(updates[0])[1], WEIGHTS, 1.5, PARAMETERS, 6)
    members = [0, 1, 2, 3, 4, 5]
    total = sum(average.encode(flatten(updates[n])[0], n) for n in members) % Field.WIDE.prime
    norms = np.array([np.linalg.norm(updates[n]["w"]) for n in members])
    scaled = [updates[n]["w"] * 1.5 / max(norms[n], 1.5) for n in members]
    opened = average.decode(total, members)
    error = abs(opened["w"] - np.average(scaled, 0, WEIGHTS[:6])).max()
    assert error <= average.largest_error(members) < 1e-5
    assert 0 < opened[BEYOND] == (norms > 1.5).sum() < 6


def test_an_update_that_is_not_finite_is_refused():
    update = {"x": np.array([1, np.nan])}
    with pytest.raises(NotFiniteError):
        BoundedAverage(flatten(update)[1], WEIGHTS, 1, PARAMETERS, 6).encode(update, 0)
