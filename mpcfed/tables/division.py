"""Divides one table among the sites of a federation on this machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.protocol.parameters import MAX_SITES, Parameters
from mpcfed.tables.encoding import group_codes
from mpcfed.tables.identity import draw_lots, identities, text_codes
from mpcfed.tables.names import name_key, numbered_names, quoted, value_key
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.spellings import is_missing
from mpcfed.tables.statistics import OTHER_COLUMNS
from mpcfed.tables.table import Table

PARTITIONS = ("balanced", "unbalanced", "skewed", "unbalanced-skewed")
DIRICHLET_ALPHA = 0.5
MAX_SKEW_VALUES = 10_000
_REGRESSION_STRATA = 10
_LEAST_MIX = 0.05  # added to each site's part of a class, so that lots seldom leave a site empty
_MOST_CODES = 30  # a column of numbers with more values than this is a quantity


@dataclass(frozen=True)
class Division:
    """How a table is divided: among a number of sites, or by the values of a column."""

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
        """Return each site's row indices, by the site's name.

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
    """Refuse sites that hold different columns of mostly the same people."""
    if rows.persons is None:
        return
    people = np.concatenate([np.unique(rows.persons[part]) for part in parts])
    is_shared = np.unique(people, return_counts=True)[1] > 1
    present = np.column_stack([~np.isnan(rows.numbers), rows.categories >= 0])
    held = np.array([present[part].any(axis=0) for part in parts])
    # It is usual that some sites lack a few columns, but not that no site has them all.
    none_has_all = held.sum(axis=1).max() < held.any(axis=0).sum()
    if is_shared.mean() > 0.5 and none_has_all and _labels_agree(rows, parts):
        raise InputError(OTHER_COLUMNS)


def _labels_agree(rows: Rows, parts: Sequence[np.ndarray]) -> bool:
    """Return whether a person has the same label at each site far more often than by chance.

    If not, the sites have only given the same numbers to different people.
    """
    if rows.labels is None or rows.persons is None:
        return True
    firsts = [part[np.unique(rows.persons[part], return_index=True)[1]] for part in parts]
    order = np.concatenate(firsts)
    order = order[np.argsort(rows.persons[order])]
    persons, labels = rows.persons[order], rows.labels[order]
    differ = (labels[1:] != labels[:-1])[persons[1:] == persons[:-1]]
    by_chance = 1 - np.sum((np.unique(labels, return_counts=True)[1] / len(labels)) ** 2)
    return bool(differ.mean() <= by_chance / 4)


def _site_names(values: list[str]) -> list[str]:
    """Turn a column's values into distinct names, in lower case, that are safe for folders."""
    names: dict[str, None] = {COORDINATOR: None}
    for value in values:
        name = base = "-".join(re.findall(r"\w+", value.lower()))[:56].rstrip("-") or "site"
        while name in names:
            name = f"{base}-{len(names)}" if name == base else f"{name}_"
        names[name] = None
    return list(names)[1:]


def partition(
    labels: np.ndarray, sites: int, name: str = "balanced", seed: int = 0
) -> list[np.ndarray]:
    """Return the sorted row indices of each site. Every row is at one site, and none is empty."""
    random = np.random.default_rng(seed)
    shares = _shares(len(labels), sites, name, random)
    sizes = 1 + _apportion(len(labels) - sites, shares)
    order = random.permutation(len(labels))
    if "skewed" not in name:
        return [np.sort(part) for part in np.split(order, np.cumsum(sizes)[:-1])]

    strata = _strata(labels)
    left = np.bincount(strata)
    quotas = np.zeros((sites, len(left)), np.int64)
    for quota, size in zip(quotas, sizes, strict=True):
        mix = random.dirichlet(np.full(len(left), DIRICHLET_ALPHA)) + 1e-9
        while short := size - quota.sum():  # a class that has run out leaves its part to the rest
            taken = np.minimum(_apportion(short, mix * (left > 0)), left)
            quota += taken
            left -= taken
    site_of_row = np.empty(len(labels), np.int64)
    by_class = order[np.argsort(strata[order], kind="stable")]
    site_of_row[by_class] = np.repeat(np.tile(np.arange(sites), len(left)), quotas.T.ravel())
    return _groups(site_of_row)


