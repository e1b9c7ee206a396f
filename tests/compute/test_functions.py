import numpy as np
import pytest

from mpcfed import secure_compute
from mpcfed.compute import solve, trace
from mpcfed.errors import RangeError
from tests.compute.driver import compute, on_total

INTEGERS = np.array([[3, -7, 0, 12], [3, 2, -5, 12], [-1, 9, 4, -8]])
REALS = np.array([[0.5, -7.25, 0.0, 2.5], [1.5, 2.0, -0.5, 2.5], [-1.75, 9.0, 4.125, -8.0]])

FUNCTIONS = [
    lambda x: (x[1:, ::-2], x[..., None], x[[2, 0], -1], x[np.eye(3, 4, dtype=bool)], x[-1], x[:0]),
    lambda x: (x.T, x.reshape(2, -1), x.ravel(), np.flip(x, 1), np.roll(x, 1), x.swapaxes(0, 1)),
    lambda x: (np.diag(x[0]), np.diag(x), np.tril(x), np.triu(x, 1), x.trace(), np.zeros_like(x)),
    lambda x: (
        np.concatenate([x, [[1, 2, 3, 4]]]),
        np.stack(list(x), axis=1),
        np.hstack([x[0], 0.5]),
    ),
    lambda x: (
        x.sum(),
        x.sum(1, keepdims=True),
        x.sum((0, 1)),
        x[:0].sum(0),
        x.cumsum(),
        np.diff(x),
    ),
    lambda x: (x.mean(), np.mean(x, axis=0), x.var(1, ddof=1), x.std(0), x[0, 0].sum()),
    lambda x: (x @ x.T, x[0] @ x[1], np.ones(3) @ x, x.dot([1, 2, 3, 4]), np.outer(x[0], x[1])),
    lambda x: (np.inner(x, x), np.dot(2, x), (x > 0) @ (x > 2).T, x**2, x**0, (x + 20.0) ** -2),
    lambda x: (
        x < x[0],
        x <= 2.5,
        np.greater(3, x),
        x >= x[1],
        x == x[1],
        x != 0,
        np.arange(4) < x,
    ),
    lambda x: (
        (x > 0) & (x < 3),
        (x > 3) | (x < 0),
        (x > 0) ^ (x > 2),
        ~(x > 0),
        (x > 0) + (x > 2),
    ),
    lambda x: ((x > 8).any(), (x > -8).all(1), np.all(x, 0), np.logical_not(x), (x > 0).sum(0)),
    lambda x: (x.max(), x.min(0), x.argmax(), x.argmax(0), np.argmin(x, axis=1), (x > 0).min(0)),
    lambda x: (np.where(x, 1, 0.25), x.clip(-1, 2), x.clip(max=x[0]), abs(x), np.sign(x), -x, +x),
    lambda x: (np.floor(x), np.ceil(x), np.trunc(x), x.round(), x.astype(int), x.astype(bool)),
    lambda x: (np.round(x / 7, 3), np.round(x / 2), round(x[0, 1] / 3), x.astype(float) / 8),
    lambda x: (x / x[2], 1 / x[2], x / [3, -7, 0.1, 64], x // x[2], x % x[2], x // 2, x % -3),
    lambda x: (np.sqrt(abs(x)), (x * x) ** 0.5, sum(x), len(x), np.shape(x)),
    # Exact ties are not decided by the noise of a division.
    lambda x: (x * 3 / 3 == x, np.floor(x * x[2] / x[2]), (x > 0).sum() / 7 >= 1, x * 7 / 7 > x),
]


@pytest.mark.parametrize("total", [INTEGERS, REALS], ids=["integers", "reals"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_equals_numpy(function, total):
    for got, expected in zip(on_total(function, total, 20), function(total), strict=True):
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.shape, got.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("sites", [3, 12])
@pytest.mark.parametrize(
    ("total", "expected"),
    [
        ([3, 4], True),
        ([2, 5], False),
        ([2.5, 4.0], False),
        ([2.5, 4.0001], True),
        ([-9e3, 9e3], False),
    ],
)
def test_a_product_is_compared_without_bounds(total, expected, sites):
    assert on_total(lambda t: t[0] * t[1] > 10, np.array(total), sites=sites) == expected


def test_rounding_to_decimals_opens_just_those_decimals():
    total = np.array([1.0, 2.0, -22.0, 0.375])
    assert on_total(lambda x: np.round(x / 3, 2), total).tolist() == [0.33, 0.67, -7.33, 0.12]


def test_comparisons_reach_the_whole_room():
    total = np.array([2**56, -(2**56), 2**56 - 1, 0, -1]) * 4
    assert compute(lambda x: x < 0, [total // 4] * 4, 2**56).tolist() == (total < 0).tolist()


@pytest.mark.parametrize("bound", [1e-3, 1.0, 1e6])
def test_quotients_and_roots_over_many_magnitudes(bound):
    y = bound * np.concatenate(
        [2.0 ** -np.arange(12), np.random.default_rng(0).uniform(0.01, 1, 30)]
    )
    y = np.ldexp(np.rint(np.ldexp(y, 30 - np.frexp(bound)[1])), np.frexp(bound)[1] - 30)
    y = np.minimum(y, y[1] * 1.5)  # these are encoded without rounding, and within the bound
    quotients, roots = on_total(lambda x: (x[::-1] / -x, np.sqrt(x)), y, bound)
    np.testing.assert_allclose(quotients, y[::-1] / -y, rtol=0, atol=2**27 * 2**-50)
    np.testing.assert_allclose(roots, np.sqrt(y), rtol=0, atol=np.sqrt(3 * bound) * 2**-48)


def matrix(eigenvalues, seed=0):
    size = len(eigenvalues)
    rotation, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))
    product = rotation @ np.diag(eigenvalues) @ rotation.T
    return (product + product.T) / 2


def solved(a, bounds=1.0, **options):
    total = {"a": a, "b": np.linspace(-1, 1, len(a)) * np.abs(a).max()}
    return on_total(lambda t: solve(t["a"], t["b"], **options), total, bounds), total["b"]


@pytest.mark.parametrize(
    "eigenvalues",
    [[0.7], [1, 1e-4], [1] * 9 + [1e-4], [1] + [1e-4] * 9, np.geomspace(1e-4, 1, 20), [0.01] * 3],
)
def test_solving_up_to_the_condition_number(eigenvalues):
    a = matrix(eigenvalues)
    x, b = solved(a)
    expected = np.linalg.solve(a, b)
    np.testing.assert_allclose(x, expected, rtol=0, atol=1e-6 * np.abs(expected).max())


def test_solving_without_bounds_and_with_integers():
    a, b = np.array([[4, 1], [1, 3]]), np.array([[1, 0, 5], [2, 7, -5]])

    def function(total):
        return np.linalg.solve(total["a"], total["b"]), np.linalg.inv(total["a"] / 2)

    for total in {"a": a, "b": b}, {"a": a * 1.0, "b": b * 1.0}:
        for got, expected in zip(on_total(function, total), function(total), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((2, 2)),
        -np.eye(1),
        np.ones((3, 3)),
        matrix([1, 1, 1e-7]),
        np.array([[0.5, 0.3], [0.1, 0.5]]),
        np.array([[0.001, 1], [1, 0.001]]),
        *(matrix([1, 0.5, -(10.0**-k)], k) for k in range(1, 6)),
    ],
)
def test_a_system_that_does_not_converge_is_an_error(a):
    with pytest.raises(RangeError, match="did not converge"):
        solved(a)


def test_a_solution_beyond_its_bound_is_an_error():
    with pytest.raises(RangeError, match="largest"):
        solved(matrix([1, 1e-3]), largest=2)


def test_a_system_of_50_unknowns_is_within_the_limits():
    assert trace(np.linalg.inv, np.eye(50), 10, 1).circuit.flights < 120


@pytest.mark.parametrize("total", [np.array([-1, 0, 1]), np.array([-1.0, 0.0, 1.0])])
@pytest.mark.parametrize("limit", [1e-12, -1e-30, 1 - 1e-15, np.array([-1, 2.0**-45, 1])])
def test_an_exact_value_compares_exactly_with_a_constant_of_many_digits(total, limit):
    def function(x):
        return np.stack([x < limit, x <= limit, x > limit, x >= limit, x == limit, x != limit])

    assert on_total(function, total).tolist() == function(total).tolist()


def test_public_divisors_of_very_different_sizes_keep_their_digits():
    divisors = np.array([1e-3, 1e12])
    got = on_total(lambda x: x / divisors, np.ones(2))
    np.testing.assert_allclose(got, 1 / divisors, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("function", "total"),
    [
        (lambda x: np.floor(x / [3, 5, 10, 0.01]), [6, 10, 10, 1]),
        (lambda x: np.floor(x / [0.1, 10.0]), [1, 10]),
        (lambda x: x / [3, 0.001] == 2, [6, 1]),
        (lambda x: x % [0.1, 10.0], [0.25, 7.5]),
        (lambda x: x // [[10.0], [0.1], [-3.0]], [0.25, 7.55]),
    ],
)
def test_public_divisors_of_mixed_sizes_give_whole_quotients_and_remainders(function, total):
    total = np.array(total)
    got = secure_compute(function, [total, 0 * total, 0 * total], bounds=10)
    np.testing.assert_allclose(got, function(total), rtol=0, atol=1e-8)


def test_an_inner_product_with_a_number_keeps_the_shape():
    assert on_total(lambda x: np.inner(2, x), INTEGERS).tolist() == (2 * INTEGERS).tolist()
