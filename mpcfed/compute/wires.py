"""Building a circuit by arithmetic on wires, which stand for arrays of field elements."""

import hashlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.compute.circuit import (
    BITS_FLIGHT,
    DOUBLED,
    INPUT_FLIGHT,
    PUBLIC,
    SHARED,
    Circuit,
    Gate,
    Operation,
    Shape,
)
from mpcfed.errors import InputError

MOST_GATES = 200_000
MOST_FLIGHTS = 10_000
MOST_MASKS = 500_000
MOST_ARRAY_ELEMENTS = 2**26
MOST_STEPS = 2**32  # elements of all gates, where a matrix product counts each of its terms

_REMEMBERED_SHAPES = 4096  # NumPy takes longer to work out a shape than a gate takes to add
_NO_TABLE = np.empty(0, np.int64)
_LONGEST_KEY = 256  # entries of a table; a longer one is known by its hash
_EXCHANGES = Operation.RESHARE, Operation.OPEN
_FIRST_FLIGHTS = {Operation.INPUT: INPUT_FLIGHT, Operation.BITS: BITS_FLIGHT}


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"The program is too large: it needs more than {limit:,} {what}."
            " Work on whole arrays, use shorter ones, or split it into several programs."
        )


class Builder:
    """Collects gates. A gate that is asked for twice is made once, unless it is random."""

    def __init__(self, field: Field, input_size: int) -> None:
        self.field, self.width = field, field.prime.bit_length()
        self.gates: list[Gate] = []
        self.checks: list[tuple[Wire, str]] = []  # bits that must all be 1, and what a 0 means
        self.masked: dict[int, tuple[Wire, Wire]] = {}  # by gate: its mask's bits, and what opened
        self._made: dict[Hashable, Wire] = {}
        self._integers: dict[int, Wire] = {}
        self._steps = self._masks = 0
        self.add(Operation.INPUT, [], (input_size,), SHARED)

    @property
    def input(self) -> Wire:
        return Wire(self, 0, self.gates[0].shape, SHARED)

    def add(
        self,
        operation: Operation,
        operands: Sequence[Wire],
        shape: Shape,
        degree: int,
        table: Array = _NO_TABLE,
    ) -> Wire:
        flight, numbers = _FIRST_FLIGHTS.get(operation, 0), []
        for wire in operands:
            if wire.builder is not self:
                raise InputError("A secret array was used outside the program that made it.")
            numbers.append(wire.number)
            flight = max(flight, self.gates[wire.number].flight)
        key = operation, tuple(numbers), shape, _contents(table)
        if (made := self._made.get(key)) and operation is not Operation.BITS:
            return made
        flight += operation in _EXCHANGES
        size = math.prod(shape)
        self._steps += size * operands[0].shape[1] if operation is Operation.MATMUL else size
        require_at_most(size, MOST_ARRAY_ELEMENTS, "elements in one array")
        require_at_most(self._steps, MOST_STEPS, "operations on single elements")
        require_at_most(len(self.gates) + 1, MOST_GATES, "gates")
        require_at_most(flight, MOST_FLIGHTS, "flights of messages")
        made = self._made[key] = Wire(self, len(self.gates), shape, degree)
        self.gates.append(Gate(operation, key[1], shape, table, flight))
        return made

    def constant(self, integers: ArrayLike) -> Wire:
        elements = np.asarray(np.asarray(integers, np.int64) % self.field.prime, self.field.dtype)
        return self.add(Operation.CONSTANT, [], elements.shape, PUBLIC, elements)

    def integer(self, value: int) -> Wire:
        """The same as `constant`, but quicker for the few integers that programs keep using."""
        if value not in self._integers:
            self._integers[value] = self.constant(value)
        return self._integers[value]

    def mask_bits(self, count: int) -> Wire:
        """Fresh bits for `count` masks, with a row for each binary place, lowest first."""
        self._masks += count
        require_at_most(self._masks, MOST_MASKS, "comparisons and roundings")
        return self.add(Operation.BITS, [], (self.width, count), SHARED)

    def finish(self, outputs: Wire) -> Circuit:
        """Rerandomises the outputs by a last resharing, and drops gates that they don't need."""
        nothing = self.input.take(np.arange(0))  # so that even constant outputs follow the input
        last = concatenate([outputs.reshape(-1), nothing]).reshare()
        # These wires point back here, which would keep all gates until a full garbage collection.
        for wires in self.checks, self.masked, self._made, self._integers:
            wires.clear()
        needed = {0, last.number}
        for number in range(last.number, 0, -1):
            if number in needed:
                needed.update(self.gates[number].operands)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        gates = [self.gates[old] for old in renumbered]
        return Circuit(
            self.field,
            [
                Gate(
                    operation, tuple([renumbered[each] for each in operands]), shape, table, flight
                )
                for operation, operands, shape, table, flight in gates
            ],
        )


