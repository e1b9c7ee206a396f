"""Circuits: the gates of a program in order, which depend on no secret.

A gate's value is an array of field elements. It is public, or shared on polynomials of the
computation's degree, or on polynomials of twice that degree. A public element is also a share of
itself, so every holder evaluates a local gate in the same way whatever its operands are.
"""

import hashlib
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array

Shape = tuple[int, ...]
PUBLIC, SHARED, DOUBLED = 0, 1, 2  # a value's degree, as a multiple of the computation's
SEED_FLIGHT, INPUT_FLIGHT, BITS_FLIGHT = 1, 2, 4


class Operation(IntEnum):
    # These need messages.
    INPUT = 0  # the sum, as a vector
    BITS = 1  # random bits
    RESHARE = 2  # the same secrets on fresh polynomials of the computation's degree
    OPEN = 3
    # Each holder does these alone.
    CONSTANT = 4
    ADD = 5
    SUBTRACT = 6
    MULTIPLY = 7
    MATMUL = 8
    CUMSUM = 9  # along the first axis, like the next two
    TAKE = 10
    CONCATENATE = 11
    RESHAPE = 12
    SHIFT = 13  # of public elements, to the right, keeping the bits of a mask


class Gate(NamedTuple):
    operation: Operation
    operands: tuple[int, ...]  # the numbers of earlier gates
    shape: Shape
    table: Array  # a constant's elements, the indices to take, or the shifts and their mask
    flight: int  # the value is known once this flight has been received

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fingerprint(self) -> bytes:
        head = [self.operation, len(self.operands), *self.operands, len(self.shape), *self.shape]
        digest = hashlib.sha256(struct.pack(f"<{len(head) + 1}Q", *head, self.table.size))
        if self.table.size:
            digest.update(np.ascontiguousarray(self.table, "<u8"))
        return digest.digest()


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """The first gate is the input, and the last is the vector of outputs."""

    field: Field
    gates: Sequence[Gate]

    @property
    def input_size(self) -> int:
        return self.gates[0].size

    @property
    def output_size(self) -> int:
        return self.gates[-1].size

    @property
    def flights(self) -> int:
        return self.gates[-1].flight

    @cached_property
    def random_bits(self) -> int:
        return sum(gate.size for gate in self.gates if gate.operation is Operation.BITS)

    @cached_property
    def digest(self) -> bytes:
        prime = self.field.prime.to_bytes(8, "little")
        return hashlib.sha256(prime + b"".join(g.fingerprint() for g in self.gates)).digest()
