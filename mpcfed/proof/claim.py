"""What a dealer claims, and the sizes that follow from it. All of this is public."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.errors import InputError
from mpcfed.proof import soundness
from mpcfed.sharing.shamir import Shamir

DIGEST_BYTES = BLIND_BYTES = 32
_MARGIN = 10  # an honest projection reaches this many times the bound with a chance below 2**-143
_ROOM = 105  # the field must hold this many times the square of the reach, for each packed row
_MOST_INPUTS = 256  # of a wire. More would shorten the check shares, and cost the dealer more.
OTHER_NUMBERS = 4  # in range beside the projections: the slack's two halves, the bit, and 1 - bit


def _reach(packing: int, field: Field) -> int:
    """Return the greatest power of two within which projections rule out wrapping round."""
    return (1 << isqrt(field.prime // (_ROOM * packing)).bit_length()) // 2


def largest_bound(packing: int, field: Field = Field.WIDE) -> int:
    """Return the greatest norm that can be proved. It does not depend on the number of values."""
    return _reach(packing, field) // _MARGIN


class ProofParts[T](NamedTuple):
    """The parts of one packed row's proof, or of a holder's share of them, in their order."""

    wire_masks: T
    squares: T
    cross_terms: T
    slack: T
    total_masks: T
    high_digits: T
    digit_masks: T
    mask_squares: T
    digit_cross_terms: T

    def __repr__(self) -> str:
        return "ProofParts(<redacted>)"  # the masks and squares would give an update away


@dataclass(frozen=True, eq=False)
class Claim:
    """That `size` integers have a norm of at most `bound`, and that one further value is a bit.

    The integers lie in `scheme.packing` rows. Each row is a matrix of `inputs` by `wires`, which is
    followed by a column for the bit. `context` names the round, so that a proof serves in no other.
    """

    scheme: Shamir
    liars: int
    size: int
    bound: int
    context: bytes

    def __post_init__(self) -> None:
        if not 1 <= self.liars <= len(self.scheme.holders) - self.scheme.threshold:
            raise InputError("a proof needs at least 1 liar, and a spare holder for each liar")
        if self.size < 1:
            raise InputError("a proof needs at least one value")
        self._check_bound()

    def _check_bound(self) -> None:
        largest = largest_bound(self.scheme.packing, self.field)
        if not 1 <= self.bound <= largest:
            raise InputError(f"the bound of a proof must be from 1 to {largest}, not {self.bound}")

    @cached_property
    def field(self) -> Field:
        return self.scheme.field

    @cached_property
    def inputs(self) -> int:
        """How many values of a row lie on one wire."""
        return min(_MOST_INPUTS, isqrt(self.scheme.columns(self.size) // 4) + 1)

    @cached_property
    def wires(self) -> int:
        return -(-self.scheme.columns(self.size) // self.inputs)

    @cached_property
    def columns(self) -> int:
        """The length of a holder's share of the update."""
        return self.inputs * self.wires + 1

    @cached_property
    def dealt_size(self) -> int:
        """How many secrets are dealt and opened, counting the bit and the padding."""
        return self.scheme.packing * self.columns

    @cached_property
    def reach(self) -> int:
        """Each projection is shown to be at least -reach, and less than reach."""
        return _reach(self.scheme.packing, self.field)

    @cached_property
    def digits(self) -> int:
        """How many binary digits a number below twice the reach has."""
        return self.reach.bit_length()

    @cached_property
    def holder_sets(self) -> int:
        return soundness.holder_sets(len(self.scheme.holders), self.scheme.threshold)

    @cached_property
    def projections(self) -> int:
        return soundness.projections_needed(self.holder_sets)

    @cached_property
    def numbers(self) -> int:
        """How many numbers of each row are shown to be in range."""
        return self.projections + OTHER_NUMBERS

    @cached_property
    def queries(self) -> int:
        inputs = max(self.inputs, self.digits)
        return soundness.queries_needed(self.holder_sets, self.field.prime, inputs)

    @cached_property
    def nodes(self) -> int:
        """Inputs and masks lie at the nodes 0, 1, 2 and so on. This is the most that a wire has."""
        return max(self.inputs, self.digits) + self.queries

    @cached_property
    def cheating_chance(self) -> Fraction:
        """An upper bound on the chance that one attempt at a false proof passes."""
        queries = soundness.query_chance(self.field.prime, self.nodes, self.queries)
        return self.holder_sets * (soundness.wraparound_chance(self.projections) + queries)

    @cached_property
    def check_size(self) -> int:
        """The length of a holder's check share."""
        return self.queries * (self.wires + 2 + 2 * self.numbers)

    @cached_property
    def proof_columns(self) -> int:
        """The length of a holder's share of the proof."""
        return sum(map(prod, self._proof_shapes))

    @cached_property
    def public_bytes(self) -> int:
        """The length of a dealer's two lists of commitments."""
        return 2 * DIGEST_BYTES * len(self.scheme.holders)

    @cached_property
    def most_dealt_bytes(self) -> int:
        """The length of all that a dealer sends a holder that gets vectors, and not seeds."""
        vector_bytes = (self.columns + self.proof_columns) * self.field.dtype.itemsize
        return vector_bytes + BLIND_BYTES + self.public_bytes

    def is_seeded(self, dealer: int, holder: int) -> bool:
        """Return whether the holder gets seeds from this dealer, in place of vectors."""
        return self.scheme.seeded and holder in self.scheme.random_sites(dealer)

    def proof_bytes(self, dealer: int, holder: int) -> int:
        """Return the length of what a holder gets beside its share of the update."""
        vector_bytes = self.proof_columns * self.field.dtype.itemsize
        return BLIND_BYTES + (SEED_BYTES if self.is_seeded(dealer, holder) else vector_bytes)

    @cached_property
    def _proof_shapes(self) -> ProofParts[tuple[int, ...]]:
        return ProofParts(
            wire_masks=(self.queries, self.wires),
            squares=(self.inputs + self.queries, 1),
            cross_terms=(self.inputs + self.queries, 1),
            slack=(2,),
            total_masks=(self.queries,),
            high_digits=(self.digits - 1, self.numbers),
            digit_masks=(self.queries, self.numbers),
            mask_squares=(self.queries, self.numbers),
            digit_cross_terms=(self.digits + self.queries, self.numbers),
        )

    def parts_of(self, proof: Array) -> ProofParts[Array]:
        """View one row of a proof, or a share of it, as its parts."""
        ends = pairwise(accumulate(map(prod, self._proof_shapes), initial=0))
        spans = zip(ends, self._proof_shapes, strict=True)
        return ProofParts(*(proof[start:stop].reshape(shape) for (start, stop), shape in spans))

    def wires_of(self, row: Array) -> Array:
        """View one row of an update, or a share of it, as a matrix with a column for each wire."""
        return row[:-1].reshape(self.inputs, self.wires)

    def pack(self, elements: Array) -> Array:
        """Lay out the `size` values and the bit that follows them in rows, padded with zeros."""
        if elements.shape != (self.size + 1,) or elements.dtype != self.field.dtype:
            raise InputError(f"the proof takes {self.size} field elements and a bit")
        rows = np.empty((self.scheme.packing, self.columns), self.field.dtype)
        for row, values in zip(rows, self._by_row(elements), strict=True):
            row[: values.size], row[values.size :] = values, 0
        rows[0, -1] = elements[-1]
        return rows

    def unpack(self, opened: Array) -> Array:
        """Take the sums of the values, and then the sum of the bits, out of the opened secrets."""
        rows = opened.reshape(self.scheme.packing, self.columns)
        elements = np.empty(self.size + 1, opened.dtype)
        for row, values in zip(rows, self._by_row(elements), strict=True):
            values[:] = row[: values.size]
        elements[-1] = rows[0, -1]
        return elements

    def _by_row(self, elements: Array) -> list[Array]:
        width, values = self.columns - 1, elements[:-1]
        return [values[row * width : (row + 1) * width] for row in range(self.scheme.packing)]
