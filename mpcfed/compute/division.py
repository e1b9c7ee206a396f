"""Division and square roots: find the leading binary digit, then take four of Newton's steps."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpcfed.arithmetic.kernels import Array
from mpcfed.compute import masks, ordering
from mpcfed.compute.numbers import KEPT, Kind, Number, aligned, constant, length
from mpcfed.compute.wires import Wire, concatenate
from mpcfed.errors import InputError

_QUOTIENT_DIGITS = 26  # a real divisor may be 2**-26 of the dividend's bound,
_DIVISOR_DIGITS = 36  # but must keep some digits of its own
_NEGLIGIBLE_DIGITS = 44  # a radicand this far below its bound may be negative by rounding alone
_GUARD_DIGITS = 8


class Normalised(NamedTuple):
    """A mantissa times `factor` is the fraction's mantissa, which has its top digit set."""

    fraction: Number  # from 1/2 to 1
    places: range  # where the leading digit may stand, highest first
    leading: Wire  # a row for each place, with a 1 where it does
    factor: Wire
    found: Number  # if not, the fraction is 1/2 and the factor 0


def normalise(x: Number, lowest: int) -> Normalised:
    """Finds the leading digit of mantissas that are not negative, from place `lowest` up."""
    top = max(x.high.bit_length(), lowest + 1)
    places = range(top - 1, lowest - 1, -1)
    (all_clear,) = masks.scan((1 - masks.digits(x.wire, top).take(places),), masks.multiply_rows)
    above = concatenate([all_clear.take([0]) * 0 + 1, all_clear.take(np.arange(len(places) - 1))])
    leading, missing = above - all_clear, all_clear.take(-1).reshape(*x.shape)
    factor = leading.weigh([1 << k for k in range(len(places))]).reshape(*x.shape)
    half = 1 << (top - 1)
    fraction = Number(x.wire * factor + missing * half, half, 2 * half, "f", top)
    return Normalised(fraction, places, leading, factor, ordering.bit(1 - missing))


def divide(x: Number, y: Number) -> Number:
    if y.known is not None:
        return x * _public_reciprocal(y, y.known)
    size, x_exponent = ordering.absolute(y), length(x.magnitude) - x.scale
    lowest, message = max(size.low.bit_length() - 1, 0), "A divisor is zero."
    if y.kind == "f" and not size.low:
        least = min(x_exponent - _QUOTIENT_DIGITS, 0) + y.scale
        lowest = max(min(least, length(size.high) - 8), length(size.high) - _DIVISOR_DIGITS, 0)
        message = (
            f"A divisor is zero, or nearer to it than {2.0 ** (lowest - y.scale):.2g}."
            " Tighter bounds allow smaller divisors."
        )
    fraction, places, _, factor, found = normalise(size, lowest)
    if not size.low:
        ordering.require(found, message)
    reciprocal = 2.9140625 - fraction.at_scale(min(fraction.scale, 12)) * 2  # to within 9%
    for digits in 3, 6, 12, 24:
        reciprocal = _shortened(reciprocal, digits).assuming(0.875, 2.25)
        miss = _miss(_shortened(fraction, 2 * digits) * reciprocal, digits)
        reciprocal = reciprocal + reciprocal * miss
    most = 1 << (len(places) - 1)
    low = -most if y.low < 0 else 0
    power = Number(factor * ordering.sign_of(y), low, most, "f", fraction.scale - y.scale)
    scaled = x.times_power_of_two(-x_exponent) * _converged(reciprocal.assuming(0.99, 2.01))
    return replace(scaled * power.times_power_of_two(x_exponent), noisy=True)


