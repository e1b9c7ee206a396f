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


def binding(claim: Claim, dealer: int) -> bytes:
    """Hash the claim, its round and its dealer. All commitments and challenges depend on this."""
    scheme = claim.scheme
    sharing = claim.field.prime, scheme.colluders, scheme.packing, len(scheme.holders)
    numbers = *sharing, *scheme.holders, claim.size, claim.bound, dealer
    return _hasher("claim", *numbers).update(claim.context).digest()


def commit(purpose: str, bound_to: bytes, holder: int, blind: Buffer, share: Buffer) -> bytes:
    """Commit to a share. Without the blind, others could test a guess of the update against it."""
    return _hasher(purpose, holder).update(bound_to).update(blind).update(share).digest()


def projection_seed(bound_to: bytes, update_commitments: Buffer) -> bytes:
    return _hasher("projections").update(bound_to).update(update_commitments).digest()


def tag_of(bound_to: bytes, commitments: Buffer) -> bytes:
    return _hasher("tag").update(bound_to).update(commitments).digest()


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
