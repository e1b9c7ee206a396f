"""Dealers that cheat at the proof of their norm.

Each function in `FAILING` and `INCONSISTENT` can stand in for `prove`. Each makes all of its proof
true that can be, so that a single check stands between it and the sum.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, count
from math import prod

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.proof import kernels
from mpcfed.proof.challenges import query_points
from mpcfed.proof.claim import Claim
from mpcfed.proof.dealer import Committed, Dealt, blank_proof, prove_ranges, prove_squares
from mpcfed.proof.projections import project
from mpcfed.sharing.scheme import Randomness, Share

type Prover = Callable[[Claim, int, Array, Randomness], Dealt]
GRINDS = 16


class Cheat:
    """Takes an honest dealer's steps on any rows of field elements, with time between to meddle.

    The first row's slack is whatever makes the total come out right, in range or not.
    """

    def __init__(self, claim: Claim, dealer: int, rows: Array, randomness: Randomness) -> None:
        self.claim, self.dealer, self.rows, self.randomness = claim, dealer, rows, randomness
        self.excess = _squared_norm(claim, rows) - claim.bound**2
        self.proof = blank_proof(claim, max(0, -self.excess), randomness)
        self.parts = list(map(claim.parts_of, self.proof))
        if self.excess > 0:
            self.parts[0].slack[0] = claim.field.prime - self.excess
        for row, parts in zip(rows, self.parts, strict=True):
            inputs = claim.wires_of(row)
            gram = [kernels.inner_products(claim.field, inputs, each[None]) for each in inputs]
            prove_squares(claim, parts, row, np.array(gram))
        self.shares = claim.scheme.share(rows, dealer, randomness)

    def commit(self) -> Committed:
        """Commit to the shares under new blinds, and prove the ranges for those projections."""
        claim = self.claim
        committed = Committed(claim, self.dealer, self.shares, self.randomness)
        for row, parts in zip(self.rows, self.parts, strict=True):
            prove_ranges(claim, parts, project(claim, committed.projection_seed, row[:-1]), row[-1])
        return committed

    def seal(self, committed: Committed) -> Dealt:
        return committed.seal(self.claim.scheme.share(self.proof, self.dealer, self.randomness))

    def deal(self) -> Dealt:
        return self.seal(self.commit())

    def understate(self, roots: Collection[int]) -> None:
        """Take the excess out of the first row's squares, so that the lie holds at these points."""
        field, first = self.claim.field, self.parts[0]
        squares, cross_terms = false_terms(self.claim, roots, -self.excess)
        first.squares[:, 0] = field.add(first.squares[:, 0], squares)
        first.cross_terms[:, 0] = field.add(first.cross_terms[:, 0], cross_terms)
        first.slack[:] = 0


def false_terms(claim: Claim, roots: Collection[int], change: int) -> tuple[list[int], list[int]]:
    """Find changes to the squares and cross terms that alter the norm, and vanish at the roots.

    They are the partial fractions of a multiple of prod(r - root) / prod(r - node)**2.
    """
    p, nodes = claim.field.prime, claim.inputs + claim.queries
    inverse = cache(claim.field.inverse)
    factorials = list(accumulate(range(1, nodes), lambda a, b: a * b % p, initial=1))
    harmonic = list(accumulate(map(inverse, range(1, nodes)), initial=0))
    squares, cross_terms = [], []
    for j in range(nodes):
        square = prod(j - r for r in roots) * inverse(factorials[j] * factorials[-1 - j]) ** 2 % p
        slope = sum(inverse(j - r) for r in roots) - 2 * (harmonic[j] - harmonic[-1 - j])
        squares.append(square)
        cross_terms.append(square * slope)
    scale = change * inverse(sum(squares[: claim.inputs]))
    return [scale * each % p for each in squares], [scale * each % p for each in cross_terms]


def _squared_norm(claim: Claim, rows: Array) -> int:
    """Return the sum of the squares modulo p, without the bits."""
    values = rows[:, :-1].reshape(1, -1)
    return int(kernels.inner_products(claim.field, values, values)[0])


def rows_of(claim: Claim, *beginnings: Sequence[int]) -> Array:
    """Make rows that begin with these integers. Where there is no further row, they follow on."""
    rows = np.zeros((claim.scheme.packing, claim.columns), claim.field.dtype)
    if len(beginnings) > len(rows):
        beginnings = ([value for values in beginnings for value in values],)
    for row, values in zip(rows, beginnings, strict=False):
        row[:-1][: len(values)] = [value % claim.field.prime for value in values]
    return rows


