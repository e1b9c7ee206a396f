"""Runs the proof of a norm without a protocol round, and measures how often proofs pass.

    python -m mpcfed.tools.evidence.proof_trials [HONEST TRIALS [ATTEMPTS OF EACH ATTACK]]

False proofs are tried in a small field and with few challenges, so that some pass.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from math import isqrt, sqrt
from typing import NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.seeds import SEED_BYTES, expand
from mpcfed.proof import soundness
from mpcfed.proof.claim import Claim, largest_bound
from mpcfed.proof.dealer import Committed, Dealt, body_of, prove
from mpcfed.proof.holder import Held, check, receive
from mpcfed.proof.projections import project
from mpcfed.proof.verdict import Judgement, Verdict, judge
from mpcfed.protocol.parameters import Parameters
from mpcfed.sharing.scheme import Randomness, Share
from mpcfed.sharing.shamir import Shamir, lagrange
from mpcfed.tools.evidence.lying_dealers import Cheat, rows_of, wrapping_value

SMALL_FIELD = Field(431)


def claim_among(sites: int, size: int, liars: int = 1, bound: int | None = None) -> Claim:
    """Make a claim among so many sites, with their default thresholds."""
    parameters = Parameters.choose([str(site) for site in range(sites)])
    packing = parameters.quorum - parameters.colluders - liars
    scheme = Shamir(Field.WIDE, sites, parameters.colluders, packing=packing)
    return Claim(scheme, liars, size, bound or largest_bound(packing), b"a round")


def delivered(claim: Claim, dealer: int, dealt: Dealt, holder: int) -> Held:
    body = body_of(dealt.shares[holder])
    return receive(claim, dealer, holder, dealt.public, body, dealt.proofs[holder])


def checks_of(
    claim: Claim, dealer: int, dealt: Dealt, named: Iterable[int] | None = None
) -> dict[int, Array]:
    """Compute the check shares of the named holders, who by default are all of them."""
    holders = claim.scheme.holders if named is None else named
    return {holder: check(claim, delivered(claim, dealer, dealt, holder)) for holder in holders}


def verdict_on(
    claim: Claim, dealer: int, dealt: Dealt, named: Iterable[int] | None = None
) -> Verdict:
    return judge(claim, dealer, dealt.tag, checks_of(claim, dealer, dealt, named))


def covering(claim: Claim, honest: dict[int, Array], liars: Iterable[int]) -> dict[int, Array]:
    """Add the check shares that liars send to agree with as few honest ones as a quorum needs."""
    liars = list(liars)
    known, wanted = (tuple(holder + 1 for holder in each) for each in (honest, liars))
    made_up = claim.field.combine(
        lagrange(claim.field, known, wanted), np.array([*honest.values()])
    )
    return honest | dict(zip(liars, made_up, strict=True))


def update_at_the_bound(claim: Claim, spread: int, randomness: Randomness) -> Array:
    """Draw an update with `spread` random values, and a few more that fill the bound exactly."""
    random = Field.WIDE.to_signed(expand(Field.WIDE, randomness(SEED_BYTES), claim.size + 1))
    direction = random[:spread].astype(float)
    values = (direction / np.linalg.norm(direction) * (claim.bound - 1)).astype(np.int64).tolist()
    rest = claim.bound**2 - sum(value * value for value in values)
    while rest:
        values.append(isqrt(rest))
        rest -= values[-1] ** 2
    update = np.zeros(claim.size + 1, np.int64)
    update[np.argsort(random[:-1])[: len(values)]], update[-1] = values, random[-1] & 1
    return claim.field.from_signed(update)


def honest_passes(trials: int, randomness: Randomness) -> int:
    """Count the passes of updates of many shapes, of which every other lies at the bound."""
    claims = [claim_among(sites, size) for sites in (3, 4, 7, 10) for size in (20, 300, 5000)]
    passes = 0
    for trial in range(trials):
        claim = claims[trial // 2 % len(claims)]
        spread = 1 + int.from_bytes(randomness(4)) % (claim.size - 12 if trial % 5 else 2)
        elements = update_at_the_bound(claim, spread, randomness)
        if trial % 2:
            shrunk = claim.field.to_signed(elements[:-1]) / (1 + randomness(1)[0] / 16)
            elements[:-1] = claim.field.from_signed(shrunk.astype(np.int64))
        dealer, quorum = trial % claim.scheme.sites, range(claim.scheme.threshold + claim.liars)
        verdict = verdict_on(claim, dealer, prove(claim, dealer, elements, randomness), quorum)
        passes += verdict.outcome is Judgement.PASSED
    return passes


@dataclass(frozen=True, eq=False)
class WeakClaim(Claim):
    """A claim with as few challenges as one likes, and the least reach."""

    projections: int = 1
    queries: int = 1
    inputs: int = 8
    reach: int = 2

    def _check_bound(self) -> None:
        """A small field has no room for the margin that honest projections need."""


def weak_claim(sites: int = 3, **sizes: int) -> WeakClaim:
    """Claim that 2 values have a norm of at most 2, in the small field."""
    return WeakClaim(Shamir(SMALL_FIELD, sites, 1, seeded=False), 1, 2, 2, b"a round", **sizes)


class Rate(NamedTuple):
    attack: str
    passes: int
    trials: int
    predicted: Fraction  # by the term of the formula of which this attack is the worst case

    @property
    def deviations(self) -> float:
        """How many standard deviations the passes lie from the prediction."""
        mean = self.trials * self.predicted
        return float(self.passes - mean) / sqrt(mean * (1 - self.predicted))


def _passes(claim: Claim, dealt: Dealt, honest: Iterable[int] = (1, 2)) -> bool:
    """Site 0 deals, and sends whatever check share agrees with those of two honest holders."""
    checks = covering(claim, checks_of(claim, 0, dealt, honest), [0])
    return judge(claim, 0, dealt.tag, checks).outcome is Judgement.PASSED


def wrapping_rate(projections: int, trials: int, randomness: Randomness) -> Rate:
    """The dealer wraps round with one huge value, and grinds its blinds."""
    claim = weak_claim(projections=projections, queries=2)
    cheat = Cheat(claim, 0, rows_of(claim, [wrapping_value(claim)]), randomness)
    passes = sum(_passes(claim, cheat.deal()) for _ in range(trials))
    predicted = soundness.wraparound_chance(projections)
    return Rate(f"wraps round; projections: {projections}", passes, trials, predicted)


def _roots(claim: Claim, number: int) -> range:
    """List as many points as a false proof can hold at. Lists 0 and 1 have none in common."""
    return range(claim.nodes, claim.field.prime)[number::2][: 2 * claim.nodes - 1]


def _over_the_bound(claim: Claim, randomness: Randomness) -> tuple[Cheat, Committed]:
    """Commit to too long an update, under blinds that keep its projections within the reach."""
    cheat = Cheat(claim, 0, rows_of(claim, [2, 1]), randomness)
    cheat.parts[0].slack[:] = 0
    while True:
        committed = cheat.commit()
        if not project(claim, committed.projection_seed, cheat.rows[0, :-1]).any():
            return cheat, committed


def forging_rate(inputs: int, queries: int, trials: int, randomness: Randomness) -> Rate:
    """The dealer understates its squares, and grinds the shares of that proof."""
    claim = weak_claim(inputs=inputs, queries=queries)
    cheat, committed = _over_the_bound(claim, randomness)
    cheat.understate(_roots(claim, 0))
    passes = sum(_passes(claim, cheat.seal(committed)) for _ in range(trials))
    predicted = soundness.query_chance(claim.field.prime, claim.nodes, queries)
    return Rate(f"forges; nodes: {claim.nodes}, query points: {queries}", passes, trials, predicted)


def choosing_rate(trials: int, randomness: Randomness) -> Rate:
    """Two sets of holders see two forgeries, and the coordinator names the set that would pass."""
    claim, passes = weak_claim(sites=4, inputs=32), 0
    cheat, committed = _over_the_bound(claim, randomness)
    true_proof, forgeries = cheat.proof.copy(), []
    for number in range(2):
        cheat.proof[:] = true_proof
        cheat.understate(_roots(claim, number))
        forgeries.append(cheat.proof[0].copy())
    third_from_second = lagrange(claim.field, (-1, 3), (4,))
    for _ in range(trials):
        shares = claim.scheme.share(forgeries[0], 0, randomness)
        known = np.array([forgeries[1], shares[2].content])
        shares[3] = Share(claim.field.combine(third_from_second, known)[0])
        dealt = committed.seal(shares)
        passes += _passes(claim, dealt, (1, 2)) or _passes(claim, dealt, (2, 3))
    predicted = 2 * soundness.query_chance(claim.field.prime, claim.nodes, 1)
    return Rate(f"forges for 2 sets of holders; nodes: {claim.nodes}", passes, trials, predicted)


def cheating_rates(trials: int, randomness: Randomness) -> Iterator[Rate]:
    for projections in 1, 3, 5:
        yield wrapping_rate(projections, trials, randomness)
    for inputs, queries in (8, 1), (64, 1), (64, 2), (64, 3):
        yield forging_rate(inputs, queries, trials, randomness)
    yield choosing_rate(trials, randomness)


def main(trials: int = 10_000, attempts: int = 2_000) -> int:
    is_as_predicted = True
    for rate in cheating_rates(attempts, os.urandom):
        is_as_predicted &= abs(rate.deviations) < 5
        expected = float(attempts * rate.predicted)
        print(f"A dealer {rate.attack}: {rate.passes} of {attempts} pass, against {expected:.0f}")
    passes = honest_passes(trials, os.urandom)
    print(f"Honest updates: {passes} of {trials} pass")
    return int(passes < trials or not is_as_predicted)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
