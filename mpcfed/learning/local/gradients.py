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


class Backpropagation:
    """Computes a built-in model's gradients by hand, since autograd is slow on small batches.

    The loss is cross-entropy with a weight for each class, or squared error with no weights.
    """

    def __init__(self, model: nn.Sequential, dropout: float, class_weights: Tensor | None) -> None:
        linear = [layer for layer in model if isinstance(layer, nn.Linear)]
        self._layers = [(e.weight.detach(), e.weight.detach().T, e.bias.detach()) for e in linear]
        self._dropout, self._class_weights = dropout, class_weights
        self._is_weighted = class_weights is not None and bool((class_weights != 1).any())

    @torch.inference_mode()  # which spares each small operation some bookkeeping
    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients:
        *hidden, (_, last, last_bias) = self._layers
        activations, gates = [inputs], []  # a gate is the derivative of ReLU and dropout
        for _, transposed, bias in hidden:
            sums = torch.addmm(bias, activations[-1], transposed).relu_()
            gate = sums.sign()
            if self._dropout:
                gate.mul_(torch.rand_like(gate).ge_(self._dropout)).div_(1 - self._dropout)
                sums.mul_(gate)
            activations.append(sums)
            gates.append(gate)
        errors = self._errors(torch.addmm(last_bias, activations[-1], last), targets)
        gradients: list[Tensor] = []
        for weight, _, _ in reversed(self._layers):
            gradients += errors.sum(0), errors.t().mm(activations.pop())
            if gates:
                errors = errors.mm(weight).mul_(gates.pop())
        return gradients[::-1]

    def _errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the derivative of the mean loss by the outputs."""
        rows = targets.shape[0]
        if self._class_weights is None:
            return outputs.sub_(targets).div_(rows / 2)
        errors = outputs.softmax(1).scatter_(1, targets.unsqueeze(1), -1, reduce="add")
        if self._is_weighted:
            # Not divided by the batch's own weight, which would undo it at a site with one class.
            errors.mul_(self._class_weights[targets, None])
        return errors.div_(rows)
