"""Random programs against the same function in the clear, with values at their bounds too."""

import operator
import random

import numpy as np
import pytest

from mpcfed.arithmetic.field import Field
from mpcfed.compute import Program, trace
from mpcfed.compute.numbers import Number
from mpcfed.compute.wires import concatenate
from mpcfed.errors import RangeError
from tests.compute.driver import opened
from tests.helpers import mostly_slow

SHAPE = 3, 3
ANY = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.matmul,
    np.maximum,
    np.minimum,
    lambda a, b: abs(a) - 3 * b.T,
    lambda a, b: a.sum(axis=0) + b[::-1],
    lambda a, b: a.cumsum(axis=1) - b.max(),
    lambda a, b: np.stack([a[0], b[:, 1], a.min(axis=1)]),
]
INTEGERS = [
    lambda a, b: np.where(a < b, a, -b),
    lambda a, b: (a == b) + a * (a >= 0) - 2 * ((a != 1) | (b > 2)),
    lambda a, b: a + a.argmax(axis=0) * b.argmin(),
    lambda a, b: a // np.where(b == 0, 7, b),
    lambda a, b: a % np.where(b == 0, -5, b) + a // 4 + b % 3,
    lambda a, b: np.sign(a) * np.count_nonzero(b > 0, axis=1),
]


def draw_values(draw, sites, bound, real):
    """The sum's first row lies on its bounds, and ties and zeros are common."""
    pick = draw.uniform if real else draw.randint
    near = min(bound, 1)
    cells = [
        draw.choice([0, bound, pick(-bound, bound), pick(-near, near)]) for _ in range(sites * 18)
    ]
    values = np.array(cells, float if real else int).reshape(sites, 2, *SHAPE)
    values[:, 0, 0], values[:, 1, 0] = [bound, -bound, bound], [bound, -bound, -bound]
    return list(values)


def draw_program(draw, operations, like, sites, bound):
    """Adds steps on earlier results, and leaves out those that could overflow."""
    steps = []

    def function(total):
        results = [total[0], total[1]]
        for operation, first, second in steps:
            results.append(operation(results[first], results[second]))
        return results

    while len(steps) < 6:
        steps.append((draw.choice(operations), *draw.choices(range(len(steps) + 2), k=2)))
        try:
            program = trace(function, like, sites, bound)
        except RangeError:
            steps.pop()
    return function, program, steps


@pytest.mark.parametrize("seed", mostly_slow(range(20), quick=range(0, 20, 3)))
def test_integers_are_exact(seed):
    draw, sites = random.Random(seed), 3 + seed % 10
    bound = draw.choice([1, 5, 1000, 2**24, 2**35, 2**57 // sites])
    values = draw_values(draw, sites, bound, real=False)
    function, program, _ = draw_program(draw, ANY + INTEGERS, values[0], sites, bound)
    results = program.decode(opened(program, values, seed=seed))
    np.testing.assert_array_equal(results, function(sum(values)), strict=True)


def quotient(a, b):
    return a / (abs(b) + 1)


def root(a, b):
    return np.sqrt(abs(a) + 1) * 0.3 + b / 7


@pytest.mark.parametrize("seed", mostly_slow(range(20), quick=range(0, 20, 3)))
def test_each_step_on_reals_is_within_2_to_the_minus_46_of_its_bound(seed):
    """Each result is compared with the same step in the clear, on the operands that it had."""
    draw, sites = random.Random(seed), 3 + seed % 10
    bound = draw.choice([1e-6, 0.3, 1.0, 77.7, 1e4, 1e9])
    values = draw_values(draw, sites, bound, real=True)
    _, program, steps = draw_program(draw, [*ANY, quotient, root], values[0], sites, bound)
    results = program.decode(opened(program, values, seed=seed))
    sizes = [max(-slot.low, slot.high) * 2.0**-slot.scale for slot in program.result]
    np.testing.assert_allclose(results[:2], sum(values), rtol=0, atol=sizes[0] * 2**-46)
    for result, size, (operation, a, b) in zip(results[2:], sizes[2:], steps, strict=True):
        # A quotient also carries the error of its divisor, which was opened with fewer digits.
        reach = max(size, sizes[a], sizes[b]) * (1 + sizes[b] * (operation is quotient))
        expected = operation(results[a], results[b])
        np.testing.assert_allclose(result, expected, rtol=0, atol=reach * 2**-46)


def solution(a, b):
    return np.linalg.solve(a @ a.T / a.bounds[1] ** 2 + np.eye(3), b)


def rounded(a, b):
    return np.round(a, 2) + np.ceil(b) + a // (abs(b) + 0.5) + a % 0.3 + (a < b)


@pytest.mark.parametrize("seed", mostly_slow(range(12), quick=range(3)))
def test_every_intermediate_number_is_within_its_public_bounds(seed, monkeypatch):
    """The refusal of programs that could overflow rests on this."""
    draw, real = random.Random(seed), seed % 3
    bound = draw.choice([0.01, 1.0, 77.7, 1e4, 1e9] if real else [1, 9, 1000, 2**35])
    values = draw_values(draw, 3, bound, real)
    operations = [*ANY[:6], quotient, root, solution, rounded]
    function, _, _ = draw_program(draw, operations, values[0], 3, bound)
    numbers, check = [], Number.__post_init__
    monkeypatch.setattr(Number, "__post_init__", lambda x: check(x) or numbers.append(x))
    program = trace(function, values[0], 3, bound)
    everything = concatenate([number.wire.reshape(-1) for number in numbers])
    exposed = Program(everything.builder.finish(everything), program.inputs, None, [])
    mantissas = Field.WIDE.to_signed(opened(exposed, values, seed=seed))
    sizes = [number.wire.size for number in numbers]
    assert (np.repeat([number.low for number in numbers], sizes) <= mantissas).all()
    assert (np.repeat([number.high for number in numbers], sizes) >= mantissas).all()
