import pytest

from mpcfed.jobs.in_process import InProcess
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.learning.parts import part_of
from mpcfed.learning.private.sgd import PrivateSGD
from mpcfed.learning.strategies import STRATEGIES, parse_strategy
from tests.learning.privacy.plans import PARAMETERS, job_of, private_plan, some_rows

NAMES = [name.lower() for name in STRATEGIES]
ALLOWED = [(name, mode) for name in NAMES for mode in parse_strategy(name).privacy_modes]


@pytest.mark.parametrize(("strategy", "mode"), ALLOWED)
def test_a_strategy_opens_only_noised_sums_and_costs_what_the_plan_says(
    tmp_path, monkeypatch, strategy, mode
):
    plan = private_plan(mode, 20, {"noise": 2}, strategy=strategy, model="mlp:4", rounds=2)
    jobs = [job_of(plan, tmp_path / str(site), some_rows(20, site), site) for site in range(3)]
    for job in jobs:
        job.releases_metrics = False
        if mode == "local":  # the rows are out of reach, but for the noised gradients' samples
            monkeypatch.setattr(job.workload, "epoch", None)
    noised_mean, noises = PrivateSGD.noised_mean, []
    monkeypatch.setattr(
        PrivateSGD, "noised_mean", lambda *given: noises.append(given[2]) or noised_mean(*given)
    )
    federation = InProcess(PARAMETERS)
    while steps := [step for job in jobs if (step := job.next_step(federation.state, [20] * 3))]:
        assert steps[0].purpose == "training"
        assert mode == "local" or isinstance(steps[0].aggregation, NoisedSum)
        federation.round(steps)
    assert noises == [2] * (6 * jobs[0].budget.round_charge.steps if mode == "local" else 0)
    assert jobs[0].epsilon(federation.state) == jobs[0].budget.plan_cost
    assert part_of(federation.state.arrays, "model")["0.bias"].any()
