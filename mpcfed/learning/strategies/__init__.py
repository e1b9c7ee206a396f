"""How the sites' work in a round becomes the next model. Each strategy needs only one average."""

import importlib

from mpcfed.errors import InputError
from mpcfed.federation.files import validate
from mpcfed.learning.strategies.interface import Strategy

# Each is a class in the module of its name in lower case.
STRATEGIES = (
    "FedAvg",
    "FedSGD",
    "FedProx",
    "Scaffold",
    "FedAvgM",
    "FedAdam",
    "FedMA",
    "FedAtt",
)


def parse_strategy(text: str) -> Strategy:
    """Make a strategy from its name and any settings, as in fedadam:server_lr=0.1,tau=0.01."""
    name, _, listed = text.partition(":")
    known = {each.lower(): each for each in STRATEGIES}
    if name not in known:
        raise InputError(f"no strategy is named {name[:40]!r}; use {', '.join(known)}")
    kind: type[Strategy] = getattr(importlib.import_module(f"{__name__}.{name}"), known[name])
    pairs = [pair.partition("=")[::2] for pair in listed.split(",") if pair]
    settings = dict(pairs)
    if unknown := settings.keys() - kind.model_fields.keys():
        allowed = ", ".join(kind.model_fields) or "none"
        raise InputError(f"{name} has no setting {min(unknown)[:40]!r}; it has {allowed}")
    if repeated := [key for key, value in pairs if settings[key] != value]:
        raise InputError(f"{name} is given two values for {repeated[0]}, which takes only one")
    return validate(kind, settings, name)
