"""A site's own model, with data and state in the forms that people have."""

import copy
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from torch import nn

from mpcfed import Context, Custom, InputError
from mpcfed.jobs.gate import Gate
from mpcfed.learning.federated.training import Training
from mpcfed.learning.local.custom import CustomWorkload
from mpcfed.learning.models.model_file import Description, ModelFile, save_model
from mpcfed.learning.models.weights import model_digest
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.private.sgd import OpacusClipper
from mpcfed.learning.private.training import PrivateTraining
from tests.jobs.test_values import Tagged
from tests.learning.federations import first_step, last_turn
from tests.learning.privacy.plans import PARAMETERS, private_plan

PLAN = Plan(model="custom", rounds=2, lr=0.5, batch_size=16)
INPUTS = torch.randn(48, 2, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] > 0).long()


@pytest.fixture
def workload(monkeypatch):
    def load(custom, plan=PLAN):
        monkeypatch.setattr(
            "mpcfed.learning.local.custom.import_factory", lambda *_: lambda _: custom()
        )
        return CustomWorkload("", Context("a", 0, 3, Path(), None), plan, torch.device("cpu"))

    return load


def trained(workloads):
    jobs = [Training(PLAN, each, PARAMETERS, site) for site, each in enumerate(workloads)]
    jobs[0].releases_metrics = jobs[1].releases_metrics = jobs[2].releases_metrics = False
    jobs[0].load(last_turn(jobs, weights=[1, 1, 1]))
    return workloads[0]


def private_update(workload, custom, mode="distributed"):
    """Return the change that one site's first round would make."""
    plan = private_plan(mode, 48, {"noise": 1, "rate": 1}, model="custom", batch_size=16)
    job = PrivateTraining(plan, plan.privacy, Gate().ledger, workload(custom, plan), PARAMETERS, 0)
    step, before = first_step(job), copy.deepcopy(job.workload.model.state_dict())
    total = step.aggregation.decode(step.aggregation.encode(step.contribute(), 0), [0])
    after = step.apply(total, frozenset({0})).model
    return {name: torch.tensor(after[name]) - before[name] for name in after}


class LikeTransformers(nn.Linear):
    def forward(self, first, second, labels=None):
        logits = super().forward(torch.stack([first, second], dim=1))
        loss = None if labels is None else nn.functional.cross_entropy(logits, labels)
        return SimpleNamespace(logits=logits, loss=loss)


class TakesADict(nn.Linear):
    def forward(self, batch):
        return super().forward(torch.stack([batch["first"], batch["second"]], dim=1))


PAIRS = list(zip(INPUTS, LABELS, strict=True))
NAMED = [({"first": x[0], "second": x[1]}, y) for x, y in PAIRS]
DICTS = [inputs | {"labels": y} for inputs, y in NAMED]


@pytest.mark.parametrize(
    ("kind", "rows"),
    [(LikeTransformers, DICTS), (LikeTransformers, NAMED), (TakesADict, DICTS), (Tagged, PAIRS)],
)
def test_dict_batches_and_extra_state_give_the_model_of_plain_pairs(workload, kind, rows):
    def result(kind, rows):
        def custom():
            return Custom(kind(2, 2), rows, rows, classes=2)

        site = trained([workload(custom) for _ in range(3)])
        return site.model.weight.tolist(), site.outcomes().values["accuracy"].mean()

    assert result(kind, rows) == result(nn.Linear, PAIRS)


def test_under_privacy_a_models_own_loss_of_the_batch_is_not_used(workload):
    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(2, 2)

        def forward(self, first, second, labels):
            logits = self.inner(torch.stack([first, second], dim=1))
            return SimpleNamespace(logits=logits, loss=0 * logits.sum())

    site = workload(lambda: Custom(Wrapped(), DICTS))
    total = [torch.zeros_like(each) for each in site.model.parameters()]
    OpacusClipper(site.model, site.loss).add_clipped(total, *site.examples(torch.arange(48)), 1e6)
    loss = nn.functional.cross_entropy(site.model.inner(INPUTS), LABELS, reduction="sum")
    torch.testing.assert_close(total, list(torch.autograd.grad(loss, site.model.parameters())))


