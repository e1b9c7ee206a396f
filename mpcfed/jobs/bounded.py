"""The aggregations of a checked round, in which each dealer proves a norm and one bit."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.fixed_point import FixedPoint, require_finite
from mpcfed.errors import RangeError
from mpcfed.jobs.checked import BEYOND, CheckedAggregation
from mpcfed.jobs.values import Layout
from mpcfed.proof.claim import largest_bound
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays


def norm_of(arrays: Iterable[Array]) -> float:
    """Return the Euclidean norm of all the values together, or raise RangeError if it has none."""
    squares = 0.0
    for array in arrays:
        flat = array.reshape(-1)
        square = float(np.einsum("i,i", flat, flat, dtype=np.float64))
        if not math.isfinite(square):
            require_finite(flat)
        squares += square
    if not math.isfinite(squares):
        raise RangeError("the values are too large to have a norm")
    return math.sqrt(squares)


class CountBeyond(CheckedAggregation):
    """Counts the sites whose norm is beyond a guess. No liar counts for more than one."""

    name = "count"
    size = 2  # a checked vector has at least one value before its bit

    def __init__(self, guess: float, parameters: Parameters, least: int) -> None:
        super().__init__({}, range(parameters.dealers), least, Field.WIDE)
        self._guess, self.norm_bounds = guess, dict.fromkeys(self.dealers, 1)

    def encode(self, arrays: Arrays, site: int) -> Array:
        return self.encode_bit(norm_of(arrays.values()) > self._guess)

    def encode_bit(self, bit: bool) -> Array:
        return np.array([0, bit], self.field.dtype)

    def decode(self, total: Array, members: Collection[int]) -> dict[str, Array]:
        return {BEYOND: np.array(int(total[-1]))}


class BoundedAverage(CheckedAggregation):
    """A weighted average of real arrays, in which no site's have a norm beyond `bound`.

    An honest site scales its arrays down to the bound if they are beyond it, and its bit says
    whether they were. The unit of the fixed point is a constant part of the bound, so the error is
    relative to that. A site deals its values times its weight, under a bound in proportion.
    """

    name = "bounded average"
    scales_down = True  # if not, a site that is beyond the bound has itself left out
    latecomers: Collection[int] = ()  # these sit out instead, since nobody has allowed for them

    def __init__(
        self,
        layout: Layout,
        weights: Sequence[float],
        bound: float,
        parameters: Parameters,
        least: int,
        dealers: Sequence[int] | None = None,
    ) -> None:
        dealers = range(len(weights)) if dealers is None else dealers
        super().__init__(layout, dealers, least, Field.WIDE)
        self.bound, self.size = bound, sum(entry.size for entry in layout.values()) + 1
        # Rounding moves each value by half a unit at most. One more covers the error of the norm.
        rounding = math.isqrt(self.size) // 2 + 2
        room = largest_bound(parameters.scheme(self.field).packing) - rounding - 1
        heaviest = max(weights[site] for site in dealers)
        radii = {site: room * (weights[site] / heaviest) for site in dealers}
        self._scales = {site: radius / bound for site, radius in radii.items()}
        self.norm_bounds = {site: math.ceil(r) + rounding for site, r in radii.items()}

    def encode(self, arrays: Arrays, site: int) -> Array:
        norm = norm_of(arrays[name] for name in self.layout)
        if (is_beyond := norm > self.bound) and not self.scales_down:
            if site in self.latecomers:
                raise RangeError("its value is beyond the bound, which was set while it was away")
            refusal = np.zeros(self.size, self.field.dtype)  # which holds none of its values
            refusal[0] = self.norm_bounds[site] + 1
            return refusal
        return self.encode_scaled(arrays, site, self.bound / norm if is_beyond else 1, is_beyond)

    def encode_scaled(self, arrays: Arrays, site: int, factor: float, bit: bool) -> Array:
        """Encode the arrays times a positive factor. Beyond the bound, they will fail the check."""
        elements, scale = np.empty(self.size, self.field.dtype), self._scales[site] * factor
        codec = FixedPoint(self.field, 0, total_weight=scale)
        for name, part in self._parts(elements).items():
            codec.encode(arrays[name], scale, part)
        elements[-1] = bit
        return elements

    def decode(self, total: Array, members: Collection[int]) -> dict[str, Array]:
        codec, scale = FixedPoint(self.field, 0), self._scale_of(members)
        arrays = {BEYOND: np.array(int(total[-1]))}
        for name, part in self._parts(total).items():
            entry = self.layout[name]
            arrays[name] = codec.decode_in_place(part, scale, entry.storage).reshape(entry.shape)
        return arrays

    def largest_error(self, members: Collection[int]) -> float:
        """Return how far the fixed point can move one value of these members' average."""
        return len(members) / 2 / self._scale_of(members)

    def _scale_of(self, members: Collection[int]) -> float:
        return math.fsum(self._scales[site] for site in members)

    def _parts(self, elements: Array) -> dict[str, Array]:
        parts, start = {}, 0
        for name, entry in self.layout.items():
            parts[name], start = elements[start : start + entry.size], start + entry.size
        return parts
