import math
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpcfed import Field, FixedPoint, RangeError
from mpcfed.arithmetic.limbs import Limbs, divide_half_even

fields = st.sampled_from([Field.NARROW, Field.WIDE])


@given(fields, st.integers(0, 27), st.sampled_from([np.float32, np.float64]), st.data())
def test_encoding_rounds_to_the_nearest_as_python_does(field, precision, dtype, data):
    codec = FixedPoint(field, precision)
    near = st.floats(-codec.limit / 1.001, codec.limit / 1.001)
    values = np.array(data.draw(st.lists(near, max_size=40)), dtype)
    scaled = [round(Fraction(float(x)) * 2**precision) for x in values]
    elements = codec.encode(values)
    assert elements.tolist() == [n % field.prime for n in scaled]
    assert codec.decode(elements).tolist() == [n / 2**precision for n in scaled]
    assert codec.decode(elements, dtype=np.float32).tolist() == [
        np.float32(n / 2**precision) for n in scaled
    ]


@given(fields, st.lists(st.integers(1, 10**6), min_size=1, max_size=60), st.sampled_from([1, -1]))
def test_a_weighted_sum_of_values_at_the_limit_does_not_wrap(field, weights, sign):
    codec = FixedPoint(field, terms=len(weights), total_weight=1)
    value = sign * codec.limit
    total = reduce(field.add, (codec.encode([value], weight / sum(weights)) for weight in weights))
    assert codec.decode(total)[0] == pytest.approx(value, rel=1e-7)


@given(fields, st.integers(1, 1000), st.sampled_from([1, -1]))
def test_the_first_value_past_the_limit_is_refused(field, terms, sign):
    codec = FixedPoint(field, 20, terms=terms)
    with pytest.raises(RangeError, match="beyond"):
        codec.encode([0, sign * math.nextafter(codec.limit, math.inf)])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_refused(value):
    with pytest.raises(RangeError, match="NaN or infinite"):
        FixedPoint().encode(np.array([1.0] * 50 + [value], np.float32))


def test_the_scale_can_be_a_power_of_ten():
    codec = FixedPoint(Field.WIDE, precision=3, base=10)
    assert codec.encode([1.2346, -0.001]).tolist() == [1235, Field.WIDE.prime - 1]


@given(
    fields,
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=33),
    st.integers(0, 2**70),
)
def test_limbs_add_integers_exactly(field, values, factor):
    limbs = Limbs(field, len(values))
    encoded = np.empty((len(values), limbs.count(64 + factor.bit_length()), 1), field.dtype)
    for value, out in zip(values, encoded, strict=True):
        limbs.encode_integers(np.array([value], np.int64), factor, out)
    assert limbs.decode_integers(reduce(field.add, encoded)).tolist() == [sum(values) * factor]


@given(st.lists(st.floats(-1e44, 1e44), min_size=1, max_size=33), st.booleans())
def test_limbs_add_floats_as_well_as_float64_can_hold(values, cancel):
    values += [-value for value in values[1:] if cancel]
    limbs = Limbs(Field.WIDE, len(values))
    encoded = np.empty((len(values), limbs.float_count, 1), np.uint64)
    for value, out in zip(values, encoded, strict=True):
        limbs.encode_floats(np.array([value]), out)
    total = limbs.decode_floats(reduce(Field.WIDE.add, encoded))[0]
    assert total == pytest.approx(math.fsum(values), rel=3e-16, abs=1e-43)


@given(st.integers(-(2**61), 2**61) | st.integers(-9, 9), st.integers(1, 2**70) | st.integers(1, 4))
def test_division_rounds_half_to_even(numerator, denominator):
    assert divide_half_even(np.array([numerator]), denominator)[0] == round(
        Fraction(numerator, denominator)
    )
