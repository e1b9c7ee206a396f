"""Short arrays that are added up together, with the wide field's range."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpcfed import Field, RangeError, secure_average, secure_sum
from mpcfed.jobs.bundles import SHORT, bundled_average
from mpcfed.jobs.one_sum import OneSum
from mpcfed.jobs.runner import Run
from mpcfed.jobs.values import flatten
from mpcfed.protocol.parameters import Parameters

LONG = np.linspace(-7, 7, SHORT + 1, dtype=np.float32)


def model(variance, long=LONG):
    return {"conv": long, "mean": np.float32([0.5]), "var": np.array([[variance]]), "steps": 3}


@given(st.lists(st.floats(-8.5e9, 8.5e9), min_size=4, max_size=4), st.sampled_from([3, 4]))
def test_large_numbers_in_short_arrays_keep_their_precision_in_the_narrow_field(variances, members):
    values, weights = [model(each) for each in variances], [1, 2, 3, 4]
    run = Run.in_process(Parameters.choose("abcd"), weights)
    steps = [OneSum(v, 3, bundles=True) for v in values]
    if members == 3:
        steps[3]._arrays = None  # it sits out
    state = run.answer(*steps)
    expected = np.average(variances[:members], weights=weights[:members])
    slack = 1e-6 + 1e-15 * max(map(abs, variances))
    assert (state.field, state.round) == (Field.NARROW, 1)
    assert state.arrays["var"] == pytest.approx(np.array([[expected]]), abs=slack, rel=0)
    assert state.arrays["conv"] == pytest.approx(LONG, abs=1e-6)
    assert (state.arrays["mean"].dtype, state.arrays["steps"]) == (np.float32, 3)


def test_a_long_array_beyond_the_narrow_field_still_moves_to_the_wide_one():
    result = secure_average([model(1e6, 10 * LONG)] * 3)
    assert (result["var"].item(), result["conv"][0]) == pytest.approx((1e6, -70), abs=1e-6)


def test_only_a_few_short_arrays_are_sent_twice():
    def elements(short):
        layout = flatten([np.zeros(8 * SHORT), *np.zeros((short, SHORT))])[1]
        return bundled_average(layout, [1, 1, 1], 3, Field.NARROW).size / SHORT

    assert (elements(1), elements(3)) == (8 + 2, 8 + 3)


def test_an_error_names_the_array_and_not_its_bundle():
    with pytest.raises(RangeError, match="site 0, 'z': a value is NaN"):
        secure_average([model(100.0) | {"z": np.nan}] * 3)
    with pytest.raises(RangeError, match=r"'var': a value is beyond ±8\.5"):
        secure_average([model(1e10)] * 3)
    with pytest.raises(RangeError, match="'b': the result overflows int8"):
        secure_sum([{"a": np.int8(1), "b": np.int8(100), "c": np.int8(1)}] * 3)
