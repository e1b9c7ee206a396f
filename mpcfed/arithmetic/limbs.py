"""Numbers too long for one field element, spread over several so that sums are exact."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcfed.arithmetic import kernels
from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.fixed_point import require_finite
from mpcfed.arithmetic.kernels import Array
from mpcfed.errors import RangeError

FLOAT_EXPONENT = 150  # floats below 2**150 are held to within 2**-150: every float32, exactly


@dataclass(frozen=True)
class Limbs:
    """Signed digits in base 2**width, lowest first, one row for each digit.

    The digits are short enough that `terms` of them add up without reaching p / 2.
    """

    field: Field
    terms: int

    @property
    def width(self) -> int:
        return (self.field.prime // 2 // self.terms).bit_length() - 1

    def count(self, bits: int) -> int:
        """How many digits hold a magnitude below 2**bits."""
        return -(-bits // self.width)

    @property
    def float_count(self) -> int:
        return self.count(2 * FLOAT_EXPONENT)

    def encode_integers(self, values: Array, factor: int, out: Array) -> None:
        """Write the digits of values * factor to the rows of `out`."""
        products: Array = (
            values.astype(_integer_type(max(1, _largest(values)) * max(1, factor))) * factor
        )
        signs, rest = np.where(products < 0, -1, 1), np.abs(products)
        for row in out:
            row[:] = self.field.from_signed(signs * (rest & (1 << self.width) - 1).astype(np.int64))
            rest = rest >> self.width

    def decode_integers(self, elements: Array) -> Array:
        """Exact integers: int64 where all are small, else Python integers."""
        digits = self.field.to_signed(elements)
        bound = sum(_largest(row) << k * self.width for k, row in enumerate(digits))
        total = np.zeros(digits.shape[1], _integer_type(bound))
        for row in digits[::-1]:
            total = (total << self.width) + row.astype(total.dtype)
        return total

    def encode_floats(self, values: Array, out: Array) -> None:
        require_finite(values)
        reals = np.asarray(values, np.float64)
        if (abs(reals) >= 2.0**FLOAT_EXPONENT).any():
            raise RangeError(f"a value is beyond ±{2.0**FLOAT_EXPONENT:.3g}")
        signed = out.view(self.field.signed_dtype)
        kernels.to_limbs(reals * 2.0**FLOAT_EXPONENT, self.width, self.field.prime, signed)

    def decode_floats(self, elements: Array) -> Array:
        digits = self.field.to_signed(elements)
        total = np.zeros(digits.shape[1])
        for k, digit in enumerate(digits):
            # Carrying to the nearest leaves no digit that can cancel the one above it.
            if k + 1 < len(digits):
                carry = digit + (1 << self.width - 1) >> self.width
                digit -= carry << self.width
                digits[k + 1] += carry
            total += digit * 2.0 ** (k * self.width - FLOAT_EXPONENT)
        return total


def divide_half_even(numerators: Array, denominator: int) -> Array:
    if _integer_type(denominator) is object:
        numerators = numerators.astype(object)
    quotient, twice_rest = numerators // denominator, 2 * (numerators % denominator)
    round_up = (twice_rest > denominator) | ((twice_rest == denominator) & (quotient % 2 == 1))
    return np.where(round_up, quotient + 1, quotient)


def _largest(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def _integer_type(bound: int) -> Any:
    return np.int64 if bound < 2**62 else object
