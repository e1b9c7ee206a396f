"""Refuses a built-in model that is too large, before any memory is asked for. It needs no torch."""

from itertools import pairwise

from mpcfed.errors import InputError
from mpcfed.federation.resources import free_memory, soft_limit
from mpcfed.learning.plans.plan import CUSTOM, Plan
from mpcfed.protocol.messages import MAX_BODY_BYTES
from mpcfed.tables.schema import Schema

MAX_WEIGHTS = MAX_BODY_BYTES // 4  # an update travels as one message, with four bytes a weight
_BYTES_PER_WEIGHT = 36  # at a site's peak under fedavg, rounded down from a measurement


def layer_sizes(plan: Plan, schema: Schema) -> list[int]:
    """The inputs, the hidden layers and the outputs."""
    features = len(schema.numeric_names) + sum(map(len, schema.categories.values()))
    sizes = [features, *plan.hidden_sizes, len(schema.classes) or 1]
    if (weights := _weights(sizes)) > MAX_WEIGHTS:
        raise InputError(
            f"the model {plan.model} has {weights:,} weights, more than the limit of"
            f" {MAX_WEIGHTS:,} that a site can hold in memory and send: choose a smaller one"
        )
    return sizes


def require_memory(plan: Plan, schema: Schema, sites: int = 1) -> None:
    """For this many sites to train on this machine, each in a process of its own."""
    weights = 0 if plan.model == CUSTOM else _weights(layer_sizes(plan, schema))
    needed = sites * weights * _BYTES_PER_WEIGHT
    allowed = min(free_memory(), sites * soft_limit("AS"), sites * soft_limit("DATA"))
    if needed > allowed:
        where = f" at {sites} sites" if sites > 1 else ""
        raise InputError(
            f"the model {plan.model} has {weights:,} weights. Training it{where} takes about"
            f" {needed / 1e9:,.1f} GB of memory, and {allowed / 1e9:,.1f} GB are free:"
            " choose a smaller model"
        )


def _weights(sizes: list[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
