"""Numbers too long for one field element, as residues modulo several primes.

Each residue is shared and added in the field of its own prime. The sum of the residues is then the
residue of the sum, so it shows nothing more than the total: not a carry, nor how often it wrapped.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from mpcfed.arithmetic.field import Array, Field, fields_from
from mpcfed.arithmetic.fixed_point import require_finite
from mpcfed.arithmetic.integers import FLOAT_EXPONENT, join_digits
from mpcfed.errors import RangeError
lazy from mpcfed.arithmetic import kernels

FLOAT_BITS = 2 * FLOAT_EXPONENT
_BLOCK_COLUMNS = 8192  # so that the rows in hand stay in the cache


@dataclass(frozen=True)
class Residues:
    """Row j holds values modulo the j-th prime, counting down from that of `field`.

    There are enough primes that a sum of `terms` values stays within half of their product.
    """

    field: Field
    terms: int

    def count(self, bits: int) -> int:
        """Return how many primes it takes to add up magnitudes below 2**bits."""
        return _count(self.field, self.terms << bits)

    def encode_integers(self, values: Array, factor: int, rows: Sequence[Array]) -> None:
        """Write the residues of values * factor to the rows."""
        integers = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64, copy=False)
        for row, field in zip(rows, fields_from(self.field, len(rows)), strict=True):
            # NumPy divides by a constant several times faster than it takes a remainder.
            row[:] = integers - integers // field.prime * field.prime
            if factor != 1:
                row[:] = field.combine(np.array([[factor % field.prime]], field.dtype), row[None])

    def decode_integers(self, rows: Sequence[Array]) -> Array:
        """Return exact integers: int64 if all are small, and otherwise Python's."""
        primes = [field.prime for field in fields_from(self.field, len(rows))]
        return join_digits(self._mixed_radix(rows), primes)

    def encode_floats(self, values: Array, rows: Sequence[Array]) -> None:
        """Write the residues of values * 2**150, rounded towards zero. It takes the wide field."""
        bits = checked_floats(values).view(np.uint64)
        for row, field in zip(rows, fields_from(self.field, len(rows)), strict=True):
            kernels.to_residues(bits, FLOAT_EXPONENT, field.gap, row)

    def decode_floats(self, rows: Sequence[Array]) -> Array:
        """Return the float64 that is nearest to each total."""
        gaps = np.array([field.gap for field in fields_from(self.field, len(rows))], np.int64)
        total = np.empty(rows[0].size)
        for start in range(0, total.size, _BLOCK_COLUMNS):
            block = slice(start, start + _BLOCK_COLUMNS)
            digits = self._mixed_radix([row[block] for row in rows])
            kernels.from_mixed_radix(digits, gaps, 2.0**-FLOAT_EXPONENT, total[block])
        return total

    def _mixed_radix(self, rows: Sequence[Array]) -> Array:
        """Find signed digits d with total = d[0] + p[0] * (d[1] + p[1] * ...), as Garner does.

        Half the primes' product, rounded down, has p // 2 as its residue modulo each p, and as
        that digit too. Adding it makes any total positive, and it is then taken off the digits.
        """
        fields = fields_from(self.field, len(rows))
        halves = np.array([[field.prime // 2] for field in fields], self.field.dtype)
        digits = np.array(rows)
        digits += halves  # below 3p / 2, which the words hold
        np.minimum(digits, digits - (2 * halves + 1), out=digits)  # a negative difference wraps
        for j, weights in enumerate(_garner_weights(self.field, len(rows)), 1):
            digits[j] = fields[j].combine(weights, digits[: j + 1])
        digits -= halves
        return digits.view(self.field.signed_dtype).astype(np.int64, copy=False)


def checked_floats(values: Array) -> Array:
    """Return the values as contiguous float64, or refuse them if an exact sum cannot hold one."""
    reals = np.ascontiguousarray(values, np.float64)
    if not np.abs(reals).max(initial=0) < 2.0**FLOAT_EXPONENT:
        require_finite(reals)
        raise RangeError(f"a value is beyond ±{2.0**FLOAT_EXPONENT:.3g}")
    return reals


@cache
def _count(first: Field, bound: int) -> int:
    products = (math.prod(f.prime for f in fields_from(first, n)) for n in itertools.count(1))
    return next(n for n, product in enumerate(products, 1) if product > 2 * bound)


@cache
def _garner_weights(first: Field, count: int) -> list[Array]:
    """For each digit from the second on, list the weights of the lower ones and of its residue."""
    primes = [field.prime for field in fields_from(first, count)]
    places = [math.prod(primes[:j]) for j in range(count)]
    weights = []
    for j, prime in enumerate(primes[1:], 1):
        inverse = pow(places[j], -1, prime)
        lower = [-place * inverse % prime for place in places[:j]]
        weights.append(np.array([[*lower, inverse]], first.dtype))
    return weights
