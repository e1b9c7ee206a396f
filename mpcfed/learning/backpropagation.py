"""The gradients of the built-in models, written out: on small batches autograd costs the most."""

import torch
from torch import Tensor, nn

from mpcfed.learning.local.gradients import Gradients


class Backpropagation:
    """Of cross-entropy, with a weight for each class, or with None of the squared error."""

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
        """The derivative of the mean loss by the outputs."""
        rows = targets.shape[0]
        if self._class_weights is None:
            return outputs.sub_(targets).div_(rows / 2)
        errors = outputs.softmax(1).scatter_(1, targets.unsqueeze(1), -1, reduce="add")
        if self._is_weighted:
            # Not divided by the batch's own weight, which would undo it at a site with one class.
            errors.mul_(self._class_weights[targets, None])
        return errors.div_(rows)
