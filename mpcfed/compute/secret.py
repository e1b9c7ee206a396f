"""The secret array that a program sees. It records what is done to it, and holds no value."""

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mpcfed.compute import functions, matrices, ordering
from mpcfed.compute.circuit import Shape
from mpcfed.compute.numbers import Number, constant, kind_of
from mpcfed.compute.wires import Builder
from mpcfed.errors import InputError, RangeError

DTYPES = {"b": np.dtype(bool), "i": np.dtype(np.int64), "f": np.dtype(np.float64)}
_MOST_DECIMALS = 15
_DIGITS_IN_A_GROUP = 4  # public divisors within a factor of 16 share a step
_DIVISIONS = np.divide, np.floor_divide, np.remainder


def _method(function: Any) -> Callable[..., Secret]:
    return lambda self, *arguments, **options: function(self, *arguments, **options)


def _in_place(function: np.ufunc) -> Callable[[Secret, Any], Secret]:
    return lambda self, other: function(self, other)


class Secret(NDArrayOperatorsMixin):
    """Reads like a NumPy array. It never changes: `x += y` gives the name x to a new array."""

    def __init__(self, number: Number, decimals: tuple[Number, int] | None = None) -> None:
        self.number = number
        # After rounding to decimals: the whole number of last decimals, which opens exactly.
        self.decimals = decimals

    @property
    def shape(self) -> Shape:
        return self.number.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.number.kind]

    @property
    def step(self) -> float:
        """The distance between neighbouring values that it can hold."""
        return math.ldexp(1, -self.number.scale)

    @property
    def bounds(self) -> tuple[float, float]:
        """The public bounds of all its elements."""
        step = self.step if self.number.kind == "f" else 1
        return self.number.low * step, self.number.high * step

    @property
    def T(self) -> Secret:  # noqa: N802
        return self.transpose()

    sum, cumsum, mean, var, std = map(_method, (np.sum, np.cumsum, np.mean, np.var, np.std))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    any, all, dot, clip, trace = map(_method, (np.any, np.all, np.dot, np.clip, np.trace))
    ravel, flatten, squeeze, copy = map(_method, (np.ravel, np.ravel, np.squeeze, np.copy))
    diagonal, swapaxes, take = map(_method, (np.diagonal, np.swapaxes, np.take))
    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__ = map(_in_place, (np.divide, np.floor_divide))
    __imod__, __ipow__, __imatmul__ = map(_in_place, (np.remainder, np.power, np.matmul))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    def reshape(self, *shape: Any) -> Secret:
        return Secret(functions.rearrange(np.ndarray.reshape, self.number, *shape))

    def transpose(self, *axes: Any) -> Secret:
        return Secret(functions.rearrange(np.ndarray.transpose, self.number, *axes))

    def astype(self, dtype: Any) -> Secret:
        if np.dtype(dtype).kind not in "biuf":
            raise InputError(f"A secret can become bools, integers or reals, but not {dtype}.")
        kind = kind_of(np.empty(0, dtype))
        if kind == "b":
            return Secret(ordering.is_nonzero(self.number))
        number = functions.toward_zero(self.number).at_scale(0) if kind == "i" else self.number
        return Secret(replace(number, kind=kind))

    def round(self, decimals: int = 0) -> Secret:
        if not 0 <= operator.index(decimals) <= _MOST_DECIMALS:
            raise InputError(f"A secret can be rounded to 0 to {_MOST_DECIMALS} decimals.")
        if self.number.kind != "f" or not decimals:
            return Secret(ordering.nearest(self.number))
        # Only the odd factor of ten lengthens the mantissa.
        count = ordering.nearest((self.number * 5**decimals).times_power_of_two(decimals))
        return Secret(count * 10.0**-decimals, (count, decimals))

    def __round__(self, decimals: int | None = None) -> Secret:
        return self.round().astype(int) if decimals is None else self.round(decimals)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A secret number has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Secret]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Secret:
        if any(isinstance(part, Secret) for part in (key if isinstance(key, tuple) else [key])):
            raise InputError(
                "An index cannot be secret, since the holders would see which elements it picks."
                " Use np.where(condition, x, 0), or x @ (np.arange(len(x)) == index)."
            )
        if self.shape and type(key) in (int, slice):  # without a position for every element
            return Secret(self.number.on(self.number.wire.take(range(len(self))[key])))
        return Secret(functions.rearrange(operator.getitem, self.number, key))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise InputError(
            "A secret array cannot be changed. Make a new one with np.where or np.stack."
        )

    def __bool__(self) -> NoReturn:
        raise InputError(
            "A program cannot branch on a secret, since the path that it took would show it."
            " In place of if, while, and, or, max and sorted, use np.where, &, | and np.maximum."
        )

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            "A secret cannot become a plain number or array inside a program, since no site knows"
            " it. Return it to open it, or join several with np.stack."
        )

    __int__ = __float__ = __index__ = item = tolist = __array__

    def __format__(self, layout: str) -> str:
        return self.__array__() if layout else repr(self)

    def __repr__(self) -> str:
        return f"Secret({self.dtype}{list(self.shape)}, bounds={self.bounds})"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise InputError(
                f"np.{ufunc.__name__} can only be called plainly on secret arrays, and cannot write"
                " into a public array. Write `public = public + secret`, and not `+=`."
            )
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        builder = self.number.wire.builder
        if function in (np.round, np.around):
            return Secret.round(*arguments, **options)
        if function in functions.JOINS:
            parts = [as_number(builder, part) for part in arguments[0]]
            return Secret(functions.join(function, parts, *arguments[1:], **options))
        if function not in functions.FUNCTIONS:
            raise InputError(
                f"NumPy's {function.__name__} is not available on secret arrays."
                " docs/programs.md lists what is."
            )
        implementation, arrays = functions.FUNCTIONS[function]
        numbers = [x if x is None else as_number(builder, x) for x in arguments[:arrays]]
        if function in _DIVISIONS and _has_lost_digits(builder, arguments[1]):
            return _divide_by_size(implementation, arguments[0], np.asarray(arguments[1]))
        options = {
            k: as_number(builder, v) if isinstance(v, Secret) else v for k, v in options.items()
        }
        try:
            inspect.signature(implementation).bind(*arguments, **options)
        except TypeError as error:
            raise InputError(f"np.{function.__name__} on secret arrays: {error}.") from None
        result = implementation(*numbers, *arguments[arrays:], **options)
        return Secret(result) if isinstance(result, Number) else result


