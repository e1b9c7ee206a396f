"""Seeded splits: held-out rows at a site, and one table among simulated sites."""

import numpy as np

from mpcfed.errors import InputError
from mpcfed.tables.encoding import group_codes
from mpcfed.tables.names import quoted, value_key
from mpcfed.tables.rows import Rows
from mpcfed.tables.spellings import is_missing
from mpcfed.tables.table import Table

PARTITIONS = ("balanced", "unbalanced", "skewed", "unbalanced-skewed")
DIRICHLET_ALPHA = 0.5
MAX_SKEW_VALUES = 10_000
_REGRESSION_STRATA = 10
_MOST_CODES = 30  # a column of numbers with more values than this is a quantity


def hold_out(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows]:
    """Training rows and held-out rows. With a person column, the fraction is of persons."""
    if not 0 <= fraction < 1:
        raise InputError(f"the held-out fraction must be at least 0 and below 1, not {fraction}")
    persons = np.arange(len(rows)) if rows.persons is None else rows.persons
    _, first_rows, person_of_row = np.unique(persons, return_index=True, return_inverse=True)
    count = len(first_rows)
    strata = np.zeros(count) if rows.labels is None else _strata(rows.labels)[first_rows]
    # Shuffled in the order of the file, so that how persons are coded has no effect.
    shuffled = np.random.default_rng(seed).permutation(np.argsort(first_rows))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    # Evenly spaced along the classes, which gives each its share to within one person.
    wanted = max(0, min(round(fraction * count), count - 1))
    held = np.zeros(count, bool)
    held[order[(2 * np.arange(wanted) + 1) * count // (2 * max(wanted, 1))]] = True
    held = held[person_of_row]
    return rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held))


def partition(
    labels: np.ndarray, sites: int, name: str = "balanced", seed: int = 0
) -> list[np.ndarray]:
    """The sorted row indices of each site. Every row is at one site, and no site is empty."""
    if name not in PARTITIONS:
        raise InputError(f"no partition is named {quoted(name)}; use {', '.join(PARTITIONS)}")
    if not 1 <= sites <= len(labels):
        raise InputError(f"{len(labels):,} rows cannot be divided among {sites:,} sites")
    random = np.random.default_rng(seed)
    shares = random.lognormal(size=sites) if "unbalanced" in name else np.ones(sites)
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


def column_strata(table: Table, name: str) -> np.ndarray:
    """A code for each row to skew by: its value, or a quantity's decile. Missing is one more."""
    column = table.column(name)
    codes, missing = table.own(column.codes), is_missing(column.values).to_numpy()
    numbers = column.numbers.to_numpy()
    if (~missing).sum() > _MOST_CODES and np.isfinite(numbers[~missing]).all():
        strata, known = np.zeros(len(codes), np.int64), ~missing[codes]
        strata[known] = 1 + _strata(numbers[codes[known]])
        return strata
    ranks = column.canonical.str.to_lowercase().rank("dense").fill_null(0).to_numpy()
    if ranks.max() > MAX_SKEW_VALUES:
        raise InputError(f"{quoted(name)} has over {MAX_SKEW_VALUES:,} values: too many to skew by")
    return np.asarray(np.where(missing, 0, ranks)[codes], np.int64)


def by_column(table: Table, column: str) -> dict[str, np.ndarray]:
    """The row indices for each value of a column, by its name in sorted order."""
    cells = table.column(column)
    codes = table.own(cells.codes)
    groups = _groups(group_codes(table, column))
    sites = {min(cells.canonical.gather(np.unique(codes[rows]))): rows for rows in groups}
    return {name: sites[name] for name in sorted(sites, key=value_key)}


def _groups(codes: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _strata(labels: np.ndarray) -> np.ndarray:
    """Classes from 0; for a regression label, its deciles."""
    if labels.dtype.kind == "f" and len(labels):
        labels = np.digitize(
            labels, np.quantile(labels, np.linspace(0, 1, _REGRESSION_STRATA + 1))[1:-1]
        )
    return np.unique(labels, return_inverse=True)[1]


def _apportion(total: int, shares: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to the shares, which add up to the total."""
    running = np.cumsum(shares)
    ends: np.ndarray = np.rint(running / running[-1] * total).astype(np.int64)
    return np.diff(ends, prepend=0)
