"""What parties see when the others follow the protocol."""

import itertools

from mpcfed.arithmetic.field import Field
from mpcfed.errors import InputError
from mpcfed.protocol.messages import Deal, Leave, Report
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.tools.evidence.enumeration import (
    TinyCase,
    compare_shares,
    compare_sums,
    compare_views,
    two_splits,
)
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import Checks, require
from mpcfed.tools.evidence.world import parameters_for

_MOST_SITES = 12
CHECKS = Checks()


@CHECKS.claim("Any t shares are distributed alike for all updates")
def shares_hide_the_update() -> str:
    cases = []
    for name, protocol in PROTOCOLS.items():
        cases.append(TinyCase.smallest(name, sites=4, colluders=2))
        if protocol.survives_dropouts:
            cases.append(TinyCase.smallest(name, sites=4, colluders=1, dropouts=1))
        if (longer := TinyCase.smallest(name, sites=3, colluders=1, columns=2)).scheme.packing == 1:
            cases.append(longer)
    dealings = sum(map(compare_shares, cases))
    return (
        f"{dealings:,} dealings: every dealer, update, random choice and coalition, in"
        f" {len(cases)} settings of the {len(PROTOCOLS)} protocols with"
        f" p <= {max(case.prime for case in cases)}. AES is assumed sound"
    )


@CHECKS.claim("A coalition's whole view of a round depends only on its updates and the sum")
def views_show_only_the_sum() -> str:
    rounds = outcomes = 0
    for number, protocol in enumerate(PROTOCOLS):
        three, four = (TinyCase.smallest(protocol, sites, sites - 2) for sites in (3, 4))
        outcomes += compare_sums(three) + compare_sums(four)
        corrupt = {number % three.sites}
        rounds += compare_views(three, corrupt, two_splits(three, corrupt))
    return (
        f"{rounds:,} rounds of 3 sites: every random choice of the honest two, for two pairs of"
        " updates with one sum in each protocol, as the third and the coordinator see them;"
        f" and {outcomes:,} sets of shares among 3 and 4 sites, as all but any two see them"
    )


@CHECKS.claim("A sum in sections, such as residues modulo several primes, shows only its totals")
def sections_show_only_their_totals() -> str:
    cases = [TinyCase.smallest(protocol, 3, colluders=1, sections=2) for protocol in PROTOCOLS]
    return (
        f"{sum(map(compare_sums, cases)):,} sets of shares among 3 sites: every random choice in"
        " two sections at once, for two pairs of updates with one sum in each protocol"
    )


@CHECKS.claim("Every share is drawn afresh")
def shares_are_fresh() -> str:
    shares = []
    for protocol, _ in itertools.product(PROTOCOLS, range(2)):  # the same updates each time
        trial = Trial(parameters_for(4, protocol, colluders=2, dropouts=0), (), steps=2)
        require(trial.play() is Ending.RIGHT, f"a run of {protocol} failed: {trial.errors}")
        deals = {(a, b, m.round): m for a, b, m in trial.honest_sends if isinstance(m, Deal)}
        shares += [bytes(deal.body) for deal in deals.values() if len(deal.body)]
    require(shares and len(set(shares)) == len(shares), "a share or a seed was used twice")
    return f"{len(shares)} shares of repeated runs on the same updates all differ"


@CHECKS.claim("The coordinator receives no share, sum or weight")
def coordinator_sees_only_reports() -> str:
    count = 0
    for protocol in PROTOCOLS:
        parameters = parameters_for(4, protocol)
        trial = Trial(parameters, {parameters.coordinator}, steps=2)
        trial.later(0.6, trial.crash, parameters.coordinator, 0.1)
        require(trial.play() is Ending.RIGHT, f"a run of {protocol} failed: {trial.errors}")
        kinds = {type(seen.message) for seen in trial.view} - {Report, Leave}
        require(not kinds, f"it received {sorted(kind.__name__ for kind in kinds)}")
        count += len(trial.view)
    return f"its {count} messages in {len(PROTOCOLS)} runs were reports of whose shares are held"


@CHECKS.claim("Only thresholds that keep the promise are accepted")
def thresholds_are_safe() -> str:
    accepted = 0
    counts = itertools.product(range(_MOST_SITES + 1), repeat=3)
    for protocol, (sites, colluders, dropouts) in itertools.product(PROTOCOLS, counts):
        try:
            parameters = parameters_for(sites, protocol, colluders, dropouts)
        except InputError:
            continue
        parameters.scheme(Field.NARROW)  # which raises if its own threshold does not fit
        accepted, quorum = accepted + 1, parameters.quorum
        safe = 2 * quorum - sites > colluders >= 1 and quorum >= colluders + 2
        require(safe, f"K={sites}, t={colluders}, D={dropouts} is accepted with Q={quorum}")
    require(accepted, "none is accepted")
    return (
        f"in all {accepted} that are accepted for up to {_MOST_SITES} sites, a quorum has two"
        " honest sites, and any two quorums share one"
    )
