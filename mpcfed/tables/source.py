"""Where rows come from: the table that a command is given, or the one that site.toml names."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.federation.configuration import SMALLEST_CELL, SiteSettings
from mpcfed.federation.files import read_toml, validate
from mpcfed.federation.folder import (
    FEDERATION_FILE,
    SITE_FILE,
    Folder,
    read_agreement,
    read_settings,
)
from mpcfed.tables.changes import TableChanges
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.options import InheritedOptions, ReadOptions
from mpcfed.tables.publishing import publishable
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Rows, Schema, agreed_schema
from mpcfed.tables.statistics import require_summable
from mpcfed.tables.table import Table

log = logging.getLogger("mpcfed")


def read_schema(path: Path) -> Schema:
    if not (schema := read_toml(path).get("schema")):
        raise InputError(f"{path} has no [schema]")
    return validate(Schema, schema, f"{path}: schema")


@dataclass(frozen=True)
class Source:
    """A table that a command is given, and what the command is to make of its columns."""

    path: Path
    label: str | None = None
    positive: str | None = None
    ignore: Sequence[str] = ()
    person: str | None = None
    schema: Path | None = None  # a TOML file with a [schema], in place of a draft
    options: Mapping[str, Any] = field(default_factory=dict)
    smallest_cell: int = SMALLEST_CELL

    def read(self, also_ignore: Sequence[str] = ()) -> tuple[Table, Schema]:
        """Return the rows that have a label, and so can be trained on, and the schema.

        A drafted schema lists no rare value, so it can go into a federation's file or a model's.
        """
        table, schema = self.read_all(also_ignore)
        if not self.schema:
            table, (schema, notes) = publishable(table, schema, self.positive)
            for note in notes:
                log.info("%s", note)
        return labelled_rows(table, schema), schema

    def read_all(self, also_ignore: Sequence[str] = ()) -> tuple[Table, Schema]:
        """Return all the table's rows, and the schema that is named or drafted for it.

        A drafted schema lists every value, so it must stay in this process.
        """
        table = read_table(self.path, validate(ReadOptions, self.options, "--read"))
        table = table.with_smallest_cell(self.smallest_cell)
        if self.schema:
            if self.label or self.positive or self.ignore or self.person:
                raise InputError(
                    "--schema takes the place of --label, --positive, --ignore, --person"
                )
            return table, read_schema(self.schema)
        ignore = [*self.ignore, *also_ignore]
        draft = draft_schema(
            table, self.label, positive=self.positive, ignore=ignore, person=self.person
        )
        for note in draft.notes:
            log.info("%s", note)
        return table, draft.schema


def read_site_table(folder: Path, settings: SiteSettings) -> Table:
    """Read the table that a site's site.toml names, with the site's own names and spellings."""
    if not (path := settings.data_path(folder)):
        raise InputError(
            f"{folder / SITE_FILE} names no table: add a line such as data = 'rows.csv'"
        )
    return read_table(path, _site_options(folder, settings)).with_smallest_cell(_smallest(folder))


def read_as_site(path: Path, folder: Path, given: ReadOptions) -> Table:
    """Read another of a site's files, such as rows to score, with its own names and spellings."""
    options = InheritedOptions.of(_site_options(folder, read_settings(folder)), given)
    return read_table(path, options).with_smallest_cell(_smallest(folder))


def _site_options(folder: Path, settings: SiteSettings) -> ReadOptions:
    return validate(ReadOptions, settings.table, f"{folder / SITE_FILE}: table")


def _smallest(folder: Path) -> int:
    """Return the federation's smallest cell, or the default at a site that has not joined one."""
    path = folder / FEDERATION_FILE
    return read_agreement(path).smallest_cell if path.exists() else SMALLEST_CELL


def read_site_rows(folder: Path, settings: SiteSettings, schema: Schema) -> Rows:
    """Read and encode the labelled rows of the table that a site's site.toml names."""
    return _site_rows(read_site_table(folder, settings), schema)


def read_changes(folder: Folder) -> tuple[Table, TableChanges]:
    """Read a site's table, and compare it with those behind the site's earlier exact answers."""
    table = read_site_table(folder.path, folder.settings)
    whole = agreed_schema(folder.agreement).with_columns()
    return table, TableChanges(folder, encode(table, whole), whole)


def read_rows_to_answer(folder: Folder, schema: Schema) -> tuple[Rows, TableChanges]:
    """Return the rows for an exact job. Its `RunSetup.before_exact` must be `before_answer`."""
    table, changes = read_changes(folder)
    if count := changes.left_out:
        log.info("Leaving out %d people, as `mpcfed changes --leave-out` has drawn them.", count)
        table = table.take(np.flatnonzero(changes.used))
    return _site_rows(table, schema), changes


def _site_rows(table: Table, schema: Schema) -> Rows:
    rows = encode(labelled_rows(table, schema), schema)
    require_summable(rows, schema)
    return rows
