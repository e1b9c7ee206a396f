"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mpcfed.errors import InputError

if TYPE_CHECKING:
    from mpcfed.tables.table import Table
    from mpcfed.tools.splitting import Source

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
    Option(metavar="KEY=VALUE", help="Settles a doubt about the file, as in decimal=, or sheet=2."),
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

Model = Annotated[str | None, Option(help="logistic (the default), mlp:64, mlp:128,128, ...")]
Dropout = Annotated[float | None, Option(metavar="P", help="After each hidden layer.")]
Rounds = Annotated[int | None, Option(metavar="N", help="Rounds of training.")]
Epochs = Annotated[int | None, Option(metavar="E", help="Passes over a site's rows in a round.")]
BatchSize = Annotated[int | None, Option(metavar="B", help="Rows in each step of SGD.")]
LearningRate = Annotated[float | None, Option("--lr", help="The learning rate at the sites.")]
Optimizer = Annotated[str | None, Option(help="At the sites: sgd (the default), rmsprop or adam.")]
Strategy = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="fedavg (the default), fedsgd, fedprox, scaffold, fedavgm, fedadam or fedma."
        " Settings follow a colon, as in fedprox:mu=1.",
    ),
]
Stragglers = Annotated[
    float | None, Option(metavar="P", help="The chance that a site does only part of a round.")
]
ScoreEvery = Annotated[
    int | None, Option(metavar="N", help="Rounds between metrics; 0 for the last alone.")
]
Patience = Annotated[
    int | None, Option(metavar="N", help="Stop after N scorings with no lower held-out loss.")
]
FineTune = Annotated[
    int | None, Option(metavar="E", help="Epochs at the end for a second model at each site.")
]
Sampling = Annotated[float | None, Option(metavar="C", help="The part of the sites in a round.")]
ClassWeights = Annotated[bool, Option("--class-weights", help="Let rare classes count as much.")]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes splits and training, never a share.")]

Dp = Annotated[
    str | None, Option(metavar="MODE", help="Differential privacy: distributed, local or site.")
]
Epsilon = Annotated[float | None, Option(metavar="E", help="The privacy to spend on the run.")]
Noise = Annotated[float | None, Option(help="A noise multiplier, in place of --epsilon.")]
Delta = Annotated[float | None, Option(help="By default 1e-5.")]
Clip = Annotated[float | None, Option(help="The norm that gradients or updates are cut to.")]
DeclaredRows = Annotated[
    int | None, Option(metavar="N", help="A public figure for the rows at each site, for --dp.")
]


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def read_options(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or []):
        raise InputError("--read takes KEY=VALUE, as in --read decimal=,")
    return dict(pair.split("=", 1) for pair in pairs or [])


def table_from(path: Path, read: list[str] | None) -> "Table":
    from mpcfed.federation.files import validate
    from mpcfed.tables.options import ReadOptions
    from mpcfed.tables.reading import read_table

    return read_table(path, validate(ReadOptions, read_options(read), "--read"))


def source_from(table: Path, arguments: dict[str, Any]) -> "Source":
    """From a command's arguments, by name."""
    from mpcfed.tools.splitting import Source

    named = {name: arguments.get(name) for name in ("label", "positive", "person", "schema")}
    options = read_options(arguments["read"])
    return Source(table, ignore=listed(arguments["ignore"]), options=options, **named)


def plan_from(arguments: dict[str, Any]) -> dict[str, Any]:
    """The settings of the plan that are among a command's arguments, and were given."""
    from mpcfed.learning.plan import Plan

    given = {
        name: value for name, value in arguments.items() if value is not None and value is not False
    }
    plan = {name: value for name, value in given.items() if name in Plan.model_fields}
    privacy = {name: given[name] for name in ("epsilon", "noise", "delta", "clip") if name in given}
    if "dp" in given:
        plan["privacy"] = {"mode": given["dp"], **privacy}
    elif privacy or "rows" in given:
        raise InputError("--epsilon, --noise, --delta, --clip and --rows go with --dp")
    return plan
