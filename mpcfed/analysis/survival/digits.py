"""Long sums over time steps, computed on shares in digits of a few bits each.

An ordinary product of reals costs several masks, and a sum over 4,096 steps would need millions.
A product of short digits is exact, so a real costs one mask when it is split, and no more.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mpcfed.compute import Secret, masks
from mpcfed.compute.division import normalise
from mpcfed.compute.numbers import KEPT, ROOM, Number, length
from mpcfed.compute.wires import Wire
from mpcfed.errors import InputError

FRACTION_DIGITS = 3  # a real that is about to be split has this many digits after the point
_WIDTHS = range(12, 17)  # in bits


def digit_width(rows: int, sites: int, largest: float = 1) -> int:
    """Return how many bits a digit may have, if reals are at most `largest`.

    Such a real must fit the field, and so must a sum of one product of digits for each row.
    """
    whole_bits = length(math.ceil(2 * max(largest, sites)))
    width = min((ROOM - whole_bits) // FRACTION_DIGITS, (KEPT - length(rows * sites)) // 2)
    if width < _WIDTHS[0]:
        raise InputError("a survival analysis is limited to 2**32 for its rows times its sites")
    return min(width, _WIDTHS[-1])


def mantissas(x: Secret, width: int) -> Wire:
    """Return a real as a whole number of its last digit's steps."""
    return x.number.at_scale(FRACTION_DIGITS * width).wire


def split(whole: Wire, places: Iterable[int], width: int) -> list[Wire]:
    """Return the digits at falling places, where the first takes all that is above it."""
    digits, above = [], None
    for place in places:
        part = masks.truncate(whole, place * width) if place else whole
        digits.append(part if above is None else part - above * (1 << width))
        above = part
    return digits


def join(terms: Iterable[tuple[Wire, int]], bound: float) -> Secret:
    """Return the sum of integers times powers of two, which must be within ±bound.

    A term may be far larger than that. The field wraps round, and the others then bring it back.
    """
    scale, parts = KEPT - length(math.ceil(bound)), []
    for wire, exponent in terms:
        places = exponent + scale
        factor = pow(2, places, wire.builder.field.prime)
        parts.append(wire * factor if places >= 0 else masks.truncate(wire, -places))
    most = 1 << KEPT
    return Secret(Number(sum(parts[1:], parts[0]), -most, most, "f", scale, True, error=len(parts)))


@dataclass(frozen=True)
class SplitReals:
    """A matrix with a row for each time step, as its whole part and two digits after the point."""

    digits: list[Wire]
    width: int

    @classmethod
    def of(cls, whole: Wire, width: int) -> SplitReals:
        return cls(split(whole, range(FRACTION_DIGITS, 0, -1), width), width)

    def total(self, counts: Secret) -> list[tuple[Wire, int]]:
        """Return the terms for `join` of the sum of the rows, each taken as often as its count."""
        return [
            (digit.cumsum().take(-1), -place * self.width)
            for place, digit in enumerate(self._times(counts))
        ]

    def products(self, counts: Secret, other: SplitReals) -> list[tuple[Wire, int]]:
        """Return what `total` does, for the outer product of each row with the other's row."""
        return [
            (_transposed(left) @ right, -(first + second) * self.width)
            for first, left in enumerate(self._times(counts))
            for second, right in enumerate(other.digits)
        ]

    def _times(self, counts: Secret) -> list[Wire]:
        return [(digit * counts.number.wire.reshape(-1, 1)).reduced() for digit in self.digits]


def significant(x: Secret, bits: int, finest: int) -> Secret:
    """Round a real that is not negative to so many significant bits, and to 2**-finest at least."""
    whole = np.maximum(np.rint(x * 2.0**finest), 0)
    fraction, places, leading, _, is_long = normalise(whole.number, bits)
    powers = [1 << (place + 1 - bits) for place in places]
    power = Secret(Number(leading.weigh(powers).reshape(*x.shape), 0, powers[0]))
    rounded = np.rint(Secret(fraction) * 2.0**bits) * power
    return Secret(np.where(Secret(is_long), rounded, whole).number.times_power_of_two(-finest))


def _transposed(matrix: Wire) -> Wire:
    return matrix.reshape(-1).take(np.arange(matrix.size).reshape(matrix.shape).T)
