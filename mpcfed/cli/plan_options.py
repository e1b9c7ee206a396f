"""The options that make up a plan, for every command that writes one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Option

from mpcfed.errors import InputError


class Given(NamedTuple):
    plan: dict[str, Any]  # only the settings that were given
    rows: int | None  # declared for each site


def with_plan_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options take the place of the keyword `given`, through which the command gets them."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = _gather({name: arguments.pop(name) for name in _OPTIONS})
        command(**arguments, given=given)

    parameters = []
    for own in inspect.signature(command).parameters.values():
        parameters += _PARAMETERS if own.name == "given" else [own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


# A type, a placeholder and the help. All but the last six are keys of the plan.
_OPTIONS: dict[str, tuple[type, str, str]] = {
    "model": (str, "NAME", "logistic (the default), mlp:64, mlp:128,128, ..."),
    "dropout": (float, "P", "After each hidden layer."),
    "rounds": (int, "N", "Rounds of training."),
    "epochs": (int, "E", "Passes over a site's rows in a round."),
    "batch_size": (int, "B", "Rows in each local step."),
    "lr": (float, "LR", "The learning rate at the sites."),
    "optimizer": (str, "NAME", "At the sites: sgd (the default), rmsprop or adam."),
    "strategy": (
        str,
        "NAME",
        "fedavg (the default), fedprox, scaffold, ... Settings follow a colon: fedprox:mu=1.",
    ),
    "stragglers": (float, "P", "The chance that a site does only part of a round."),
    "score_every": (int, "N", "Rounds between metrics; 0 for the last alone."),
    "patience": (int, "N", "Stop after N scorings with no lower held-out loss."),
    "fine_tune": (int, "E", "Epochs at the end for a second model at each site."),
    "sampling": (float, "C", "The part of the sites in a round."),
    "class_weights": (bool, "", "Let rare classes count as much."),
    "seed": (int, "N", "Fixes splits and training, never a share."),
    "dp": (str, "MODE", "Differential privacy: distributed, local or site."),
    "epsilon": (float, "E", "The privacy to spend on the run."),
    "noise": (float, "SIGMA", "A noise multiplier, in place of --epsilon."),
    "delta": (float, "DELTA", "By default 1e-5."),
    "clip": (float, "NORM", "The norm that gradients or updates are cut to."),
    "rows": (int, "N", "A public figure for the rows at each site, for --dp."),
}
_PARAMETERS = [
    inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[
            kind | None, Option(f"--{name.replace('_', '-')}", metavar=placeholder, help=text)
        ],
    )
    for name, (kind, placeholder, text) in _OPTIONS.items()
]


def _gather(options: dict[str, Any]) -> Given:
    plan = {name: value for name, value in options.items() if value is not None}
    mode, rows = plan.pop("dp", None), plan.pop("rows", None)
    privacy = {key: plan.pop(key) for key in ("epsilon", "noise", "delta", "clip") if key in plan}
    if mode is not None:
        plan["privacy"] = {"mode": mode, **privacy}
    elif privacy or rows is not None:
        raise InputError("--epsilon, --noise, --delta, --clip and --rows go with --dp")
    return Given(plan, rows)