def as_number(builder: Builder, value: Any) -> Number:
    if not isinstance(value, Secret):
        return constant(builder, value)
    if value.number.wire.builder is not builder:
        raise InputError("A secret array was used outside the program that made it.")
    return value.number


def _has_lost_digits(builder: Builder, given: Any) -> bool:
    """A public array has one step, which may be too coarse to divide by its small elements."""
    number = as_number(builder, given)
    if number.known is None or isinstance(given, Secret) or not np.all(given):
        return False
    return not np.allclose(np.ldexp(number.known, -number.scale), given, rtol=2.0**-48, atol=0)


def _divide_by_size(divide: Callable[..., Number], x: Secret, divisors: Any) -> Secret:
    """Divides by each group of public divisors of like size separately, and joins the results."""
    positions, divisors = np.broadcast_arrays(np.arange(x.size).reshape(x.shape), divisors)
    sizes, flat, parts = np.frexp(divisors)[1] // _DIGITS_IN_A_GROUP, x.ravel(), []
    for size in np.unique(sizes):
        chosen = sizes == size
        group = constant(x.number.wire.builder, divisors[chosen])
        parts.append(divide(flat[positions[chosen]].number, group))
    joined = Secret(functions.join(np.concatenate, parts))
    return joined[np.argsort(sizes, axis=None, kind="stable").argsort().reshape(sizes.shape)]


# These four take plain arrays too, so that a program can be checked on a sum in the clear.


def within(x: Secret, low: float, high: float) -> Secret:
    """Returns x with narrower public bounds. If an element is outside them, the program fails."""
    if not -math.inf < low <= high < math.inf:
        raise InputError("`within` needs two finite bounds, the lower one first.")
    message = f"A value is outside the bounds {low:g} to {high:g} that the program states for it."
    if _is_secret(x):
        return Secret(ordering.within(x.number, low, high, message))
    require(np.greater_equal(x, low) & np.less_equal(x, high), message)
    return x


def assume(x: Secret, low: float, high: float) -> Secret:
    """Returns x with narrower bounds and no check, for what holds whatever the sites put in."""
    return Secret(x.number.assuming(low, high)) if _is_secret(x) else x


def require(condition: Any, message: str) -> None:
    """Makes the program fail with the message, and open nothing else, unless all of it is true."""
    if _is_secret(condition):
        ordering.require(condition.number, message)
    elif not np.all(condition):
        raise RangeError(message)


def solve(
    a: Any, b: Any, condition: float = matrices.CONDITION, largest: float | None = None
) -> Secret:
    """np.linalg.solve, up to another condition number or with a bound on the solution."""
    if not (_is_secret(a) or _is_secret(b)):
        return cast(Secret, np.linalg.solve(a, b))
    builder = (a if _is_secret(a) else b).number.wire.builder
    return Secret(matrices.solve(as_number(builder, a), as_number(builder, b), condition, largest))


def _is_secret(value: object) -> bool:
    return isinstance(value, Secret)
