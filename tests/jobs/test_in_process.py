"""The right result or a clear error, for values that break other systems."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcfed import Field, InputError, RangeError, secure_average, secure_sum
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.values import flatten
from mpcfed.protocol.parameters import PROTOCOLS

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@every_protocol
def test_a_large_value_is_not_clipped(protocol):
    assert secure_average([100.0, 1.0, 1.0], protocol=protocol) == pytest.approx(34, abs=1e-6)
    assert secure_average([100, 1, 1], protocol=protocol) == 34


def test_python_integers_among_reals_are_reals_unless_that_would_round_them():
    assert secure_average([1, 2.5, 4]) == pytest.approx(2.5, abs=1e-6)
    assert secure_sum([1, 2.5, 4]) == 7.5
    with pytest.raises(InputError, match="int64"):
        secure_sum([2**53 + 1, 2.5, 4])


@every_protocol
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(protocol, bad):
    values = [{"bias": np.ones(2), "weight": np.array([1.0, x])} for x in (1, bad, 1)]
    with pytest.raises(RangeError, match="site 1, 'weight': a value is NaN or infinite"):
        secure_average(values, protocol=protocol)


@every_protocol
def test_large_weights_do_not_wrap(protocol):
    assert secure_average([np.ones(5, np.float32)] * 3, [50_000] * 3, protocol).tolist() == [1] * 5


@every_protocol
@pytest.mark.parametrize("value", [7.9999999, -7.9999999, 8.0, 8.5e9])
def test_ten_heavy_sites_at_the_limit_of_either_field(protocol, value):
    result = secure_average([np.full(3, value)] * 10, [60_000] * 10, protocol)
    assert result == pytest.approx(np.full(3, value), abs=1e-6, rel=1e-15)


@every_protocol
def test_shapes_and_dtypes_come_back(protocol):
    value = {
        "half": torch.tensor([0.5], dtype=torch.float16),
        "brain": torch.tensor([[0.5, -3]], dtype=torch.bfloat16).T,
        "0-d": torch.tensor(0.5, requires_grad=True),
        "steps": torch.tensor(5),
        "count": np.array(1200),
        "mask": torch.tensor([True, False]),
        "empty": np.zeros((0, 4), np.float32),
        "strided": np.arange(12, dtype=np.uint8).reshape(3, 4).T[::2],
    }
    result = secure_average([value] * 3, [3, 1, 0.1], protocol)
    assert list(result) == list(value)
    for name, item in value.items():
        assert (type(result[name]), result[name].dtype) == (type(item), item.dtype)
        assert (result[name].shape, result[name].tolist()) == (item.shape, item.tolist())


def test_mappings_are_matched_by_name():
    assert secure_sum([{"a": 1, "b": 10}, {"b": 20, "a": 2}, {"a": 3, "b": 30}]) == {
        "a": 6,
        "b": 60,
    }


def test_small_sites_stay_precise_when_the_large_one_drops():
    arrays, layout = flatten(np.array([0.123456789, -1e-5]))
    average = Average(layout, [10, 10, 10, 1_000_000], least=3, field=Field.NARROW)
    total = (
        sum(average.encode(arrays, site).astype(object) for site in range(3)) % average.field.prime
    )
    (result,) = average.decode(total.astype(average.field.dtype), {0, 1, 2}).values()
    assert result == pytest.approx([0.123456789, -1e-5], abs=1e-6)


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.floats(-1e4, 1e4), st.integers(-(2**63), 2**63 - 1), st.floats(1e-3, 1e7)),
        min_size=3,
        max_size=12,
    )
)
def test_averages_are_right_for_any_weights(sites):
    weights = [Fraction(weight) for _, _, weight in sites]
    result = secure_average([{"x": x, "n": np.int64(n)} for x, n, _ in sites], weights)
    exact = [
        sum(Fraction(s[k]) * w for s, w in zip(sites, weights, strict=True)) / sum(weights)
        for k in (0, 1)
    ]
    assert result["x"] == pytest.approx(float(exact[0]), abs=1e-6)
    assert result["n"] == round(exact[1])


def test_an_average_of_integers_rounds_half_to_even():
    assert secure_average([np.array([0, 1, -1]), np.array([1, 2, -2])] * 2).tolist() == [0, 2, -2]


@every_protocol
def test_sums_are_exact_at_any_ordinary_magnitude(protocol):
    stamp = 1.7e18
    values = [
        {"n": np.uint64(2**62 + 1), "x": np.array([stamp**2, 1e-12, x])}
        for x in (1e18, 1e-9, -1e18)
    ]
    result = secure_sum(values, protocol)
    assert result["n"] == 3 * 2**62 + 3
    assert result["x"] == pytest.approx([3 * stamp**2, 3e-12, 1e-9], rel=1e-15, abs=0)


@pytest.mark.parametrize(
    "value",
    [
        np.int8(50),
        np.int64(2**62),
        np.float16(3e4),
        np.True_,
        torch.tensor(2e38, dtype=torch.bfloat16),
    ],
)
def test_a_sum_that_overflows_its_dtype_raises(value):
    with pytest.raises(RangeError, match="overflows"):
        secure_sum([value] * 3)


@pytest.mark.parametrize(
    ("values", "weights", "message"),
    [
        ([1.0, 2.0], None, "at least 3 sites"),
        ([1.0] * 3, [0, 0, 0], "add up to zero"),
        ([1.0] * 3, [1, -1, 1], "not negative"),
        ([1.0] * 3, [1, np.nan, 1], "finite"),
        ([1.0] * 3, [1, 1], "3 values but 2 weights"),
        ([1e10] * 3, None, "beyond"),
        (
            [np.ones(2), np.ones(2), np.ones(3)],
            None,
            r"site 2 .*float64\[3\]' there, 'float64\[2\]' here",
        ),
        ([{"a": 1}, {"b": 1}, {"a": 1}], None, "'a' is absent there"),
        (["text"] * 3, None, "real numbers"),
        ([1j] * 3, None, "real numbers"),
        ([{"__metadata__": 1}] * 3, None, "cannot be named"),
        ([np.ma.array([1.0], mask=True)] * 3, None, "real numbers"),
    ],
)
def test_bad_input_is_refused_with_its_cause(values, weights, message):
    with pytest.raises(InputError, match=message):
        secure_average(values, weights)


def test_the_inputs_are_left_as_they_were():
    values = [np.array([1.5, 2.0**60]) for _ in range(3)]
    secure_sum(values)
    assert all(value.tolist() == [1.5, 2.0**60] for value in values)


def test_pandas_tables_are_added_only_if_their_labels_stand_alike():
    pandas = pytest.importorskip("pandas")
    counts = [pandas.Series(list(letters)).value_counts() for letters in ("aaab", "bbba", "bbba")]
    for values in counts, [{"n": each} for each in counts], [[each, each] for each in counts]:
        with pytest.raises(InputError, match="`reindex` them alike"):
            secure_sum(values)
    assert secure_sum(each.sort_index() for each in counts).tolist() == [5, 7]
    by_whole, by_real = pandas.Series([1, 2], [1, 2]), pandas.Series([1, 2], [1.0, 2.0])
    assert secure_sum([by_whole, by_real, by_whole]).tolist() == [3, 6]
