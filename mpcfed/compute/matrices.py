"""Matrix products, and solving positive definite systems."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import matmul

import numpy as np

from mpcfed.arithmetic.kernels import Array
from mpcfed.compute import masks, ordering
from mpcfed.compute.division import Normalised, normalise
from mpcfed.compute.numbers import KEPT, Number, aligned, length, product
from mpcfed.compute.wires import Wire, concatenate
from mpcfed.errors import InputError

CONDITION, MOST_CONDITION = 1e4, 1e5
MOST_UNKNOWNS = 64
RESIDUAL = 2.0**-18  # the most by which an entry of (inverse @ matrix) may miss the identity's
_TRACE_DIGITS = 30  # how far below its bound the trace of a real matrix may be
_SOLUTION_DIGITS = 24  # by default, how far above (b's bound / a's bound) a solution may be


def matrix_product(a: Number, b: Number) -> Number:
    """Multiplies vectors or matrices, as `@` does."""
    if not (1 <= len(a.shape) <= 2 and 1 <= len(b.shape) <= 2 and a.shape[-1] == b.shape[0]):
        raise InputError(
            f"A matrix product needs vectors or matrices that fit, not {a.shape} and {b.shape}."
        )
    terms, rows, columns = b.shape[0], math.prod(a.shape[:-1]), math.prod(b.shape[1:])

    def form(left: Wire, right: Wire) -> Wire:
        matrix = left.reshape(rows, terms) @ right.reshape(terms, columns)
        return matrix.reshape(*a.shape[:-1], *b.shape[1:])

    result = product(a, b, form, terms)
    return ordering.is_nonzero(replace(result, kind="i")) if result.kind == "b" else result


def solve(a: Number, b: Number, condition: float, largest: float | None) -> Number:
    """Solves a @ x = b. It succeeds if a is positive definite, up to the condition number."""
    size = a.shape[0] if a.shape else 0
    if a.shape != (size, size) or b.shape[:1] != (size,) or len(b.shape) > 2 or not size:
        raise InputError(
            f"Solving needs a square matrix and as many rows, not {a.shape} and {b.shape}."
        )
    if size > MOST_UNKNOWNS or not 1 <= condition <= MOST_CONDITION:
        raise InputError(
            f"A system has at most {MOST_UNKNOWNS} unknowns, and a condition number from 1 to"
            f" {MOST_CONDITION:,.0f}."
        )
    failure = (
        "Solving did not converge: the matrix is not symmetric and positive definite, its"
        f" condition number is above {condition:,.0f}, or it is tiny beside its bounds."
    )
    (a,) = aligned([a], lambda magnitudes: 2 * (size + 1) * magnitudes[0])
    entries = Number(a.wire, a.low, a.high)
    trace = entries.on(a.wire.reshape(-1).take(np.arange(size) * (size + 1))).sum()
    ordering.require_between(entries, -trace, trace, failure)
    lowest = max(trace.high.bit_length() - _TRACE_DIGITS, 0) if a.kind == "f" else 0
    scaling = normalise(replace(trace, low=0, high=max(trace.high, 1)), lowest)
    one = 1 << scaling.fraction.scale
    unit = Number(a.wire * scaling.factor, -one, one, "f", scaling.fraction.scale)

    b_exponent = length(b.magnitude) - b.scale
    x = matrix_product(_invert(unit, condition, failure), b.times_power_of_two(-b_exponent))
    if largest is None:
        largest = 2.0 ** (_SOLUTION_DIGITS + b_exponent - length(a.magnitude) + a.scale)
    return _scale_back(x.times_power_of_two(b_exponent + a.scale), scaling, largest)


def lower_triangle(size: int) -> tuple[Array, Array]:
    """Returns where a lower triangle stands in a flat matrix, and each entry's place in it."""
    rows, columns = np.tril_indices(size)
    unpacked = np.empty((size, size), int)
    unpacked[rows, columns] = unpacked[columns, rows] = np.arange(rows.size)
    return rows * size + columns, unpacked


def inverse_series(a: Number, squarings: int, most: float) -> Iterator[Number]:
    """Yields the last power of R = I - A, and then (I + R)(I + R**2)(I + R**4) up to that power.

    The product nears the inverse of a symmetric A whose eigenvalues are from 0 to 1, and `most`
    bounds it. All these matrices are symmetric, so only their lower triangles are computed.
    """
    size = a.shape[0]
    packed, unpacked = lower_triangle(size)

    def form(left: Wire, right: Wire) -> Wire:
        return (left.take(unpacked) @ right.take(unpacked)).reshape(-1).take(packed)

    identity = a.beside(np.eye(size, dtype=int).reshape(-1)[packed])
    powers = [(identity - a.on(a.wire.reshape(-1).take(packed))).assuming(-1, 1)]
    for _ in range(squarings):
        powers.append(product(powers[-1], powers[-1], form, size).assuming(-1.01, 1.01))
    yield powers[-1]
    inverse, reach = identity + powers[0], 2.0
    for power in powers[1:]:
        gain = product(power, inverse, form, size).assuming(-reach, reach)
        reach = min(2.02 * reach, most)
        inverse = (inverse.at_scale(min(inverse.scale, gain.scale)) + gain).assuming(-reach, reach)
    yield inverse


def _invert(a: Number, condition: float, failure: str) -> Number:
    """Inverts a matrix whose trace is from 1/2 to 1, and checks the result."""
    size = a.shape[0]
    _, unpacked = lower_triangle(size)
    most = 2.02 * size * condition  # the reciprocal of the least eigenvalue that must be handled
    squarings = math.ceil(math.log2(most * 20)) - 1  # leaves exp(-20) of the identity
    _, inverse = inverse_series(a, squarings, most)

    # Any other matrix may have overflowed above. Truncation takes every element of the field to a
    # bounded integer, so the two checks below are sound whatever happened.
    bound, places = 1 << (KEPT + 1), a.wire.builder.width - KEPT - 1
    inverse = Number(
        masks.truncate(inverse.wire, places), -bound, bound, "f", inverse.scale - places, True
    )
    inverse = ordering.within(inverse, -most, most, failure)
    inverse = inverse.on(inverse.wire.take(unpacked))
    ordering.within(
        product(inverse, a, matmul, size) - a.beside(np.eye(size)), -RESIDUAL, RESIDUAL, failure
    )
    return inverse


def _scale_back(x: Number, scaling: Normalised, largest: float) -> Number:
    """Divides by 2**(place + 1), for the secret place of the trace's leading digit."""
    if not 0 < largest < math.inf:
        raise InputError("The bound of a solution must be a positive number.")
    x = ordering.comparable(x)
    scale = KEPT - math.ceil(math.log2(largest))
    bound, prime = math.ceil(math.ldexp(largest, scale)), x.wire.builder.field.prime
    drops = [x.scale + place + 1 - scale for place in scaling.places]
    limits = [min(bound << drop if drop > 0 else bound >> -drop, x.magnitude) for drop in drops]
    limit = Number(scaling.leading.weigh(limits).reshape(), 0, max(limits))
    message = f"A solution is beyond ±{largest:.3g}. Give `solve` a greater `largest`."
    ordering.require_between(x, -limit, limit, message)
    # An option that is not chosen may overflow, which does no harm.
    flat = x.wire.reshape(1, x.wire.size)
    options = [
        masks.truncate(flat, drop) if drop > 0 else flat * pow(2, -drop, prime) for drop in drops
    ]
    chosen = scaling.leading.reshape(1, -1) @ concatenate(options)
    return Number(chosen.reshape(*x.shape), -bound - 1, bound + 1, "f", scale, noisy=True)
