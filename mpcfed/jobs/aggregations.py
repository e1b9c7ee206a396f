"""Sums and weighted averages of named arrays, each as one vector of field elements."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.fixed_point import PRECISION, FixedPoint
from mpcfed.arithmetic.limbs import Limbs, divide_half_even
from mpcfed.errors import InputError, RangeError
from mpcfed.jobs.values import Entry, Layout
from mpcfed.protocol.state import Arrays

if TYPE_CHECKING:
    from mpcfed.compute import Program

MAX_ERROR = 5e-7  # of an average; the rest of the promised 1e-6 is left for rounding to float32


class Aggregation(ABC):
    name: str
    is_exact = False  # it is over all sites, so a change of sites needs their consent
    program: "Program | None" = None  # if there is one, its outputs open in place of the sum

    def __init__(self, layout: Layout, dealers: Sequence[int], least: int, field: Field) -> None:
        self.layout, self.dealers, self.least, self.field = layout, dealers, least, field
        self._limbs = Limbs(self.field, len(dealers))
        self._places: dict[str, tuple[slice, tuple[int, int]]] = {}
        self.size = 0
        for name, entry in layout.items():
            rows = self._rows(entry)
            self._places[name] = slice(self.size, self.size + rows * entry.size), (rows, entry.size)
            self.size += rows * entry.size

    def encode(self, arrays: Arrays, site: int) -> Array:
        elements = np.empty(self.size, self.field.dtype)
        for name, (place, shape) in self._places.items():
            try:
                self._encode(arrays[name].reshape(-1), site, elements[place].reshape(shape))
            except RangeError as error:
                raise type(error)(f"{name!r}: {error}") from None
        return elements

    def decode(self, total: Array, members: Collection[int]) -> dict[str, Array]:
        """It uses up the total: the arrays may lie in its memory."""
        arrays = {}
        for name, (place, shape) in self._places.items():
            entry = self.layout[name]
            numbers = self._decode(total[place].reshape(shape), entry, members)
            arrays[name] = _cast(name, numbers, entry).reshape(entry.shape)
        return arrays

    @abstractmethod
    def _rows(self, entry: Entry) -> int:
        """How many elements one value takes."""

    @abstractmethod
    def _encode(self, values: Array, site: int, out: Array) -> None: ...

    @abstractmethod
    def _decode(self, elements: Array, entry: Entry, members: Collection[int]) -> Array: ...


class Sum(Aggregation):
    """Exact, and over all sites: two sums over different sets would show a site's own figures."""

    name = "sum"
    is_exact = True

    def __init__(self, layout: Layout, sites: int) -> None:
        super().__init__(layout, range(sites), sites, Field.WIDE)

    def _rows(self, entry: Entry) -> int:
        return self._limbs.float_count if _is_real(entry) else self._limbs.count(_bits(entry))

    def _encode(self, values: Array, site: int, out: Array) -> None:
        if values.dtype.kind == "f":
            self._limbs.encode_floats(values, out)
        else:
            self._limbs.encode_integers(values, 1, out)

    def _decode(self, elements: Array, entry: Entry, members: Collection[int]) -> Array:
        limbs = self._limbs
        return limbs.decode_floats(elements) if _is_real(entry) else limbs.decode_integers(elements)


class Average(Aggregation):
    """Reals in fixed point, to within 1e-6 for any allowed members. Integers round half to even."""

    name = "average"

    def __init__(
        self,
        layout: Layout,
        weights: Sequence[float],
        least: int,
        field: Field,
        dealers: Sequence[int] | None = None,
    ) -> None:
        dealers = range(len(weights)) if dealers is None else dealers
        self._weights = weights
        self._total = math.fsum(weights[site] for site in dealers)
        precision = _precision([weights[site] for site in dealers], least)
        if not all(map(_is_real, layout.values())):
            self._whole_weights = _as_integers(weights)
        super().__init__(layout, dealers, least, Field.WIDE if precision > PRECISION else field)
        self._codec = FixedPoint(self.field, precision, terms=len(dealers), total_weight=1)

    def _rows(self, entry: Entry) -> int:
        if _is_real(entry):
            return 1
        return self._limbs.count(_bits(entry) + max(self._whole_weights).bit_length())

    def _encode(self, values: Array, site: int, out: Array) -> None:
        if values.dtype.kind == "f":
            self._codec.encode(values, self._weights[site] / self._total, out)
        else:
            self._limbs.encode_integers(values, self._whole_weights[site], out)

    def _decode(self, elements: Array, entry: Entry, members: Collection[int]) -> Array:
        if _is_real(entry):
            weight = math.fsum(self._weights[site] for site in members) / self._total
            return self._codec.decode_in_place(elements, weight, entry.storage)
        total = self._limbs.decode_integers(elements)
        return divide_half_even(total, sum(self._whole_weights[site] for site in members))


def _precision(weights: list[float], least: int) -> int:
    """The fraction bits that keep the error down even for the lightest allowed set of members.

    Each of n members rounds by half a unit, which is then divided by their part of the weight.
    """
    lightest = list(itertools.accumulate(sorted(weights)))
    if not lightest[least - 1] > lightest[-1] * 2.0**-64:
        raise InputError("the weights of the sites that may make up an average add up to zero")
    units = max(n / 2 * lightest[-1] / lightest[n - 1] for n in range(least, len(weights) + 1))
    return max(PRECISION, math.ceil(math.log2(units / MAX_ERROR)))


def _as_integers(weights: Sequence[float]) -> list[int]:
    """The smallest integers in the same proportions."""
    fractions = [Fraction(weight) for weight in weights]
    denominator = math.lcm(*(fraction.denominator for fraction in fractions))
    integers = [int(fraction * denominator) for fraction in fractions]
    divisor = math.gcd(*integers)
    return [integer // divisor for integer in integers]


def _is_real(entry: Entry) -> bool:
    return "float" in entry.dtype


def _bits(entry: Entry) -> int:
    return 1 if entry.dtype == "bool" else 8 * entry.storage.itemsize


def _cast(name: str, numbers: Array, entry: Entry) -> Array:
    dtype = entry.storage
    if numbers.dtype == dtype:
        return numbers
    if _is_real(entry):
        with np.errstate(over="ignore"):
            fits = bool(np.isfinite(numbers.astype(dtype)).all())
    else:
        low, high = (0, 1) if entry.dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= int(numbers.min(initial=0)) and int(numbers.max(initial=0)) <= high
    if not fits:
        raise RangeError(f"{name!r}: the result overflows {entry.dtype}")
    return numbers.astype(dtype)
