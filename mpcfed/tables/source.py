"""Where rows come from: the table that a command is given, or the one that site.toml names."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.federation.configuration import SiteSettings
from mpcfed.federation.files import read_toml, validate
from mpcfed.federation.folder import SITE_FILE, Folder
from mpcfed.tables.changes import TableChanges
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.options import ReadOptions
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

    def read(self, also_ignore: Sequence[str] = ()) -> tuple[Table, Schema]:
        """Return the rows that have a label, and so can be trained on, and the schema."""
        table, schema = self.read_all(also_ignore)
        return labelled_rows(table, schema), schema

    def read_all(self, also_ignore: Sequence[str] = ()) -> tuple[Table, Schema]:
        """Return all the table's rows, and the schema that is named or drafted for it."""
        table = read_table(self.path, validate(ReadOptions, self.options, "--read"))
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


def read_site_rows(folder: Path, settings: SiteSettings, schema: Schema) -> Rows:
    """Read and encode the labelled rows of the table that a site's site.toml names."""
    return _site_rows(_site_table(folder, settings), schema)


def read_changes(folder: Folder) -> tuple[Table, TableChanges]:
    """Read a site's table, and compare it with those behind the site's earlier exact answers."""
    table = _site_table(folder.path, folder.settings)
    whole = agreed_schema(folder.agreement).with_columns()
    return table, TableChanges(folder, encode(table, whole), whole)


def read_rows_to_answer(folder: Folder, schema: Schema) -> tuple[Rows, TableChanges]:
    """Return the rows for an exact job. Its `RunSetup.before_exact` must be `before_answer`."""
    table, changes = read_changes(folder)
    if count := changes.left_out:
        log.info("Leaving out %d people, as `mpcfed changes --leave-out` has drawn them.", count)
        table = table.take(np.flatnonzero(changes.used))
    return _site_rows(table, schema), changes


def _site_table(folder: Path, settings: SiteSettings) -> Table:
    where = folder / SITE_FILE
    if not (path := settings.data_path(folder)):
        raise InputError(f"{where} names no table: add a line such as data = 'rows.csv'")
    return read_table(path, validate(ReadOptions, settings.table, f"{where}: table"))


def _site_rows(table: Table, schema: Schema) -> Rows:
    rows = encode(labelled_rows(table, schema), schema)
    require_summable(rows, schema)
    return rows
