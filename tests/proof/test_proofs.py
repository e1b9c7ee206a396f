"""Honest and cheating dealers, and lying holders, at the level of the proof."""

import random
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pytest

from mpcfed.arithmetic.field import Field
from mpcfed.errors import InputError, MessageError
from mpcfed.proof.claim import Claim, largest_bound
from mpcfed.proof.dealer import body_of, prove
from mpcfed.proof.holder import read_check, receive
from mpcfed.proof.verdict import Judgement, Verdict, judge
from mpcfed.sharing.shamir import Shamir
from mpcfed.tools.evidence import lying_dealers
from mpcfed.tools.evidence.proof_trials import (
    checks_of,
    claim_among,
    covering,
    delivered,
    honest_passes,
    update_at_the_bound,
    verdict_on,
)

WIDE = Field.WIDE
SITES_AND_LIARS = [(3, 1), (4, 1), (7, 2), (10, 1), (10, 3)]
PASSED, FAILED = Verdict(Judgement.PASSED), Verdict(Judgement.FAILED, frozenset({0}))


@pytest.fixture
def randomness():
    return random.Random(0).randbytes


def elements_of(claim, *values, bit=0):
    return WIDE.from_signed(np.array([*values, *[0] * (claim.size - len(values)), bit]))


def outcomes_of_cheat(cheat, randomness, sites_and_liars=SITES_AND_LIARS):
    """The verdicts when the dealer's fellow liars, of whom it is one, cover for it."""
    verdicts = set()
    for sites, liars in sites_and_liars:
        claim = claim_among(sites, 50, liars)
        dealt = cheat(claim, 0, elements_of(claim), randomness)
        honest = checks_of(claim, 0, dealt, range(liars, liars + claim.scheme.threshold))
        verdicts.add(judge(claim, 0, dealt.tag, covering(claim, honest, range(liars))))
    return verdicts


def falsified(share, randomness):
    share, column = share.copy(), int.from_bytes(randomness(4)) % share.size
    share[column] = (int(share[column]) + 1 + int.from_bytes(randomness(7))) % WIDE.prime
    return share


@pytest.mark.parametrize(("sites", "liars"), SITES_AND_LIARS)
@pytest.mark.parametrize("size", [1, 13, 1000])
def test_the_sum_of_proven_updates_opens_with_the_count_of_bits(sites, liars, size, randomness):
    claim = claim_among(sites, size, liars)
    updates = [elements_of(claim), elements_of(claim, -claim.bound, bit=1)]
    updates.append(WIDE.from_signed(np.array([*range(-size, size, 2), 1])))
    dealings = [prove(claim, dealer, each, randomness) for dealer, each in enumerate(updates)]
    assert {verdict_on(claim, *each) for each in enumerate(dealings)} == {PASSED}
    pieces = {
        holder: claim.scheme.add(
            [delivered(claim, *each, holder).share for each in enumerate(dealings)],
            claim.dealt_size,
        )
        for holder in range(sites)
    }
    total = claim.unpack(claim.scheme.reconstruct(pieces, claim.dealt_size))
    assert (WIDE.to_signed(total) == sum(map(WIDE.to_signed, updates))).all()


def test_honest_updates_pass_also_at_the_bound(randomness):
    claim = claim_among(7, 300)
    values = WIDE.to_signed(update_at_the_bound(claim, 200, randomness))[:-1].tolist()
    assert sum(value * value for value in values) == claim.bound**2
    assert honest_passes(24, randomness) == 24


def test_a_long_update_passes_whose_values_all_have_one_sign(randomness):
    claim = claim_among(4, 300**2, bound=300 * 40_000)
    dealt = prove(claim, 0, elements_of(claim, *[40_000] * claim.size), randomness)
    assert verdict_on(claim, 0, dealt) == PASSED


@pytest.mark.parametrize("dealer", [0, 4, 11])
def test_any_site_deals_to_named_holders(dealer, randomness):
    scheme = Shamir(WIDE, 5, 1, packing=2).among([2, 4, 7, 12, 13])
    claim = Claim(scheme, 1, 40, 5, b"a round")
    for values, outcome in ((3, -4), Judgement.PASSED), ((3, -4, 1), Judgement.FAILED):
        dealt = prove(claim, dealer, elements_of(claim, *values), randomness)
        assert verdict_on(claim, dealer, dealt, [2, 4, 12, 13]).outcome is outcome


