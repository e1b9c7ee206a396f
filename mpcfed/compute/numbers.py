"""Secret integers and fixed-point reals with public bounds, and their sums and products.

A number is a mantissa times 2**-scale, and one step is 2**-scale. Each result gets the finest
scale at which its bounds fit the field, so a real has about 56 binary digits of its bound.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from operator import mul
from typing import Any, Literal, NoReturn

import numpy as np

from mpcfed.arithmetic.kernels import Array
from mpcfed.compute import masks
from mpcfed.compute.circuit import Shape
from mpcfed.compute.wires import Builder, Wire
from mpcfed.errors import InputError, NotFiniteError, RangeError

ROOM = 58  # no mantissa exceeds 2**ROOM, which leaves a bit to spare in a masked opening
KEPT = 56  # the length to which a mantissa is rounded when it would not fit
COARSEST_SCALE = 16  # a real that would be rounded more coarsely counts as overflowing

Kind = Literal["b", "i", "f"]  # NumPy's letters for bools, integers and reals
Form = Callable[[Wire, Wire], Wire]  # each element is a sum of products of one from each side


@dataclass(frozen=True, eq=False, repr=False)
class Number:
    """An array whose mantissas lie from `low` to `high`, unless an earlier check has failed."""

    wire: Wire
    low: int
    high: int
    kind: Kind = "i"
    scale: int = 0
    noisy: bool = False  # whether random rounding has touched its last digits
    known: Array | None = None  # the mantissas of a public constant
    error: float = 0  # the most steps by which rounding may have moved it

    def __post_init__(self) -> None:
        if self.magnitude > 1 << ROOM:
            _refuse(length(self.magnitude) - self.scale, ROOM)

    @property
    def shape(self) -> Shape:
        return self.wire.shape

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def on(self, wire: Wire, **changes: Any) -> Number:
        """Returns a number of the same form on another wire."""
        return replace(self, wire=wire, known=None, **changes)

    def beside(self, other: Number | float | Array) -> Number:
        """Returns the other as a number in the same circuit."""
        return other if isinstance(other, Number) else constant(self.wire.builder, other)

    def times_power_of_two(self, exponent: int) -> Number:
        return replace(self, scale=self.scale - exponent, kind="f")

    def assuming(self, low: float, high: float) -> Number:
        """Narrows the bounds without a check. The caller must know that they hold."""
        unit = Fraction(2) ** self.scale
        least, most = math.floor(Fraction(low) * unit), math.ceil(Fraction(high) * unit)
        return replace(
            self, low=min(max(self.low, least), most), high=max(min(self.high, most), least)
        )

    def at_scale(self, scale: int) -> Number:
        """Moves to a finer scale exactly, or to a coarser one with random rounding."""
        places = self.scale - scale
        error = _steps(self.error, -places)
        if places <= 0:
            low, high = self.low << -places, self.high << -places
            finer = {"low": low, "high": high, "scale": scale, "error": error}
            return self.on(_shifted(self, places), **finer) if places else self
        low, high = self.low >> places, (self.high >> places) + 1
        noisy = self.noisy or self.known is None
        wire, error = _shifted(self, places), error + noisy
        return self.on(wire, low=low, high=high, scale=scale, noisy=noisy, error=error)

    def __neg__(self) -> Number:
        known = None if self.known is None else -self.known
        kind = "i" if self.kind == "b" else self.kind
        wire = 0 - self.wire
        return replace(self, wire=wire, low=-self.high, high=-self.low, kind=kind, known=known)

    def __add__(self, other: Number | float) -> Number:
        a, b = aligned([self, self.beside(other)], sum)
        low, high, error = a.low + b.low, a.high + b.high, a.error + b.error
        return a.on(a.wire + b.wire, low=low, high=high, kind=_counted(a), error=error)

    def __sub__(self, other: Number | float) -> Number:
        a, b = aligned([self, self.beside(other)], sum)
        low, high, error = a.low - b.high, a.high - b.low, a.error + b.error
        return a.on(a.wire - b.wire, low=low, high=high, kind=_counted(a), error=error)

    def __rsub__(self, other: float) -> Number:
        return self.beside(other) - self

    def __mul__(self, other: Number | float) -> Number:
        return product(self, self.beside(other), mul, 1)

    def cumsum(self) -> Number:
        """Returns the running sums along the first axis."""
        count = self.shape[0]
        (x,) = aligned([self], lambda magnitudes: count * magnitudes[0])
        low, high = min(x.low, count * x.low), max(x.high, count * x.high)
        return x.on(x.wire.cumsum(), low=low, high=high, kind=_counted(x), error=count * x.error)

    def sum(self) -> Number:
        """Adds along the first axis."""
        if not self.shape[0]:
            zeros = self.wire.builder.constant(np.zeros(self.shape[1:], int))
            return self.on(zeros, low=0, high=0, kind=_counted(self))
        sums = self.cumsum()
        return sums.on(sums.wire.take(-1))


def length(magnitude: int) -> int:
    """The least k for which the magnitude is at most 2**k."""
    return max(magnitude - 1, 0).bit_length()


def constant(builder: Builder, value: Any) -> Number:
    """A public array. Reals keep 53 binary digits of the largest among them."""
    if isinstance(value, int) and abs(value) > 1 << ROOM:
        _refuse(length(abs(value)), ROOM)
    array, scale = np.asarray(value), 0
    if array.dtype.kind not in "biuf":
        raise InputError(f"A program computes on real numbers, and not on {type(value).__name__}.")
    kind = kind_of(array)
    if kind == "f":
        if not np.isfinite(array).all():
            raise NotFiniteError("A constant in the program is NaN or infinite.")
        scale = 53 - math.frexp(np.abs(array).max(initial=0))[1]
        array = np.rint(np.ldexp(array.astype(np.float64), scale)).astype(np.int64)
        ones = int(np.bitwise_or.reduce(array, axis=None))
        zeros = (ones & -ones).bit_length() - 1 if ones else scale
        array, scale = array >> zeros, scale - zeros
    low, high = (int(array.min()), int(array.max())) if array.size else (0, 0)
    known = np.asarray(array).astype(np.int64)
    return Number(builder.constant(known), low, high, kind, scale, known=known)


def kind_of(array: Array) -> Kind:
    return "b" if array.dtype.kind == "b" else "f" if array.dtype.kind == "f" else "i"


def aligned(numbers: Sequence[Number], reach: Callable[[list[int]], int] = max) -> list[Number]:
    """Brings numbers to one kind and scale, at which the `reach` of their magnitudes fits."""
    kind = _common_kind(numbers)
    scale = finest = max(number.scale for number in numbers)
    if kind == "f":
        of_secrets = max((n.scale for n in numbers if n.known is None), default=finest)
        rounding = 1 << (finest - of_secrets)
        needed = length(reach([(n.magnitude << (finest - n.scale)) + rounding for n in numbers]))
        scale = min(finest, finest - needed + KEPT)
        # Rounding a constant is free, while rounding a secret costs a mask.
        if scale < of_secrets <= finest - needed + ROOM:
            scale = of_secrets
        if scale < min(finest, COARSEST_SCALE):
            _refuse(needed - finest, KEPT - COARSEST_SCALE)
    moved = [number.at_scale(scale) for number in numbers]
    noisy = any(number.noisy for number in moved)
    return [replace(number, kind=kind, noisy=noisy) for number in moved]


def product(a: Number, b: Number, form: Form, terms: int) -> Number:
    """Evaluates a form in which each element is a sum of `terms` products."""
    corners = [terms * x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high = min(corners), max(corners)
    if form is mul and a.wire is b.wire:
        low = max(low, 0)
    kind, scale = _common_kind([a, b]), a.scale + b.scale
    inherited = terms * (a.error * b.magnitude + b.error * a.magnitude)
    if kind != "f" or max(-low, high) <= 1 << ROOM:
        wire = form(a.wire, b.wire)
        return Number(wire, low, high, kind, scale, a.noisy or b.noisy, error=inherited)

    # Too long for the field, so cut each factor into an upper part and the digits just below it:
    # a * b = upper(a) * upper(b) + (upper(a) * lower(b) + lower(a) * upper(b)) / 2**middle.
    budget, a_length, b_length = KEPT - length(terms), length(a.magnitude), length(b.magnitude)
    a_kept = min(a_length, max(budget - b_length, budget // 2))
    b_kept = min(b_length, budget - a_kept)
    a_cut, b_cut = a_length - a_kept, b_length - b_kept
    cut = a_cut + b_cut
    if scale - cut < COARSEST_SCALE:
        _refuse(length(max(-low, high)) - scale, KEPT - COARSEST_SCALE)
    middle = min(budget - max(a_kept if b_cut else 0, b_kept if a_cut else 0), max(a_cut, b_cut))
    a_upper, b_upper = _shifted(a, a_cut), _shifted(b, b_cut)
    crossed = []
    if a_cut:
        crossed.append(form(_lower(a, a_upper, a_cut, middle), b_upper))
    if b_cut:
        crossed.append(form(a_upper, _lower(b, b_upper, b_cut, middle)))
    wire = form(a_upper, b_upper) + masks.truncate(sum(crossed[1:], crossed[0]), middle)
    error = 8 * terms
    low, high, total = (low >> cut) - error, (high >> cut) + error, error + _steps(inherited, -cut)
    return Number(wire, low, high, "f", scale - cut, noisy=True, error=total)


def _lower(x: Number, upper: Wire, cut: int, digits: int) -> Wire:
    """Returns so many digits of the mantissas, from just below their upper part."""
    # A product is reshared here, in the flight that opens it. Its difference would take another.
    return _shifted(x, cut - digits).reduced() - upper * (1 << digits)


def _steps(error: float, places: int) -> float:
    """Returns an error at a scale that is finer by so many places, up to the size of the field."""
    return min(math.ldexp(error, min(places, ROOM * 8)), 2.0**ROOM)


def _shifted(x: Number, places: int) -> Wire:
    """Returns the mantissas divided by 2**places, to within one."""
    builder = x.wire.builder
    if places <= 0:
        return x.wire * pow(2, -places, builder.field.prime)
    if x.known is not None:
        return builder.constant(((x.known >> min(places - 1, 62)) + 1) >> 1)
    return masks.truncate(x.wire, places)


def _common_kind(numbers: Sequence[Number]) -> Kind:
    kinds = {number.kind for number in numbers}
    return "f" if "f" in kinds else "i" if "i" in kinds else "b"


def _counted(x: Number) -> Kind:
    return "i" if x.kind == "b" else x.kind


def _refuse(reached: int, limit: int) -> NoReturn:
    raise RangeError(
        f"The program could overflow: by the public bounds a value may reach 2**{reached}, and the"
        f" limit is about 2**{limit}. Give tighter `bounds` for the input, scale values down before"
        " you multiply them, or state what you know of a value with `within(x, low, high)`."
    )
