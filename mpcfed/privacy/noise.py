"""Noise and samples from a cipher with a key from the operating system. No seed reaches them."""

import math
import os

import numpy as np
from numpy.typing import DTypeLike

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.seeds import SEED_BYTES, SeedStream

_WORDS_PER_KEY = 1 << 27  # a stream in GCM ends at 64 GiB, which a long run would draw


class SecureRandom:
    def __init__(self) -> None:
        self._renew()

    def uniform(self, count: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """In (0, 1], from 61 bits each, so that even a float32 can come very near to 0."""
        if self._drawn > _WORDS_PER_KEY:
            self._renew()
        self._drawn += count
        numbers = self._stream.fill(np.empty(count, np.uint64)).view(np.int64).astype(dtype)
        numbers += 1
        numbers *= 2.0**-61
        return numbers

    def normal(self, count: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """By the method of Box and Muller."""
        both = self.uniform(2 * ((count + 1) // 2), dtype)
        first, second = both.reshape(2, -1)
        radius = np.sqrt(-2 * np.log(first))
        second *= 2 * math.pi
        np.multiply(np.cos(second, out=first), radius, out=first)
        np.multiply(np.sin(second, out=second), radius, out=second)
        return both[:count]

    def poisson_sample(self, rows: int, rate: float) -> np.ndarray:
        """The indices of the rows that were drawn, each by itself. There may be none."""
        return np.flatnonzero(self.uniform(rows) <= rate)

    def _renew(self) -> None:
        self._stream, self._drawn = SeedStream(Field.WIDE, os.urandom(SEED_BYTES)), 0