@pytest.mark.parametrize("values", [(6,), (3, 4, 1), (2**59,) * 40, (0,) * 39 + (-(2**40),)])
def test_an_honest_prover_deals_zeros_that_fail_for_an_update_beyond_the_bound(values, randomness):
    claim = claim_among(10, 40, bound=5)
    elements = elements_of(claim, *values, bit=1)
    dealt = prove(claim, 0, elements, randomness)
    assert verdict_on(claim, 0, dealt) == FAILED
    assert not claim.scheme.reconstruct(dealt.shares, claim.dealt_size).any()
    assert (elements == elements_of(claim, *values, bit=1)).all()


def test_the_cheats_steps_are_right_for_an_honest_update(randomness):
    """Otherwise they would fail for reasons other than their lies."""

    def at_the_bound(claim, dealer, _, randomness):
        elements = update_at_the_bound(claim, 30, randomness)
        return lying_dealers.beyond_the_bound(claim, dealer, elements, randomness)

    assert outcomes_of_cheat(at_the_bound, randomness) == {PASSED}


def test_every_cheating_dealer_fails(randomness):
    for cheat in lying_dealers.FAILING:
        assert outcomes_of_cheat(cheat, randomness) == {FAILED}, cheat.__name__


def test_a_forgery_passes_if_it_knows_the_query_points(randomness, monkeypatch):
    def known(claim, tag):
        return [1000 + number for number in range(claim.queries)]

    for module in "proof.challenges", "proof.verdict", "tools.evidence.lying_dealers":
        monkeypatch.setattr(f"mpcfed.{module}.query_points", known)
    assert outcomes_of_cheat(lying_dealers.grinding, randomness, [(7, 1)]) == {PASSED}


@pytest.mark.parametrize("column", [0, -2, -1], ids=["a value", "padding", "the bit"])
def test_a_share_off_the_polynomial_shows(column, randomness):
    for sites, liars in SITES_AND_LIARS:
        claim = claim_among(sites, 51, liars)
        for victim in 1, sites - 1:  # one gets a seed, and the other a vector
            lie = lying_dealers.off_the_polynomial
            dealt = lie(claim, 0, elements_of(claim), randomness, [victim], column)
            verdict = verdict_on(claim, 0, dealt)
            assert verdict.outcome is Judgement.INCONSISTENT
            assert {0, victim} <= verdict.suspects


def test_no_holder_can_frame_a_dealer_or_another_holder(randomness):
    for sites, liars in SITES_AND_LIARS:
        claim = claim_among(sites, 50, liars)
        dealt = prove(claim, 0, elements_of(claim, 7), randomness)
        true, quorum = checks_of(claim, 0, dealt), claim.scheme.threshold + liars
        for named in range(quorum, sites + 1):
            for lying in *islice(combinations(range(1, named), liars), 8), (named - 1,):
                checks = {holder: true[holder] for holder in range(named)}
                checks |= {liar: falsified(true[liar], randomness) for liar in lying}
                verdict = judge(claim, 0, dealt.tag, checks)
                can_locate = len(lying) <= named - quorum
                suspects = {0, *lying} if can_locate else set(checks)
                assert verdict == Verdict(Judgement.INCONSISTENT, frozenset(suspects))


def test_liars_who_agree_on_another_polynomial_cannot_shift_the_blame(randomness):
    """Two liars agree with all honest holders but one, who then looks like the only liar."""
    claim = claim_among(7, 50, liars=2)
    dealt = prove(claim, 0, elements_of(claim, 7), randomness)
    true = checks_of(claim, 0, dealt, range(6))
    chosen = {0: true[0], 1: true[1], 2: true[2], 4: falsified(true[4], randomness)}
    verdict = judge(claim, 0, dealt.tag, covering(claim, chosen, [5]) | {3: true[3]})
    assert verdict.outcome is Judgement.INCONSISTENT
    assert verdict.suspects & {4, 5}