def partition_by_lot(
    lots: np.ndarray, strata: np.ndarray, sites: int, name: str, seed: int
) -> list[np.ndarray]:
    """Divide the rows as `partition` does, but by each row's own lot and stratum alone.

    Differential privacy needs that: if one row's absence moved others, epsilon would not cover it.
    """
    shares = _shares(len(lots), sites, name, np.random.default_rng(seed))
    codes, places = np.unique(strata * ("skewed" in name), return_inverse=True)
    site_of_row = np.empty(len(lots), np.int64)
    for code, rows in zip(codes.tolist(), _groups(places), strict=True):
        chances = shares
        if "skewed" in name:
            mix = np.random.default_rng([seed, code % 2**64]).gamma(DIRICHLET_ALPHA, size=sites)
            chances = shares * (mix + _LEAST_MIX)
        site_of_row[rows] = np.searchsorted(np.cumsum(chances)[:-1] / chances.sum(), lots[rows])
    if not np.bincount(site_of_row, minlength=sites).all():
        raise InputError(
            f"a private plan draws each row's site by lot, and one of the {sites:,} sites drew none"
            f" of the {len(lots):,} rows. Ask for fewer sites, or another seed"
        )
    return _groups(site_of_row)


def public_strata(table: Table, schema: Schema, rows: Rows, name: str | None) -> np.ndarray:
    """Return a code for each row to skew by, which no other row bears on.

    That is the value of the named column or of the label, or else its tenth of the public bounds.
    """
    name = name or (schema.label.name if schema.label else "")
    if schema.label and name == schema.label.name and schema.classes and rows.labels is not None:
        return np.asarray(text_codes(schema.classes)[rows.labels])
    column = table.column(name)
    bounds = {name_key(each): pair for each, pair in schema.bounds.items()}.get(name_key(name))
    if bounds:
        edges = np.linspace(*bounds, _REGRESSION_STRATA + 1)[1:-1]
        numbers = column.numbers.to_numpy()
        strata = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges))
    else:
        strata = text_codes(column.canonical.set(is_missing(column.values), None).fill_null(""))
    _require_few_values(name, len(np.unique(strata)))
    return np.asarray(strata[table.own(column.codes)])


def column_strata(table: Table, name: str) -> np.ndarray:
    """Return a code for each row to skew by: its value, or its decile if it is a quantity.

    Missing values have a code of their own.
    """
    column = table.column(name)
    codes, missing = table.own(column.codes), column.missing
    numbers = column.numbers.to_numpy()
    if (~missing).sum() > _MOST_CODES and np.isfinite(numbers[~missing]).all():
        strata, known = np.zeros(len(codes), np.int64), ~missing[codes]
        strata[known] = 1 + _strata(numbers[codes[known]])
        return strata
    _require_few_values(name, column.ranks.max())
    return np.asarray(np.where(missing, 0, column.ranks)[codes], np.int64)


def by_column(table: Table, column: str) -> dict[str, np.ndarray]:
    """Return the row indices for each value of a column, with the values in sorted order."""
    cells = table.column(column)
    codes = table.own(cells.codes)
    groups = _groups(group_codes(table, column))
    sites = {min(cells.canonical.gather(np.unique(codes[rows]))): rows for rows in groups}
    return {name: sites[name] for name in sorted(sites, key=value_key)}


def _shares(rows: int, sites: int, name: str, random: np.random.Generator) -> np.ndarray:
    """Return the sites' sizes in proportion to one another."""
    if name not in PARTITIONS:
        raise InputError(f"no partition is named {quoted(name)}; use {', '.join(PARTITIONS)}")
    if not 1 <= sites <= rows:
        raise InputError(f"{rows:,} rows cannot be divided among {sites:,} sites")
    return random.lognormal(size=sites) if "unbalanced" in name else np.ones(sites)


def _require_few_values(name: str, count: int) -> None:
    if count > MAX_SKEW_VALUES:
        raise InputError(f"{quoted(name)} has over {MAX_SKEW_VALUES:,} values: too many to skew by")


def _groups(codes: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the rows that have each code, from code 0 on."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _strata(labels: np.ndarray) -> np.ndarray:
    """Number the classes from 0. A regression label is first turned into its deciles."""
    if labels.dtype.kind == "f" and len(labels):
        deciles = np.quantile(labels, np.linspace(0, 1, _REGRESSION_STRATA + 1))[1:-1]
        labels = np.digitize(labels, deciles)
    return np.unique(labels, return_inverse=True)[1]


def _apportion(total: int, shares: np.ndarray) -> np.ndarray:
    """Return whole numbers that are in proportion to the shares and add up to the total."""
    running = np.cumsum(shares)
    ends: np.ndarray = np.rint(running / running[-1] * total).astype(np.int64)
    return np.diff(ends, prepend=0)