def floor_divide(x: Number, y: Number) -> tuple[Number, Number]:
    """Returns the quotient, rounded down, and the remainder. For integers both are exact."""
    by_power_of_two = y.known is not None and not y.shape and y.low > 0 and y.low.bit_count() == 1
    if by_power_of_two:
        quotient = ordering.floor(x.times_power_of_two(y.scale - length(y.low))).at_scale(0)
    else:
        quotient = ordering.floor(divide(x, y) + 0.5).at_scale(0)  # right, or one too many
    dividend, divisor = aligned([x, y], lambda magnitudes: 2 * max(magnitudes))
    rounded = dividend.noisy or dividend.scale < max(x.scale, y.scale)
    error = quotient.magnitude + (1 << ordering.NOISE_DIGITS) if rounded else 0
    if not by_power_of_two:
        rest = (dividend.wire - quotient.wire * divisor.wire) * ordering.sign_of(y)
        most = divisor.magnitude + error
        quotient = quotient - ordering.is_negative(dividend.on(rest, low=-most, high=most))
    kind: Kind = "f" if dividend.kind == "f" else "i"
    low, high = min(divisor.low, 0) - error, max(divisor.high, 0) + error
    remainder = dividend.wire - quotient.wire * divisor.wire
    moved = dividend.error + quotient.magnitude * divisor.error
    rest_left = dividend.on(remainder, low=low, high=high, kind=kind, error=moved)
    return replace(quotient, kind=kind), rest_left


def square_root(x: Number) -> Number:
    if x.low < 0:
        noise = x.magnitude >> _NEGLIGIBLE_DIGITS if x.noisy else 0
        if x.low < -noise:
            too_low = ordering.is_negative(Number(x.wire, x.low, x.high) + noise)
            ordering.require(
                ordering.negate(too_low), "A square root is taken of a negative number."
            )
    # The root of mere noise would be large enough to show.
    x = ordering.zero_if_noise(x) if x.noisy else replace(x, low=0, high=max(x.high, 0))
    fraction, places, leading, _, _ = normalise(x, 0)
    inverse = 1.787109375 - fraction.at_scale(min(fraction.scale, 12)) * 0.80859375  # within 3%
    for digits in 4, 8, 16, 28:
        inverse = _shortened(inverse, digits).assuming(0.875, 1.5)
        miss = _miss(inverse * inverse * _shortened(fraction, 2 * digits), digits)
        inverse = inverse + (inverse * miss).times_power_of_two(-1)
    # The root of 2**(place + 1 - x.scale), for the place of the leading digit.
    scale = KEPT - (places[0] + 2 - x.scale) // 2
    roots = [math.isqrt(1 << (place + 1 - x.scale + 2 * scale)) for place in places]
    power = Number(leading.weigh(roots).reshape(*x.shape), 0, roots[0], "f", scale)
    root = _converged((fraction * inverse).assuming(0.7, 1.01)) * power
    near_zero = math.sqrt(math.ldexp(x.error, -x.scale)) if ordering.is_very_noisy(x) else 0
    return replace(root, noisy=True, error=root.error + math.ldexp(near_zero, root.scale))


def _public_reciprocal(y: Number, mantissas: Array) -> Number:
    """Has more digits than a float would, so that the quotient is wrong only by its noise."""
    if not mantissas.all():
        raise InputError("The program divides by a constant that is zero.")
    sizes = np.abs(mantissas)
    if not (sizes & (sizes - 1)).any():  # powers of two have exact reciprocals
        return constant(y.wire.builder, np.ldexp(1 / mantissas, y.scale))
    digits = KEPT + int(sizes.min()).bit_length()
    rounded = np.asarray(((2 << digits) // mantissas.astype(object) + 1) >> 1, np.int64)
    return replace(constant(y.wire.builder, rounded), kind="f", scale=digits - y.scale, noisy=True)


def _converged(x: Number) -> Number:
    """Each of Newton's steps undoes the errors of the earlier ones, so they do not add up."""
    return replace(x, error=0)


def _shortened(x: Number, digits: int) -> Number:
    """Drops digits that a step cannot use yet, so that its products fit without being cut."""
    return x.at_scale(min(x.scale, digits + _GUARD_DIGITS, KEPT))


def _miss(nearly_one: Number, digits: int) -> Number:
    return (1 - nearly_one).assuming(-(2.0**-digits), 2.0**-digits)
