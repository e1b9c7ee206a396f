"""Noise and samples from a cipher with a key from the operating system. No seed reaches them."""

import math
import os

import numpy as np
from numpy.typing import DTypeLike

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.seeds import SEED_BYTES, SeedStream

_WORDS_PER_KEY = 1 << 27  # a stream in GCM ends at 64 GiB, which a long run would draw


class SecureRandom:
    """Draws noise and samples from a cipher's stream, and renews its key as it goes."""

    def __init__(self) -> None:
        self._renew()

    def uniform(self, count: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Draw numbers in (0, 1] from 61 bits each, so that even a float32 can be near 0."""
        if self._drawn > _WORDS_PER_KEY:
            self._renew()
        self._drawn += count
        numbers = self._stream.fill(np.empty(count, np.uint64)).view(np.int64).astype(dtype)
        numbers += 1
        numbers *= 2.0**-61
        return numbers

    def normal(self, count: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Draw standard normal numbers, by the method of Box and Muller."""
        both = self.uniform(2 * ((count + 1) // 2), dtype)
        first, second = both.reshape(2, -1)
        radius = np.sqrt(-2 * np.log(first))
        second *= 2 * math.pi
        np.multiply(np.cos(second, out=first), radius, out=first)
        np.multiply(np.sin(second, out=second), radius, out=second)
        return both[:count]

    def poisson_sample(self, rows: int, rate: float) -> np.ndarray:
        """Draw each row independently at this rate, and return the indices. There may be none."""
        return np.flatnonzero(self.uniform(rows) <= rate)

    def _renew(self) -> None:
        self._stream, self._drawn = SeedStream(Field.WIDE, os.urandom(SEED_BYTES)), 0
