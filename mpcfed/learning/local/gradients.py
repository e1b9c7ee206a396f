"""Gradients and scoring at one site."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Batch = tuple[Any, Tensor]
Loss = Callable[[Any, Tensor], Tensor]
Gradients = Sequence[Tensor | None]  # one for each trainable parameter, or None if it was unused
Differentiate = Callable[[Any, Tensor], Gradients]  # the mean loss of a batch


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in model.named_parameters() if each.requires_grad}


def autograd(model: nn.Module, loss: Loss) -> Differentiate:
    model.train()
    parameters = list(trainable(model).values())
    return lambda inputs, targets: torch.autograd.grad(
        loss(model(inputs), targets), parameters, allow_unused=True
    )


@torch.no_grad()
def score(model: nn.Module, batches: Iterable[Batch]) -> Iterator[tuple[Any, Tensor]]:
    model.eval()
    for inputs, targets in batches:
        yield model(inputs), targets


def tensor_batches(inputs: Tensor, targets: Tensor, size: int, *, shuffle: bool) -> Iterator[Batch]:
    blocks: Iterable[Iterable[Tensor]] = [(inputs, targets)]
    if shuffle:
        # Gathering many batches at once is quicker, and still needs little memory.
        order = torch.randperm(len(inputs)).to(inputs.device)
        blocks = (
            (inputs.index_select(0, block), targets.index_select(0, block))
            for block in torch.split(order, size * max(1, 4096 // size))
        )
    for block in blocks:
        yield from zip(*(torch.split(each, size) for each in block), strict=True)
