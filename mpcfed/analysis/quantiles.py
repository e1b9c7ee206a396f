"""Exact pooled quantiles from sums of counts.

Each float64 is read as a 64-bit key that sorts alike. Every sum counts the values below 15
candidates, which settles four more bits of the key at a wanted rank.
"""

import numpy as np

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
SUMS = 16
_SIGN = np.uint64(1 << 63)


def sorted_keys(column: np.ndarray) -> np.ndarray:
    """Return the keys of a column's values in sorted order, without the missing ones."""
    bits = (column[~np.isnan(column)] + 0.0).view(np.uint64)
    return np.asarray(np.sort(np.where(bits & _SIGN, ~bits, bits | _SIGN)))


def ranks(counts: np.ndarray) -> np.ndarray:
    """Return, for each column and level, the two ranks that the quantile lies between."""
    places = _places(counts)
    return np.stack([np.floor(places), np.ceil(places)], axis=-1).astype(np.int64)


def count_below(keys: list[np.ndarray], known: np.ndarray, done: int) -> np.ndarray:
    """Count this site's values below each candidate, given the bits that `done` sums settled."""
    candidates = known[..., None] | np.arange(1, 16, dtype=np.uint64) << _shift(done)
    counts = [np.searchsorted(own, wanted) for own, wanted in zip(keys, candidates, strict=True)]
    return np.array(counts, np.int64).reshape(candidates.shape)


def settle(known: np.ndarray, done: int, below: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the keys with four more bits, which follow from the pooled counts `below`."""
    digits = (below <= wanted[..., None]).sum(axis=-1).astype(np.uint64)
    return np.asarray(known | digits << _shift(done))


def interpolate(known: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the quantiles, as NumPy defines them by default. An empty column's are NaN."""
    values = np.where(known & _SIGN, known ^ _SIGN, ~known).view(np.float64)
    low, high = np.moveaxis(np.where(counts[:, None, None] > 0, values, np.nan), -1, 0)
    return np.asarray(low + (high - low) * (_places(counts) % 1))


def _places(counts: np.ndarray) -> np.ndarray:
    return np.outer(np.maximum(counts - 1, 0), LEVELS)


def _shift(done: int) -> np.uint64:
    return np.uint64(60 - 4 * done)
