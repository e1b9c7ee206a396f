"""Comparisons, choices, exact rounding, and the checks that a program's outputs depend on."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpcfed.compute import masks
from mpcfed.compute.numbers import COARSEST_SCALE, ROOM, Number, aligned, length
from mpcfed.compute.wires import Wire, broadcast_shape, concatenate
from mpcfed.errors import InputError, RangeError

NOISE_DIGITS = 4  # a noisy real's last digits, which count for nothing and are never opened
_MOST_DROPPED = 12  # so many may go unasked, whatever few decimals are left
_MOST_TABULATED = 17  # among this few possible values, a polynomial is cheaper than a mask


def bit(wire: Wire) -> Number:
    return Number(wire, 0, 1, "b")


def negate(condition: Number) -> Number:
    return bit(1 - condition.wire)


def is_negative(x: Number) -> Number:
    slack = _slack(x)
    low, high = x.low + slack, x.high + slack
    if high < 0 or low >= 0:
        return bit(x.wire * 0 + int(high < 0))
    if x.high - x.low < _MOST_TABULATED:
        return _tabulate(x, lambda mantissa: mantissa + slack < 0)
    wire = x.wire + slack if slack else x.wire
    return bit(0 - masks.floor(wire, length(max(-low, high + 1))))


def is_nonzero(x: Number) -> Number:
    if x.kind == "b":
        return x
    if x.high - x.low < _MOST_TABULATED:
        return _tabulate(x, lambda mantissa: abs(mantissa) > _slack(x))
    return bit(is_negative(x).wire + is_negative(-x).wire)


def less(a: Number, b: Number) -> Number:
    return is_negative(_on_same_side(a, b) - _on_same_side(b, a))


def unequal(a: Number, b: Number) -> Number:
    return is_nonzero(_on_same_side(a, b) - _on_same_side(b, a))


def _on_same_side(x: Number, other: Number) -> Number:
    """Shortens a constant so that it compares as before with every value of an exact secret.

    A constant between two such values moves to their middle. Subtraction would round it to the
    nearest step, and so take 1e-12 for 0.
    """
    places = x.scale - other.scale
    if x.known is None or other.known is not None or other.noisy or places <= 1:
        return x
    below, above = x.known >> min(places, 62), -(-x.known >> min(places, 62))
    return replace(x.beside(below + above), kind="f", scale=other.scale + 1)


def any_of(conditions: Number) -> Number:
    """Tells whether any bit along the first axis is set."""
    return is_nonzero(conditions.sum())


def where(condition: Number, a: Number, b: Number) -> Number:
    a, b = aligned([a, b])
    wire = b.wire + is_nonzero(condition).wire * (a.wire - b.wire)
    return a.on(wire, low=min(a.low, b.low), high=max(a.high, b.high), error=max(a.error, b.error))


def maximum(a: Number, b: Number) -> Number:
    a, b = aligned([a, b], sum)
    larger = where(_strictly_less(a, b), b, a)
    return replace(larger, low=max(a.low, b.low))


def minimum(a: Number, b: Number) -> Number:
    a, b = aligned([a, b], sum)
    smaller = where(_strictly_less(b, a), b, a)
    return replace(smaller, high=min(a.high, b.high))


def sign_of(x: Number) -> Wire:
    """Returns -1 where the mantissa is negative, and 1 elsewhere."""
    if x.low >= 0:
        return x.wire.builder.constant(1)
    return 1 - is_negative(replace(x, noisy=False)).wire * 2


def absolute(x: Number) -> Number:
    return x.on(x.wire * sign_of(x), low=max(x.low, -x.high, 0), high=x.magnitude)


def greatest(x: Number) -> tuple[Number, Number]:
    """Returns the maximum along the first axis, and the first index at which it stands."""
    count = x.shape[0]
    if not count:
        raise InputError("An empty array has no maximum or minimum.")

    def join(earlier: masks.Rows, later: masks.Rows) -> masks.Rows:
        wins = less(x.on(earlier[0]), x.on(later[0])).wire
        return tuple(old + wins * (new - old) for old, new in zip(earlier, later, strict=True))

    indices = x.wire * 0 + np.arange(count).reshape(count, *[1] * (len(x.shape) - 1))
    value, index = masks.fold((x.wire, indices), join)
    return x.on(value.take(0)), Number(index.take(0), 0, count - 1)


def floor(x: Number) -> Number:
    return _drop_digits(x, x.scale, _slack(x)) if x.scale > 0 else x


def nearest(x: Number) -> Number:
    """Rounds to the nearest whole number, and a half to the even one."""
    if x.scale <= 0:
        return x
    if x.scale >= ROOM:  # so that a half fits beside the mantissa
        x = x.at_scale(ROOM - 2)
    # The result steps up just after 1/2, 5/2, 9/2 and so on, and right at 3/2, 7/2, 11/2 and so on.
    half, slack = 1 << (x.scale - 1), _slack(x)
    after = _drop_digits(x, x.scale + 1, -half - 1 - slack)
    at = _drop_digits(x, x.scale + 1, half + slack)
    return replace(after, scale=0) + replace(at, scale=0) + 1


def zero_if_noise(x: Number) -> Number:
    """Returns 0 where a noisy real is no more than its error, by which it may be below 0 too."""
    noise = min(math.ceil(x.error), 1 << _MOST_DROPPED)
    is_noise = is_negative(Number(x.wire, x.low, x.high) - (noise + 1))
    return x.on(x.wire * negate(is_noise).wire, low=0, high=max(x.high, 0))


def is_very_noisy(x: Number) -> bool:
    return x.error > 1 << _MOST_DROPPED


def fit_to_open(x: Number) -> Number:
    """Rounds an output exactly, to a step that is at least twice its error.

    The error of a product grows with the other factor, so digits within it would show hidden
    values, above all where the true result is 0.
    """
    places = max(length(math.ceil(x.error)) + 1, NOISE_DIGITS)
    if x.noisy and places > max(x.scale - COARSEST_SCALE, _MOST_DROPPED):
        raise RangeError(
            f"By its bounds, rounding may have moved an output by {x.error / 2**x.scale:.2g},"
            " so its digits could show hidden values. Give tighter `bounds`, narrow large factors"
            " with `within`, or round it to the decimals that are right for your data."
        )
    return _drop_digits(x, places, 1 << (places - 1)) if x.noisy else x


def require(condition: Number, message: str) -> None:
    """Makes the program fail with the message, and open nothing else, unless all bits are set."""
    failures = negate(is_nonzero(condition))
    holds = negate(any_of(failures.on(failures.wire.reshape(-1))))
    condition.wire.builder.checks.append((holds.wire.reshape(1), message))


def require_between(x: Number, low: Number, high: Number, message: str) -> None:
    """Requires that low <= x <= high, of mantissas at one scale."""
    size = math.prod(broadcast_shape(x.shape, low.shape, high.shape))
    sides = [_strictly_less(x, low), _strictly_less(high, x)]
    require(negate(bit(concatenate([side.wire.reshape(size) for side in sides]))), message)


def within(x: Number, low: float, high: float, message: str) -> Number:
    """Returns x with narrower bounds, which are checked on the shares."""
    if x.kind != "f":
        low, high = math.ceil(low), math.floor(high)
    x = comparable(x)
    narrowed = x.assuming(low, high)
    # A noisy value that lies right on a bound must not fail by chance.
    least, most = max(narrowed.low - _slack(x), x.low), min(narrowed.high + _slack(x), x.high)
    overlaps = narrowed.low <= x.high and narrowed.high >= x.low and low <= high
    if not overlaps:
        raise InputError(f"By its public bounds, the value can never lie from {low} to {high}.")
    require_between(x, x.beside(least), x.beside(most), message)
    return replace(x, low=least, high=most)


def comparable(x: Number) -> Number:
    """Rounds a real if its mantissa is too long to have another like it subtracted."""
    return x.at_scale(x.scale - 2) if x.kind == "f" and length(x.magnitude) >= ROOM else x


def _strictly_less(a: Number, b: Number) -> Number:
    """Compares mantissas and makes no allowance for noise, so that bounds can rest on it."""
    return is_negative(Number(a.wire - b.wire, a.low - b.high, a.high - b.low))


def _slack(x: Number) -> int:
    """Noisy reals this many steps apart count as equal, so that 6 / 3 is not below 2."""
    return 1 << (NOISE_DIGITS - 1) if x.noisy else 0


def _drop_digits(x: Number, places: int, offset: int) -> Number:
    """Adds an offset to the mantissas, and drops their last digits exactly."""
    wire = masks.floor(x.wire + offset if offset else x.wire, places)
    low, high = (x.low + offset) >> places, (x.high + offset) >> places
    return Number(wire, low, high, x.kind, x.scale - places)


def _tabulate(x: Number, test: Callable[[int], bool]) -> Number:
    """Evaluates the polynomial that agrees with a test on every mantissa, in Newton's form."""
    prime, points = x.wire.builder.field.prime, range(x.low, x.high + 1)
    table = np.array([test(point) for point in points], np.int64)
    weights = [
        int(np.diff(table, k)[0]) * pow(math.factorial(k), -1, prime) % prime
        for k in range(1, len(points))
    ]
    factors = x.wire.reshape(1, x.wire.size) - np.array(points[:-1], np.int64).reshape(-1, 1)
    (products,) = masks.scan((factors,), masks.multiply_rows)
    return bit((products.weigh(weights) + int(table[0])).reshape(*x.shape))
