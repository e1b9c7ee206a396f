"""What parties see when the others follow the protocol."""

import itertools

from mpcfed.errors import InputError
from mpcfed.protocol.messages import Deal, Leave, Report
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.tools.evidence.enumeration import Case, compare_shares, compare_views, splits
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import check, require
from mpcfed.tools.evidence.world import parameters_for

SHARE_CASES = [
    Case("shamir", 7, sites=4, colluders=1, dropouts=1),
    Case("shamir", 7, sites=4, colluders=2),
    Case("shamir-textbook", 7, sites=4, colluders=2),
    Case("shamir-textbook", 5, sites=3, colluders=1, columns=2),
    Case("additive", 3, sites=4, colluders=2),
    Case("additive", 3, sites=3, colluders=1, columns=2),
    Case("additive-textbook", 3, sites=4, colluders=2),
]
VIEW_CASES = [
    (Case("shamir", 7, sites=3, colluders=1), {0}),
    (Case("shamir-textbook", 5, sites=3, colluders=1), {1}),
    (Case("additive-textbook", 3, sites=3, colluders=1), {0}),
    # Which of two sites gives the other a seed depends on their numbers, so try every pair.
    *((Case("additive", 3, sites=3, colluders=1), {site}) for site in range(3)),
]
_MOST_SITES = 12


@check("Any t shares are distributed alike for all updates")
def shares_hide_the_update() -> str:
    dealings = sum(map(compare_shares, SHARE_CASES))
    return (
        f"{dealings:,} dealings: every dealer, update, random choice and coalition, in"
        f" {len(SHARE_CASES)} settings of the four protocols with p <= 7. AES is assumed sound"
    )


@check("A coalition's whole view of a round depends only on its updates and the sum")
def views_show_only_the_sum() -> str:
    rounds = 0
    for case, corrupt in VIEW_CASES:
        first, *_, last = splits(case, corrupt, total=0)
        rounds += compare_views(case, corrupt, [first, last])
    return (
        f"{rounds:,} rounds of 3 sites: every random choice of the honest two, for two pairs of"
        " updates with one sum in each protocol, as the third and the coordinator see them"
    )


@check("Every share is drawn afresh")
def shares_are_fresh() -> str:
    shares = []
    for protocol, _ in itertools.product(PROTOCOLS, range(2)):  # the same updates each time
        trial = Trial(parameters_for(4, protocol, colluders=2, dropouts=0), (), steps=2)
        require(trial.play() is Ending.RIGHT, f"a run of {protocol} failed: {trial.errors}")
        deals = {(a, b, m.round): m for a, b, m in trial.honest_sends if isinstance(m, Deal)}
        shares += [bytes(deal.body) for deal in deals.values() if len(deal.body)]
    require(shares and len(set(shares)) == len(shares), "a share or a seed was used twice")
    return f"{len(shares)} shares of repeated runs on the same updates all differ"


@check("The coordinator receives no share, sum or weight")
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
    return f"its {count} messages in four runs were reports of whose shares a site holds"


@check("Only thresholds that keep the promise are accepted")
def thresholds_are_safe() -> str:
    accepted = 0
    for sites, colluders, dropouts in itertools.product(range(_MOST_SITES + 1), repeat=3):
        try:
            quorum = parameters_for(sites, "shamir", colluders, dropouts).quorum
        except InputError:
            continue
        accepted += 1
        safe = 2 * quorum - sites > colluders >= 1 and quorum >= colluders + 2
        require(safe, f"K={sites}, t={colluders}, D={dropouts} is accepted with Q={quorum}")
    require(accepted, "none is accepted")
    return (
        f"in all {accepted} that are accepted for up to {_MOST_SITES} sites, a quorum has two"
        " honest sites, and any two quorums share one"
    )


CHECKS = [
    shares_hide_the_update,
    views_show_only_the_sum,
    shares_are_fresh,
    coordinator_sees_only_reports,
    thresholds_are_safe,
]
