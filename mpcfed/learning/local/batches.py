"""The forms that a site's own examples take, and how a model is called on a batch of them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils.data import default_collate

from mpcfed.errors import InputError

Batch = tuple[Any, Any]  # inputs and targets: each a tensor, or a tuple or dict of them
TARGET_KEYS = "labels", "label", "target", "y"  # of an example that is a dict


class Keywords(dict[str, Any]):
    """Inputs that a model takes as keyword arguments."""


def collate(examples: list[Any], model: nn.Module, move: Callable[[Tensor], Tensor]) -> Batch:
    """Stack examples into a batch for this model, with `move` applied to each tensor."""
    try:
        batch = map_tensors(move, default_collate(examples))
    except (RuntimeError, TypeError) as error:
        raise InputError(
            "the examples cannot be stacked into a batch: they must be made of tensors and numbers,"
            " and be padded to the same shapes"
        ) from error
    forward = inspect.signature(model.forward)
    if isinstance(batch, dict) and (keys := [key for key in TARGET_KEYS if key in batch]):
        inputs, targets = batch, batch.pop(keys[0])
        if "labels" in forward.parameters:  # such a model computes its own loss
            inputs["labels"] = targets
    elif isinstance(batch, Sequence) and len(batch) >= 2:
        inputs, targets = batch[0], batch[1] if len(batch) == 2 else tuple(batch[1:])
    else:
        raise InputError(
            "an example must be an (input, target) pair, or a dict with its target under one of"
            f" the keys {', '.join(TARGET_KEYS)}"
        )
    if not isinstance(inputs, dict):
        return inputs, targets
    try:
        forward.bind(**inputs)
    except TypeError:
        return inputs, targets
    return Keywords(inputs), targets


def run_model(model: Callable[..., Any], inputs: Any) -> Any:
    return model(**inputs) if isinstance(inputs, Keywords) else model(inputs)


def default_loss(outputs: Any, targets: Any) -> Tensor:
    """Return the loss that the outputs hold, as those of transformers do, or else cross-entropy."""
    if isinstance(own := getattr(outputs, "loss", None), Tensor):
        return own
    if not isinstance(targets, Tensor):
        raise InputError("a target of several parts needs a `loss` of your own in mpcfed.Custom")
    return nn.functional.cross_entropy(logits_of(outputs), targets)


def logits_of(outputs: Any) -> Any:
    return getattr(outputs, "logits", outputs)


def rows_in(targets: Any) -> int:
    """Return the number of rows in a batch with these targets."""
    while not isinstance(targets, Tensor):
        parts = list(targets.values() if isinstance(targets, Mapping) else targets)
        if isinstance(parts[0], str):
            return len(parts)
        targets = parts[0]
    return len(targets)


def map_tensors(function: Callable[[Tensor], Tensor], item: Any) -> Any:
    """Return the same lists, tuples and dicts, with the function applied to each tensor."""
    if isinstance(item, Mapping):
        return {key: map_tensors(function, part) for key, part in item.items()}
    if isinstance(item, list | tuple):
        parts = [map_tensors(function, part) for part in item]
        return getattr(item, "_make", type(item))(parts)
    return function(item) if isinstance(item, Tensor) else item
