"""The verdict on a dealer, from the check shares of the holders that the first vote has named."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.errors import InputError, RunError
from mpcfed.proof.challenges import query_points
from mpcfed.proof.claim import Claim
from mpcfed.proof.locating import locate_false_shares
lazy from mpcfed.proof import kernels


class Judgement(StrEnum):
    PASSED = auto()
    FAILED = auto()  # all check shares agree that the proof is false
    INCONSISTENT = auto()  # they do not lie on one polynomial: the dealer or a holder has lied


@dataclass(frozen=True)
class Verdict:
    """Unless the dealer has passed, at least one of the `suspects` has lied."""

    outcome: Judgement
    suspects: frozenset[int] = frozenset()


def judge(claim: Claim, dealer: int, tag: bytes, checks: Mapping[int, Array]) -> Verdict:
    """Decide from every named holder's check share. Only those holders may then open the sum."""
    needed = claim.scheme.threshold + claim.liars  # so that the honest ones fix the polynomial
    if len(checks) < needed or not checks.keys() <= set(claim.scheme.holders):
        raise InputError(f"a verdict needs the check shares of at least {needed} holders")
    if any(share.shape != (claim.check_size,) for share in checks.values()):
        raise InputError(f"a check share has {claim.check_size} elements")
    try:
        answers = claim.scheme.open(checks)
    except RunError:
        # Shares that are off the polynomial never clear the dealer, who may have dealt them so.
        located = locate_false_shares(claim.scheme, checks, claim.liars)
        return Verdict(Judgement.INCONSISTENT, frozenset({dealer, *(located or checks)}))
    if _answers_hold(claim, query_points(claim, tag), answers):
        return Verdict(Judgement.PASSED)
    return Verdict(Judgement.FAILED, frozenset({dealer}))


def _answers_hold(claim: Claim, points: list[int], answers: Array) -> bool:
    field = claim.field
    by_row_and_point = answers.reshape(claim.scheme.packing * claim.queries, -1)
    ends = np.cumsum([claim.wires, 1, 1, claim.numbers])
    wires, sums_of_squares, totals, digits, squares = np.split(by_row_and_point, ends, axis=1)
    squares_hold = (kernels.inner_products(field, wires, wires) == sums_of_squares[:, 0]).all()
    digits_are_bits = (kernels.products(field, digits, digits) == squares).all()
    by_point = zip(points, totals.reshape(-1, claim.queries).T.tolist(), strict=True)
    norm_holds = all((sum(rows) - r * claim.bound**2) % field.prime == 0 for r, rows in by_point)
    return bool(squares_hold and digits_are_bits and norm_holds)
