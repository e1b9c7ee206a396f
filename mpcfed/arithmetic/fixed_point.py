"""Each real number is encoded as one field element, at a fixed scale."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpcfed.arithmetic.field import Array, Field
from mpcfed.errors import InputError, NotFiniteError, RangeError
lazy from mpcfed.arithmetic import kernels

PRECISION = 27


@dataclass(frozen=True)
class FixedPoint:
    """x becomes round(x * weight * base**precision), and a negative integer n becomes p + n.

    A sum of up to `terms` encodings, whose weights add up to at most `total_weight` (by default
    1 for each term), stays below p / 2 and so decodes rightly. A value that could break this is
    refused, never clipped.
    """

    field: Field = Field.NARROW
    precision: int = PRECISION
    base: int = 2
    terms: int = 1
    total_weight: float | None = None

    def __post_init__(self) -> None:
        if self.base < 2 or self.terms < 1 or not 0 <= self.precision * math.log2(self.base) < 512:
            raise InputError("fixed point needs base >= 2, terms >= 1 and a scale of 1 to 2**511")
        if not 0 < self._weight < math.inf or self.terms >= self.field.prime // 2:
            raise InputError(
                "fixed point needs a positive total weight, and fewer terms than p / 2"
            )

    @cached_property
    def scale(self) -> float:
        return float(self.base**self.precision)

    @cached_property
    def limit(self) -> float:
        """The largest magnitude that can be encoded."""
        # Each term may round up by a half, and the float64 products by a few parts in 2**53.
        room = (self.field.prime // 2 - self.terms / 2) * (1 - 2**-48)
        return room / (self.scale * self._weight)

    @cached_property
    def _weight(self) -> float:
        return self.terms if self.total_weight is None else self.total_weight

    def encode(self, values: ArrayLike, weight: float = 1.0, out: Array | None = None) -> Array:
        """Encode the values times the weight. It raises RangeError for one beyond `limit`."""
        array = np.asarray(values)
        if array.dtype.kind not in "biuf" or not 0 <= weight <= self._weight:
            raise InputError("fixed point encodes real numbers, at a weight within the total")
        array = np.asarray(array, _kernel_float(array.dtype), order="C")
        if out is None:
            out = np.empty(array.shape, self.field.dtype)
        elif (out.size, out.dtype) != (array.size, self.field.dtype) or not out.flags.c_contiguous:
            raise InputError("`out` must be contiguous, with one element for each value")
        scale, prime = self.scale * weight, self.field.prime
        signed = out.reshape(-1).view(self.field.signed_dtype)
        if not kernels.to_fixed_point(array.reshape(-1), scale, self.limit, prime, signed):
            require_finite(array)
            raise RangeError(f"a value is beyond ±{self.limit:.6g}")
        return out

    def decode(self, elements: Array, weight: float = 1.0, dtype: DTypeLike = np.float64) -> Array:
        """Return the numbers that the elements stand for, divided by the weight."""
        return self.decode_in_place(self.field.elements(elements).copy(), weight, np.dtype(dtype))

    def decode_in_place(self, elements: Array, weight: float, dtype: np.dtype[Any]) -> Array:
        """Do as `decode`, for contiguous elements that need no check. It may overwrite them."""
        real = np.dtype(_kernel_float(dtype))
        same_size = real.itemsize == elements.itemsize
        out = elements.view(real) if same_size else np.empty(elements.shape, real)
        unit = 1 / (self.scale * weight)
        signed = elements.reshape(-1).view(self.field.signed_dtype)
        kernels.from_fixed_point(signed, unit, self.field.prime, out.reshape(-1))
        return out.astype(dtype, copy=False)


def require_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise NotFiniteError("a value is NaN or infinite")


def _kernel_float(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    return np.float32 if dtype == np.float32 else np.float64
