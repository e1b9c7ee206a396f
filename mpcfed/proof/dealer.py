"""The dealer's side: it shares an update, and a proof of its norm, among the holders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.arithmetic.seeds import SEED_BYTES, expand
from mpcfed.errors import InputError
from mpcfed.proof import challenges, wires
from mpcfed.proof.claim import BLIND_BYTES, Claim, ProofParts
from mpcfed.proof.holder import numbers_in_range
from mpcfed.proof.projections import project_pairs
from mpcfed.sharing.scheme import Randomness, Share
lazy from mpcfed.arithmetic.kernels import from_fixed_point
lazy from mpcfed.proof import kernels


@dataclass(frozen=True)
class Dealt:
    """What a dealer sends: `public` to all, and to each holder its share and its proof."""

    tag: bytes
    public: bytes
    shares: Mapping[int, Share]
    proofs: Mapping[int, bytes] = field(repr=False)  # the blind, and then a share of the proof


@dataclass(frozen=True, repr=False)  # it holds the update
class _Measured:
    grams: Array  # for each row, the inner products of its inputs over all wires
    pairs: Array  # the rows as small integers, two side by side
    slack: int  # the square of the bound, less that of the norm


def prove(claim: Claim, dealer: int, elements: Array, randomness: Randomness) -> Dealt:
    """Share `claim.size` field elements and the bit that follows them, with a proof of the claim.

    The checks of an update beyond the bound would show its norm. Zeros are dealt in its place,
    with a proof that fails.
    """
    rows = claim.pack(elements)
    if elements[-1] > 1 or not claim.field.contains(rows.reshape(-1)):
        raise InputError("the proof takes field elements, of which the last is 0 or 1")
    measured, bits = _measure(claim, rows), rows[:, -1].copy()
    if measured.slack < 0:
        rows[:] = 0
        measured, bits = replace(_measure(claim, rows), slack=0), np.zeros_like(bits)
    proof = blank_proof(claim, measured.slack, randomness)
    for row, gram, own in zip(rows, measured.grams, proof, strict=True):
        prove_squares(claim, claim.parts_of(own), row, gram)

    shares = claim.scheme.share_in_place(rows.reshape(-1), dealer, randomness)
    committed = Committed(claim, dealer, shares, randomness)
    in_pairs = project_pairs(claim, committed.projection_seed, measured.pairs)
    projections = [row for pair in in_pairs for row in pair.T]
    for bit, projected, own in zip(bits, projections, proof, strict=False):  # a pair may be half
        prove_ranges(claim, claim.parts_of(own), claim.field.from_signed(projected), bit)
    return committed.seal(claim.scheme.share_in_place(proof.reshape(-1), dealer, randomness))


def _measure(claim: Claim, rows: Array) -> _Measured:
    """Work on the update as floats, which is exact if it is within the bound.

    No partial sum of an inner product then exceeds the square of the bound, which is below 2**53.
    If the slack comes out negative, the other results mean nothing.
    """
    field, slack = claim.field, claim.bound**2
    grams = np.empty((len(rows), claim.inputs, claim.inputs), field.dtype)
    pairs = np.zeros(((len(rows) + 1) // 2, claim.columns - 1, 2), np.int32)
    reals = np.empty(claim.columns)
    for number, row in enumerate(rows):
        from_fixed_point(row.view(field.signed_dtype), 1.0, field.prime, reals)
        matrix = claim.wires_of(reals)
        gram = matrix @ matrix.T
        slack -= int(gram.trace())
        if slack < 0:
            break
        grams[number] = field.from_signed(gram.astype(np.int64))
        pairs[number // 2, :, number % 2] = reals[:-1]
    return _Measured(grams, pairs, slack)


def blank_proof(claim: Claim, slack: int, randomness: Randomness) -> Array:
    """Begin the rows of a proof, with their masks and the slack."""
    field, packing = claim.field, claim.scheme.packing
    proof = expand(field, randomness(SEED_BYTES), packing * claim.proof_columns)
    first, *others = map(claim.parts_of, proof := proof.reshape(packing, -1))
    first.slack[::-1], first.total_masks[:] = divmod(slack, 2 * claim.reach), 0
    for parts in others:
        parts.slack[:] = 0
        field.subtract_into(first.total_masks, parts.total_masks)
    return proof


def prove_squares(claim: Claim, parts: ProofParts[Array], row: Array, gram: Array) -> None:
    """Fill in a row's squares and cross terms, given the inner products of its inputs."""
    inputs, masks = claim.wires_of(row), parts.wire_masks
    whole = np.empty((len(parts.squares),) * 2, gram.dtype)
    whole[: claim.inputs, : claim.inputs] = gram
    for node, mask in enumerate(masks, claim.inputs):
        sums = [kernels.inner_products(claim.field, each, mask[None]) for each in (inputs, masks)]
        whole[node] = whole[:, node] = np.concatenate(sums)
    parts.squares[:, 0] = whole.diagonal()
    parts.cross_terms[:, 0] = wires.cross_terms_of_all(claim.field, whole)


def prove_ranges(claim: Claim, parts: ProofParts[Array], projections: Array, bit: int) -> None:
    """Fill in the digits of a row's numbers, and the proof that each is its own square."""
    numbers, masks = numbers_in_range(claim, parts, projections, bit), parts.digit_masks
    digits = numbers >> np.arange(claim.digits, dtype=numbers.dtype)[:, None] & 1
    parts.high_digits[:] = digits[1:]
    parts.mask_squares[:] = kernels.products(claim.field, masks, masks)
    parts.digit_cross_terms[:] = wires.cross_terms_of_each(claim.field, np.vstack([digits, masks]))


class Committed:
    """The shares of an update, to which the dealer has committed. They fix the projections."""

    def __init__(
        self, claim: Claim, dealer: int, shares: Sequence[Share], randomness: Randomness
    ) -> None:
        self._binding = challenges.binding(claim, dealer)
        self._shares = dict(zip(claim.scheme.holders, shares, strict=True))
        self._blinds = {holder: randomness(BLIND_BYTES) for holder in self._shares}
        self._commitments = self._commit(challenges.UPDATE, self._shares)
        self.projection_seed = challenges.projection_seed(self._binding, self._commitments)

    def seal(self, shares_of_proof: Sequence[Share]) -> Dealt:
        """Commit to the shares of the proof too, which fixes the tag and the query points."""
        shares = dict(zip(self._shares, shares_of_proof, strict=True))
        public = self._commitments + self._commit(challenges.PROOF, shares)
        proofs = {holder: self._blinds[holder] + body_of(shares[holder]) for holder in shares}
        return Dealt(challenges.tag_of(self._binding, public), public, self._shares, proofs)

    def _commit(self, purpose: str, shares: Mapping[int, Share]) -> bytes:
        return b"".join(
            challenges.commit(purpose, self._binding, holder, self._blinds[holder], body_of(share))
            for holder, share in shares.items()
        )


def body_of(share: Share) -> bytes | memoryview:
    """View a share as the bytes that are sent."""
    return share.content if isinstance(share.content, bytes) else share.content.data.cast("B")
