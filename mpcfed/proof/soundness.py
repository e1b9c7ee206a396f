"""The chance that a false proof passes, and how many challenges make it small enough.

protocols/proof.md derives each formula. An attempt is one hash that a dealer computes to see which
challenge it would get.
"""

from fractions import Fraction
from functools import cache
from itertools import count
from math import comb

SECURITY_BITS = 100
_ALLOWED = Fraction(1, 2 ** (SECURITY_BITS + 1))  # for each of the two kinds of challenge


@cache
def holder_sets(holders: int, threshold: int) -> int:
    """Count the sets of honest named holders among which a dealer could choose afterwards."""
    return sum(comb(holders, size) for size in range(threshold, holders + 1))


def wraparound_chance(projections: int) -> Fraction:
    """Bound the chance that all projections of a row that could wrap round are in range."""
    return Fraction(1, 2**projections)


def query_chance(prime: int, nodes: int, queries: int) -> Fraction:
    """Bound the chance that all query points are among the roots that a false proof can have."""
    return Fraction(comb(2 * nodes - 1, queries), comb(prime - nodes, queries))


@cache
def projections_needed(sets: int) -> int:
    """Choose the number of projections. With one more subset, they fill pairs of bytes."""
    return next(n for n in count(15, 16) if sets * wraparound_chance(n) <= _ALLOWED)


@cache
def queries_needed(sets: int, prime: int, inputs: int) -> int:
    """Choose the number of query points for wires of so many inputs. Each point adds a node."""
    return next(n for n in count(1) if sets * query_chance(prime, inputs + n, n) <= _ALLOWED)
