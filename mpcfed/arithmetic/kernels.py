"""Compiled loops for the primes p = 2**31 - gap and p = 2**61 - gap, where the gap is small.

As 2**bits = gap (mod p), a number is reduced by adding its high bits, times the gap, to its low
ones. The two Mersenne primes have a gap of 1, and faster loops of their own. Every constant is
typed, because numba turns a mix of uint64 and int64 into a float, silently.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numpy import uint32, uint64
from numpy.typing import NDArray

from mpcfed.arithmetic.primes import NARROW_PRIME as NARROW_PRIME
from mpcfed.arithmetic.primes import WIDE_PRIME as WIDE_PRIME

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_P31, _P61 = uint64(NARROW_PRIME), uint64(WIDE_PRIME)
_LOW30, _LOW32 = uint64(2**30 - 1), uint64(2**32 - 1)
_0, _1, _30, _31, _61 = uint64(0), uint64(1), uint64(30), uint64(31), uint64(61)
_COLUMNS = 1024  # so that the rows being combined stay in the processor's nearest caches

_WORDS = (types.uint32, types.uint64)
_SIGNED = (types.int32, types.int64)
_FLOATS = (types.float32, types.float64)


def _input(dtype: Any, dimensions: int = 1) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=True)


def _kernel(*signatures: tuple[Any, ...]) -> Callable[[_Function], _Function]:
    """Compile for exactly these arguments, releasing the GIL so that links stay served."""

    def compile_function(function: _Function) -> _Function:
        try:
            compiled = numba.njit(list(signatures), nogil=True, cache=True)(function)
        except RuntimeError:  # no folder is writable for the cache
            compiled = numba.njit(list(signatures), nogil=True)(function)
        return cast(_Function, compiled)

    return compile_function


_inline = cast(Callable[[_Function], _Function], numba.njit(inline="always"))


@_inline
def _fold31(x: Any) -> Any:
    return (x & _P31) + (x >> _31)  # < 2**34


@_inline
def _reduce31(totals: Array, out: Array) -> None:
    """Reduce totals below 2**61 to elements of the narrow field."""
    for i in range(totals.size):
        x = uint32(_fold31(totals[i]))  # < 2p
        out[i] = min(x, uint32(x - _P31))  # below p, the difference wraps round to a huge number


@_inline
def _four(factors: Array, k: int) -> Any:
    """Return four factors from the k-th on, with zeros in place of those past the end."""
    n = factors.size - k
    b, c = uint64(factors[k + 1] if n > 1 else 0), uint64(factors[k + 2] if n > 2 else 0)
    return uint64(factors[k]), b, c, uint64(factors[k + 3] if n > 3 else 0)


@_inline
def _fold61(x: Any) -> Any:
    return (x & _P61) + (x >> _61)  # < p + 8


@_inline
def _product61(a: Any, b: Any) -> Any:
    """Compute a number below 2**63 + 2**32 that is a * b (mod p), from limbs of 31 and 30 bits."""
    a_low, a_high, b_low, b_high = a & _P31, (a >> _31) & _P31, b & _P31, (b >> _31) & _P31
    middle = a_low * b_high + a_high * b_low  # its weight is 2**31
    return ((a_high * b_high) << _1) + (middle >> _30) + ((middle & _LOW30) << _31) + a_low * b_low


@_inline
def _fold_near61(x: Any, gap: Any) -> Any:
    return (x & _P61) + (x >> _61) * (gap & _LOW30)  # < 2**61 + 8 * gap


@_inline
def _times_2_31(x: Any) -> Any:
    return ((x & _LOW30) << _31) + (x >> _30)  # < 2**61 if x is, and < 2**61 + 2**34 otherwise


@_inline
def _split_product(a: Any, a_shifted: Any, b: Any) -> Any:
    """Compute low and high with low + 2**31 * high = a * b (mod p), given a * 2**31 (mod p) too."""
    b_low, b_high = b & _P31, (b >> _31) & _LOW30
    low = (a & _P31) * b_low + (a_shifted & _P31) * b_high
    return low, ((a >> _31) & _LOW30) * b_low + ((a_shifted >> _31) & _LOW30) * b_high


@_inline
def _product_near61(a: Any, a_shifted: Any, b: Any, gap: Any) -> Any:
    """Compute a number below 2**63 + 2**43 that is a * b (mod p), given a * 2**31 (mod p) too."""
    low, high = _split_product(a, a_shifted, b)
    return low + ((high & _LOW30) << _31) + ((high >> _30) & _LOW32) * (gap & _LOW30)


@_inline
def _reduce_near61(x: Any, gap: Any) -> Any:
    folded = _fold_near61(x, gap)
    return min(folded, folded - (_P61 + _1 - gap))


@_kernel(*((word[::1], _input(word), word) for word in _WORDS))
def add_into(total: Array, term: Array, prime: Any) -> None:
    word = total.dtype.type
    for i in range(total.size):
        x = word(total[i] + term[i])
        total[i] = min(x, word(x - prime))


@_kernel(*((word[::1], _input(word), word) for word in _WORDS))
def subtract_into(total: Array, term: Array, prime: Any) -> None:
    word = total.dtype.type
    for i in range(total.size):
        x = word(total[i] - term[i])
        total[i] = min(x, word(x + prime))


@_kernel((_input(types.uint32, 2), _input(types.uint32, 2), types.uint32[:, ::1]))
def combine31(matrix: Array, rows: Array, out: Array) -> None:
    """Compute out = matrix @ rows in the narrow field.

    It makes two rows of `out` at a time, which halves the loads. Four products fit in 64 bits, so
    they are folded in fours.
    """
    last, width = rows.shape[0] - 1, rows.shape[1]
    scratch = np.empty((2, _COLUMNS), uint64)
    for start in range(0, width, _COLUMNS):
        stop = min(start + _COLUMNS, width)
        upper, lower = scratch[0, : stop - start], scratch[1, : stop - start]
        for r in range(0, matrix.shape[0], 2):
            s = min(r + 1, matrix.shape[0] - 1)
            upper[:] = 0
            lower[:] = 0
            for k in range(0, last + 1, 4):
                (a, b, c, d), (e, f, g, h) = _four(matrix[r], k), _four(matrix[s], k)
                ws, xs = rows[k, start:stop], rows[min(k + 1, last), start:stop]
                ys, zs = rows[min(k + 2, last), start:stop], rows[min(k + 3, last), start:stop]
                for i in range(upper.size):
                    w, x, y, z = uint64(ws[i]), uint64(xs[i]), uint64(ys[i]), uint64(zs[i])
                    upper[i] += _fold31(a * w + b * x + c * y + d * z)
                    lower[i] += _fold31(e * w + f * x + g * y + h * z)
            _reduce31(upper, out[r, start:stop])
            _reduce31(lower, out[s, start:stop])


@_kernel((_input(types.uint64, 2), _input(types.uint64, 2), types.uint64[:, ::1]))
def combine61(matrix: Array, rows: Array, out: Array) -> None:
    """Compute out = matrix @ rows in the wide field. Products are folded in twos."""
    count, width = rows.shape
    for start in range(0, width, _COLUMNS):
        stop = min(start + _COLUMNS, width)
        for r in range(matrix.shape[0]):
            total = out[r, start:stop]
            total[:] = 0
            for k in range(0, count, 2):
                a, b = matrix[r, k], matrix[r, k + 1] if k + 1 < count else _0
                a_shifted, b_shifted = _times_2_31(a), _times_2_31(b)
                xs, ys = rows[k, start:stop], rows[min(k + 1, count - 1), start:stop]
                for i in range(total.size):
                    x_low, x_high = _split_product(a, a_shifted, xs[i])
                    y_low, y_high = _split_product(b, b_shifted, ys[i])
                    # The total is below 2**62 + 2**32, and each low part below 3 * 2**61 - 2**32.
                    total[i] = _fold61(total[i] + x_low + y_low) + _times_2_31(x_high + y_high)
            for i in range(total.size):
                x = _fold61(total[i])
                total[i] = min(x, x - _P61)


@_kernel((_input(types.uint32, 2), _input(types.uint32, 2), types.uint64, types.uint32[:, ::1]))
def combine_near31(matrix: Array, rows: Array, gap: Any, out: Array) -> None:
    """Compute out = matrix @ rows modulo 2**31 - gap."""
    count, width = rows.shape
    scratch, gap = np.empty(_COLUMNS, uint64), gap & _LOW30
    for start in range(0, width, _COLUMNS):
        stop = min(start + _COLUMNS, width)
        for r in range(matrix.shape[0]):
            total, target = scratch[: stop - start], out[r, start:stop]
            total[:] = 0
            for k in range(count):
                a, row = uint64(matrix[r, k]), rows[k, start:stop]
                for i in range(total.size):
                    x = total[i] + a * uint64(row[i])
                    total[i] = (x & _P31) + ((x >> _31) & _LOW32) * gap  # < 2**44
            for i in range(total.size):
                x = (total[i] & _P31) + ((total[i] >> _31) & _LOW32) * gap  # < 2p
                target[i] = min(x, x - (_P31 + _1 - gap))


@_kernel((_input(types.uint64, 2), _input(types.uint64, 2), types.uint64, types.uint64[:, ::1]))
def combine_near61(matrix: Array, rows: Array, gap: Any, out: Array) -> None:
    """Compute out = matrix @ rows modulo 2**61 - gap. The rows may hold any words below 2**61."""
    count, width = rows.shape
    for start in range(0, width, _COLUMNS):
        stop = min(start + _COLUMNS, width)
        for r in range(matrix.shape[0]):
            total = out[r, start:stop]
            total[:] = 0
            for k in range(count):
                a, row = matrix[r, k], rows[k, start:stop]
                shifted = _reduce_near61(((a & _LOW30) << _31) + (a >> _30) * gap, gap)
                for i in range(total.size):
                    product = _product_near61(a, shifted, row[i], gap)
                    total[i] = _fold_near61(total[i] + product, gap)
            for i in range(total.size):
                total[i] = _reduce_near61(total[i], gap)


@_kernel(*((_input(word), word) for word in _WORDS))
def all_below(words: Array, prime: Any) -> bool:
    largest = words.dtype.type(0)
    for i in range(words.size):
        largest = max(largest, words[i])
    return bool(largest < prime)


@_kernel(*((word[::1], word, word) for word in _WORDS))
def keep_elements(words: Array, mask: Any, prime: Any) -> int:
    """Mask random words, move those below the prime to the front, and count them."""
    word = words.dtype.type
    largest = word(0)
    for i in range(words.size):
        words[i] = masked = word(words[i] & mask)
        largest = max(largest, masked)
    if largest < prime:
        return words.size
    kept = 0
    for i in range(words.size):
        if words[i] < prime:
            words[kept] = words[i]
            kept += 1
    return kept


# These two see elements as signed words, since processors convert int32 to floats the fastest.


@_kernel(*((_input(f), types.float64, types.float64, w, w[::1]) for f in _FLOATS for w in _SIGNED))
def to_fixed_point(values: Array, scale: float, limit: float, prime: Any, out: Array) -> bool:
    """Round values * scale into the field, and return False if one is NaN or beyond the limit."""
    word, all_fit = out.dtype.type, True
    for i in range(values.size):
        value = np.float64(values[i])
        fits = bool(abs(value) <= limit)
        all_fit &= fits
        scaled = word(np.rint(value * scale if fits else 0.0))
        out[i] = word(scaled + prime) if scaled < 0 else scaled
    return all_fit


@_kernel(*((_input(w), types.float64, w, f[::1]) for f in _FLOATS for w in _SIGNED))
def from_fixed_point(elements: Array, unit: float, prime: Any, out: Array) -> None:
    """Read elements above p / 2 as negative, and multiply by the unit."""
    word = elements.dtype.type
    # The values pass through a buffer, since `out` may be the elements' own memory, and LLVM would
    # then not vectorise the loop.
    signed = np.empty(_COLUMNS, elements.dtype)
    for start in range(0, elements.size, _COLUMNS):
        source, target = elements[start : start + _COLUMNS], out[start : start + _COLUMNS]
        for i in range(source.size):
            signed[i] = word(source[i] - prime) if source[i] > word(prime >> 1) else source[i]
        for i in range(source.size):
            target[i] = signed[i] * unit


@_inline
def _shift61(x: Any, gap: Any) -> Any:
    """Compute a number below 2**61 + 2**43 that is x * 2**61 = x * gap (mod p), for x < 2**63."""
    gap &= _LOW30
    high = ((x >> _31) & _LOW32) * gap  # its weight is 2**31
    return (x & _P31) * gap + ((high & _LOW30) << _31) + ((high >> _30) & _LOW32) * gap


@_kernel((_input(types.uint64), types.int64, types.uint64, types.uint64[::1]))
def to_residues(floats: Array, exponent: int, gap: Any, out: Array) -> None:
    """Write the whole part of x * 2**exponent modulo 2**61 - gap, for each float64 x.

    `floats` holds their bits. The caller has checked that each whole part is below 2**305.
    """
    for i in range(floats.size):
        # |x| * 2**exponent = mantissa * 2**shift. Zero and subnormal numbers are shifted out.
        shift: Any = np.int64((floats[i] >> uint64(52)) & uint64(0x7FF)) - 1075 + exponent
        mantissa = (floats[i] & uint64(2**52 - 1)) | uint64(2**52)
        mantissa >>= uint64(min(max(-shift, 0), 63))
        words = (shift >= 61) + (shift >= 122) + (shift >= 183) + (shift >= 244)
        bits = uint64(max(shift, 0) - 61 * words)
        x = ((mantissa << bits) & _P61) + _shift61(mantissa >> (_61 - bits), gap)
        for word in range(4):
            x = _shift61(x, gap) if word < words else x
        x = _reduce_near61(x, gap)
        is_negative = (floats[i] >> uint64(63) == _1) & (x != _0)
        out[i] = _P61 + _1 - gap - x if is_negative else x


@_inline
def _round_words(words: Array, i: int) -> Any:
    """Round to float64 the number whose 32-bit words are column i, above two words of zeros."""
    top = words.shape[0] - 1
    while top > 2 and words[top, i] == 0:
        top -= 1
    rest = 0
    for k in range(top - 2):
        rest |= words[k, i]
    # The top three words hold 65 bits or more, so any lower one matters only in breaking a tie.
    # Both terms are exact, and their sum is thus the only rounding.
    high = (words[top, i] << 20) + (words[top - 1, i] >> 12)
    low = ((words[top - 1, i] & 0xFFF) << 33) + (words[top - 2, i] << 1) + (rest != 0)
    return high * 2.0**44 + low * 0.5, top


@_kernel((_input(types.int64, 2), _input(types.int64), types.float64, types.float64[::1]))
def from_mixed_radix(digits: Array, gaps: Array, unit: float, out: Array) -> None:
    """Compute unit * (d[0] + p[0] * (d[1] + p[1] * ...)) for each column d, rounding only once.

    Here p[j] = 2**61 - gaps[j] and |d[j]| < p[j] / 2, and the unit is a power of two.
    """
    count, block = digits.shape[0], _COLUMNS // 4
    words, signs = np.empty((2 * count + 2, block), np.int64), np.empty(block, np.int64)
    below, carries = np.empty(block, np.int64), np.empty(block, np.int64)
    scales = unit * 2.0 ** (32.0 * np.arange(-4, 2 * count - 2))
    for start in range(0, out.size, block):
        target = out[start : start + block]
        signs[:], words[:] = 1, 0
        for j in range(count):  # the highest digit that is not zero gives the sign
            row = digits[j, start:]
            for i in range(target.size):
                signs[i] = -1 if row[i] < 0 else 1 if row[i] > 0 else signs[i]
        for j in range(count - 1, -1, -1):  # Horner's rule on the magnitude, in 32-bit words
            row, gap = digits[j, start:], gaps[j]
            for i in range(target.size):
                below[i], carries[i] = 0, signs[i] * row[i]
            for k in range(2, 2 * (count - j) + 2):
                word = words[k]
                for i in range(target.size):
                    x = (below[i] << 29) - gap * word[i] + carries[i]  # 2**61 = 2**32 * 2**29
                    below[i], word[i], carries[i] = word[i], x & 0xFFFFFFFF, x >> 32
        for i in range(target.size):
            magnitude, top = _round_words(words, i)
            target[i] = signs[i] * magnitude * scales[top]
