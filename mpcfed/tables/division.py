"""Divides one table among the sites of a federation on this machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.protocol.parameters import MAX_SITES, Parameters
from mpcfed.tables.identity import draw_lots, identities
from mpcfed.tables.names import numbered_names
from mpcfed.tables.partitions import (
    by_column,
    column_strata,
    partition,
    partition_by_lot,
    public_strata,
)
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema
from mpcfed.tables.statistics import OTHER_COLUMNS
from mpcfed.tables.table import Table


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


def _site_names(values: list[str]) -> list[str]:
    """A column's values as names that are safe for folders. Letter case does not order them."""
    names: dict[str, None] = {COORDINATOR: None}
    for value in values:
        name = base = "-".join(re.findall(r"\w+", value.lower()))[:56].rstrip("-") or "site"
        while name in names:
            name = f"{base}-{len(names)}" if name == base else f"{name}_"
        names[name] = None
    return list(names)[1:]
