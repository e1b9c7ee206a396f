"""Secret powers of two, and the inverse of a matrix whose rows differ widely in size.

A real has 56 binary digits of its public bound. Moving it by a secret power of two, so that it
lies near that bound, makes them 56 digits of its own value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mpcfed.compute import masks, ordering
from mpcfed.compute.matrices import inverse_series, lower_triangle
from mpcfed.compute.numbers import KEPT, Number, length
from mpcfed.compute.secret import Secret
from mpcfed.compute.wires import Wire, concatenate

# A diagonal entry with fewer digits is not scaled up fully, since its noise would grow with it.
_DIAGONAL_DIGITS = 30
_RESIDUAL_CUT = 24  # the digits that the test for convergence does without
_SETTLED = 2.0**-11  # the inverse misses by the square of this


@dataclass(frozen=True, eq=False, repr=False)
class Powers:
    """An array of secret powers of two, whose exponents are among a public few."""

    choice: Wire  # has a row for each exponent, with a 1 where that is the one
    exponents: Sequence[int]
    shape: tuple[int, ...]

    @classmethod
    def above(cls, x: Any, lowest: int, stride: int = 1) -> Self:
        """Returns the least of 2**lowest, 2**(lowest + stride), ... that x does not exceed."""
        number = _shortened(x.number)
        lowest += max(-((lowest + number.scale) // stride), 0) * stride
        top = max(length(number.magnitude) - number.scale, lowest)
        exponents = range(lowest, top + stride, stride)
        limits = np.array([1 << (each + number.scale) for each in exponents[:-1]], np.int64)
        flat = Number(number.wire.reshape(1, x.size), number.low, number.high)
        exceeds = ordering.less(flat.beside(limits[:, None]), flat).wire
        zeros = flat.wire * 0
        choice = concatenate([zeros + 1, exceeds]) - concatenate([exceeds, zeros])
        return cls(choice, exponents, x.shape)

    @classmethod
    def chosen(cls, choice: Any, exponents: Sequence[int]) -> Self:
        """Returns one power, given a secret bool for each exponent. If none is true, it is 0."""
        return cls(choice.number.wire.reshape(-1, 1), exponents, ())

    @property
    def exponent(self) -> Any:
        return Secret(self._chosen(self.exponents))

    def __pow__(self, power: float) -> Self:
        """Raises them to a public power, which must leave all exponents whole."""
        return replace(self, exponents=[int(each * power) for each in self.exponents])

    @property
    def column(self) -> Self:
        """The same vector as a column, which applies to the rows of a matrix."""
        return replace(self, shape=(*self.shape, 1))

    def times(self, x: Any, bound: float) -> Any:
        """Returns x times the powers. That is of no use unless it lies within ±bound."""
        number = _shortened(x.number)
        scale, drops = self._drops(number, bound)
        prime = number.wire.builder.field.prime
        factors = [pow(2, -drop, prime) if drop <= 0 else 0 for drop in drops]
        wire = number.wire * self.choice.weigh(factors).reshape(*self.shape)
        for row, drop in enumerate(drops):
            if drop > 0:
                chosen = self.choice.take(row).reshape(*self.shape)
                wire = wire + masks.truncate(number.wire, drop) * chosen
        return Secret(Number(wire, -(1 << KEPT), 1 << KEPT, "f", scale, noisy=True))

    def fits(self, x: Any, bound: float) -> Any:
        """Tells whether all of x times the powers lies within ±bound, which is a power of two."""
        number = _shortened(x.number)
        _, drops = self._drops(number, bound)
        limit = Secret(self._chosen([(1 << KEPT) >> max(-drop, 0) for drop in drops]))
        mantissas = Secret(Number(number.wire, number.low, number.high))
        return ((mantissas <= limit) & (mantissas >= -limit)).all()

    def _drops(self, number: Number, bound: float) -> tuple[int, list[int]]:
        """Returns the result's scale, and how many digits each exponent takes off a mantissa."""
        scale = KEPT - math.ceil(math.log2(bound))
        return scale, [number.scale - each - scale for each in self.exponents]

    def _chosen(self, integers: Sequence[int]) -> Number:
        return Number(
            self.choice.weigh(integers).reshape(*self.shape), min(integers), max(integers)
        )


class Balanced:
    """A symmetric matrix with no negative eigenvalue, scaled to a diagonal from 1/4 to 1.

    The scaled matrix is D @ matrix @ D, where D is the diagonal matrix of `factors`. Its inverse
    is found if no eigenvalue is below about 2**(3 - digits). Each digit takes two flights.
    """

    def __init__(self, matrix: Any, digits: int) -> None:
        lowest = round(math.log2(matrix.step)) + _DIAGONAL_DIGITS
        self.factors = Powers.above(matrix.diagonal(), lowest - lowest % 2, stride=2) ** -0.5
        self._digits, self._size = digits, len(matrix)
        self.matrix = self.scaled(matrix)

    def scaled(self, matrix: Any) -> Any:
        """Scales another such matrix alike. Its diagonal must not exceed this one's."""
        largest_root = 2.0 ** -min(self.factors.exponents)
        return self.factors.times(self.factors.column.times(matrix, largest_root), 1)

    @property
    def inverse(self) -> Any:
        """The inverse of the scaled matrix, which is of no use if that is singular."""
        return self._inverted[1]

    @property
    def null_diagonal(self) -> Any:
        """The diagonal of the projection on the null space, whose sum is that space's dimension."""
        return self._inverted[0]

    def null_diagonal_without(self, part: Any) -> Any:
        """Returns `null_diagonal` for the scaled matrix less a part, which is scaled already."""
        return self._diagonal(next(self._series(self.matrix - part)))

    @property
    def is_regular(self) -> Any:
        return abs(self.null_diagonal).sum() < _SETTLED

    @cached_property
    def _inverted(self) -> tuple[Any, Any]:
        power, inverse = self._series(self.matrix)
        inverse = inverse.on(inverse.wire.take(lower_triangle(self._size)[1]))
        return self._diagonal(power), Secret(inverse.times_power_of_two(-length(self._size)))

    def _series(self, matrix: Any) -> Any:
        places = length(self._size)  # the trace, and so each eigenvalue, must be at most 1
        small = matrix.number.assuming(-1, 1).times_power_of_two(-places)
        squarings = self._digits + places
        return inverse_series(small.at_scale(KEPT), squarings, 2.0 ** (squarings + 2))

    def _diagonal(self, power: Number) -> Any:
        # Truncation takes even a value that has overflowed to a bounded one, on which tests hold.
        wire = power.wire.take(lower_triangle(self._size)[1].diagonal())
        bound = 1 << (wire.builder.width - _RESIDUAL_CUT)
        short = masks.truncate(wire, _RESIDUAL_CUT)
        return Secret(Number(short, -bound, bound, "f", power.scale - _RESIDUAL_CUT, noisy=True))


def _shortened(number: Number) -> Number:
    return number.at_scale(number.scale - max(length(number.magnitude) - KEPT, 0))