@dataclass(eq=False, repr=False, slots=True)  # never changed, though freezing would slow tracing
class Wire:
    """A product is reshared only when it is multiplied again, so a sum of products costs one."""

    builder: Builder
    number: int
    shape: Shape
    degree: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __add__(self, other: Wire | ArrayLike) -> Wire:
        return self._elementwise(Operation.ADD, self._wire(other))

    def __sub__(self, other: Wire | ArrayLike) -> Wire:
        return self._elementwise(Operation.SUBTRACT, self._wire(other))

    def __rsub__(self, other: int) -> Wire:
        return self._wire(other) - self

    def __mul__(self, other: Wire | ArrayLike) -> Wire:
        if isinstance(other, int) and other == 1:
            return self
        a, b = _factors(self, self._wire(other))
        shape = broadcast_shape(a.shape, b.shape)
        return self.builder.add(Operation.MULTIPLY, [a, b], shape, a.degree + b.degree)

    def __matmul__(self, other: Wire) -> Wire:
        """Multiplies two matrices."""
        a, b = _factors(self, other)
        shape = a.shape[0], b.shape[1]
        return self.builder.add(Operation.MATMUL, [a, b], shape, a.degree + b.degree)

    def weigh(self, weights: ArrayLike) -> Wire:
        """Adds up the rows of a matrix, each times a public integer."""
        return (self.builder.constant(np.reshape(weights, (1, -1))) @ self).reshape(-1)

    def cumsum(self) -> Wire:
        return self.builder.add(Operation.CUMSUM, [self], self.shape, self.degree)

    def take(self, indices: ArrayLike) -> Wire:
        """Picks along the first axis. A negative index counts from the end."""
        table = np.asarray(indices, np.int64)
        require_at_most(table.size, MOST_ARRAY_ELEMENTS, "elements in one array")
        table = np.where(table < 0, table + self.shape[0], table)
        if table.shape == self.shape[:1] and (table == np.arange(table.size)).all():
            return self
        shape = table.shape + self.shape[1:]
        return self.builder.add(Operation.TAKE, [self], shape, self.degree, table)

    def reshape(self, *shape: int) -> Wire:
        shape = _reshaped(self.shape, shape)
        if shape == self.shape:
            return self
        return self.builder.add(Operation.RESHAPE, [self], shape, self.degree)

    def shift(self, places: Sequence[int], mask: int) -> Wire:
        """For a public vector, returns a matrix whose row k is (self >> places[k]) & mask."""
        shape, table = (len(places), self.size), np.array([*places, mask], np.int64)
        return self.builder.add(Operation.SHIFT, [self], shape, PUBLIC, table)

    def reshare(self) -> Wire:
        return self.builder.add(Operation.RESHARE, [self], self.shape, SHARED)

    def reduced(self) -> Wire:
        return self.reshare() if self.degree == DOUBLED else self

    def open(self) -> Wire:
        """Shows the value to every holder. Only `masks.py` calls this, on a masked value."""
        return self.builder.add(Operation.OPEN, [self], self.shape, PUBLIC)

    def _wire(self, other: Wire | ArrayLike) -> Wire:
        if isinstance(other, int):
            return self.builder.integer(other)
        return other if isinstance(other, Wire) else self.builder.constant(other)

    def _elementwise(self, operation: Operation, other: Wire) -> Wire:
        shape = broadcast_shape(self.shape, other.shape)
        return self.builder.add(operation, [self, other], shape, max(self.degree, other.degree))


def concatenate(wires: Sequence[Wire]) -> Wire:
    """Joins wires along their first axis."""
    if len(wires) == 1:
        return wires[0]
    shape = (sum(wire.shape[0] for wire in wires), *wires[0].shape[1:])
    degree = max(wire.degree for wire in wires)
    return wires[0].builder.add(Operation.CONCATENATE, wires, shape, degree)


@lru_cache(_REMEMBERED_SHAPES)
def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"Arrays of the shapes {shapes} cannot be broadcast together.") from None


@lru_cache(_REMEMBERED_SHAPES)
def _reshaped(old: Shape, new: Shape) -> Shape:
    """Works out an axis that is given as -1."""
    return np.broadcast_to(0, old).reshape(new).shape


def _contents(table: Array) -> bytes:
    if table.size <= _LONGEST_KEY:
        return table.tobytes()
    return hashlib.sha256(np.ascontiguousarray(table)).digest()


def _factors(a: Wire, b: Wire) -> tuple[Wire, Wire]:
    return (a.reduced(), b.reduced()) if a.degree + b.degree > DOUBLED else (a, b)
