"""The noise is never seeded, so each bound here is wide enough to fail once in a million runs."""

import copy
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.ciphers import modes
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from scipy import stats
from torch import nn

from mpcfed import Field, InputError
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.values import LONE
from mpcfed.learning.local.batches import Keywords, default_loss
from mpcfed.learning.models.builtin import build_model
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.private.scaling import PrivateScaling
from mpcfed.learning.private.sgd import LayerClipper, OpacusClipper, require_no_leaks
from mpcfed.privacy import noise as noise_module
from mpcfed.privacy.noise import SecureRandom
from mpcfed.tables.schema import Rows
from tests.learning.federations import first_step
from tests.learning.privacy.plans import SCHEMA, job_of, private_plan, some_rows

LOSS = nn.functional.cross_entropy


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noise_is_normal_and_ignores_every_seed(dtype):
    def draw():
        torch.manual_seed(0)
        np.random.seed(0)
        return SecureRandom().normal(200_001, dtype)

    first, second = draw(), draw()
    assert stats.kstest(first, "norm").pvalue > 1e-7
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.015
    assert abs(np.corrcoef(first[:100_000] ** 2, first[100_001:] ** 2)[0, 1]) < 0.02


def test_each_row_is_sampled_by_itself():
    random = SecureRandom()
    sizes = np.array([len(random.poisson_sample(50, 0.2)) for _ in range(5000)])
    assert (sizes.mean(), sizes.var()) == (pytest.approx(10, abs=0.25), pytest.approx(8, abs=1))


@pytest.mark.parametrize("members", [10, 8, 5])
def test_the_opened_noise_has_the_promised_variance_and_even_low_bits(members):
    """Of ten sites, two may drop out and three collude, so five alone must make the deviation."""
    noised = NoisedSum(200_000, 3.0, range(10), least=8, colluders=3)
    shares = [noised.encode({LONE: np.full(200_000, 0.1)}, site) for site in range(members)]
    total = reduce(Field.WIDE.add, shares)
    opened = noised.decode(total, range(members))[LONE]
    assert opened.var() == pytest.approx(9 * members / 5, rel=0.02)
    assert opened.mean() == pytest.approx(0.1 * members, abs=0.06)
    assert stats.chisquare(np.bincount(Field.WIDE.to_signed(total) % 256)).pvalue > 1e-7


def clipped(clipper, model, inputs, targets, clip=0.7):
    total = [torch.zeros_like(parameter) for parameter in model.parameters()]
    clipper.add_clipped(total, inputs, targets, clip)
    return torch.cat([part.flatten() for part in total])


def clippers(model, loss=LOSS):
    return LayerClipper(model, SecureRandom()), OpacusClipper(model, loss)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("name", ["logistic", "mlp:16,8"])
@pytest.mark.parametrize("loss", [LOSS, nn.functional.mse_loss])
def test_clipped_gradients_equal_those_of_opacus(name, loss):
    schema = SCHEMA if loss is LOSS else SCHEMA.model_copy(update={"label": None})
    model = build_model(Plan(model=name), schema)
    torch.manual_seed(0)
    inputs, targets = (
        torch.randn(32, 2) * torch.logspace(-2, 1, 32)[:, None],
        torch.randint(2, (32,)),
    )
    targets = targets if loss is LOSS else torch.randn(32, 1)
    wrapped = GradSampleModule(copy.deepcopy(model))
    optimiser = DPOptimizer(
        torch.optim.SGD(wrapped.parameters(), 1),
        noise_multiplier=0,
        max_grad_norm=0.9,
        expected_batch_size=32,
    )
    loss(wrapped(inputs), targets).backward()
    optimiser.clip_and_accumulate()
    expected = torch.cat([parameter.summed_grad.flatten() for parameter in wrapped.parameters()])
    for clipper in clippers(model, loss):
        torch.testing.assert_close(clipped(clipper, model, inputs, targets, 0.9), expected)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 3e38, 1e20, 1e6])
def test_no_record_moves_the_sum_by_more_than_the_clipping_norm(bad):
    model = build_model(Plan(model="mlp:8"), SCHEMA)
    inputs, targets = torch.tensor([[1, 2], [0.5, -1], [bad, -bad]]), torch.tensor([0, 1, 1])
    for clipper in clippers(model):
        change = clipped(clipper, model, inputs, targets) - clipped(
            clipper, model, inputs[:2], targets[:2]
        )
        assert change.norm() <= 0.7 + 1e-6


def test_no_record_moves_the_statistics_by_more_than_their_sensitivity():
    rows = some_rows(10)
    rows.numbers[-1] = np.inf, -1e300
    whole, rest = PrivateScaling(SCHEMA, rows), PrivateScaling(SCHEMA, rows.take(np.arange(9)))
    first, sensitivity = whole.first_sums()
    assert np.linalg.norm(first - rest.first_sums()[0]) == pytest.approx(sensitivity)
    second, sensitivity = whole.second_sums(first)
    assert np.linalg.norm(second - rest.second_sums(first)[0]) <= sensitivity


@pytest.mark.parametrize("lr", [1, 1e38])
def test_a_sites_update_is_clipped_even_if_training_diverges(lr):
    plan = private_plan("site", privacy={"noise": 1, "clip": 0.1}, lr=lr, epochs=9, model="mlp:4")
    update = first_step(job_of(plan, some_rows(20))).contribute()[LONE]
    assert np.linalg.norm(update) <= 0.1


