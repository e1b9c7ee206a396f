"""A sum to which every member adds a part of the noise."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.fixed_point import FixedPoint
from mpcfed.jobs.aggregations import ArrayAggregation
from mpcfed.jobs.values import LONE, Entry
from mpcfed.privacy.noise import SecureRandom

GRID_BITS = 12  # a site's deviation is 2**12 steps of the grid


class NoisedSum(ArrayAggregation):
    """One vector with no weights. The honest members' noise alone has the given deviation.

    Noise is added before rounding, and is so much wider than the grid that the opened sum could be
    simulated from the unrounded one. Rounding thus adds no sensitivity.
    """

    def __init__(
        self, size: int, deviation: float, dealers: Sequence[int], least: int, colluders: int
    ) -> None:
        super().__init__({LONE: Entry("float64", (size,))}, dealers, least, Field.WIDE)
        self._site_deviation = deviation / math.sqrt(least - colluders)
        self._codec = FixedPoint(Field.WIDE, GRID_BITS, terms=len(dealers))

    def _rows(self, entry: Entry) -> int:
        return 1

    def _encode(self, values: Array, site: int, rows: list[Array]) -> None:
        # So that a site always deals. Clamping never moves two vectors further apart.
        limit = self._codec.limit / 2
        units = np.clip(np.asarray(values, np.float64) / self._site_deviation, -limit, limit)
        self._codec.encode(units + SecureRandom().normal(len(units)), out=rows[0])

    def _decode(self, rows: list[Array], entry: Entry, members: Collection[int]) -> Array:
        return self._codec.decode(rows[0]) * self._site_deviation
