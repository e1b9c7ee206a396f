"""The proof's compiled loops. Small fields, in which cheating is measured, take a slow path."""

from typing import Any

import numpy as np
from numba import types
from numpy import uint64

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import (
    _P31,
    _P61,
    Array,
    _1,
    _31,
    _fold61,
    _inline,
    _input,
    _kernel,
    _product61,
    _times_2_31,
)
from mpcfed.errors import InputError

_WORD = types.uint64


def inner_products(field: Field, left: Array, right: Array) -> Array:
    """Take the inner product of each row of `left` with that of `right`, or with its only one."""
    if right.shape not in (left.shape, (1, left.shape[1])):
        raise InputError(f"the shapes {left.shape} and {right.shape} differ")
    if field != Field.WIDE:
        totals = (left.astype(object) * right.astype(object)).sum(axis=1)
        return np.asarray(totals % field.prime, field.dtype)
    out = np.empty(len(left), field.dtype)
    _inner_products(np.ascontiguousarray(left), np.ascontiguousarray(right), out)
    return out


def products(field: Field, left: Array, right: Array) -> Array:
    """Multiply two arrays of one shape, element by element."""
    return inner_products(field, left.reshape(-1, 1), right.reshape(-1, 1)).reshape(left.shape)


def inverses(field: Field, elements: Array) -> Array:
    """Invert nonzero elements, for the cost of one inverse and three products each."""
    if field != Field.WIDE:
        return np.asarray(np.frompyfunc(field.inverse, 1, 1)(elements), field.dtype)
    out = np.empty(elements.shape, field.dtype)
    flat = elements.reshape(-1), out.reshape(-1)
    _divide_back(*flat, field.inverse(_multiply_up(*flat)))
    return out


@_inline
def _times(a: Any, b: Any) -> Any:
    x = _fold61(_product61(a, b))
    return min(x, x - _P61)


@_kernel((_input(_WORD), _WORD[::1]))
def _multiply_up(elements: Array, before: Array) -> Any:
    """Write the product of the elements before each, and return that of all."""
    product = _1
    for i in range(elements.size):
        before[i], product = product, _times(product, elements[i])
    return product


@_kernel((_input(_WORD), _WORD[::1], _WORD))
def _divide_back(elements: Array, before: Array, inverse: Any) -> None:
    """Given the inverse of the product of all, replace each product before by an inverse."""
    for i in range(elements.size - 1, -1, -1):
        before[i], inverse = _times(inverse, before[i]), _times(inverse, elements[i])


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
        x = _fold61(low + _times_2_31(high))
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
