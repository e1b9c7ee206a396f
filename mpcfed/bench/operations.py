"""The programs that are measured, and their made-up operands, which are no secret."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpcfed.arithmetic.kernels import Array
lazy from mpcfed.jobs.computation import Computation

SUM = "sum"


class PairwiseProgram(NamedTuple):
    """Applies an operator to pairs of signed integers, each of which is a sum over the sites."""

    apply: Callable[[Any, Any], Any]
    bits: int  # of an operand, with its sign
    noun: str  # what the size counts
    usual_size: int
    site_bytes: int  # of memory for each pair at one site, rounded up from measurements

    def trace(self, sites: int, size: int) -> Computation:
        like = np.zeros((2, size), np.int64)
        return Computation(lambda pair: self.apply(*pair), like, sites, self._bound(sites))

    def part_of(self, site: int, sites: int, size: int) -> Array:
        """Make what one site adds to the two rows of operands."""
        bound = self._bound(sites)
        return np.random.default_rng(site).integers(-bound, bound, (2, size), endpoint=True)

    def operands(self, sites: int, size: int) -> Array:
        """Add up the sites' parts in the clear."""
        total = np.zeros((2, size), np.int64)
        for site in range(sites):
            total += self.part_of(site, sites, size)
        return total

    def _bound(self, sites: int) -> int:
        return ((1 << self.bits - 1) - 1) // sites


PROGRAMS = {
    # A program's integers stay within 2**58, so its factors cannot be longer than this.
    "multiply": PairwiseProgram(operator.mul, 30, "products", 100_000, 200),
    "compare": PairwiseProgram(operator.lt, 32, "comparisons", 2_000, 6_000),
}
