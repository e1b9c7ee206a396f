"""Truncation and the binary digits of signed integers, from one masked opening.

With p = 2**w - 1, an integer x from -2**(w - 2) to 2**(w - 2) - 1 is raised to y = x + 2**(w - 2),
whose top bit is clear. The holders open c = y + r (mod p), where r consists of w shared random
bits. That sum wrapped round p just if r's top bit is set and c's is clear. So, over the integers,

    y = c - r - wrapped + wrapped * 2**w,

and the digits of y follow from subtracting shared bits from public ones.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mpcfed.compute.wires import Wire, concatenate

Rows = tuple[Wire, ...]  # matrices with the same number of rows
Join = Callable[[Rows, Rows], Rows]  # combines earlier rows with later ones, associatively


def truncate(x: Wire, places: int) -> Wire:
    """Returns x / 2**places, rounded down or up at random, in one flight.

    Even if x is out of range, the result is an integer within ±2**(w - places).
    """
    width = x.builder.width
    places = min(places, width - 2)  # from there on, the result is -1, 0 or 1 all the same
    bits, opened = _masked(x)
    high = opened.shift([places], x.builder.field.prime).reshape(-1)
    weights = [0] * places + [1 << k for k in range(width - places)]
    unwrapped = high - bits.weigh(weights) + _wrapped(x) * (1 << (width - places))
    return (unwrapped - (1 << (width - 2 - places))).reshape(*x.shape)


def floor(x: Wire, places: int) -> Wire:
    """Returns x // 2**places exactly, in 1 + log2(places + 1) flights, rounded up."""
    places = min(places, x.builder.width - 2)
    borrow, _ = fold(_borrows(x, places), _join_borrows)
    return truncate(x, places) - borrow.reshape(*x.shape)


def digits(x: Wire, count: int) -> Wire:
    """Returns the lowest binary digits of x as the rows of a matrix, lowest first."""
    own_borrows, passes = _borrows(x, count)
    borrows, _ = scan((own_borrows, passes), _join_borrows)
    places = np.arange(count)
    # In each place, c's bit - r's bit - the borrow from below = the digit - 2 * the borrow out.
    difference = (1 - passes - own_borrows * 2).take(places + 1)
    return difference - borrows.take(places) + borrows.take(places + 1) * 2


def fold(rows: Rows, join: Join) -> Rows:
    """Joins all rows into one, in a tree of neighbouring pairs."""
    while (count := rows[0].shape[0]) > 1:
        pairs = np.arange(0, count - 1, 2)
        joined = join(_take(rows, pairs), _take(rows, pairs + 1))
        rows = _stack(joined, _take(rows, [count - 1])) if count % 2 else _reduced(joined)
    return rows


def scan(rows: Rows, join: Join) -> Rows:
    """Replaces row k by the join of rows 0 to k, at the depth of a tree (Sklansky's adder)."""
    count, span = rows[0].shape[0], 1
    while span < count:
        later = np.flatnonzero(np.arange(count) & span)
        joined = join(_take(rows, later // span * span - 1), _take(rows, later))
        order = np.arange(count)
        order[later] = count + np.arange(later.size)
        rows, span = _take(_stack(rows, joined), order), 2 * span
    return rows


def multiply_rows(earlier: Rows, later: Rows) -> Rows:
    return (earlier[0] * later[0],)


def _masked(x: Wire) -> tuple[Wire, Wire]:
    """Returns the bits of r, and c. A wire is opened at most once, with a mask of its own."""
    builder = x.builder
    if x.number not in builder.masked:
        bits = builder.mask_bits(x.size)
        mask = bits.weigh([1 << k for k in range(builder.width)])
        builder.masked[x.number] = bits, (x.reshape(-1) + mask + (1 << builder.width - 2)).open()
    return builder.masked[x.number]


def _wrapped(x: Wire) -> Wire:
    bits, opened = _masked(x)
    return bits.take(-1) * (1 - opened.shift([x.builder.width - 1], 1).reshape(-1))


def _borrows(x: Wire, places: int) -> Rows:
    """For each low place of c - r: whether it borrows by itself, and whether it passes one on.

    A first row stands for `wrapped`, which is a borrow from below the lowest place.
    """
    bits, opened = _masked(x)
    mask, public = bits.take(np.arange(places)), opened.shift(range(places), 1)
    both = mask * public
    borrows, wrapped = mask - both, _wrapped(x).reshape(1, x.size)
    passes = (1 - public) - borrows + both
    return concatenate([wrapped, borrows]), concatenate([wrapped * 0, passes])


def _join_borrows(lower: Rows, upper: Rows) -> Rows:
    return upper[0] + upper[1] * lower[0], upper[1] * lower[1]


def _take(rows: Rows, indices: ArrayLike) -> Rows:
    return tuple(wire.take(indices) for wire in rows)


def _reduced(rows: Rows) -> Rows:
    return tuple(wire.reduced() for wire in rows)


def _stack(first: Rows, second: Rows) -> Rows:
    pairs = zip(_reduced(first), _reduced(second), strict=True)
    return tuple(concatenate(pair) for pair in pairs)
