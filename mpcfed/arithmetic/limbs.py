"""Long numbers as digits in one field, which is how the first release made exact sums.

The sums of the digits show the carries between them. This encoding is therefore used only to finish
a round that was begun with it, whose stored shares mean nothing in any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.integers import FLOAT_EXPONENT, integer_type, join_digits, largest
from mpcfed.arithmetic.residues import checked_floats


@dataclass(frozen=True)
class Limbs:
    """Signed digits in base 2**width, lowest first, one row for each digit.

    The digits are short enough that `terms` of them add up without reaching p / 2. The methods are
    those of `Residues`.
    """

    field: Field
    terms: int

    @property
    def width(self) -> int:
        return (self.field.prime // 2 // self.terms).bit_length() - 1

    def count(self, bits: int) -> int:
        return -(-bits // self.width)

    def encode_integers(self, values: Array, factor: int, rows: Sequence[Array]) -> None:
        products = values.astype(integer_type(max(1, largest(values)) * max(1, factor))) * factor
        signs, rest = np.where(products < 0, -1, 1), np.abs(products)
        for row in rows:
            row[:] = self.field.from_signed(signs * (rest & (1 << self.width) - 1).astype(np.int64))
            rest = rest >> self.width

    def decode_integers(self, rows: Sequence[Array]) -> Array:
        return join_digits(self.field.to_signed(np.array(rows)), [1 << self.width] * len(rows))

    def encode_floats(self, values: Array, rows: Sequence[Array]) -> None:
        reals = checked_floats(values)
        for k, row in enumerate(rows):
            shifted = np.trunc(reals * 2.0 ** (FLOAT_EXPONENT - k * self.width))
            row[:] = self.field.from_signed(np.fmod(shifted, 2.0**self.width).astype(np.int64))

    def decode_floats(self, rows: Sequence[Array]) -> Array:
        # Other sites may have stored this result already, so every rounding must stay as it is.
        digits = self.field.to_signed(np.array(rows))
        total = np.zeros(digits.shape[1])
        for k, digit in enumerate(digits):
            # Carrying to the nearest leaves no digit that can cancel the one above it.
            if k + 1 < len(digits):
                carry = digit + (1 << self.width - 1) >> self.width
                digit -= carry << self.width
                digits[k + 1] += carry
            total += digit * 2.0 ** (k * self.width - FLOAT_EXPONENT)
        return total
