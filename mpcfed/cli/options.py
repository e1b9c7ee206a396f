"""The options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mpcfed.errors import InputError

if TYPE_CHECKING:
    from mpcfed.tables.source import Source
    from mpcfed.tables.table import Table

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
    return [item.strip() for item in text.split(",") if item.strip()]


def read_options(pairs: list[str] | None) -> dict[str, Any]:
    """The pairs of --read, nested as the same options are under [table] in site.toml."""
    options: dict[str, Any] = {}
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError("--read takes KEY=VALUE, as in --read decimal=,")
        # A mark such as `<=10` can hold the sign itself, and a number cannot.
        key, value = pair.rsplit("=", 1) if pair.startswith("marks") else pair.split("=", 1)
        *tables, last = key.split(".", 1)
        if tables == ["marks_in"] and (parts := re.fullmatch(r"(.+?)\.([\W\d].*|[^.]+)", last)):
            tables, last = [*tables, parts[1]], parts[2]
        place = options
        for name in tables:
            place = place.setdefault(name, {})
            if not isinstance(place, dict):
                raise InputError(f"--read gives {name} both a value and keys of its own")
        if key in ("missing", "genuine") or tables == ["missing_in"]:
            place[last] = [*place.get(last, []), *listed(value)]
        elif place.setdefault(last, value) != value:
            raise InputError(f"--read gives two values for {key}, which takes only one")
    return options


def table_from(path: Path, read: list[str] | None) -> "Table":
    from mpcfed.federation.files import validate
    from mpcfed.tables.options import ReadOptions
    from mpcfed.tables.reading import read_table

    return read_table(path, validate(ReadOptions, read_options(read), "--read"))


def source_from(table: Path, arguments: dict[str, Any]) -> "Source":
    """From a command's arguments, by name."""
    from mpcfed.tables.source import Source

    named = {name: arguments.get(name) for name in ("label", "positive", "person", "schema")}
    options = read_options(arguments["read"])
    return Source(table, ignore=listed(arguments["ignore"]), options=options, **named)
