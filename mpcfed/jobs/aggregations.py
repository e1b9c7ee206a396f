"""Sums and weighted averages of named arrays, each as one vector of field elements."""

import copy
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.fixed_point import PRECISION, FixedPoint
from mpcfed.arithmetic.integers import divide_half_even
from mpcfed.arithmetic.limbs import Limbs
from mpcfed.arithmetic.residues import FLOAT_BITS, Residues
from mpcfed.errors import InputError, RangeError
from mpcfed.jobs.values import Entry, Layout
from mpcfed.protocol.state import Arrays

if TYPE_CHECKING:
    from mpcfed.compute import Program

MAX_ERROR = 5e-7  # of an average; the rest of the promised 1e-6 is left for rounding to float32


class Aggregation(ABC):
    """Turns a site's arrays into one vector of elements, and what is opened into a result."""

    name: str
    size: int  # of the vector
    sections: tuple[int, ...] = ()  # their lengths, if the vector lies in several fields
    is_exact = False  # it is over all sites, so a change of sites needs their consent
    program: Program | None = None  # if there is one, its outputs open in place of the sum

    def __init__(self, layout: Layout, dealers: Sequence[int], least: int, field: Field) -> None:
        self.layout, self.dealers, self.least, self.field = layout, dealers, least, field

    def in_limbs(self) -> Self:
        """Return the same aggregation as the first release encoded it, all in one field."""
        return self

    @abstractmethod
    def encode(self, arrays: Arrays, site: int) -> Array: ...

    @abstractmethod
    def decode(self, total: Array, members: Collection[int]) -> dict[str, Array]:
        """Return the result. This uses up the total, since the arrays may lie in its memory."""


class ArrayAggregation(Aggregation):
    """Adds up each named array by itself, and opens all the totals.

    A value takes one row of elements, or if it is too long for that, a row for each of its
    residues. Section j of the vector holds row j of every array that has one.
    """

    def __init__(self, layout: Layout, dealers: Sequence[int], least: int, field: Field) -> None:
        super().__init__(layout, dealers, least, field)
        self._exact: Residues | Limbs = Residues(field, len(dealers))
        counts = {name: self._rows(entry) for name, entry in layout.items()}
        sections = [
            [name for name, count in counts.items() if count > row]
            for row in range(max(counts.values(), default=0))
        ]
        self._place_rows(itertools.chain(*sections))
        lengths = [sum(layout[name].size for name in names) for names in sections]
        self.sections = tuple(filter(None, lengths)) if any(lengths[1:]) else ()

    def in_limbs(self) -> Self:
        old = copy.copy(self)
        old._exact, old.sections = Limbs(self.field, len(self.dealers)), ()
        old._place_rows(
            name for name, entry in self.layout.items() for _ in range(old._rows(entry))
        )
        return old

    def encode(self, arrays: Arrays, site: int) -> Array:
        elements = np.empty(self.size, self.field.dtype)
        for name, places in self._places.items():
            try:
                self._encode(arrays[name].reshape(-1), site, [elements[each] for each in places])
            except RangeError as error:
                raise type(error)(f"{name!r}: {error}") from None
        return elements

    def decode(self, total: Array, members: Collection[int]) -> dict[str, Array]:
        return {
            name: cast_to(name, numbers, entry).reshape(entry.shape)
            for name, entry, numbers in self.numbers(total, members)
        }

    def numbers(self, total: Array, members: Collection[int]) -> Iterator[tuple[str, Entry, Array]]:
        """Yield each array's flat result, in whatever dtype holds it. This uses up the total."""
        for name, places in self._places.items():
            entry = self.layout[name]
            yield name, entry, self._decode([total[each] for each in places], entry, members)

    def _place_rows(self, names: Iterable[str]) -> None:
        """Lay out the vector, with the next row of an array each time that it is named."""
        self._places: dict[str, list[slice]] = {name: [] for name in self.layout}
        self.size = 0
        for name in names:
            start, self.size = self.size, self.size + self.layout[name].size
            self._places[name].append(slice(start, self.size))

    @abstractmethod
    def _rows(self, entry: Entry) -> int:
        """How many elements one value takes."""

    @abstractmethod
    def _encode(self, values: Array, site: int, rows: list[Array]) -> None: ...

    @abstractmethod
    def _decode(self, rows: list[Array], entry: Entry, members: Collection[int]) -> Array: ...


class Sum(ArrayAggregation):
    """Exact, and over all sites: two sums over different sets would show a site's own figures."""

    name = "sum"
    is_exact = True

    def __init__(self, layout: Layout, sites: int) -> None:
        super().__init__(layout, range(sites), sites, Field.WIDE)

    def _rows(self, entry: Entry) -> int:
        return self._exact.count(FLOAT_BITS if _is_real(entry) else _bits(entry))

    def _encode(self, values: Array, site: int, rows: list[Array]) -> None:
        if values.dtype.kind == "f":
            self._exact.encode_floats(values, rows)
        else:
            self._exact.encode_integers(values, 1, rows)

    def _decode(self, rows: list[Array], entry: Entry, members: Collection[int]) -> Array:
        exact = self._exact
        return exact.decode_floats(rows) if _is_real(entry) else exact.decode_integers(rows)


class Average(ArrayAggregation):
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
        dealing = tuple(map(weights.__getitem__, dealers))
        self._total, precision = math.fsum(dealing), _precision(dealing, least)
        if not all(map(_is_real, layout.values())):
            self._whole_weights = _as_integers(weights)
        super().__init__(layout, dealers, least, Field.WIDE if precision > PRECISION else field)
        self._codec = FixedPoint(self.field, precision, terms=len(dealers), total_weight=1)

    def _rows(self, entry: Entry) -> int:
        if _is_real(entry):
            return 1
        return self._exact.count(_bits(entry) + max(self._whole_weights).bit_length())

    def _encode(self, values: Array, site: int, rows: list[Array]) -> None:
        if values.dtype.kind == "f":
            self._codec.encode(values, self._weights[site] / self._total, rows[0])
        else:
            self._exact.encode_integers(values, self._whole_weights[site], rows)

    def _decode(self, rows: list[Array], entry: Entry, members: Collection[int]) -> Array:
        if _is_real(entry):
            return self._codec.decode_in_place(rows[0], self._part_of(members), entry.storage)
        total = self._exact.decode_integers(rows)
        return divide_half_even(total, sum(self._whole_weights[site] for site in members))

    def _part_of(self, members: Collection[int]) -> float:
        """Return the members' part of the weight of all dealers."""
        return math.fsum(map(self._weights.__getitem__, members)) / self._total


@lru_cache(maxsize=4)  # it is the same in most rounds, and slow for many sites
def _precision(weights: tuple[float, ...], least: int) -> int:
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


def cast_to(name: str, numbers: Array, entry: Entry) -> Array:
    """Return the numbers in the entry's dtype, or raise RangeError if they overflow it."""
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
