"""A holder's side: it takes its shares from a dealer, and answers the queries on them."""

from dataclasses import dataclass, field

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.arithmetic.seeds import SEED_BYTES, expand
from mpcfed.errors import MessageError
from mpcfed.proof import challenges
from mpcfed.proof.claim import BLIND_BYTES, DIGEST_BYTES, Claim, ProofParts
from mpcfed.proof.projections import project
from mpcfed.proof.wires import Queries
from mpcfed.sharing.scheme import Share

type Bytes = bytes | memoryview


@dataclass(frozen=True)
class Held:
    """One holder's shares of a dealer's update and proof, which match the dealer's commitments."""

    tag: bytes
    share: Share
    proof: Share
    projection_seed: bytes = field(repr=False)


def receive(
    claim: Claim, dealer: int, holder: int, public: Bytes, body: Bytes, proof: Bytes
) -> Held:
    """Read what a dealer has sent. It raises MessageError unless `public` commits to it."""
    scheme = claim.scheme
    half, start = claim.public_bytes // 2, DIGEST_BYTES * scheme.holders.index(holder)
    if len(public) != claim.public_bytes or len(proof) != claim.proof_bytes(dealer, holder):
        raise MessageError("the dealer's proof has the wrong length")
    blind, is_seeded = proof[:BLIND_BYTES], claim.is_seeded(dealer, holder)
    binding = challenges.binding(claim, dealer)

    def read(purpose: str, place: int, data: Bytes, columns: int) -> Share:
        if is_seeded and len(data) != SEED_BYTES:
            raise MessageError("the seed has the wrong length")
        share = Share(bytes(data) if is_seeded else scheme.read(data, columns))
        commitment = challenges.commit(purpose, binding, holder, blind, data)
        if commitment != public[place : place + DIGEST_BYTES]:
            raise MessageError(f"the {purpose} is not the one that the dealer has committed to")
        return share

    return Held(
        challenges.tag_of(binding, public),
        read(challenges.UPDATE, start, body, claim.columns),
        read(challenges.PROOF, half + start, proof[BLIND_BYTES:], claim.proof_columns),
        challenges.projection_seed(binding, public[:half]),
    )


def check(claim: Claim, held: Held) -> Array:
    """Compute this holder's check share, which is its share of the answers to the queries.

    For each query point, those are the update's wires, the claimed sum of their squares, the masked
    total, the wires of the digits, and the claimed square of each.
    """
    field, points = claim.field, challenges.query_points(claim, held.tag)
    share = _elements(claim, held.share, claim.columns)
    parts = claim.parts_of(_elements(claim, held.proof, claim.proof_columns))
    projections = project(claim, held.projection_seed, share[:-1])
    digits = _all_digits(claim, parts, numbers_in_range(claim, parts, projections, share[-1]))
    queries = Queries(field, points, claim.nodes)
    answers = [
        queries.of_wires(claim.wires_of(share), parts.wire_masks),
        queries.of_squares(parts.squares, parts.cross_terms),
        _masked_totals(claim, parts, points),
        queries.of_wires(digits, parts.digit_masks),
        # A bit is its own square, so the digits stand in for their squares.
        queries.of_squares(np.vstack([digits, parts.mask_squares]), parts.digit_cross_terms),
    ]
    return np.hstack(answers).reshape(-1)


def read_check(claim: Claim, data: Bytes) -> Array:
    """Read another holder's check share. It raises MessageError for anything else."""
    return claim.scheme.read(data, claim.check_size)


def numbers_in_range(claim: Claim, parts: ProofParts[Array], projections: Array, bit: int) -> Array:
    """List a row's numbers that must be from 0 to 2 * reach - 1, or a holder's shares of them."""
    field = claim.field
    bit_and_opposite = np.array([bit, (1 - int(bit)) % field.prime], field.dtype)
    return np.concatenate([field.add(projections, claim.reach), parts.slack, bit_and_opposite])


def _all_digits(claim: Claim, parts: ProofParts[Array], numbers: Array) -> Array:
    """The lowest digit is what the dealt ones leave of a number, so the digits always add up."""
    field = claim.field
    places = np.array([[2**place for place in range(1, claim.digits)]], field.dtype)
    lowest = field.subtract(numbers, field.combine(places, parts.high_digits))
    return np.vstack([lowest, parts.high_digits])


def _masked_totals(claim: Claim, parts: ProofParts[Array], points: list[int]) -> Array:
    """Compute point * (squared norm + slack) + mask, whose sum over the rows is all that shows.

    Were it not for the factor, masks that do not add up to zero could hide a part of the norm.
    """
    low, high = parts.slack.tolist()
    total = sum(parts.squares[: claim.inputs, 0].tolist()) + low + 2 * claim.reach * high
    masked = zip(points, parts.total_masks.tolist(), strict=True)
    prime = claim.field.prime
    return np.array([[(point * total + mask) % prime] for point, mask in masked], claim.field.dtype)


def _elements(claim: Claim, share: Share, columns: int) -> Array:
    content = share.content
    return expand(claim.field, content, columns) if isinstance(content, bytes) else content
