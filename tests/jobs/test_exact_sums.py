"""Sums of numbers that are too long for one element are exact, and open nothing but the total."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpcfed import Field, secure_average, secure_sum
from mpcfed.jobs.aggregations import Average, Sum
from mpcfed.jobs.runner import Run
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import flatten
from mpcfed.protocol.parameters import PROTOCOLS, Parameters

LARGEST = math.nextafter(2.0**150, 0)
# Pairs of inputs with one total.
SAME_TOTALS = {
    "reals": ([2.0**21, 0.75 - 2.0**21, 1e30, -1e30], [0.25, 0.25, 0.25, 0.0]),
    "small reals": ([2.0**-37, 2.0**-37, 0.0, 0.0], [2.0**-36, 0.0, 0.0, 0.0]),
    "integers": ([2**62, -(2**62) + 1, -1, 7], [1, 2, 3, 1]),
}


def opened_elements(values, protocol, make, *, in_limbs=False):
    """The vector that the sites open in a real round, before it is decoded."""
    seen = []

    class Watched(Step):
        def settle(self, outcome):
            seen.extend(outcome.total.tolist())
            return {}

    arrays = [flatten({"x": np.array([value]), "y": np.int8(1)}) for value in values]
    aggregation = make(arrays[0][1]).in_limbs() if in_limbs else make(arrays[0][1])
    steps = [Watched("sum", aggregation, own.copy, dict) for own, _ in arrays]
    rounds = Run.in_process(Parameters.choose("abcd", protocol)).rounds
    rounds.round(rounds.state, *steps)
    return seen


def exact_sum(layout):
    return Sum(layout, 4)


def narrow_average(layout):
    return Average(layout, [1, 1, 1, 1], 4, Field.NARROW)


def wide_average(layout):
    return Average(layout, [1, 1, 1, 1], 4, Field.WIDE)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("kind", "make"),
    [(kind, exact_sum) for kind in SAME_TOTALS]
    + [("integers", narrow_average), ("integers", wide_average)],
)
def test_equal_totals_open_equal_elements_as_limbs_did_not(protocol, kind, make):
    one, other = SAME_TOTALS[kind]
    assert sum(map(Fraction, one)) == sum(map(Fraction, other))
    assert opened_elements(one, protocol, make) == opened_elements(other, protocol, make)
    in_limbs = [opened_elements(each, protocol, make, in_limbs=True) for each in (one, other)]
    assert in_limbs[0] != in_limbs[1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("sites", [3, 15, 16])  # reals take a sixth prime from 16 sites on
def test_sums_are_exact_at_the_bounds(protocol, sites):
    reals = np.array([LARGEST, -LARGEST, 2.0**-150, -(2.0**-150), 2.0**-151, -0.0, 5e-324])
    values = [
        {
            "real": reals,
            "signed": np.array([-(2**63), 2**63 - 1]) * (site == 1),
            "unsigned": np.uint64(2**64 - 1 if site == 1 else 0),
            "empty": np.empty((0, 2)),
            "short": np.int16(-site),
        }
        for site in range(sites)
    ]
    total = secure_sum(values, protocol)
    assert total["real"].tolist() == [*(sites * reals[:4]), 0, 0, 0]
    assert total["signed"].tolist() == [-(2**63), 2**63 - 1]
    assert (total["unsigned"], total["short"]) == (2**64 - 1, -sum(range(sites)))
    assert total["empty"].shape == (0, 2)


@pytest.mark.parametrize("weights", [[1, 2, 3], [0.1, 1e6, 0.3], [1e-200, 1e200, 1]])
def test_an_average_of_integers_is_exact_whatever_the_weights(weights):
    values = [np.array([2**63 - 1, -(2**63), site * 2**60 + 1]) for site in range(3)]
    parts = [Fraction(weight) / sum(map(Fraction, weights)) for weight in weights]
    exact = sum(part * value.astype(object) for part, value in zip(parts, values, strict=True))
    assert secure_average(values, weights).tolist() == [round(each) for each in exact]


@given(st.integers(3, 12), st.lists(st.integers(0, 14), min_size=3, max_size=3))
def test_sections_of_any_lengths_fit_any_packing(sites, lengths):
    dtypes = {"a": np.int32, "b": np.float64, "c": np.int64}
    value = {n: np.arange(-3, m - 3, dtype=dtypes[n]) for n, m in zip(dtypes, lengths, strict=True)}
    total = secure_sum([value] * sites)
    assert all((total[name] == sites * value[name]).all() for name in value)


def test_a_sum_that_fits_one_element_has_no_sections():
    aggregation = Sum(flatten({"a": np.int32([1, -2]), "b": True})[1], 1000)
    elements = aggregation.encode({"a": np.int32([1, -2]), "b": np.array(True)}, 0)
    assert (aggregation.sections, elements.tolist()) == ((), [1, Field.WIDE.prime - 2, 1])
