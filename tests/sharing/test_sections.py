import os

import numpy as np
import pytest

from mpcfed import Field
from mpcfed.arithmetic.field import fields_from
from mpcfed.errors import MessageError, RunError
from mpcfed.protocol.parameters import PROTOCOLS, Parameters
from mpcfed.sharing.sections import SectionedScheme

FIELDS = fields_from(Field.WIDE, 3)


def sectioned(protocol, sizes):
    parameters = Parameters.choose("abcde", protocol)
    return SectionedScheme([parameters.scheme(field) for field in FIELDS], sizes)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_two_sections_are_masked_alike(protocol):
    scheme = sectioned(protocol, [6, 6, 6])
    shares = scheme.share_in_place(np.zeros(18, np.uint64), 0, os.urandom)
    vectors = [scheme.add_elements([share], 18).tolist() for share in shares]
    masked = [vector for vector in vectors if any(vector)]
    assert len(masked) >= 3
    assert all(len(set(vector)) == len(vector) for vector in masked)


@pytest.mark.parametrize("rows", [1, 3])
def test_each_word_must_be_below_the_prime_of_its_own_section(rows):
    reader = sectioned("shamir", [3, 3, 3]).for_columns(slice(0, 3))
    largest = np.array([[field.prime - 1 for field in FIELDS]] * rows, np.uint64)
    assert reader.read(largest.tobytes(), 3 * rows).tolist() == largest.ravel().tolist()
    for column in range(3):
        words = largest.copy()
        words[-1, column] += 1
        with pytest.raises(MessageError, match="not below p"):
            reader.read(words.tobytes(), 3 * rows)


def test_a_false_piece_is_noticed_in_any_section():
    scheme = sectioned("shamir", [3, 3, 3])
    shares = scheme.share_in_place(np.arange(9, dtype=np.uint64), 0, os.urandom)
    for column in range(3):
        pieces = {site: scheme.add_elements([share], 9) for site, share in enumerate(shares)}
        pieces[4][column] ^= 1
        with pytest.raises(RunError, match="one polynomial"):
            scheme.for_columns(slice(0, 3)).open(pieces)