def wrapping_value(claim: Claim, copies: int = 1) -> int:
    """Find an element far beyond the bound, of which so many squares add up to little modulo p."""
    p = claim.field.prime
    for total in count(1):
        root = pow(total * claim.field.inverse(copies), (p + 1) // 4, p)  # p is 3 modulo 4
        if copies * root * root % p == total and min(root, p - root) >= 2 * claim.reach:
            break
    return root


def beyond_the_bound(claim: Claim, dealer: int, elements: Array, randomness: Randomness) -> Dealt:
    """Deals what it is given, whatever its norm."""
    return Cheat(claim, dealer, claim.pack(elements), randomness).deal()


def _just_over(claim: Claim, dealer: int, randomness: Randomness) -> Cheat:
    return Cheat(claim, dealer, rows_of(claim, [claim.bound], [1]), randomness)


def just_over(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Exceeds the square of the bound by 1, with a slack of -1."""
    return _just_over(claim, dealer, randomness).deal()


def without_slack(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Exceeds it by 1, with every number in range."""
    cheat = _just_over(claim, dealer, randomness)
    cheat.parts[0].slack[:] = 0
    return cheat.deal()


def hiding_in_masks(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Takes the excess out of the masks of the total, which should add up to zero."""
    cheat = _just_over(claim, dealer, randomness)
    first = cheat.parts[0]
    first.slack[:], first.total_masks[:] = 0, claim.field.subtract(first.total_masks, cheat.excess)
    return cheat.deal()


def wrapping(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Deals a huge value whose square is small modulo p, in the last row."""
    rows = rows_of(claim, [wrapping_value(claim)])[::-1]
    return Cheat(claim, dealer, np.ascontiguousarray(rows), randomness).deal()


def halves(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Deals 1/2 modulo p four times, which projections with the signs -1 and 1 alone would pass."""
    return Cheat(claim, dealer, rows_of(claim, [claim.field.inverse(2)] * 4), randomness).deal()


def cancelling_rows(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Deals a huge value and its opposite, so that two rows' projections add up to zero."""
    value = wrapping_value(claim, copies=2)
    return Cheat(claim, dealer, rows_of(claim, [value], [-value]), randomness).deal()


def cancelling_slack(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Fills two rows up to the bound, with a negative slack in the last."""
    cheat = Cheat(claim, dealer, rows_of(claim, [claim.bound], [claim.bound]), randomness)
    slack = cheat.parts[0].slack.copy()
    cheat.parts[0].slack[:], cheat.parts[-1].slack[:] = 0, slack
    return cheat.deal()


def false_bit(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Casts two votes on the next bound."""
    rows = rows_of(claim)
    rows[0, -1] = 2
    return Cheat(claim, dealer, rows, randomness).deal()


def negative_bit(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Takes another site's vote on the next bound away."""
    rows = rows_of(claim)
    rows[0, -1] = claim.field.prime - 1
    return Cheat(claim, dealer, rows, randomness).deal()


def forged(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Understates its squares, in a way that holds at as many points as any can."""
    cheat = _just_over(claim, dealer, randomness)
    cheat.understate(range(claim.nodes, claim.nodes + 2 * len(cheat.parts[0].squares) - 1))
    return cheat.deal()


def grinding(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Looks at its query points, forges a proof that holds at them, and tries again and again."""
    cheat = _just_over(claim, dealer, randomness)
    cheat.parts[0].slack[:] = 0
    committed, true_proof = cheat.commit(), cheat.proof.copy()
    dealt = cheat.seal(committed)
    for _attempt in range(GRINDS):
        points, cheat.proof[:] = query_points(claim, dealt.tag), true_proof
        cheat.understate(points)
        dealt = cheat.seal(committed)
        if query_points(claim, dealt.tag) == points:
            break
    return dealt


def grinding_projections(claim: Claim, dealer: int, _: Array, randomness: Randomness) -> Dealt:
    """Wraps round, and keeps the blinds under which the fewest projections show it."""
    cheat = Cheat(claim, dealer, rows_of(claim, [wrapping_value(claim)]), randomness)

    def attempt() -> tuple[int, Dealt]:
        committed = cheat.commit()
        projections = project(claim, committed.projection_seed, cheat.rows[0, :-1])
        return int(np.count_nonzero(projections)), cheat.seal(committed)

    return min((attempt() for _attempt in range(GRINDS)), key=lambda pair: pair[0])[1]


def _altered(claim: Claim, share: Share, column: int) -> Share:
    """Add 1 to one element of a share, or alter its seed."""
    if isinstance(share.content, bytes):
        return Share(bytes([share.content[0] ^ 1]) + share.content[1:])
    content = share.content.copy()
    content[column] = (int(content[column]) + 1) % claim.field.prime
    return Share(content)


def off_the_polynomial(
    claim: Claim,
    dealer: int,
    elements: Array,
    randomness: Randomness,
    victims: Collection[int] | None = None,
    column: int = 0,
) -> Dealt:
    """Commits to altered shares for some holders: by default, for the first that gets a vector."""
    holders, cheat = claim.scheme.holders, Cheat(claim, dealer, claim.pack(elements), randomness)
    if victims is None:
        victims = sorted(set(holders) - {dealer, *claim.scheme.random_sites(dealer)})[:1]
    for place in map(holders.index, victims):
        cheat.shares[place] = _altered(claim, cheat.shares[place], column)
    return cheat.deal()


def uncommitted(
    claim: Claim, dealer: int, elements: Array, randomness: Randomness, victim: int
) -> Dealt:
    """Sends one holder another share than it has committed to, which that holder refuses."""
    dealt = beyond_the_bound(claim, dealer, elements, randomness)
    return replace(dealt, shares={**dealt.shares, victim: _altered(claim, dealt.shares[victim], 0)})


FAILING: tuple[Prover, ...] = (
    just_over,
    without_slack,
    hiding_in_masks,
    wrapping,
    halves,
    cancelling_rows,
    cancelling_slack,
    false_bit,
    negative_bit,
    forged,
    grinding,
    grinding_projections,
)
INCONSISTENT: tuple[Prover, ...] = (off_the_polynomial,)
