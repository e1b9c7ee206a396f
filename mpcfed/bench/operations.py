"""The programs that are measured, and their made-up operands, which are no secret."""

import inspect
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpcfed.arithmetic.kernels import Array
from mpcfed.errors import InputError
from mpcfed.federation.factories import import_factory
from mpcfed.jobs.values import flatten, map_leaves
lazy from mpcfed.compute.program import map_arrays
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

    def in_the_clear(self, sites: int, size: int) -> Any:
        return self.apply(*self.operands(sites, size))

    def memory(self, computation: Computation) -> int:
        """Estimate the bytes that a holder needs."""
        return self.site_bytes * computation.size // 2

    def _bound(self, sites: int) -> int:
        return ((1 << self.bits - 1) - 1) // sites


class OwnProgram(NamedTuple):
    """A user's program. Its factory takes a site's number and the size, and makes up a call."""

    factory: str
    noun: str = "values"
    usual_size: int = 100

    def trace(self, sites: int, size: int) -> Computation:
        function, value, bounds = self._call_of(0, size)
        return Computation(function, value, sites, bounds)

    def part_of(self, site: int, sites: int, size: int) -> Any:
        return self._call_of(site, size)[1]

    def in_the_clear(self, sites: int, size: int) -> Any:
        function, like, _ = self._call_of(0, size)
        parts = [flatten(self.part_of(site, sites, size))[0] for site in range(sites)]
        totals = {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}
        return function(map_leaves(totals.get, like))

    def memory(self, computation: Computation) -> int:
        """Estimate the bytes that a holder needs, at the rates of the two programs below."""
        return 100 * (computation.size + computation.program.circuit.random_bits)

    def _call_of(self, site: int, size: int) -> tuple[Any, Any, Any]:
        make = import_factory(self.factory, Path())
        try:
            inspect.signature(make).bind(site, size)
        except TypeError:
            raise InputError(
                f"{self.factory} must take a site's number and the size, and return a program,"
                " that site's value and its bounds. It is not the program itself"
            ) from None
        match make(site, size):
            case (function, value, bounds) if callable(function):
                return function, value, bounds
        raise InputError(f"{self.factory} must return a program, a site's value and its bounds")


PROGRAMS = {
    # A program's integers stay within 2**58, so its factors cannot be longer than this.
    "multiply": PairwiseProgram(operator.mul, 30, "products", 100_000, 200),
    "compare": PairwiseProgram(operator.lt, 32, "comparisons", 2_000, 6_000),
}


def program_named(operation: str) -> PairwiseProgram | OwnProgram | None:
    return OwnProgram(operation) if ":" in operation else PROGRAMS.get(operation)


def as_vector(result: Any) -> Array:
    """Join all the arrays of a program's result, in their order."""
    arrays: list[Array] = []
    map_arrays(lambda array: arrays.append(np.ravel(array)), result)
    return np.concatenate(arrays)
