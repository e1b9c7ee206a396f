"""Federated averaging on the real turn machines, in one process."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from mpcfed import Field
from mpcfed.learning.federated.training import Training, sample_sites
from mpcfed.learning.local.custom import Context, CustomWorkload
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.models.model_file import Description, save_model
from mpcfed.learning.plans.plan import Plan
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import State
from mpcfed.tables.schema import Rows, Schema
from tests.learning.awkward import Awkward
from tests.learning.federations import first_step, last_turn

CPU = torch.device("cpu")
PARAMETERS = Parameters.choose(list("abc"))
SCHEMA = Schema(
    numbers=["x", "stamp", "constant", "rare"],
    categories={"c": ["p", "q", "r"]},
    label={"name": "y", "kind": "binary", "classes": ["no", "yes"]},
)


def federate(plan, workloads):
    jobs = [Training(plan, workload, PARAMETERS, site) for site, workload in enumerate(workloads)]
    turn = last_turn(jobs, weights=[workload.rows for workload in workloads])
    jobs[0].load(turn)
    return turn


def table_sites(plan, threshold=0.0):
    """The first site has a handful of rows, an empty column, one category and one class."""
    draw = np.random.default_rng(0)
    x = draw.normal(size=400)
    numbers = np.column_stack(
        [x, draw.normal(1.7e9, 10, 400), np.full(400, 0.1), np.arange(400) % 20 == 10]
    )
    categories, labels = draw.integers(-1, 3, (400, 1), np.int32), (x > threshold).astype(np.int64)
    numbers[:3, 1], categories[:3], labels[:3] = np.nan, 0, 0
    rows = Rows(numbers, categories, labels)
    parts = [rows.take(part) for part in np.split(np.arange(400), [3, 100])]
    return rows, [TableWorkload(plan, SCHEMA, part, part, CPU) for part in parts]


def test_one_full_batch_at_each_site_is_gradient_descent_on_the_pooled_rows():
    plan = Plan(rounds=5, batch_size=1000, lr=0.5)
    rows, workloads = table_sites(plan)
    turn = federate(plan, workloads)
    features, labels = (
        torch.from_numpy(workloads[0].preprocessing.features(rows)),
        torch.from_numpy(rows.labels),
    )
    central = torch.nn.Linear(7, 2)
    central.load_state_dict({"weight": torch.zeros(2, 7), "bias": torch.zeros(2)})
    optimiser = torch.optim.SGD(central.parameters(), 0.5)
    for _ in range(5):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(central(features), labels).backward()
        optimiser.step()
    torch.testing.assert_close(workloads[0].model[0].weight, central.weight, atol=2e-6, rtol=0)
    loss = torch.nn.functional.cross_entropy(central(features), labels).item()
    assert turn.state.figures["loss"] == pytest.approx(loss, abs=6e-5)


def test_features_are_scaled_and_filled_from_pooled_statistics():
    rows, workloads = table_sites(plan := Plan(rounds=1))
    federate(plan, workloads)
    features = workloads[0].preprocessing.features(rows)
    assert features[:, :2].std(axis=0) == pytest.approx([1, 1], abs=0.05)
    assert not features[:3, 1].any()
    assert not features[:, 2].any()
    assert features[50, 3] < 3  # by its standard deviation it would be 4.4
    codes = rows.categories[:, 0]
    frequencies = np.bincount(codes[codes >= 0]) / (codes >= 0).sum()
    assert features[0, 4:] == pytest.approx([1, 0, 0] - frequencies)
    assert not features[codes < 0, 4:].any()


def test_class_weights_find_more_of_a_rare_class():
    def found(plan):
        rows, workloads = table_sites(plan, threshold=1.3)
        federate(plan, workloads)
        outputs = workloads[0].model(torch.from_numpy(workloads[0].preprocessing.features(rows)))
        return outputs.argmax(dim=1).numpy()[rows.labels == 1].mean()

    assert found(Plan(rounds=3)) < 0.5 < 0.9 < found(Plan(rounds=3, class_weights=True))


def test_every_kind_of_tensor_is_averaged_rightly_and_frozen_ones_are_not_sent(tmp_path):
    plan = Plan(model="custom", rounds=1)

    def workloads():
        contexts = [Context("site", index, 3, Path(__file__).parent, None) for index in range(3)]
        return [CustomWorkload("awkward:make", context, plan, CPU) for context in contexts]

    alone = workloads()
    for site, workload in enumerate(alone):
        step = first_step(Training(plan, workload, PARAMETERS, site))
        step.contribute()
    assert not {"frozen.weight", "frozen.bias", "tied.weight"} & set(step.aggregation.layout)

    together = workloads()
    before = {name: tensor.clone() for name, tensor in together[0].model.state_dict().items()}
    assert (
        federate(plan, together).shared.field == Field.WIDE
    )  # for a running variance in the hundreds
    save_model(tmp_path / "model", together[0].model, Description(sites=[], rounds=1, plan=plan))
    saved = safetensors.torch.load_file(tmp_path / "model")
    Awkward().load_state_dict(saved)
    for name, tensor in saved.items():
        mean = sum(w.model.state_dict()[name].double() * w.rows for w in alone) / 197
        expected = (mean if tensor.is_floating_point() else mean.round()).to(before[name].dtype)
        torch.testing.assert_close(tensor, expected)
    same = {name for name in saved if torch.equal(saved[name], before[name])}
    assert same == {"frozen.weight", "frozen.bias", "mask", "barrier", "unused"}


def test_sampling_is_fair_and_never_goes_below_a_safe_number():
    parameters = Parameters.choose([str(site) for site in range(10)])
    draws = [sample_sites(parameters, 0.6, State(b"run", number)) for number in range(1000)]
    assert {len(draw) for draw in draws} == {6}
    assert all(
        530 < count < 670 for count in Counter(site for draw in draws for site in draw).values()
    )
    assert len(sample_sites(parameters, 0.01, State(b"run"))) == parameters.colluders + 2
