"""The proof's two loops over long vectors."""

import numpy as np
from numba import types
from numpy import uint64

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import (
    _LOW30,
    _P31,
    _P61,
    Array,
    _1,
    _31,
    _fold61,
    _input,
    _kernel,
    _product61,
)
from mpcfed.errors import InputError

_WORD = types.uint64


def inner_products(field: Field, left: Array, right: Array) -> Array:
    """Take the inner product of each row of `left` with that of `right`, or with its only one."""
    if right.shape not in (left.shape, (1, left.shape[1])):
        raise InputError(f"the shapes {left.shape} and {right.shape} differ")
    if field != Field.WIDE:  # a small field, in which the chance of cheating is measured
        totals = (left.astype(object) * right.astype(object)).sum(axis=1)
        return np.asarray(totals % field.prime, field.dtype)
    out = np.empty(len(left), field.dtype)
    _inner_products(np.ascontiguousarray(left), np.ascontiguousarray(right), out)
    return out


def products(field: Field, left: Array, right: Array) -> Array:
    """Multiply two arrays of one shape, element by element."""
    return inner_products(field, left.reshape(-1, 1), right.reshape(-1, 1)).reshape(left.shape)


@_kernel((_input(_WORD, 2), _input(_WORD, 2), _WORD[::1]))
def _inner_products(left: Array, right: Array, out: Array) -> None:
    """The two halves of the products are added up apart, so rows may have 2**30 elements."""
    for r in range(out.size):
        a, b = left[r], right[min(r, right.shape[0] - 1)]
        low, high = uint64(0), uint64(0)
        for i in range(a.size):
            product = _product61(a[i], b[i])
            low += product & _P31
            high += product >> _31
        x = _fold61(low + ((high & _LOW30) << _31) + (high >> uint64(30)))
        out[r] = min(x, x - _P61)


@_kernel(
    *(
        (_input(half, 2), _input(types.uint8, 2), types.int64[:, :, ::1])
        for half in (types.int32, types.uint32)
    )
)
def add_to_buckets(pairs: Array, choices: Array, buckets: Array) -> None:
    """Add pair i to the bucket `choices[g, i]` of each group g, of which there is an even number.

    A bucket stands for a choice of 8 subsets, so one addition serves them all.
    """
    flat = pairs.reshape(-1)
    for g in range(0, choices.shape[0], 2):
        for_one, for_other = choices[g], choices[g + 1]
        one, other = buckets[g].reshape(-1), buckets[g + 1].reshape(-1)
        for i in range(for_one.size):
            left, right = flat[uint64(2 * i)], flat[uint64(2 * i + 1)]
            j, k = uint64(for_one[i]) << _1, uint64(for_other[i]) << _1
            one[j] += left
            one[j + _1] += right
            other[k] += left
            other[k + _1] += right
