"""The written-out gradients and optimizers, beside torch's own."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from mpcfed.learning.local.local_work import OPTIMIZERS
from mpcfed.learning.local.table_workload import Backpropagation


@pytest.mark.parametrize(
    ("name", "kind"),
    [("sgd", torch.optim.SGD), ("rmsprop", torch.optim.RMSprop), ("adam", torch.optim.Adam)],
)
def test_an_optimizer_equals_torchs(name, kind):
    torch.manual_seed(0)
    ours = torch.randn(12)
    theirs = ours.clone()
    step, reference = OPTIMIZERS[name](ours, 0.01), kind([theirs], 0.01)
    for gradient in torch.randn(30, 12) * torch.logspace(-10, 1, 12):
        step(gradient)
        theirs.grad = gradient
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize("class_weights", [None, [1.0, 1.0, 1.0], [0.5, 1.0, 4.0]])
def test_gradients_equal_autograds(dropout, class_weights):
    torch.manual_seed(0)
    layers = nn.Linear(4, 6), nn.Linear(6, 5), nn.Linear(5, 3 if class_weights else 1)
    model, inputs = nn.Sequential(*layers), torch.randn(9, 4)
    targets = torch.randint(3, (9,)) if class_weights else torch.randn(9, 1)
    weights = class_weights and torch.tensor(class_weights)

    torch.manual_seed(1)
    found = Backpropagation(model, dropout, weights)(inputs, targets)
    torch.manual_seed(1)
    for layer in layers[:-1]:
        inputs = layer(inputs).relu()
        inputs = inputs * (torch.rand_like(inputs) >= dropout) / (1 - dropout)
    if class_weights:
        loss = functional.cross_entropy(layers[-1](inputs), targets, weights, reduction="sum") / 9
    else:
        loss = functional.mse_loss(layers[-1](inputs), targets)
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, list(model.parameters()))))
