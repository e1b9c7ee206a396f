"""Random projections, which are small only if a row's sum of squares does not wrap round.

The seed chooses subsets of the columns, each column with a chance of a half. Projection j is the
sum over subset j less the sum over subset 0. Its coefficients are thus -1, 0 and 1 with chances of
1/4, 1/2 and 1/4, as in PINE, for one random bit each.
"""

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.arithmetic.seeds import Keystream
from mpcfed.proof.claim import Claim
lazy from mpcfed.proof import kernels

BLOCK_COLUMNS = 8192  # the keystream gives one group's bytes for so many columns, then the next's


def project_pairs(claim: Claim, seed: bytes, pairs: Array) -> Array:
    """Project rows of 32-bit integers, exactly. Two rows lie side by side in each of `pairs`.

    The shape (n, columns, 2) becomes (n, projections, 2).
    """
    groups, stream = 2 * (claim.projections // 16 + 1), Keystream(seed)
    buckets = np.zeros((len(pairs), groups, 256, 2), np.int64)
    scratch = np.empty(groups * min(BLOCK_COLUMNS, pairs.shape[1]), np.uint8)
    for start in range(0, pairs.shape[1], BLOCK_COLUMNS):
        block = pairs[:, start : start + BLOCK_COLUMNS]
        choices = stream.fill(scratch[: groups * block.shape[1]]).reshape(groups, -1)
        for pair, own in zip(block, buckets, strict=True):
            kernels.add_to_buckets(pair, choices, own)
    sums = np.empty((len(pairs), groups, 8, 2), np.int64)
    for bit in reversed(range(8)):  # the upper half of the buckets are those with this bit set
        lower, upper = buckets[:, :, : 1 << bit], buckets[:, :, 1 << bit :]
        sums[:, :, bit], buckets = upper.sum(axis=2), lower + upper
    subsets = sums.reshape(len(pairs), -1, 2)
    return subsets[:, 1 : claim.projections + 1] - subsets[:, :1]


def project(claim: Claim, seed: bytes, elements: Array) -> Array:
    """Project a row of field elements, or a share of one, by the halves of its words."""
    halves = np.asarray(elements, "<u8").view("<u4").reshape(1, -1, 2)
    (sums,) = project_pairs(claim, seed, halves).tolist()
    field = claim.field
    return np.array([(low + (high << 32)) % field.prime for low, high in sums], field.dtype)
