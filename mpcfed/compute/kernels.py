"""The loops over field elements that programs need, compiled for the wide field.

Other Mersenne fields are tiny ones in which secrecy is enumerated. They take the slow path.
"""

import numpy as np
from numba import types

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import _P61, Array, _fold61, _input, _kernel, _product61

_WORD = types.uint64
_BLOCK = 512  # so that the elements being worked on stay in the processor's nearest cache
_ROOT_CHAIN = (1, 1, 0, 1, 1)  # the binary digits of 59 after its first


def multiply(field: Field, a: Array, b: Array) -> Array:
    """Multiplies two contiguous arrays of one shape, element by element."""
    if field != Field.WIDE:
        return field.multiply(a, b)
    out = np.empty_like(a)
    _multiply(a.reshape(-1), b.reshape(-1), out.reshape(-1))
    return out


def accumulate(field: Field, totals: Array, weights: Array, vector: Array) -> None:
    """Adds weights[k] * vector to row k of the totals."""
    if field != Field.WIDE:
        totals[:] = field.add(totals, field.multiply(weights[:, None], vector))
    else:
        _accumulate(totals, weights, vector)


def running_sums(field: Field, rows: Array) -> Array:
    """Returns a matrix whose row k is the sum of the given rows 0 to k."""
    sums = rows.astype(np.uint64)
    _running_sums(sums, np.uint64(field.prime))
    return sums.astype(field.dtype, copy=False)


def inverse_roots(field: Field, squares: Array) -> Array:
    """Raises to the power (p - 3) / 4, which takes a * a to 1 / a or -1 / a, and 0 to 0."""
    if field != Field.WIDE:
        return np.asarray(squares.astype(object) ** (field.prime // 4) % field.prime, field.dtype)
    out = np.empty_like(squares)
    _inverse_roots(squares, out)
    return out


@_kernel((_input(_WORD), _input(_WORD), _WORD[::1]))
def _multiply(a: Array, b: Array, out: Array) -> None:
    for i in range(out.size):
        x = _fold61(_product61(a[i], b[i]))
        out[i] = min(x, x - _P61)


@_kernel((_WORD[:, ::1], _input(_WORD), _input(_WORD)))
def _accumulate(totals: Array, weights: Array, vector: Array) -> None:
    for start in range(0, vector.size, _BLOCK):
        block = vector[start : start + _BLOCK]
        for k in range(weights.size):
            weight, total = weights[k], totals[k, start : start + _BLOCK]
            for i in range(block.size):
                x = _fold61(total[i] + _product61(weight, block[i]))
                total[i] = min(x, x - _P61)


@_kernel((_WORD[:, ::1], _WORD))
def _running_sums(rows: Array, prime: np.uint64) -> None:
    for k in range(1, rows.shape[0]):
        for i in range(rows.shape[1]):
            x = rows[k, i] + rows[k - 1, i]
            rows[k, i] = min(x, x - prime)


@_kernel((_input(_WORD), _WORD[::1]))
def _inverse_roots(squares: Array, out: Array) -> None:
    """The exponent is 59 ones in binary. Each step doubles the ones, and perhaps adds one."""
    scratch = np.empty(_BLOCK, np.uint64)
    for start in range(0, out.size, _BLOCK):
        base, power = squares[start : start + _BLOCK], out[start : start + _BLOCK]
        for i in range(base.size):
            power[i] = base[i]
        ones = 1
        for digit in _ROOT_CHAIN:
            for i in range(base.size):
                scratch[i] = power[i]
            for _ in range(ones):
                for i in range(base.size):
                    scratch[i] = _fold61(_product61(scratch[i], scratch[i]))
            for i in range(base.size):
                power[i] = _fold61(_product61(power[i], scratch[i]))
            if digit:
                for i in range(base.size):
                    square = _fold61(_product61(power[i], power[i]))
                    power[i] = _fold61(_product61(square, base[i]))
            ones = 2 * ones + digit
        for i in range(base.size):
            power[i] = min(power[i], power[i] - _P61)
