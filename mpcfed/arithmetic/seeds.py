"""A secret seed is expanded into uniform field elements."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from llvmlite.binding import get_host_cpu_features

from mpcfed.arithmetic.field import Array, Field
lazy from mpcfed.arithmetic import kernels

SEED_BYTES = 32
BLOCK_BYTES = 1 << 17  # small enough to be masked and added while it is still in the cache
_ZEROS = memoryview(bytes(BLOCK_BYTES))
# These give the same keystream. OpenSSL computes GCM over twice as fast as CTR where the processor
# has AES on 512-bit vectors, and elsewhere about half as fast.
COUNTER_MODE, GCM_MODE = modes.CTR((2).to_bytes(16, "big")), modes.GCM(bytes(12))
_FEATURES = get_host_cpu_features()
_MODE = GCM_MODE if _FEATURES.get("vaes") and _FEATURES.get("avx512f") else COUNTER_MODE


class Keystream:
    """The AES-256-CTR keystream of a seed.

    A seed keys one stream only, so the counter can always start at the same block. That is 2, as in
    GCM with a zero nonce.
    """

    def __init__(self, seed: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(seed), _MODE).encryptor()

    def fill(self, out: Array) -> Array:
        """Overwrite a vector with the stream's next bytes."""
        target = out.data.cast("B")
        for start in range(0, len(target), BLOCK_BYTES):
            block = target[start : start + BLOCK_BYTES]
            self._cipher.update_into(_ZEROS[: len(block)], block)
        return out


class SeedStream:
    """A seed's keystream, as little-endian words masked to the prime's bits.

    A word that is still p or more is rejected.
    """

    def __init__(self, field: Field, seed: bytes) -> None:
        self._prime = field.prime
        self._mask = (1 << field.prime.bit_length()) - 1
        self._keystream = Keystream(seed)

    def fill(self, out: Array) -> Array:
        """Overwrite a vector with the stream's next elements."""
        filled = 0
        while filled < out.size:
            words = self._keystream.fill(out[filled : filled + BLOCK_BYTES // out.itemsize])
            filled += kernels.keep_elements(words, self._mask, self._prime)
        return out


def expand(field: Field, seed: bytes, size: int) -> Array:
    """Return the first `size` elements that a seed expands to."""
    return SeedStream(field, seed).fill(np.empty(size, field.dtype))


def add_expansions(field: Field, total: Array, seeds: list[bytes], *, negate: bool = False) -> None:
    """Add (or subtract) each seed's expansion, without ever holding a whole one."""
    streams = [SeedStream(field, seed) for seed in seeds]
    apply = field.subtract_into if negate else field.add_into
    step = BLOCK_BYTES // total.itemsize
    scratch = np.empty(min(step, total.size), field.dtype)
    for start in range(0, total.size, step):
        block = total[start : start + step]
        words = scratch[: block.size]
        for stream in streams:
            apply(block, stream.fill(words))
