import math
import subprocess
import sys
from functools import reduce

import dp_accounting as oracle
import numpy as np
import pytest
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

from mpcfed.privacy import loss_distribution
from mpcfed.privacy.accounting import calibrate, epsilon_of
from mpcfed.privacy.ledger import Charge, Ledger, run_tag


def oracle_epsilon(charges, delta, spacing, *, upper):
    """Return dp-accounting's upper or lower bound, for a row that is added or removed."""
    parts = [
        from_gaussian_mechanism(
            noise,
            sampling_prob=rate,
            pessimistic_estimate=upper,
            use_connect_dots=upper,
            value_discretization_interval=spacing,
        ).self_compose(steps)
        for noise, rate, steps in charges
    ]
    return reduce(lambda a, b: a.compose(b), parts).get_epsilon_for_delta(delta)


def renyi_epsilon(charges, delta):
    accountant = oracle.rdp.RdpAccountant(orders=[*range(2, 16), 16, 32, 64])
    for noise, rate, steps in charges:
        accountant.compose(oracle.PoissonSampledDpEvent(rate, oracle.GaussianDpEvent(noise)), steps)
    return accountant.get_epsilon(delta)


def mixed_history(seed):
    draw = np.random.default_rng(seed)

    def between(low, high):
        return float(np.exp(draw.uniform(math.log(low), math.log(high))))

    rates = [1.0 if draw.random() < 0.3 else between(0.003, 1) for _ in range(draw.integers(1, 5))]
    charges = [Charge(between(0.7, 30), rate, int(between(1, 20 / rate**0.5))) for rate in rates]
    return charges, between(1e-9, 1e-2)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 33))]
)
def test_epsilon_lies_between_the_bounds_of_dp_accounting(seed):
    charges, delta = mixed_history(seed)
    found = epsilon_of(charges, delta)
    spacing = max(found, 0.1) / 3000
    lower = oracle_epsilon(charges, delta, spacing, upper=False)
    upper = oracle_epsilon(charges, delta, spacing, upper=True)
    assert lower <= found
    assert 0.998 * upper <= found <= 1.01 * upper + 1e-5  # the upper one is much the closer


@pytest.mark.parametrize("noise", [0.01, 0.5, 3, 1000])
@pytest.mark.parametrize("delta", [1e-30, 1e-5])
def test_steps_without_sampling_cost_exactly_as_one_gaussian(noise, delta):
    exact = oracle.get_epsilon_gaussian(noise, delta)
    found = epsilon_of([Charge(2 * noise, 1, 3), Charge(4 * noise, 1, 4)], delta)
    assert exact <= found <= exact * (1 + 1e-6)


@pytest.mark.parametrize(("noise", "steps"), [(0.3, 1), (1, 7), (20, 500), (300, 100_000)])
def test_the_grid_never_gives_less_than_the_exact_curve(noise, steps):
    exact = oracle.get_epsilon_gaussian(noise / math.sqrt(steps), 1e-5)
    assert exact <= epsilon_of([Charge(noise, 1 - 1e-12, steps)], 1e-5) <= 1.01 * exact


@pytest.mark.parametrize("is_exchanged", [False, True])
def test_a_step_on_the_grid_keeps_all_its_chance_under_both_neighbours(is_exchanged):
    grid = loss_distribution.LossGrid(1 / 64, 9, is_exchanged)
    step = loss_distribution._step_losses(1.5, 0.2, grid)
    losses = (step.first + np.arange(len(step.chances))) * grid.spacing
    assert step.chances.sum() + step.infinite == pytest.approx(1, abs=1e-13)
    assert step.chances @ np.exp(-losses) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    ("charge", "delta"),
    [(Charge(2, 0.1, 100), 1e-30), (Charge(50, 0.001, 10**9), 1e-5), (Charge(0.01, 0.5, 60), 1e-5)],
)
def test_extreme_charges_cost_no_more_than_by_renyi(charge, delta):
    renyi = renyi_epsilon([charge], delta)
    assert 0.3 * renyi < epsilon_of([charge], delta) <= renyi * (1 + 1e-6)


def test_a_target_needs_less_noise_than_by_renyi():
    tight, loose = (
        calibrate(lambda noise, cost=cost: cost([Charge(noise, 0.5, 60)], 1e-5), 2)
        for cost in (epsilon_of, renyi_epsilon)
    )
    assert tight < 0.94 * loose


def test_each_round_raises_epsilon_and_leaves_the_earlier_runs_alone():
    earlier = [Charge(5 + run / 10, 0.02, 100) for run in range(50)]
    costs = [epsilon_of([*earlier, Charge(30, 0.5, 1)], 1e-5)]
    before = loss_distribution._step_losses.cache_info().misses
    costs += [epsilon_of([*earlier, Charge(30, 0.5, steps)], 1e-5) for steps in range(2, 6)]
    assert (np.diff(costs) > 0).all()
    assert loss_distribution._step_losses.cache_info().misses <= before + 2


def test_a_history_may_fall_where_the_accountant_has_changed(tmp_path):
    for number in range(2):
        Ledger(tmp_path).charge(b"run", number, "run-1", Charge(3, 0.5, 1))
    (tmp_path / "history").mkdir()
    lines = [f'{{"epsilon":{epsilon},"seconds":1}}' for epsilon in (0.9, 0.8, 1.1)]
    (tmp_path / "history" / f"run-1-{run_tag(b'run')}.jsonl").write_text("\n".join(lines))
    assert Ledger(tmp_path).charges() == [Charge(3, 0.5, 2)]


def test_the_accountant_needs_no_torch():
    code = "import sys, mpcfed.privacy.accounting; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
