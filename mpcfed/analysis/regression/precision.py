"""Putting reals into a program with all their digits, and opening only those that serve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcfed.compute.balancing import Powers
from mpcfed.compute.matrices import lower_triangle
from mpcfed.compute.numbers import KEPT, length
from mpcfed.protocol.state import Arrays

VARIANCE_DIGITS = 17  # binary, which puts a standard error within 1e-5 of itself
_LEAST_VARIANCE = -30  # the exponent below which a variance loses some of them


@dataclass(frozen=True)
class Reals:
    """Reals within ±largest at each site, sent as integers.

    A program gives a long array of reals up to 20 digits fewer, so that it can be added up.
    """

    largest: float  # a power of two
    sites: int

    @property
    def bound(self) -> int:
        return 1 << (KEPT - length(self.sites))

    def encode(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.rint(values * (self.bound / self.largest)), np.int64)

    def decode(self, total: Any) -> Any:
        return total * (self.largest / self.bound)

    def encode_symmetric(self, matrix: np.ndarray) -> np.ndarray:
        return self.encode(matrix[np.tril_indices(len(matrix))])

    def decode_symmetric(self, total: Any) -> Any:
        return self.decode(total)[lower_triangle(math.isqrt(2 * len(total)))[1]]


def rounded(x: Any, step: float = 1) -> Any:
    """Return on shares the whole number of steps that is nearest to x."""
    return np.floor(x * (1 / step) + 0.5)


class Variance:
    """A secret variance as a fraction from 1/4 to 1, times a power of four."""

    def __init__(self, value: Any) -> None:
        self.power = Powers.above(value, _LEAST_VARIANCE, stride=2)
        self.digits = rounded((self.power**-1).times(value, 1), 2.0**-VARIANCE_DIGITS)
        self.is_whole = (value > 2.0**_LEAST_VARIANCE).all()

    @staticmethod
    def read(opened: Arrays) -> np.ndarray:
        """Return the value, given its opened `digits` and the `exponent` of its power."""
        return np.asarray(np.ldexp(opened["digits"], opened["exponent"] - VARIANCE_DIGITS))
