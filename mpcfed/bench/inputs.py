"""The made-up updates, and the check of their average. They are test data, and no secret."""

from collections.abc import Collection, Iterator

import numpy as np

from mpcfed.arithmetic.kernels import Array

_BLOCK = 1 << 16


def weight_of(site: int) -> int:
    """Give a site's weight. The weights are uneven, from 500 to 1,000."""
    return 500 + site * 193 % 501


def update_of(site: int, size: int) -> Array:
    """Make a site's update, whose values lie between -1 and 1."""
    update = np.empty(size, np.float32)
    for number, block in enumerate(_blocks(site, size)):
        update[number * _BLOCK :][:_BLOCK] = block
    return update


def largest_error(result: Array, members: Collection[int]) -> float:
    """Compare the result with the members' average in float64, one block at a time."""
    weights = np.array([weight_of(site) for site in members], np.float64)
    parts, errors = weights / weights.sum(), []
    updates = [_blocks(site, result.size) for site in members]
    for number, blocks in enumerate(zip(*updates, strict=True)):
        truth = sum(part * block for part, block in zip(parts, blocks, strict=True))
        errors.append(abs(result[number * _BLOCK :][:_BLOCK] - truth).max())
    return float(np.max(errors))  # unlike Python's max, it keeps a NaN


def _blocks(site: int, size: int) -> Iterator[Array]:
    generator = np.random.default_rng(site)
    for start in range(0, size, _BLOCK):
        yield generator.random(min(_BLOCK, size - start), np.float32) * 2 - 1
