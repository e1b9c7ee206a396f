"""Commitments to the holders' shares, and the challenges that are hashed from them.

A dealer commits to the shares of its update, and those commitments choose the projections. It then
commits to the shares of its proof. The tag is a hash of both lists, and chooses the query points.
"""

from collections.abc import Buffer
from itertools import count

from blake3 import blake3

from mpcfed.proof.claim import Claim

UPDATE, PROOF = "share of the update", "share of the proof"


def _hasher(purpose: str, *numbers: int) -> blake3:
    hasher = blake3(derive_key_context=f"mpcfed norm proof 1: {purpose}")
    return hasher.update(b"".join(number.to_bytes(8, "little") for number in numbers))


def _bound_to(claim: Claim, dealer: int, purpose: str) -> blake3:
    """Begin a hash that is of no use for another claim, round or dealer."""
    scheme = claim.scheme
    sharing = claim.field.prime, scheme.colluders, scheme.packing, len(scheme.holders)
    statement = claim.size, claim.bound, dealer, len(claim.context)
    return _hasher(purpose, *sharing, *scheme.holders, *statement).update(claim.context)


def commit(purpose: str, holder: int, blind: Buffer, share: Buffer) -> bytes:
    """Commit to a share. Without the blind, others could test a guess of the update against it."""
    return _hasher(purpose, holder).update(blind).update(share).digest()


def projection_seed(claim: Claim, dealer: int, update_commitments: Buffer) -> bytes:
    return _bound_to(claim, dealer, "projections").update(update_commitments).digest()


def tag_of(claim: Claim, dealer: int, commitments: Buffer) -> bytes:
    return _bound_to(claim, dealer, "tag").update(commitments).digest()


def query_points(claim: Claim, tag: bytes) -> list[int]:
    """Draw distinct elements that are not nodes. A query at a node would open an input."""
    prime, points = claim.field.prime, list[int]()
    for attempt in count():
        word = _hasher("query point", attempt).update(tag).digest(8)
        point = int.from_bytes(word, "little") % (1 << prime.bit_length())
        if claim.nodes <= point < prime and point not in points:
            points.append(point)
        if len(points) == claim.queries:
            break
    return points
