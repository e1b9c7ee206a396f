import pytest

from mpcfed.jobs.gate import Gate
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.learning.private.sgd import PrivateSGD
from mpcfed.learning.strategies import STRATEGIES, parse_strategy
from tests.learning.federations import Sites
from tests.learning.privacy.plans import job_of, private_plan, some_rows

NAMES = [name.lower() for name in STRATEGIES]
ALLOWED = [(name, mode) for name in NAMES for mode in parse_strategy(name).privacy_modes]


@pytest.mark.parametrize(("strategy", "mode"), ALLOWED)
def test_a_strategy_opens_only_noised_sums_and_costs_what_the_plan_says(
    monkeypatch, strategy, mode
):
    plan = private_plan(mode, 20, {"noise": 2}, strategy=strategy, model="mlp:4", rounds=2)
    gates = [Gate() for _ in range(3)]
    jobs = [job_of(plan, some_rows(20, site), site, gates[site]) for site in range(3)]
    for job in jobs:
        job.releases_metrics = False
        if mode == "local":  # the rows are out of reach, but for the noised gradients' samples
            monkeypatch.setattr(job.workload, "epoch", None)
    noised_mean, noises = PrivateSGD.noised_mean, []
    monkeypatch.setattr(
        PrivateSGD, "noised_mean", lambda *given: noises.append(given[2]) or noised_mean(*given)
    )
    sites = Sites(jobs, [20] * 3, gates)
    while steps := sites.steps(jobs):
        assert steps[0].purpose == "training"
        assert mode == "local" or isinstance(steps[0].aggregation, NoisedSum)
        sites.round(steps)
    assert noises == [2] * (6 * jobs[0].budget.round_charge.steps if mode == "local" else 0)
    assert jobs[0].epsilon(sites.turn) == jobs[0].budget.plan_cost
    assert sites.turn.state.model["0.bias"].any()
