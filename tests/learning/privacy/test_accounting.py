import dp_accounting as oracle
import pytest

from mpcfed import InputError, RunError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.gate import Gate
from mpcfed.learning.private.training import Budget
from mpcfed.learning.site_training import SiteTraining
from mpcfed.protocol.machine import StoredMessage
from mpcfed.protocol.messages import Hello, pack_terms
from mpcfed.runtime.store import Contents
from mpcfed.simulation.preparing import prepare
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from tests.learning.federations import last_turn
from tests.learning.privacy.plans import (
    capped_gate,
    job_of,
    private_plan,
    some_rows,
    spend,
)


def independent_epsilon(accountant, *charges):
    for noise, rate, steps in charges:
        accountant.compose(oracle.PoissonSampledDpEvent(rate, oracle.GaussianDpEvent(noise)), steps)
    return accountant.get_epsilon(1e-5)


def test_the_set_up_of_the_thesis(tmp_path):
    plan = private_plan("local", 533, {"noise": 1.2}, batch_size=16, epochs=5, rounds=50)
    assert 14.5 < Budget(plan, plan.privacy, "a").plan_cost < 15.5


@pytest.mark.parametrize(
    ("mode", "privacy", "charges"),
    [
        ("local", {}, lambda noise: [(noise, 8 / 200, 2 * 25 * 3)]),
        ("distributed", {"rate": 0.3}, lambda noise: [(noise, 0.3, 3)]),
        ("distributed", {"statistics_noise": 9}, lambda noise: [(9, 1, 2), (noise, 0.5, 3)]),
        ("site", {}, lambda noise: [(noise, 1, 3)]),
    ],
)
def test_what_a_run_reports_agrees_with_an_independent_accountant(mode, privacy, charges):
    plan = private_plan(mode, 200, {"epsilon": 3, **privacy}, rounds=3, batch_size=8, epochs=2)
    gates = [Gate() for _ in range(3)]
    jobs = [job_of(plan, some_rows(150 + site), site, gates[site]) for site in range(3)]
    for job in jobs:
        job.releases_metrics = False
    reported = jobs[0].epsilon(last_turn(jobs, weights=[200] * 3, gates=gates))
    expected = charges(jobs[0].budget.noise)
    assert 2.9 < reported <= 3
    tight = oracle.pld.PLDAccountant(value_discretization_interval=1e-3)
    assert reported == pytest.approx(independent_epsilon(tight, *expected), rel=0.005)


def test_three_rounds_a_restart_and_two_more_cost_as_five(tmp_path):
    plan = private_plan("distributed", privacy={"noise": 2}, rounds=5)
    budget = Budget(plan, plan.privacy, "a")
    spend(capped_gate(tmp_path, 99), budget.round_charge, b"run", range(3))
    again = capped_gate(tmp_path, 99)
    spend(again, budget.round_charge, b"run", range(2, 5))  # it had not dealt in the third
    assert again.spent() == budget.plan_cost == again.spent(*budget.charges, but_for=b"run")


def test_the_cap_holds_across_runs(tmp_path):
    plan = private_plan("distributed", privacy={"epsilon": 2}, rounds=10)
    gate, charge = capped_gate(tmp_path, 2.5), Budget(plan, plan.privacy, "a").round_charge
    spend(gate, charge, b"first", range(10))
    with pytest.raises(RunError, match=r"past its cap of 2\.5"):
        spend(gate, charge, b"second", range(10))
    assert 2.3 < gate.spent() <= 2.5


def test_noise_that_misses_the_plans_own_target_is_refused():
    plan = private_plan("distributed", privacy={"noise": 1, "epsilon": 1})
    with pytest.raises(InputError, match="above its own target"):
        Budget(plan, plan.privacy, "a")


def test_a_run_under_way_keeps_the_noise_that_it_began_with(tmp_path, patients):
    plan = {"rounds": 10, "privacy": {"mode": "distributed", "epsilon": 2}}
    folders = prepare(tmp_path / "all", Source(patients, "ill"), Division(3), "shamir", plan)
    folder = Folder.load(next(iter(folders.values())))

    def job(terms):
        hello = Hello(bytes(32), 1.0, b"run" * bool(terms), 0, 0, pack_terms(terms))
        return SiteTraining(
            folder, Gate().ledger, Contents([StoredMessage(0, 0, 0, hello)], None)
        ).job

    fresh = job({})
    earlier = fresh.setup.terms | {"noise": "3.707"}
    assert fresh.budget.noise < 3.6
    assert job(earlier).setup.terms == earlier
    assert job(earlier).budget.round_charge.noise == 3.707
    assert job(earlier | {"plan.rounds": "9"}).budget.noise == fresh.budget.noise
