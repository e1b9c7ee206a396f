"""Training and scoring at one site."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

Batch = tuple[Any, Tensor]
Loss = Callable[[Any, Tensor], Tensor]


def train(model: nn.Module, batches: Iterable[Batch], loss: Loss, lr: float) -> None:
    """Plain SGD, written out because torch.optim takes seconds to import and slows small steps."""
    model.train()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for inputs, targets in batches:
        gradients = torch.autograd.grad(loss(model(inputs), targets), parameters, allow_unused=True)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if gradient is not None:
                    parameter.sub_(gradient, alpha=lr)


@torch.no_grad()
def score(model: nn.Module, batches: Iterable[Batch]) -> Iterator[tuple[Any, Tensor]]:
    model.eval()
    for inputs, targets in batches:
        yield model(inputs), targets


def tensor_batches(inputs: Tensor, targets: Tensor, size: int, *, shuffle: bool) -> Iterator[Batch]:
    order = torch.randperm(len(inputs)) if shuffle else torch.arange(len(inputs))
    # Gathering many batches at once is quicker, and still needs little memory.
    for block in torch.split(order, size * max(1, 4096 // size)):
        yield from zip(*(torch.split(t[block], size) for t in (inputs, targets)), strict=True)
