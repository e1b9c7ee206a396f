"""Exact arithmetic on arrays of integers, in int64 while they are small and in Python's beyond."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpcfed.arithmetic.field import Array

FLOAT_EXPONENT = 150  # floats below 2**150 are held to within 2**-150: every float32, exactly


def join_digits(digits: Array, radices: Sequence[int]) -> Array:
    """Compute d[0] + radices[0] * (d[1] + radices[1] * ...) for each column d of signed digits."""
    total = digits[-1]
    for row, radix in zip(digits[-2::-1], radices[-2::-1], strict=True):
        if upper := largest(total):
            kind = integer_type(upper * radix + largest(row))
            total = total.astype(kind, copy=False) * radix + row.astype(kind, copy=False)
        else:
            total = row
    return np.asarray(total)


def divide_half_even(numerators: Array, denominator: int) -> Array:
    if integer_type(denominator) is object:
        numerators = numerators.astype(object)
    quotient, twice_rest = numerators // denominator, 2 * (numerators % denominator)
    round_up = (twice_rest > denominator) | ((twice_rest == denominator) & (quotient % 2 == 1))
    return np.where(round_up, quotient + 1, quotient)


def largest(integers: Array) -> int:
    """Return the largest magnitude, or 0 if there are no integers."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def integer_type(bound: int) -> Any:
    """Choose a dtype for magnitudes up to the bound, with room to double them."""
    return np.int64 if bound < 2**62 else object
