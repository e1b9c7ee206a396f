"""Makes the folders of a federation on this machine out of one table."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.files import read_toml, validate
from mpcfed.learning.plans.model_size import require_memory
from mpcfed.learning.plans.new_plan import COMMENTS, plan_settings, with_bounds
from mpcfed.learning.plans.plan import CUSTOM, Plan
from mpcfed.protocol.parameters import MAX_SITES, Parameters
from mpcfed.simulation.loopback import PLAIN, numbered_names, write_folders
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.identity import draw_lots, identities
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.partitions import (
    by_column,
    column_strata,
    partition,
    partition_by_lot,
    public_strata,
)
from mpcfed.tables.reading import read_table
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema
from mpcfed.tables.statistics import OTHER_COLUMNS
from mpcfed.tables.table import Table
from mpcfed.tables.writing import as_parquet

log = logging.getLogger("mpcfed")

DATA_FILE = "rows.parquet"


def read_schema(path: Path) -> Schema:
    if not (schema := read_toml(path).get("schema")):
        raise InputError(f"{path} has no [schema]")
    return validate(Schema, schema, f"{path}: schema")


@dataclass(frozen=True)
class Source:
    """A table, and what to make of its columns."""

    path: Path
    label: str | None = None
    positive: str | None = None
    ignore: Sequence[str] = ()
    person: str | None = None
    schema: Path | None = None  # a TOML file with a [schema], in place of a draft
    options: Mapping[str, Any] = field(default_factory=dict)

    def read(self, also_ignore: Sequence[str] = ()) -> tuple[Table, Schema]:
        """The rows that can be trained on, which are those with a label, and the schema."""
        table, schema = self.read_all(also_ignore)
        return labelled_rows(table, schema), schema

    def read_all(self, also_ignore: Sequence[str] = ()) -> tuple[Table, Schema]:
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


@dataclass(frozen=True)
class Division:
    sites: int | None = None
    partition: str | None = None  # a skewed one may name a column, as in skewed:diagnosis
    column: str | None = None

    def __post_init__(self) -> None:
        if (self.sites is None) == (self.column is None) or (self.column and self.partition):
            raise InputError("give either --sites, perhaps with --partition, or --site-column")
        if self.sites is not None and not 0 <= self.sites <= MAX_SITES:
            raise InputError(f"a federation has 3 to {MAX_SITES} sites, not {self.sites}")

    def divide(
        self, table: Table, rows: Rows, seed: int, private: Schema | None = None
    ) -> dict[str, np.ndarray]:
        """Returns each site's row indices, by the site's name.

        For a private plan, `private` is its schema, and no row then bears on another's site.
        """
        if self.column:
            groups = by_column(table, self.column)
            Parameters.choose(list(groups))
            _require_other_people(rows, list(groups.values()))
            return dict(zip(_site_names(list(groups)), groups.values(), strict=True))
        names = Parameters.choose(numbered_names(self.sites or 0)).names
        labels = np.zeros(len(rows), np.int64) if rows.labels is None else rows.labels
        kind, colon, column = (self.partition or "balanced").partition(":")
        if colon and "skewed" not in kind:
            raise InputError("only a skewed partition names a column, as in skewed:diagnosis")
        if private:
            lots = draw_lots(identities(rows, private), "site", seed)
            strata = public_strata(table, private, rows, column)
            parts = partition_by_lot(lots, strata, len(names), kind, seed)
            return dict(zip(names, parts, strict=True))
        if colon:
            labels = column_strata(table, column)
        # One person's rows go to one site.
        persons = np.arange(len(rows)) if rows.persons is None else rows.persons
        _, first_rows, person_of_row = np.unique(persons, return_index=True, return_inverse=True)
        site_of_person = np.empty(len(first_rows), np.int64)
        for site, part in enumerate(partition(labels[first_rows], len(names), kind, seed)):
            site_of_person[part] = site
        site_of_row = site_of_person[person_of_row]
        return {name: np.flatnonzero(site_of_row == site) for site, name in enumerate(names)}


def prepare(
    root: Path,
    source: Source | None,
    division: Division,
    protocol: str,
    plan: Mapping[str, Any],
    factory: str | None = None,
    device: str = "cpu",
    declared_rows: int | None = None,
    *,
    simulated: bool = True,
) -> dict[str, Path]:
    """Write the folders. Everything is checked first, so that a mistake leaves nothing behind."""
    basics = validate(Plan, {**plan, "privacy": None}, "")
    if protocol != PLAIN:
        Parameters.choose(numbered_names(3), protocol)
    tables: dict[str, Table] = {}
    if factory:
        if division.sites is None or division.partition:
            raise InputError("--factory goes with --sites alone: the factory divides the data")
        counts = dict.fromkeys(
            Parameters.choose(numbered_names(division.sites)).names, declared_rows
        )
        own = {"factory": _locate(factory), "data": source and str(source.path.absolute())}
        settings = plan_settings({**plan, "model": CUSTOM}, None, None, counts)
    elif source and (source.label or source.schema):
        table, schema = source.read([division.column] if division.column else [])
        rows = encode(table, schema)
        private = with_bounds(schema, rows) if plan.get("privacy") else None
        parts = division.divide(table, rows, basics.seed, private)
        tables = {name: table.take(indices) for name, indices in parts.items()}
        trained = 1 - basics.held_out * simulated
        counts = {name: declared_rows or math.ceil(len(t) * trained) for name, t in tables.items()}
        own = {"data": DATA_FILE}
        settings = plan_settings(plan, private or schema, None, counts)
        if simulated:
            require_memory(basics, schema, len(tables))
    else:
        raise InputError("give a table, and name the column to predict with --label")
    sites = {name: own | {"device": device} for name in counts}
    # A simulation notices a dead process at once, so a silent one is only waiting for a core.
    common = {"protocol": protocol} | ({"deadlines": {"silence": 600}} if simulated else {})
    files = {name: {DATA_FILE: as_parquet(part)} for name, part in tables.items()}
    return write_folders(
        root, sites, settings | common, COMMENTS, site_files=files, durable=not simulated
    )


def _require_other_people(rows: Rows, parts: Sequence[np.ndarray]) -> None:
    """Refuses sites that hold different columns of mostly the same people."""
    if rows.persons is None:
        return
    people = np.concatenate([np.unique(rows.persons[part]) for part in parts])
    is_shared = np.unique(people, return_counts=True)[1] > 1
    present = np.column_stack([~np.isnan(rows.numbers), rows.categories >= 0])
    held = np.array([present[part].any(axis=0) for part in parts])
    # It is usual that some sites lack a few columns, but not that no site has them all.
    if is_shared.mean() > 0.5 and held.sum(axis=1).max() < held.any(axis=0).sum():
        raise InputError(OTHER_COLUMNS)


def _locate(factory: str) -> str:
    """A module in the current folder is named by its path, since the sites run elsewhere."""
    module, _, function = factory.rpartition(":")
    file = Path(module if module.endswith(".py") else f"{module}.py")
    return f"{file.absolute()}:{function}" if file.is_file() else factory


def _site_names(values: list[str]) -> list[str]:
    """A column's values as names that are safe for folders. Letter case does not order them."""
    names: dict[str, None] = {COORDINATOR: None}
    for value in values:
        name = base = "-".join(re.findall(r"\w+", value.lower()))[:56].rstrip("-") or "site"
        while name in names:
            name = f"{base}-{len(names)}" if name == base else f"{name}_"
        names[name] = None
    return list(names)[1:]
