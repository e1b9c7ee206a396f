"""Arithmetic on vectors over a prime field."""

import operator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sympy import isprime  # slow to import, and not needed for the usual fields

from mpcfed.arithmetic.primes import LISTED_PRIMES, MAX_GAP, NARROW_PRIME, WIDE_PRIME, primes_from
from mpcfed.errors import InputError

Array = NDArray[Any]


@cache
def _kernels() -> Any:
    """Load the kernels on first use, since a coordinator names fields but never computes."""
    return import_module("mpcfed.arithmetic.kernels")


@dataclass(frozen=True)
class Field:
    """The integers modulo an odd prime below 2**63, held in unsigned NumPy arrays.

    `Field.NARROW`, `Field.WIDE` and the primes just below theirs multiply in compiled kernels.
    Other primes multiply in Python integers.
    """

    prime: int
    NARROW: ClassVar[Field]
    WIDE: ClassVar[Field]

    def __post_init__(self) -> None:
        if any(self.prime in listed for listed in LISTED_PRIMES.values()):
            return
        if not (isinstance(self.prime, int) and 2 < self.prime < 2**63 and isprime(self.prime)):
            raise InputError(f"a field needs an odd prime below 2**63, not {self.prime!r}")

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The smaller word in which two elements can be added without wrapping."""
        return np.dtype("<u4" if self.prime < 2**31 else "<u8")

    @cached_property
    def signed_dtype(self) -> np.dtype[Any]:
        """The signed word of the same size, as which some kernels view elements."""
        return np.dtype(f"<i{self.dtype.itemsize}")

    @cached_property
    def gap(self) -> int:
        """How far the prime lies below 2**31 or 2**61, whichever goes with its word."""
        return (2**31 if self.dtype.itemsize == 4 else 2**61) - self.prime

    def contains(self, words: Array) -> bool:
        """Check that every word of a contiguous vector of this field's dtype is below p."""
        return bool(_kernels().all_below(words, self.prime))

    def elements(self, integers: ArrayLike) -> Array:
        """Convert integers to elements. One outside 0 to p - 1 is refused, and never reduced."""
        array = np.asarray(integers)
        whole = array.dtype.kind in "iu" or array.size == 0
        if not whole or (array.dtype.kind == "i" and array.min(initial=0) < 0):
            raise InputError("field elements are integers from 0 to p - 1")
        if int(array.max(initial=0)) >= self.prime:
            raise InputError(f"field elements are below p = {self.prime}")
        return np.asarray(array, self.dtype, order="C")

    def from_signed(self, integers: Array) -> Array:
        """Convert int64 values between -p/2 and p/2 to the elements that stand for them."""
        return np.asarray(integers + (integers >> 63 & self.prime), self.dtype)

    def to_signed(self, elements: Array) -> Array:
        """Convert elements to int64 values, reading those above p/2 as negative."""
        integers = elements.astype(np.int64)
        return np.asarray(integers - ((self.prime // 2 - integers) >> 63 & self.prime))

    def add(self, a: ArrayLike, b: ArrayLike) -> Array:
        total, term = self._operands(a, b)
        self.add_into(total.reshape(-1), term.reshape(-1))
        return total

    def subtract(self, a: ArrayLike, b: ArrayLike) -> Array:
        total, term = self._operands(a, b)
        self.subtract_into(total.reshape(-1), term.reshape(-1))
        return total

    def multiply(self, a: ArrayLike, b: ArrayLike) -> Array:
        left, right = self._operands(a, b)
        return np.asarray(left.astype(object) * right.astype(object) % self.prime, self.dtype)

    def inverse(self, element: int) -> int:
        if element % self.prime == 0:
            raise InputError("zero has no inverse")
        return pow(operator.index(element), -1, self.prime)

    def add_into(self, total: Array, term: Array) -> None:
        """Add `term` to `total` in place. Both must be known to hold only elements."""
        _require_equal(total.size, term.size)
        _kernels().add_into(total, term, self.prime)

    def subtract_into(self, total: Array, term: Array) -> None:
        """Subtract `term` from `total` in place. Both must be known to hold only elements."""
        _require_equal(total.size, term.size)
        _kernels().subtract_into(total, term, self.prime)

    def combine(self, matrix: Array, rows: Array) -> Array:
        """Multiply a small matrix by long rows. Both must be known to hold only elements."""
        _require_equal(matrix.shape[1], rows.shape[0])
        if not 0 < self.gap < MAX_GAP:
            return np.asarray(matrix.astype(object) @ rows.astype(object) % self.prime, self.dtype)
        out = np.empty((matrix.shape[0], rows.shape[1]), self.dtype)
        kernels, is_narrow = _kernels(), self.dtype.itemsize == 4
        if self.gap == 1:
            (kernels.combine31 if is_narrow else kernels.combine61)(matrix, rows, out)
        else:
            kernel = kernels.combine_near31 if is_narrow else kernels.combine_near61
            kernel(matrix, rows, self.gap, out)
        return out

    def _operands(self, a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
        left, right = np.broadcast_arrays(self.elements(a), self.elements(b))
        return left.copy(), right.copy()


@cache
def fields_from(first: Field, count: int) -> tuple[Field, ...]:
    """List the fields of `count` consecutive primes, going down from that of `first`."""
    return tuple(map(Field, primes_from(first.prime, count)))


def _require_equal(one: int, other: int) -> None:
    if one != other:  # the kernels do not check bounds
        raise InputError(f"the lengths {one} and {other} differ")


Field.NARROW = Field(NARROW_PRIME)
Field.WIDE = Field(WIDE_PRIME)
