"""The sites' optimizers, equal to torch.optim's with its defaults. Each round starts them afresh.

They are written out because torch.optim takes seconds to import and slows small steps.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Optimizer = Callable[[Tensor], object]  # moves one parameter, given its gradient
_EPSILON = 1e-8


def sgd(parameter: Tensor, lr: float) -> Optimizer:
    return lambda gradient: parameter.sub_(gradient, alpha=lr)


def rmsprop(parameter: Tensor, lr: float) -> Optimizer:
    square = _zeros(parameter)

    def step(gradient: Tensor) -> None:
        gradient = gradient.to_dense()
        parameter.addcdiv_(gradient, _root_mean_square(square, gradient, 0.99, 1), value=-lr)

    return step


def adam(parameter: Tensor, lr: float) -> Optimizer:
    mean, square, steps = _zeros(parameter), _zeros(parameter), 0

    def step(gradient: Tensor) -> None:
        nonlocal steps
        steps += 1
        gradient = gradient.to_dense().to(mean.dtype)
        mean.lerp_(gradient, 0.1)
        unbias = math.sqrt(1 - 0.999**steps)
        root = _root_mean_square(square, gradient, 0.999, unbias)
        parameter.addcdiv_(mean, root, value=-lr * unbias / (1 - 0.9**steps))

    return step


OPTIMIZERS = {"sgd": sgd, "rmsprop": rmsprop, "adam": adam}


def _root_mean_square(square: Tensor, gradient: Tensor, decay: float, scale: float) -> Tensor:
    square.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)
    return square.sqrt().add_(_EPSILON * scale)


def _zeros(parameter: Tensor) -> Tensor:
    """At least float32, since in half precision the squares and the epsilon would vanish."""
    return torch.zeros_like(parameter, dtype=torch.promote_types(parameter.dtype, torch.float32))
