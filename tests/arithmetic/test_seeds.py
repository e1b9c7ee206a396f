import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from mpcfed.arithmetic import kernels
from mpcfed.arithmetic.seeds import COUNTER_MODE, GCM_MODE, add_expansions, expand
from tests.arithmetic.elements import FIELDS

seeds = st.binary(min_size=32, max_size=32)


def by_definition(field, seed, size):
    counter = modes.CTR((2).to_bytes(16, "big"))
    stream = Cipher(algorithms.AES(seed), counter).encryptor().update(bytes(24 * size + 800))
    words = np.frombuffer(stream, field.dtype).tolist()
    masked = (word % 2 ** field.prime.bit_length() for word in words)
    return [word for word in masked if word < field.prime][:size]


@pytest.mark.parametrize("field", FIELDS)
@given(seed=seeds, size=st.integers(0, 70))
def test_expansion_is_masked_aes_ctr_with_rejection(field, seed, size):
    assert expand(field, seed, size).tolist() == by_definition(field, seed, size)


@pytest.mark.parametrize("mode", [COUNTER_MODE, GCM_MODE])
def test_either_mode_of_the_cipher_gives_that_stream(mode, monkeypatch):
    monkeypatch.setattr("mpcfed.arithmetic.seeds._MODE", mode)
    field, seed = FIELDS[0], bytes(range(32))
    assert expand(field, seed, 70_001).tolist() == by_definition(field, seed, 70_001)


@pytest.mark.parametrize("field", FIELDS)
def test_expansions_are_added_and_taken_away_across_blocks(field):
    pair, size = [b"a" * 32, b"b" * 32], 70_001
    total = np.zeros(size, field.dtype)
    add_expansions(field, total, pair)
    first, second = (by_definition(field, seed, size) for seed in pair)
    assert total.tolist() == [(a + b) % field.prime for a, b in zip(first, second, strict=True)]
    add_expansions(field, total, pair[:1], negate=True)
    assert total.tolist() == second


@pytest.mark.parametrize("field", FIELDS[:2])
def test_the_one_masked_word_that_equals_a_mersenne_prime_is_rejected(field):
    p = field.prime
    words = np.array([5, p, p - 1, np.iinfo(field.dtype).max, p + 1], field.dtype)
    assert words[: kernels.keep_elements(words, p, p)].tolist() == [5, p - 1, 0]
