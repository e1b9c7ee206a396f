"""Finds the shares that are off a polynomial, where there are spare shares enough to be sure."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.sharing.shamir import Shamir


def locate_false_shares(scheme: Shamir, shares: Mapping[int, Array], liars: int) -> set[int]:
    """Return a few holders without whom the shares agree, or none if there are no such few.

    So many shares must remain that the honest ones among them fix the polynomial. If the dealer is
    honest, the holders returned are then exactly those whose shares are false.
    """
    most = min(liars, len(shares) - scheme.threshold - liars)
    located = set[int]()
    while True:
        rest = {holder: shares[holder] for holder in sorted(shares.keys() - located)}
        syndromes = _syndromes(scheme.field, rest, len(rest) - scheme.threshold)
        (wrong_columns,) = syndromes.any(axis=0).nonzero()
        if not wrong_columns.size:
            return located
        locator = _shortest_recurrence(scheme.field, syndromes[:, wrong_columns[0]].tolist())
        roots = {holder for holder in rest if _is_root(scheme.field, locator, holder + 1)}
        located |= roots
        if not roots or len(located) > most:
            return set()


def _syndromes(field: Field, shares: Mapping[int, Array], spare: int) -> Array:
    """Compute the sums of the Reed-Solomon parity checks, which depend only on the errors."""
    p, points = field.prime, [holder + 1 for holder in shares]
    weights = {x: field.inverse(prod(x - y for y in points if y != x)) for x in points}
    checks = [[weights[x] * pow(x, power, p) % p for x in points] for power in range(spare)]
    return field.combine(np.array(checks, field.dtype), np.array([*shares.values()]))


def _shortest_recurrence(field: Field, terms: Sequence[int]) -> list[int]:
    """Berlekamp and Massey's algorithm. The coefficients come with that of the highest power first.

    For syndromes, the roots of this polynomial are the points of the false shares.
    """
    p, current, previous, previous_miss = field.prime, [1], [1], 1
    for n in range(len(terms)):
        previous = [0, *previous]
        miss = sum(c * terms[n - i] for i, c in enumerate(current)) % p
        if miss:
            factor, size = miss * field.inverse(previous_miss), max(len(current), len(previous))
            mended = current + [0] * (size - len(current))
            for i, c in enumerate(previous):
                mended[i] = (mended[i] - factor * c) % p
            if size > len(current):
                previous, previous_miss = current, miss
            current = mended
    return current


def _is_root(field: Field, coefficients: Sequence[int], point: int) -> bool:
    return sum(c * point**power for power, c in enumerate(coefficients[::-1])) % field.prime == 0
