"""The options that several commands share, including those that make up a plan."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from mpcfed.errors import InputError
lazy from mpcfed.federation.files import validate
lazy from mpcfed.federation.folder import SITE_FILE
lazy from mpcfed.tables.options import ReadOptions
lazy from mpcfed.tables.reading import read_table
lazy from mpcfed.tables.source import Source, read_as_site
lazy from mpcfed.tables.table import Table

Json = Annotated[bool, Option("--json", help="Print JSON alone, one object a line.")]
FolderPath = Annotated[Path, Argument(metavar="FOLDER", help="The party's folder.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where the model and its record go.")]

Label = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Positive = Annotated[
    str | None, Option(metavar="VALUE", help="Predict this value of the label against the rest.")
]
Ignore = Annotated[str, Option(metavar="COL,COL", help="Columns to leave out.")]
Person = Annotated[
    str | None, Option(metavar="COL", help="Rows that agree in it stay on one side of a split.")
]
SchemaFile = Annotated[
    Path | None, Option("--schema", help="A TOML file whose [schema] replaces the drafted one.")
]
Read = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="Settles a doubt about the file, as in decimal=, or missing=-999 or 'marks.<10=5'.",
    ),
]

Sites = Annotated[int | None, Option(metavar="K", help="Divide the rows among this many sites.")]
Partition = Annotated[
    str | None,
    Option(
        help="balanced (the default), unbalanced, skewed or unbalanced-skewed. The skew is by the"
        " label, or by a column, as in skewed:diagnosis."
    ),
]
SiteColumn = Annotated[str | None, Option(metavar="COL", help="A site for each of its values.")]


def listed(text: str) -> list[str]:
    """Return the items of a list that was typed with commas between them."""
    return [item.strip() for item in text.split(",") if item.strip()]


def read_options(pairs: list[str] | None) -> dict[str, Any]:
    """Return the pairs of --read, nested as the same options are under [table] in site.toml."""
    options: dict[str, Any] = {}
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError("--read takes KEY=VALUE, as in --read decimal=,")
        # A mark such as `<=10` can hold the sign itself, and a number cannot.
        key, value = pair.rsplit("=", 1) if pair.startswith("marks") else pair.split("=", 1)
        *tables, last = key.split(".", 1)
        if tables == ["values"] and "." in last:
            column, last = last.split(".", 1)
            tables.append(column)
        if tables == ["marks_in"] and (parts := re.fullmatch(r"(.+?)\.([\W\d].*|[^.]+)", last)):
            tables, last = [*tables, parts[1]], parts[2]
        place = options
        for name in tables:
            place = place.setdefault(name, {})
            if not isinstance(place, dict):
                raise InputError(f"--read gives {name} both a value and keys of its own")
        if key in ("missing", "genuine", "rare_as_missing") or tables == ["missing_in"]:
            place[last] = [*place.get(last, []), *listed(value)]
        elif place.setdefault(last, value) != value:
            raise InputError(f"--read gives two values for {key}, which takes only one")
    return options


def table_from(path: Path, read: list[str] | None, site: Path | None = None) -> Table:
    """Read a table. Given a site's folder, read it with that site's names and spellings."""
    options = validate(ReadOptions, read_options(read), "--read")
    return read_as_site(path, site, options) if site else read_table(path, options)


def site_of_model(model: Path) -> Path | None:
    """Return the site's folder that has this file among its models, if there is one."""
    models = model.resolve().parent
    is_at_site = models.name == "models" and (models.parent / SITE_FILE).exists()
    return models.parent if is_at_site else None


def source_from(table: Path, arguments: dict[str, Any]) -> Source:
    """Return a table's source, as the options among a command's arguments describe it."""
    names = "label", "positive", "person", "schema"
    named: dict[str, Any] = {name: arguments.get(name) for name in names}
    options = read_options(arguments["read"])
    return Source(table, ignore=listed(arguments["ignore"]), options=options, **named)


class GivenPlan(NamedTuple):
    """What the user has said about the plan on the command line."""

    plan: dict[str, Any]  # only the settings that were given
    rows: int | None  # declared for each site


def with_plan_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of a plan, which it receives together in its keyword `given`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = _gather({name: arguments.pop(name) for name in _PLAN_OPTIONS})
        command(**arguments, given=given)

    parameters = []
    for own in inspect.signature(command).parameters.values():
        parameters += _PARAMETERS if own.name == "given" else [own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


# A type, a placeholder and the help. All but the last seven are keys of the plan.
_PLAN_OPTIONS: dict[str, tuple[type, str, str]] = {
    "model": (str, "NAME", "logistic (the default), mlp:64, mlp:128,128, scattering:28x28, ..."),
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
    "metrics_noise": (float, "SIGMA", "Pay for final metrics with this noise, under --dp."),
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
    for name, (kind, placeholder, text) in _PLAN_OPTIONS.items()
]


def _gather(options: dict[str, Any]) -> GivenPlan:
    plan = {name: value for name, value in options.items() if value is not None}
    mode, rows = plan.pop("dp", None), plan.pop("rows", None)
    keys = "epsilon", "noise", "delta", "clip", "metrics_noise"
    privacy = {key: plan.pop(key) for key in keys if key in plan}
    if mode is not None:
        plan["privacy"] = {"mode": mode, **privacy}
    elif privacy or rows is not None:
        raise InputError(
            "--epsilon, --noise, --delta, --clip, --metrics-noise and --rows go with --dp"
        )
    return GivenPlan(plan, rows)
