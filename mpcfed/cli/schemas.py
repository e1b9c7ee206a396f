"""Commands that make a schema with no pooled table, and the ways in which `init` gets one."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.errors import InputError
lazy from mpcfed.federation.configuration import COORDINATOR, SMALLEST_CELL
lazy from mpcfed.federation.files import read_toml, validate, write_files
lazy from mpcfed.federation.folder import (
    FEDERATION_FILE,
    read_agreement,
    read_settings,
    require_folder,
)
lazy from mpcfed.federation.setup import to_toml
lazy from mpcfed.tables.encoding import encode
lazy from mpcfed.tables.merging import merge_descriptions
lazy from mpcfed.tables.names import name_key
lazy from mpcfed.tables.publishing import advice_for_drafter, with_levels
lazy from mpcfed.tables.schema import Schema
lazy from mpcfed.tables.site_columns import SiteColumns
lazy from mpcfed.tables.source import read_schema, read_site_table

log = logging.getLogger("mpcfed")

DESCRIPTION_SUFFIX = ".columns"

Accept = Annotated[
    str, Option(metavar="COL,COL", help="Keep these columns, with the values of every site.")
]
Bounds = Annotated[
    list[str] | None,
    Option(metavar="COL=LOW:HIGH", help="A number's public range. '*' stands for all the others."),
]
SmallestCell = Annotated[
    int | None,
    Option(min=1, max=100, metavar="K", help="The fewest people behind a figure or a category."),
]


def describe(
    folder: o.FolderPath,
    ignore: o.Ignore = "",
    person: o.Person = None,
    smallest_cell: SmallestCell = None,
) -> None:
    """Describe the site's columns for the organiser, with no count and no rare value."""
    require_folder(folder)
    settings = read_settings(folder)
    if settings.name == COORDINATOR:
        raise InputError(f"{folder} belongs to the coordinator, which has no table to describe")
    table = read_site_table(folder, settings)
    table = table.with_smallest_cell(smallest_cell or table.smallest_cell)
    description, notes = SiteColumns.describe(settings.name, table, o.listed(ignore), person)
    path = folder / f"{settings.name}{DESCRIPTION_SUFFIX}"
    write_files({path: description.to_text().encode()}, replace=True)
    _show(notes)
    print(f"Read {path} through, and send it to the organiser.")


def merge(
    descriptions: Annotated[list[Path], Argument(help="The sites' .columns files.")],
    into: Annotated[
        Path | None,
        Option(metavar="FILE", help="Add to the schema in this file, such as federation.toml."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the schema to this new file.")
    ] = None,
    label: o.Label = None,
    positive: o.Positive = None,
    accept: Accept = "",
    ignore: o.Ignore = "",
    bounds: Bounds = None,
) -> None:
    """Merge the sites' descriptions into one schema, and show where they disagree."""
    earlier = read_schema(into) if into else None
    smallest = read_toml(into).get("smallest_cell", SMALLEST_CELL) if into else SMALLEST_CELL
    schema = _merged(descriptions, smallest, earlier, accept, ignore)
    schema = _with_given_bounds(_with_label(schema, label, positive), bounds)
    content = {"schema": schema.model_dump(mode="json", exclude_defaults=True)}
    text = to_toml(content, ["The columns that every site has. All parties see this."])
    if out:
        write_files({out: text.encode()})
        print(f"Wrote the schema to {out}.")
    else:
        print(text, end="")


def schema_for_init(
    arguments: Mapping[str, Any], descriptions: Sequence[Path], earlier: Schema | None
) -> Schema | None:
    """Return the schema that `init`'s arguments name. `earlier` is the starting model's."""
    table, file = arguments["table"], arguments["schema"]
    smallest = arguments["smallest_cell"] or SMALLEST_CELL
    if table and arguments["start_from"]:
        raise InputError("--start-from takes a changed schema from .columns files or from --schema")
    if descriptions and (table or file):
        raise InputError("give either the sites' .columns files, or --table, or --schema")
    if (arguments["person"] or arguments["read"]) and not table:
        raise InputError("--person and --read go with --table")
    if arguments["accept"] and not descriptions:
        raise InputError("--accept goes with the sites' .columns files")
    if arguments["ignore"] and not (table or descriptions):
        raise InputError("--ignore goes with --table, or with the sites' .columns files")
    if table:
        return _with_given_bounds(_drafted(table, arguments, smallest), arguments["bounds"])
    schema = read_schema(file) if file else earlier
    if descriptions:
        schema = _merged(descriptions, smallest, earlier, arguments["accept"], arguments["ignore"])
    if schema:
        schema = _with_label(schema, arguments["label"], arguments["positive"])
        return _with_given_bounds(schema, arguments["bounds"])
    if arguments["label"] or arguments["positive"] or arguments["bounds"]:
        raise InputError(
            "--label and --bounds need a schema: give .columns files, --table or --schema"
        )
    return None


def smallest_cell_of(model: Path | None) -> int | None:
    """Return the smallest cell in the folder that holds a model, so that a new run keeps it."""
    site = model and o.site_of_model(model)
    if site and (site / FEDERATION_FILE).exists():
        return read_agreement(site / FEDERATION_FILE).smallest_cell
    return None


def _drafted(path: Path, arguments: Mapping[str, Any], smallest_cell: int) -> Schema:
    source = replace(o.source_from(path, dict(arguments)), smallest_cell=smallest_cell)
    table, schema = source.read()
    encode(table, schema)  # which finds faulty cells before the schema is handed out
    _show(advice_for_drafter(table))
    return schema if source.schema else with_levels(table, schema)


def _merged(
    paths: Sequence[Path], smallest_cell: int, earlier: Schema | None, accept: str, ignore: str
) -> Schema:
    descriptions = [SiteColumns.read(path, smallest_cell) for path in paths]
    draft = merge_descriptions(
        descriptions, earlier=earlier, accept=o.listed(accept), ignore=o.listed(ignore)
    )
    _show(draft.notes)
    return draft.schema


def _with_label(schema: Schema, label: str | None, positive: str | None) -> Schema:
    return schema.for_job(label, positive) if label or positive else schema


def _with_given_bounds(schema: Schema, texts: Sequence[str] | None) -> Schema:
    """Return the schema with bounds that were typed as in `age=0:120,pulse=20:250`."""
    if not texts:
        return schema
    number = r"\s*([-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)\s*"
    item = re.compile(rf"([^=]+)={number}:{number}(?:,|$)")
    given: dict[str, tuple[float, float]] = {}
    for text in texts:
        if item.sub("", text):
            raise InputError(f"--bounds takes COL=LOW:HIGH, as in age=0:120.5, and not {text!r}")
        for name, low, high in item.findall(text):
            own = "*" if name_key(name) == "*" else schema.own_name(name)
            if given.setdefault(own, (float(low), float(high))) != (float(low), float(high)):
                raise InputError(f"--bounds gives two ranges for {own}")
    rest = dict.fromkeys(schema.bounded_names, given.pop("*")) if "*" in given else {}
    bounds = rest | schema.bounds | given
    return validate(Schema, schema.model_dump() | {"bounds": bounds}, "--bounds")


def _show(notes: Sequence[str]) -> None:
    for note in notes:
        log.info("%s", note)
