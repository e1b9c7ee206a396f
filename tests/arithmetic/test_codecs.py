import math
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from mpcfed import Field, FixedPoint, RangeError
from mpcfed.arithmetic.field import fields_from
from mpcfed.arithmetic.integers import divide_half_even
from mpcfed.arithmetic.limbs import Limbs
from mpcfed.arithmetic.primes import LISTED_PRIMES, MAX_GAP
from mpcfed.arithmetic.residues import FLOAT_BITS, Residues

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
    encoded = np.empty((len(values), limbs.count(FLOAT_BITS), 1), np.uint64)
    for value, out in zip(values, encoded, strict=True):
        limbs.encode_floats(np.array([value]), out)
    total = limbs.decode_floats(reduce(Field.WIDE.add, encoded))[0]
    assert total == pytest.approx(math.fsum(values), rel=3e-16, abs=1e-43)


def add_residues(field, encoded):
    """Add up the sites' rows, each in its own field."""
    by_row = zip(fields_from(field, encoded.shape[1]), encoded.swapaxes(0, 1), strict=True)
    return [reduce(own.add, rows) for own, rows in by_row]


@given(
    fields,
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=33),
    st.integers(0, 2**70),
)
def test_residues_add_integers_exactly(field, values, factor):
    codec = Residues(field, len(values))
    encoded = np.empty((len(values), codec.count(64 + factor.bit_length()), 1), field.dtype)
    for value, rows in zip(values, encoded, strict=True):
        codec.encode_integers(np.array([value], np.int64), factor, rows)
    assert codec.decode_integers(add_residues(field, encoded)).tolist() == [sum(values) * factor]


powers = st.builds(math.ldexp, st.sampled_from([-1, 1, 1 + 2**-52]), st.integers(-160, 149))


@given(st.lists(st.floats(-1.4e45, 1.4e45) | powers, min_size=1, max_size=33), st.booleans())
def test_residues_add_floats_with_one_rounding(values, cancel):
    values += [-value for value in values[1:] if cancel]
    codec = Residues(Field.WIDE, len(values))
    encoded = np.empty((len(values), codec.count(FLOAT_BITS), 1), np.uint64)
    for value, rows in zip(values, encoded, strict=True):
        codec.encode_floats(np.array([value]), rows)
    exact = sum(int(value * 2.0**150) for value in values)
    totals = add_residues(Field.WIDE, encoded)
    assert [row[0] for row in totals] == [
        exact % f.prime for f in fields_from(Field.WIDE, len(totals))
    ]
    assert codec.decode_floats(totals).tolist() == [exact / 2**150]


@pytest.mark.parametrize("count", [5, 6])
def test_a_total_is_rounded_to_the_nearest_float_on_either_side_of_every_tie(count):
    ties = [(2**53 + odd) << shift for odd in (1, 3, 2**53 - 1) for shift in range(250)]
    totals = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    totals *= 2  # for more than one block
    primes = [field.prime for field in fields_from(Field.WIDE, count)]
    totals = [total for total in totals if abs(total) < math.prod(primes) // 2]
    rows = np.array([[total % prime for total in totals] for prime in primes], np.uint64)
    assert Residues(Field.WIDE, 3).decode_floats(rows).tolist() == [t / 2**150 for t in totals]


@pytest.mark.parametrize("first", LISTED_PRIMES)
def test_the_kernels_multiply_modulo_every_prime_that_they_are_used_for(first):
    primes = list(sympy.primerange(first + 2 - MAX_GAP, first + 1))[::-1]
    assert [field.prime for field in fields_from(Field(first), len(primes))] == primes
    draw = np.random.default_rng(0)
    for field in map(Field, primes):
        matrix, rows = (draw.integers(0, field.prime, s, field.dtype) for s in [(3, 9), (9, 1030)])
        matrix[0], rows[:, 0] = field.prime - 1, field.prime - 1
        exact = matrix.astype(object) @ rows.astype(object) % field.prime
        assert (field.combine(matrix, rows) == exact).all()


@given(st.integers(-(2**61), 2**61) | st.integers(-9, 9), st.integers(1, 2**70) | st.integers(1, 4))
def test_division_rounds_half_to_even(numerator, denominator):
    assert divide_half_even(np.array([numerator]), denominator)[0] == round(
        Fraction(numerator, denominator)
    )
