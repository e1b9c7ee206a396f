"""Everything that holders send to each other. See protocols/programs.md.

The n computing holders stand in a ring, at positions 0 to n - 1. Each shares a stream of random
elements with each of the `degree` holders after it, its followers. Both ends of a stream draw
from it when an exchange starts, so they stay in step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.compute import kernels
from mpcfed.sharing.shamir import lagrange

SECRET_POINT = -1  # as in Shamir, where site i's share is at the point i + 1
_BLOCK = 16384  # so that the rows in hand stay in the cache

Vectors = Mapping[int, Array]  # by position in the ring


class Stream(Protocol):
    def fill(self, out: Array) -> Array: ...


@dataclass(repr=False)  # it holds shares
class Exchange:
    """What to send to each other holder, and how to get the result from what they send."""

    outgoing: Vectors
    finish: Callable[[Vectors], Array]


class Ring:
    """One holder's side of each exchange."""

    def __init__(self, field: Field, holders: Sequence[int], position: int, degree: int) -> None:
        self.field, self.position, self.degree, self.count = field, position, degree, len(holders)
        self.followers = [(position + step) % self.count for step in range(1, degree + 1)]
        self.leaders = [(position - step) % self.count for step in range(1, degree + 1)]
        self.streams: dict[int, Stream] = {}  # its own position has a stream that nobody shares
        self._others = [other for other in range(self.count) if other != position]
        self._computed = [other for other in range(self.count) if other not in self.followers]
        self._points = tuple(site + 1 for site in holders)
        fixed = (SECRET_POINT, *(self._points[each] for each in self.followers))
        self._dealing = lagrange(field, fixed, tuple(self._points[each] for each in self._computed))
        self._opening = lagrange(field, self._points, (SECRET_POINT,))[:, position].copy()

    @property
    def product_weights(self) -> Array:
        """Takes the first 2 * degree + 1 holders' shares of a product to its secret."""
        return lagrange(self.field, self._points[: 2 * self.degree + 1], (SECRET_POINT,))

    @property
    def random_weights(self) -> Array:
        """Takes a random value from each holder to n - degree values that no colluders know.

        Any n - degree of its columns form an invertible matrix, so the honest holders' values
        make all of the results uniform.
        """
        spare_points = tuple(SECRET_POINT - k for k in range(self.count - self.degree))
        return lagrange(self.field, self._points, spare_points)

    def reshare(self, values: Array, weights: Array) -> Exchange:
        """Shares weights @ (the values of the first few holders), with a row for each of its rows.

        Each of those holders deals its values, and everyone combines the shares that it is dealt.
        """
        dealers = weights.shape[1]
        columns = np.ascontiguousarray(weights.T)
        totals = np.zeros((weights.shape[0], values.size), self.field.dtype)
        outgoing = self._deal(values) if self.position < dealers else {}
        if outgoing:
            kernels.accumulate(
                self.field, totals, columns[self.position], outgoing.pop(self.position)
            )
        for leader in self.leaders:
            if leader < dealers:
                kernels.accumulate(
                    self.field, totals, columns[leader], self.draw(leader, values.size)
                )

        def finish(incoming: Vectors) -> Array:
            for dealer, share in incoming.items():
                if share.size:
                    kernels.accumulate(self.field, totals, columns[dealer], share)
            return totals.reshape(-1)

        return Exchange(outgoing, finish)

    def dealt_count(self, size: int, dealers: int, sender: int) -> int:
        """How many elements this holder gets from the sender in a resharing."""
        return size if sender < dealers and sender not in self.leaders else 0

    def open(self, shares: Array) -> Exchange:
        """Shows the secrets to every holder."""
        terms = self._terms(shares)
        return Exchange(dict.fromkeys(self._others, terms), self._adder(terms))

    def open_squares(self, randoms: Array) -> Exchange:
        """Shows each holder the squares of one slice of the random values."""
        terms = self._terms(kernels.multiply(self.field, randoms, randoms))
        slices = {other: terms[self.part(terms.size, other)] for other in range(self.count)}
        return Exchange(slices, self._adder(slices.pop(self.position)))

    def make_bits(self, randoms: Array, squares: Array) -> Exchange:
        """Turns each random value a into a bit, by publishing a root of 1 / (a * a).

        The root times a is 1 or -1, with equal chances whatever the square is. If a is 0, which
        happens once in p times, the bit is 0.
        """
        roots = kernels.inverse_roots(self.field, squares)
        half = np.array([(self.field.prime + 1) // 2], self.field.dtype)

        def finish(incoming: Vectors) -> Array:
            bits = np.zeros(randoms.size, self.field.dtype)
            for sender, factors in {**incoming, self.position: roots}.items():
                part = self.part(randoms.size, sender)
                for block in _blocks(factors.size):
                    twice = kernels.multiply(self.field, randoms[part][block], factors[block])
                    self.field.add_into(twice, np.minimum(factors[block], 1))
                    kernels.accumulate(self.field, bits[part][block][None], half, twice)
            return bits

        return Exchange(dict.fromkeys(self._others, roots), finish)

    def part(self, size: int, position: int) -> slice:
        """The slice of the random values whose squares a holder is shown."""
        return slice(size * position // self.count, size * (position + 1) // self.count)

    def draw(self, position: int, size: int) -> Array:
        return self.streams[position].fill(np.empty(size, self.field.dtype))

    def _deal(self, secrets: Array) -> dict[int, Array]:
        """Fixes a polynomial by each secret and the followers' random shares, as in Shamir."""
        shares = np.empty((len(self._computed), secrets.size), self.field.dtype)
        for block in _blocks(secrets.size):
            known = np.empty((self.degree + 1, secrets[block].size), self.field.dtype)
            known[0] = secrets[block]
            for row, follower in zip(known[1:], self.followers, strict=True):
                self.streams[follower].fill(row)
            shares[:, block] = self.field.combine(self._dealing, known)
        return dict(zip(self._computed, shares, strict=True))

    def _terms(self, shares: Array) -> Array:
        """Returns this holder's terms of sums that equal the secrets and show nothing else.

        A product's polynomial would show more than its secret. So each stream adds a random
        element at one end and takes it off at the other. No `degree` holders can cut the ring.
        """
        terms = np.zeros(shares.size, self.field.dtype)
        kernels.accumulate(self.field, terms[None], self._opening, shares)
        for block in _blocks(shares.size):
            some = terms[block]
            for follower, leader in zip(self.followers, self.leaders, strict=True):
                self.field.add_into(some, self.draw(follower, some.size))
                self.field.subtract_into(some, self.draw(leader, some.size))
        return terms

    def _adder(self, own: Array) -> Callable[[Vectors], Array]:
        def finish(incoming: Vectors) -> Array:
            total = own.copy()
            for terms in incoming.values():
                self.field.add_into(total, terms)
            return total

        return finish


def _blocks(size: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)]