def test_several_false_shares_in_one_column_are_located(randomness):
    claim = Claim(Shamir(WIDE, 12, 3, packing=2), 3, 10, 5, b"")
    dealt = prove(claim, 0, elements_of(claim), randomness)
    checks = checks_of(claim, 0, dealt)
    for liar in 2, 3, 11:
        checks[liar] = WIDE.add(checks[liar], liar**3)
    assert judge(claim, 0, dealt.tag, checks).suspects == {0, 2, 3, 11}


def test_a_verdict_needs_a_quorum_of_whole_check_shares(randomness):
    claim = claim_among(4, 5)
    dealt = prove(claim, 0, elements_of(claim), randomness)
    checks = checks_of(claim, 0, dealt)
    two = {0: checks[0], 1: checks[1]}
    for wrong in two, two | {9: checks[2]}, two | {2: checks[2][1:]}:
        with pytest.raises(InputError, match="check share"):
            judge(claim, 0, dealt.tag, wrong)
    assert (read_check(claim, checks[0].tobytes()) == checks[0]).all()
    for data in checks[0].tobytes()[8:], b"\xff" * checks[0].nbytes:
        with pytest.raises(MessageError):
            read_check(claim, data)


@pytest.mark.parametrize("holder", [1, 2], ids=["seed", "vector"])
def test_a_holder_takes_only_what_the_dealer_has_committed_to(holder, randomness):
    claim = claim_among(3, 5)
    dealt = prove(claim, 0, elements_of(claim), randomness)
    public, body, proof = dealt.public, bytes(body_of(dealt.shares[holder])), dealt.proofs[holder]

    def flipped(data, place):
        return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]

    assert receive(claim, 0, holder, *map(memoryview, (public, body, proof))).tag == dealt.tag
    for wrong in [
        (public, flipped(body, 0), proof),
        (public, body, flipped(proof, 0)),
        (public, body, flipped(proof, 32)),
        (public + b"\0", body, proof),
        (public, body[8:], proof),
        (public, body, proof[:20]),
        (public, b"", b""),
    ]:
        with pytest.raises(MessageError):
            receive(claim, 0, holder, *wrong)
    lie = lying_dealers.uncommitted(claim, 0, elements_of(claim), randomness, holder)
    with pytest.raises(MessageError, match="committed"):
        delivered(claim, 0, lie, holder)


def test_a_holder_refuses_a_committed_share_that_is_none(randomness):
    claim = claim_among(3, 5)
    for holder, content in (1, b"short"), (2, np.full(claim.columns, WIDE.prime, np.uint64)):
        cheat = lying_dealers.Cheat(claim, 0, claim.pack(elements_of(claim)), randomness)
        cheat.shares[holder].content = content
        with pytest.raises(MessageError, match=r"wrong length|not below p"):
            delivered(claim, 0, cheat.deal(), holder)


def test_a_proof_serves_for_no_other_claim_or_dealer(randomness):
    """A holder that took it would answer at further points, which the masks do not cover."""
    claim = Claim(Shamir(WIDE, 3, 1), 1, 200, 1000, b"round 1")
    dealt = prove(claim, 0, elements_of(claim, *range(50)), randomness)
    others = [replace(claim, context=b"round 2"), replace(claim, bound=999)]
    for other, dealer in (others[0], 0), (others[1], 0), (claim, 3):
        with pytest.raises(MessageError, match="committed"):
            delivered(other, dealer, dealt, 0)


def test_the_challenges_depend_on_every_commitment(randomness):
    claim = claim_among(4, 5)
    dealt = prove(claim, 0, elements_of(claim), randomness)
    true = delivered(claim, 0, dealt, 0)
    for digest in 1, 2, 3, 5, 6, 7:  # those for the other holders
        public = bytearray(dealt.public)
        public[32 * digest] ^= 1
        held = delivered(claim, 0, replace(dealt, public=bytes(public)), 0)
        assert held.tag != true.tag
        assert (held.projection_seed != true.projection_seed) == (digest < 4)


def test_bad_claims_and_updates_are_refused(randomness):
    claim = claim_among(3, 2)
    for wrong in {"bound": 0}, {"bound": largest_bound(1) + 1}, {"size": 0}, {"liars": 2}:
        with pytest.raises(InputError):
            replace(claim, **wrong)
    for elements in [1, 2], [1, 2, 2], [WIDE.prime, 0, 0]:
        with pytest.raises(InputError):
            prove(claim, 0, np.array(elements, np.uint64), randomness)