def exponential_loss(log_rates, targets):
    times, events = targets
    return (times * log_rates[:, 0].exp() - events * log_rates[:, 0]).mean()


@pytest.mark.parametrize("is_nested", [True, False])
def test_a_target_may_be_a_time_and_an_event(workload, is_nested):
    def custom(**options):
        targets = [(torch.exp(-x[0]), torch.tensor(1.0)) for x in INPUTS]
        rows = [(x, y) if is_nested else (x, *y) for x, y in zip(INPUTS, targets, strict=True)]
        return Custom(nn.Linear(2, 1), rows, rows, **{"loss": exponential_loss} | options)

    site = trained([workload(custom) for _ in range(3)])
    assert site.model.weight[0].tolist() == pytest.approx([1, 0], abs=0.15)
    assert site.outcomes().values["loss"].mean() == pytest.approx(site.training_loss())
    assert private_update(workload, custom)["weight"].any()
    with pytest.raises(InputError, match="leave `classes` out"):
        workload(lambda: custom(classes=0)).outcomes()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (list(INPUTS), "an .input, target. pair"),
        ([{"x": 1}], "under one of the keys labels"),
        ([(torch.ones(n), 0) for n in (1, 2)], "padded to the same shapes"),
        ([(x, (1, 2)) for x in INPUTS], "needs a `loss` of your own"),
    ],
)
def test_examples_that_cannot_be_used_are_refused_with_the_cause(workload, rows, cause):
    with pytest.raises(InputError, match=cause):
        workload(lambda: Custom(nn.Linear(2, 2), rows)).training_loss()


def test_of_an_adapter_on_a_frozen_model_only_the_adapter_is_saved(tmp_path):
    def make(seed=0):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(300, 300).requires_grad_(False), Tagged(300, 2))

    model, path = make(), tmp_path / "model.safetensors"
    nn.init.ones_(model[1].weight)
    save_model(path, model, Description(sites=[], rounds=1, plan=PLAN))
    assert set(safetensors.torch.load_file(path)) == {"1.weight", "1.bias"}
    assert path.stat().st_size < 4000
    file, fresh = ModelFile.read(path), make()
    file.load_into(fresh)
    assert model_digest(fresh.state_dict()) == model_digest(model.state_dict()) == file.digest
    with pytest.raises(InputError, match="differs from the frozen weights"):
        file.load_into(make(seed=1))


def embedding(is_tied=False):
    model = nn.Sequential(nn.Embedding(4, 3, padding_idx=0), nn.Linear(3, 4), nn.Flatten())
    if is_tied:
        model[1].weight = model[0].weight
    return model


TOKENS = torch.tensor([[1, 0], [2, 3], [0, 0]])


@pytest.mark.parametrize("is_tied", [False, True])
def test_private_gradients_of_an_embedding_with_padding_are_torchs_own(is_tied):
    model, targets, loss = embedding(is_tied), torch.arange(3), nn.functional.cross_entropy
    total = [torch.zeros_like(each) for each in model.parameters()]
    OpacusClipper(model, loss).add_clipped(total, TOKENS, targets, 1e6)
    expected = torch.autograd.grad(3 * loss(model(TOKENS), targets), model.parameters())
    torch.testing.assert_close(total, list(expected))
    assert total[0][0].any() == is_tied


@pytest.mark.parametrize("mode", ["distributed", "local", "site"])
def test_a_private_round_leaves_the_row_of_padding_as_it_was(workload, mode):
    change = private_update(workload, lambda: Custom(embedding(), [(t, 1) for t in TOKENS]), mode)
    assert change["0.weight"].any(dim=1).tolist() == [False, True, True, True]
