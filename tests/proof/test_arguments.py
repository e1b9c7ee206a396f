"""The steps of the arguments in protocols/proof.md, and the kernels that they rest on."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from sympy import GF
from sympy.polys.matrices import DomainMatrix

from mpcfed.arithmetic.field import Field
from mpcfed.errors import InputError
from mpcfed.jobs.step import Offer
from mpcfed.proof import challenges, kernels
from mpcfed.proof.claim import Claim, largest_bound
from mpcfed.proof.dealer import Committed, prove
from mpcfed.proof.projections import project
from mpcfed.sharing.shamir import Shamir
from mpcfed.tools.evidence.proof_trials import (
    SMALL_FIELD,
    WeakClaim,
    cheating_rates,
    checks_of,
    claim_among,
    weak_claim,
)

WIDE = Field.WIDE


@pytest.fixture
def randomness():
    return random.Random(0).randbytes


@pytest.mark.parametrize("sites", [3, 4, 7, 10, 30, 100, 1000])
def test_every_size_of_federation_has_the_stated_chances(sites):
    for size in 1, 10**4, 10**6, 10**8:
        claim = claim_among(sites, size)
        rows, reach, p = claim.scheme.packing, claim.reach, WIDE.prime
        sets = sum(math.comb(sites, n) for n in range(claim.scheme.threshold, sites + 1))
        at_the_roots = math.prod(
            Fraction(2 * claim.nodes - 1 - i, p - claim.nodes - i) for i in range(claim.queries)
        )
        chance = sets * (Fraction(1, 2**claim.projections) + at_the_roots)
        assert claim.cheating_chance == chance < Fraction(1, 2**100)
        assert rows * 104 * reach**2 + 2 * reach <= p
        assert rows * claim.projections * 2 * math.exp(-((reach / claim.bound) ** 2)) < 2**-120
        assert claim.bound**2 < 2**53  # so that the dealer's floats are exact


def test_the_sizes_are_those_of_the_page():
    claim = claim_among(10, 10**6)
    assert (claim.inputs, claim.wires, claim.projections, claim.queries) == (251, 997, 111, 3)
    assert (claim.columns, claim.proof_columns, claim.check_size) == (250_248, 10_634, 3687)
    assert (claim_among(100, 10**6).projections, claim_among(100, 10**6).queries) == (175, 4)
    assert [*map(largest_bound, (1, 2, 4, 19))] == [13_421_772, 6_710_886, 6_710_886, 3_355_443]


def test_no_long_row_keeps_half_its_subset_sums_within_reach():
    """Counts exactly, in the smallest field that has room for a reach of 2."""
    p, reach, draw = SMALL_FIELD.prime, 2, random.Random(0)
    rows = [[value] * -(-400 // value**2) for value in range(1, p // 2 + 1)]
    rows += [[value] * 1000 for value in (1, 2, 3, 4, 108, 144, 215)]
    rows += [[draw.choice([-3, -2, -1, 1, 2, 3]) for _ in range(400)] for _ in range(5)]
    worst = 0
    for row in rows:
        chances = np.eye(p)[0]
        for value in row:
            chances = (chances + np.roll(chances, value)) / 2
        worst = max(worst, sum(np.roll(chances, shift) for shift in range(2 * reach)).max())
    assert worst == pytest.approx(0.5)


@pytest.mark.slow
def test_false_proofs_pass_in_a_small_field_as_often_as_the_formula_says(randomness):
    rates = list(cheating_rates(300, randomness))
    assert all(rate.passes and abs(rate.deviations) < 4 for rate in rates), rates


def test_query_points_are_distinct_and_never_nodes(randomness):
    claim = weak_claim(inputs=100, queries=20)
    drawn = [challenges.query_points(claim, randomness(32)) for _ in range(200)]
    assert {len(set(points)) for points in drawn} == {20}
    assert set().union(*drawn) == set(range(claim.nodes, SMALL_FIELD.prime))


def test_colluders_see_answers_that_are_uniform_whatever_the_update(randomness, monkeypatch):
    """With fixed challenges the answers are affine in the masks, so their rank shows it all.

    The only relation among them and a colluder's shares must be that the totals add up.
    """
    monkeypatch.setattr(challenges, "projection_seed", lambda *_: bytes(32))
    monkeypatch.setattr(challenges, "query_points", lambda *_: [50, 60])
    scheme = Shamir(WIDE, 4, 1, packing=2, seeded=False)
    claim = WeakClaim(scheme, 1, 8, 5, b"", projections=1, queries=2, inputs=2, reach=8)
    elements, views = WIDE.from_signed(np.array([1, 0, -2, 0, 0, 3, 0, 1, 1])), []
    for _ in range(70):
        dealt = prove(claim, 0, elements, randomness)
        answers = scheme.open(checks_of(claim, 0, dealt, range(3))).reshape(4, -1)
        # The claimed squares are left out, since they follow from the wires.
        free = np.delete(answers[:, : -claim.numbers], claim.wires, axis=1)
        own = [*dealt.shares[3].content, *np.frombuffer(dealt.proofs[3][32:], "<u8")]
        views.append([1, *map(int, [*free.flat, *own[: claim.columns + 20]])])
    rank = DomainMatrix.from_list(views, GF(WIDE.prime)).rank()
    assert rank == len(views[0]) - claim.queries


def test_a_guess_of_a_share_cannot_be_tested_against_its_commitment(randomness):
    claim = claim_among(4, 1)
    shares = claim.scheme.share([0, 0], 0, randomness)
    one, other = (Committed(claim, 0, shares, randomness).seal(shares) for _ in range(2))
    digests = {dealt.public[at : at + 32] for dealt in (one, other) for at in range(0, 256, 32)}
    assert len(digests) == 16
    assert len({proof[:32] for proof in one.proofs.values()}) == 4
    assert repr(one.proofs[0][:8])[2:-1] not in repr(one)


def test_projections_have_the_coefficients_of_pine(randomness):
    claim = claim_among(3, 64)
    seeds = [randomness(32) for _ in range(200)]
    drawn = np.array([project(claim, seed, np.eye(9, dtype=np.uint64)[4]) for seed in seeds])
    values, counts = np.unique(WIDE.to_signed(drawn), return_counts=True)
    assert values.tolist() == [-1, 0, 1]
    assert counts / drawn.size == pytest.approx([0.25, 0.5, 0.25], abs=0.06)


def test_inner_products_of_the_largest_elements_do_not_wrap():
    edges = [0, 1, 2**31 - 1, 2**31, 2**60, WIDE.prime - 1]
    rows = np.repeat(np.array(edges, np.uint64)[:, None], 100_001, axis=1)
    for edge, row in zip(edges, rows, strict=True):
        expected = [100_001 * edge * each % WIDE.prime for each in edges]
        assert kernels.inner_products(WIDE, rows, row[None]).tolist() == expected
    with pytest.raises(InputError, match="differ"):
        kernels.inner_products(WIDE, rows, rows[:2])


def test_what_is_opened_does_not_depend_on_the_bound():
    scheme = Shamir(WIDE, 10, 3, packing=4)
    claims = [Claim(scheme, 1, 1000, bound, b"") for bound in (1, largest_bound(4))]
    assert len({(each.dealt_size, each.check_size, each.proof_columns) for each in claims}) == 1


def test_no_repr_shows_an_update_or_a_part_of_its_proof():
    claim = claim_among(3, 1)
    elements = WIDE.elements([4321, 0])
    parts = claim.parts_of(np.full(claim.proof_columns, 4321))
    assert "4321" not in repr([parts, Offer(elements)])
