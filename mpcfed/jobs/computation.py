"""A program as the aggregation of a step: sites put in their values, and get only its result."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from mpcfed.arithmetic.field import Array, Field
from mpcfed.compute import Bounds, Program, trace
from mpcfed.errors import InputError
from mpcfed.jobs.aggregations import Aggregation
from mpcfed.jobs.values import LONE, flatten, map_leaves
from mpcfed.protocol.computing import require_sendable
from mpcfed.protocol.state import Arrays

Function = Callable[[Any], Any]


class Computation(Aggregation):
    """A traced program of the sum over all sites. `like` is any site's value.

    Like an exact sum it needs every site, or two results could show a site's own figures.
    """

    name = "program"
    is_exact = True
    program: Program

    def __init__(self, function: Function, like: Any, sites: int, bounds: Bounds = None) -> None:
        if not callable(function):
            raise InputError("a program is a function, which is given the sum of the sites' values")
        arrays, layout = flatten(like)
        super().__init__(layout, range(sites), sites, Field.WIDE)

        def on_named_totals(totals: Any) -> Any:
            named = {LONE: totals} if LONE in arrays else totals
            return function(map_leaves(named.get, like))

        if isinstance(bounds, Mapping) and isinstance(like, Mapping):
            bounds = {name: each for key, each in bounds.items() for name in _under(key, like)}
        self.program = trace(on_named_totals, _as_traced(arrays), sites, bounds)
        self.size = self.program.circuit.input_size
        require_sendable(self.program.circuit)

    def encode(self, arrays: Arrays, site: int) -> Array:
        return self.program.encode(_as_traced(arrays))

    def decode(self, total: Array, members: Collection[int]) -> dict[str, Any]:
        """Return the result under the name `LONE`, or raise RangeError if a check has failed."""
        return {LONE: self.program.decode(total)}


def _as_traced(arrays: Arrays) -> Any:
    return arrays.get(LONE, arrays)


def _under(key: str, value: Mapping[str, Any]) -> Collection[str]:
    """Return the names of all the arrays that stand under one key of a value."""
    return flatten({key: value[key]})[1] if key in value else [key]
