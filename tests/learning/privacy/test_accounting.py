import dp_accounting as oracle
import pytest

from mpcfed import InputError, RunError
from mpcfed.jobs.in_process import InProcess
from mpcfed.protocol.state import State
from tests.learning.privacy.plans import PARAMETERS, budget_of, job_of, private_plan, some_rows


def independent_epsilon(accountant, *charges):
    for noise, rate, steps in charges:
        accountant.compose(oracle.PoissonSampledDpEvent(rate, oracle.GaussianDpEvent(noise)), steps)
    return accountant.get_epsilon(1e-5)


def test_the_set_up_of_the_thesis(tmp_path):
    plan = private_plan("local", 533, {"noise": 1.2}, batch_size=16, epochs=5, rounds=50)
    assert 14.5 < budget_of(plan, tmp_path).plan_cost < 17


@pytest.mark.parametrize(
    ("mode", "privacy", "charges"),
    [
        ("local", {}, lambda noise: [(noise, 8 / 200, 2 * 25 * 3)]),
        ("distributed", {"rate": 0.3}, lambda noise: [(noise, 0.3, 3)]),
        ("distributed", {"statistics_noise": 9}, lambda noise: [(9, 1, 2), (noise, 0.5, 3)]),
        ("site", {}, lambda noise: [(noise, 1, 3)]),
    ],
)
def test_what_a_run_reports_agrees_with_an_independent_accountant(tmp_path, mode, privacy, charges):
    plan = private_plan(mode, 200, {"epsilon": 3, **privacy}, rounds=3, batch_size=8, epochs=2)
    jobs = [job_of(plan, tmp_path / str(site), some_rows(150 + site), site) for site in range(3)]
    federation = InProcess(PARAMETERS)
    for job in jobs:
        job.releases_metrics = False
    while steps := [step for job in jobs if (step := job.next_step(federation.state, [200] * 3))]:
        federation.round(steps)
    reported, expected = (
        jobs[0].epsilon(federation.state),
        charges(jobs[0].budget.noise),
    )
    assert 2.9 < reported <= 3
    assert reported == pytest.approx(
        independent_epsilon(oracle.rdp.RdpAccountant(), *expected), rel=0.01
    )
    assert reported > independent_epsilon(oracle.pld.PLDAccountant(), *expected)  # the tight one


def spend(budget, run, rounds):
    for number in rounds:
        budget.charge(State(run, number), budget.round_charge)


def test_three_rounds_a_restart_and_two_more_cost_as_five(tmp_path):
    plan = private_plan("distributed", privacy={"noise": 2}, rounds=5)
    spend(budget_of(plan, tmp_path), b"run", range(3))
    again = budget_of(plan, tmp_path)
    spend(again, b"run", range(2, 5))  # it was killed before it had dealt in the third
    assert (
        again.run_cost(State(b"run"))
        == again.spent()
        == again.plan_cost
        == again.spent_at_the_end(b"run")
    )


def test_the_cap_holds_across_runs(tmp_path):
    plan = private_plan("distributed", privacy={"epsilon": 2}, rounds=10)
    budget = budget_of(plan, tmp_path, epsilon_cap=2.5)
    spend(budget, b"first", range(10))
    with pytest.raises(RunError, match=r"past its cap of 2\.5"):
        spend(budget, b"second", range(10))
    assert 2.3 < budget.spent() <= 2.5


def test_noise_that_misses_the_plans_own_target_is_refused(tmp_path):
    with pytest.raises(InputError, match="above its own target"):
        budget_of(private_plan("distributed", privacy={"noise": 1, "epsilon": 1}), tmp_path)
