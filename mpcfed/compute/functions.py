"""NumPy's functions on secret numbers, with NumPy's arguments and rules for kinds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpcfed.arithmetic.kernels import Array
from mpcfed.compute import division, matrices, ordering
from mpcfed.compute.numbers import Number, aligned
from mpcfed.compute.ordering import bit, is_nonzero, less, negate
from mpcfed.compute.wires import concatenate
from mpcfed.errors import InputError

Axis = int | tuple[int, ...] | None
Function = Callable[..., Any]


def rearrange(move: Callable[..., Array], x: Number, *arguments: Any, **options: Any) -> Number:
    """Applies a function that only moves elements about, by applying it to their positions."""
    positions = np.asarray(move(np.arange(x.wire.size).reshape(x.shape), *arguments, **options))
    if positions.size == x.wire.size and (positions.ravel() == np.arange(x.wire.size)).all():
        return x.on(x.wire.reshape(*positions.shape))
    return x.on(x.wire.reshape(-1).take(positions))


def join(
    move: Callable[..., Array], parts: Sequence[Number], *arguments: Any, **options: Any
) -> Number:
    """Applies a NumPy function that joins several arrays, such as `stack`, to secret ones."""
    parts = aligned(parts)
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    wire = concatenate([part.wire.reshape(-1) for part in parts])
    whole = parts[0].on(wire, low=low, high=high, error=max(part.error for part in parts))

    def move_parts(positions: Array) -> Array:
        pieces = np.split(positions, np.cumsum([part.wire.size for part in parts[:-1]], dtype=int))
        return move(
            [p.reshape(n.shape) for p, n in zip(pieces, parts, strict=True)], *arguments, **options
        )

    return rearrange(move_parts, whole)


def _reduce(
    along_first: Callable[[Number], Number], x: Number, axis: Axis = None, *, keepdims: bool = False
) -> Number:
    everything = tuple(range(len(x.shape)))
    axes = everything if axis is None else normalize_axis_tuple(axis, len(x.shape))
    if axes != everything[: len(axes)]:
        x_first = rearrange(np.moveaxis, x, axes, everything[: len(axes)])
    else:
        x_first = x
    count = math.prod(x_first.shape[: len(axes)])
    result = along_first(x.on(x_first.wire.reshape(count, *x_first.shape[len(axes) :])))
    if keepdims:
        return result.on(
            result.wire.reshape(*(1 if k in axes else n for k, n in enumerate(x.shape)))
        )
    return result


def _cumsum(x: Number, axis: int | None = None) -> Number:
    if axis is None:
        return x.on(x.wire.reshape(-1)).cumsum()
    return rearrange(np.moveaxis, rearrange(np.moveaxis, x, axis, 0).cumsum(), 0, axis)


def _mean(x: Number) -> Number:
    return division.divide(x.sum(), x.beside(x.shape[0]))


def _variance(x: Number, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Number:
    def along_first(rows: Number) -> Number:
        if rows.shape[0] <= ddof:
            raise InputError(f"A variance with ddof={ddof} needs more than {ddof} elements.")
        deviations = rows - _mean(rows)
        return division.divide((deviations * deviations).sum(), rows.beside(rows.shape[0] - ddof))

    return _reduce(along_first, x, axis, keepdims=keepdims)


def _least(x: Number) -> Number:
    return x.on(0 - ordering.greatest(-x)[0].wire)


def _diff(x: Number, *, axis: int = -1) -> Number:
    later, earlier = (rearrange(np.delete, x, end, axis) for end in (0, -1))
    return is_nonzero(later - earlier) if x.kind == "b" else later - earlier


def _dot(a: Number, b: Number) -> Number:
    return matrices.matrix_product(a, b) if a.shape and b.shape else a * b


def _inner(a: Number, b: Number) -> Number:
    return _dot(a, rearrange(np.transpose, b) if a.shape else b)


def _clip(x: Number, min: Number | None = None, max: Number | None = None) -> Number:  # noqa: A002
    x = x if min is None else ordering.maximum(x, x.beside(min))
    return x if max is None else ordering.minimum(x, x.beside(max))


def _power(x: Number, exponent: Number) -> Number:
    value = math.ldexp(exponent.low, -exponent.scale)
    if exponent.known is None or exponent.shape or not (value == 0.5 or value.is_integer()):
        raise InputError("An exponent must be one public whole number, or 0.5.")
    if value == 0.5:
        return division.square_root(x)
    if exponent.kind == "f":
        x = replace(x, kind="f")
    result = x if value else x * 0 + 1
    for digit in f"{abs(int(value)):b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return division.divide(x.beside(1), result) if value < 0 else result


def _ceiling(x: Number) -> Number:
    return -ordering.floor(-x) if x.kind == "f" else x


def toward_zero(x: Number) -> Number:
    if x.low >= 0 or x.kind != "f":
        return ordering.floor(x)
    size = ordering.floor(ordering.absolute(x))
    return size.on(size.wire * ordering.sign_of(x), low=-size.high)


def _either(a: Number, b: Number) -> Number:
    return negate(negate(is_nonzero(a)) * negate(is_nonzero(b)))


def _differ(a: Number, b: Number) -> Number:
    a, b = is_nonzero(a), is_nonzero(b)
    return bit(a.wire + b.wire - a.wire * b.wire * 2)


def _on_bools(function: Function) -> Function:
    def checked(*operands: Number) -> Any:
        if any(operand.kind != "b" for operand in operands):
            raise InputError("In a program, &, |, ^ and ~ work only on the results of comparisons.")
        return function(*operands)

    return checked


def _inverse(a: Number) -> Number:
    identity = a.beside(np.eye(a.shape[0] if a.shape else 1, dtype=int))
    return matrices.solve(a, identity, matrices.CONDITION, None)


# Each function, and how many of its first arguments are arrays. The others are public settings.
FUNCTIONS: dict[Any, tuple[Function, int]] = {
    np.add: (lambda a, b: _either(a, b) if a.kind == b.kind == "b" else a + b, 2),
    np.subtract: (Number.__sub__, 2),
    np.negative: (Number.__neg__, 1),
    np.positive: (lambda x: x, 1),
    np.multiply: (Number.__mul__, 2),
    np.square: (lambda x: x * x, 1),
    np.power: (_power, 2),
    np.divide: (division.divide, 2),
    np.floor_divide: (lambda a, b: division.floor_divide(a, b)[0], 2),
    np.remainder: (lambda a, b: division.floor_divide(a, b)[1], 2),
    np.sqrt: (division.square_root, 1),
    np.less: (less, 2),
    np.greater: (lambda a, b: less(b, a), 2),
    np.less_equal: (lambda a, b: negate(less(b, a)), 2),
    np.greater_equal: (lambda a, b: negate(less(a, b)), 2),
    np.equal: (lambda a, b: negate(ordering.unequal(a, b)), 2),
    np.not_equal: (ordering.unequal, 2),
    np.logical_and: (lambda a, b: is_nonzero(a) * is_nonzero(b), 2),
    np.logical_or: (_either, 2),
    np.logical_xor: (_differ, 2),
    np.logical_not: (lambda x: negate(is_nonzero(x)), 1),
    np.bitwise_and: (_on_bools(Number.__mul__), 2),
    np.bitwise_or: (_on_bools(_either), 2),
    np.bitwise_xor: (_on_bools(_differ), 2),
    np.invert: (_on_bools(negate), 1),
    np.where: (ordering.where, 3),
    np.maximum: (ordering.maximum, 2),
    np.minimum: (ordering.minimum, 2),
    np.clip: (_clip, 3),
    np.absolute: (ordering.absolute, 1),
    np.sign: (
        lambda x: replace(ordering.is_negative(-x) - ordering.is_negative(x), kind=(-x).kind),
        1,
    ),
    np.floor: (ordering.floor, 1),
    np.ceil: (_ceiling, 1),
    np.trunc: (toward_zero, 1),
    np.rint: (ordering.nearest, 1),
    np.sum: (partial(_reduce, Number.sum), 1),
    np.cumsum: (_cumsum, 1),
    np.diff: (_diff, 1),
    np.mean: (partial(_reduce, _mean), 1),
    np.var: (_variance, 1),
    np.std: (lambda *given, **options: division.square_root(_variance(*given, **options)), 1),
    np.max: (partial(_reduce, lambda x: ordering.greatest(x)[0]), 1),
    np.min: (partial(_reduce, _least), 1),
    np.argmax: (partial(_reduce, lambda x: ordering.greatest(x)[1]), 1),
    np.argmin: (partial(_reduce, lambda x: ordering.greatest(-x)[1]), 1),
    np.any: (partial(_reduce, lambda x: ordering.any_of(is_nonzero(x))), 1),
    np.all: (partial(_reduce, lambda x: negate(ordering.any_of(negate(is_nonzero(x))))), 1),
    np.count_nonzero: (partial(_reduce, lambda x: is_nonzero(x).sum()), 1),
    np.matmul: (matrices.matrix_product, 2),
    np.dot: (_dot, 2),
    np.inner: (_inner, 2),
    np.outer: (lambda a, b: a.on(a.wire.reshape(a.wire.size, 1)) * b.on(b.wire.reshape(-1)), 2),
    np.trace: (lambda x: _reduce(Number.sum, rearrange(np.diagonal, x), -1), 1),
    np.linalg.solve: (partial(matrices.solve, condition=matrices.CONDITION, largest=None), 2),
    np.linalg.inv: (_inverse, 1),
    np.shape: (lambda x: x.shape, 1),
    np.ndim: (lambda x: len(x.shape), 1),
    np.size: (lambda x: x.wire.size, 1),
    np.zeros_like: (lambda x: x * False, 1),
}
FUNCTIONS[np.amax], FUNCTIONS[np.amin] = FUNCTIONS[np.max], FUNCTIONS[np.min]


def _with_zeros(move: Callable[..., Array], x: Number, *arguments: Any, **options: Any) -> Number:
    """For a function that fills in zeros, which then stand for the position of a leading zero."""

    def move_rest(parts: list[Array]) -> Array:
        return move(parts[1], *arguments, **options)

    return join(move_rest, [x.beside(False), x])


_MOVES = "reshape ravel transpose swapaxes moveaxis squeeze expand_dims flip roll take diagonal"
for _name in [*_MOVES.split(), "broadcast_to", "atleast_1d", "atleast_2d", "delete", "copy"]:
    FUNCTIONS[getattr(np, _name)] = partial(rearrange, getattr(np, _name)), 1
for _move in np.diag, np.tril, np.triu:
    FUNCTIONS[_move] = partial(_with_zeros, _move), 1

JOINS = {np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack}
