"""Strategies that favour the values at which kernels go wrong."""

import numpy as np
from hypothesis import strategies as st

from mpcfed import Field

FIELDS = [Field.NARROW, Field.WIDE, Field(7), Field(2**32 - 5), Field(2**63 - 25)]


def elements(field):
    p = field.prime
    edges = {0, 1, p - 1, p - 2, p // 2, p // 2 + 1}
    edges |= {2**bits + step for bits in (16, 30, 31, 32, 60) for step in (-1, 0, 1)}
    return st.sampled_from(sorted(e for e in edges if e < p)) | st.integers(0, p - 1)


def vectors(field, size):
    lists = st.lists(elements(field), min_size=size, max_size=size)
    return lists.map(lambda values: np.array(values, field.dtype))