@pytest.mark.parametrize(
    "norm",
    [
        nn.BatchNorm1d(2).requires_grad_(False),
        nn.BatchNorm1d(2, affine=False, track_running_stats=False),
        nn.Embedding(5, 2, max_norm=1),
        nn.InstanceNorm1d(2, track_running_stats=True),
    ],
)
def test_a_model_that_would_leak_through_a_buffer_is_refused_by_name(norm):
    with pytest.raises(InputError, match="cannot cover 'leaky"):
        require_no_leaks(nn.ModuleDict({"fine": nn.LayerNorm(2), "leaky": norm}), LOSS)


def test_a_loss_that_divides_by_the_batchs_own_weight_cannot_tie_rows_together():
    model = nn.Sequential(nn.Linear(2, 4), nn.ReLU(inplace=True), nn.Linear(4, 2))
    clipper = OpacusClipper(model, lambda out, y: LOSS(out, y, torch.tensor([1.0, 20.0])))
    inputs, targets = torch.full((64, 2), 0.1), (torch.arange(64) == 63).long()
    sums = [clipped(clipper, model, inputs[:rows], targets[:rows]) for rows in (63, 64)]
    assert (sums[0] - sums[1]).norm() <= 0.7 + 1e-4


def test_a_models_own_loss_for_several_labels_is_not_replaced_by_cross_entropy():
    class Tagger(nn.Sequential):
        def forward(self, inputs, labels):
            logits = super().forward(inputs)
            return SimpleNamespace(logits=logits, loss=nn.BCEWithLogitsLoss()(logits, labels))

    model, labels = Tagger(nn.Linear(2, 3)), torch.tensor([[1.0, 0, 1]])
    inputs = Keywords(inputs=torch.ones(1, 2), labels=labels)
    with pytest.raises(InputError, match="own loss is not used"):
        clipped(OpacusClipper(model, default_loss), model, inputs, labels)


def test_a_model_that_folds_parts_of_a_row_into_the_batch_is_refused():
    model = nn.Sequential(nn.Flatten(0, 1), nn.Linear(2, 1), nn.Unflatten(0, (-1, 5)), nn.Flatten())
    with pytest.raises(InputError, match="keep the rows on its first axis"):
        clipped(OpacusClipper(model, LOSS), model, torch.ones(3, 5, 2), torch.zeros(3).long())


def test_the_noise_for_a_site_covers_any_other_data_in_its_place():
    plan = private_plan("site", privacy={"noise": 3, "clip": 0.5}, model="mlp:9000")
    noised = first_step(job_of(plan, some_rows(20))).aggregation
    honest = [noised.encode({LONE: np.zeros(noised.size)}, site) for site in range(2)]
    assert noised.decode(Field.WIDE.add(*honest), [0, 1])[LONE].std() == pytest.approx(3, rel=0.02)


def test_empty_steps_are_noised_and_counted():
    plan = private_plan("local", 20, {"noise": 2}, batch_size=1, lr=1, model="mlp:2000")
    job = job_of(plan, some_rows(20))
    update = first_step(job, [20] * 3).contribute()
    # A third of the 20 steps draw no row. Without their noise the variance would be about 51.
    assert np.concatenate([u.ravel() for u in update.values()]).var() == pytest.approx(80, rel=0.08)
    assert job.budget.round_charge == (2, 1 / 20, 20)


def canary_bound(noise, trials=1500):
    """A lower bound on epsilon, from how well the opened sum gives away one extreme row."""
    plan = private_plan("distributed", privacy={"noise": noise, "rate": 1}, rounds=1)
    usual = some_rows(20)
    extreme = Rows(
        np.vstack([usual.numbers, [3e3, 1e5]]),
        np.zeros((21, 0), np.int32),
        np.append(usual.labels, 0),
    )
    steps = [first_step(job_of(plan, rows)) for rows in (usual, extreme)]
    without, with_ = (step.contribute()[LONE] for step in steps)
    noised, guesses = steps[0].aggregation, []
    for gradient in without, with_:
        count = 0
        for _ in range(trials):
            # The third site colludes, and takes its own noise out again.
            parts = (noised.encode({LONE: vector}, 0) for vector in (gradient, 0 * gradient))
            opened = noised.decode(Field.WIDE.add(*parts), [0, 1])[LONE]
            count += (opened - without) @ (with_ - without) > 0.5
        guesses.append(count)
    false = stats.beta.ppf(1 - 1e-7, guesses[0] + 1, trials - guesses[0])
    true = stats.beta.ppf(1e-7, guesses[1], trials - guesses[1] + 1)
    return np.log((true - 1e-5) / false), job_of(plan, usual).budget.plan_cost


def test_a_canary_stays_below_the_claim_until_the_noise_is_turned_down():
    bound, claim = canary_bound(1.5)
    quieter, _ = canary_bound(0.1)
    print(f"claim {claim:.2f}, canary {bound:.2f}, with less noise {quieter:.2f}")
    assert bound < claim < quieter


def test_noise_takes_a_new_key_long_before_its_stream_ends(monkeypatch):
    assert 8 * noise_module._WORDS_PER_KEY < modes.GCM._MAX_ENCRYPTED_BYTES / 8
    monkeypatch.setattr(noise_module, "_WORDS_PER_KEY", 150)
    random, streams, draws = SecureRandom(), [], []
    for _ in range(6):
        draws.extend(random.uniform(100))
        streams.append(random._stream)
    assert (len(set(streams)), len(set(draws))) == (3, 600)
