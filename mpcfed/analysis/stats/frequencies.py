"""Counts of rows, of values and of categories under the disclosure rule. A hidden one is NaN."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpcfed.analysis.stats.steps import COUNT_BOUNDS, VERDICTS, batches
from mpcfed.analysis.stats.strata import Strata
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.subtraction import Cells
from mpcfed.protocol.state import Arrays

type Codes = Callable[[int], np.ndarray]  # gives a column's cell for each row, or -1 for a gap

_BOUNDS = {"counts": COUNT_BOUNDS}
_GROUP_BOUNDS = _BOUNDS | {"group counts": COUNT_BOUNDS}
_WORK_FOR_A_CELL = 20  # comparisons take as much memory as this many dealt elements


def count_values(strata: Strata, present: Codes, columns: int) -> Script[np.ndarray]:
    """Return each part's number of rows, and then its number of values in each column."""

    def codes(line: int) -> np.ndarray:
        return present(line - 1) - 1 if line else np.zeros(len(strata.group_of_row), int)

    def program(allowed: np.ndarray, sums: Any) -> dict[str, Any]:
        whole = Cells.judge(strata.rule, sums["counts"], sums["tallies"])
        if not strata.groups:
            return _opened(whole.passes, whole.counts)
        cells = Cells.judge(
            strata.group_rule, sums["group counts"][:, 0], sums["group tallies"][:, :, 0]
        )
        partners = cells.partners(1, strata.partners, _is_group(strata))
        shown = np.hstack([whole.passes, ~cells.hidden_in_lines(partners)[:, :-1]])
        return _opened(shown & allowed, np.hstack([whole.counts, cells.counts[:, :-1]]))

    # Most columns have few gaps, so a group whose rows are hidden must show no count of values.
    found: list[np.ndarray] = []
    for lines in [np.zeros(1, int), *batches(np.arange(columns) + 1, _work(strata, 1))]:
        allowed = ~np.isnan(found[0]) if found else np.ones(strata.parts, bool)
        own = _count(strata, codes, lines, 1)
        bounds = _GROUP_BOUNDS if strata.groups else _BOUNDS
        found.append(_read((yield Ask("counts", partial(program, allowed), own, bounds))))
    return np.concatenate(found).T


def count_cells(
    strata: Strata,
    codes: Codes,
    sizes: Sequence[int],
    allowed: np.ndarray,
    mixed: np.ndarray | None = None,
) -> Script[list[np.ndarray]]:
    """Return a table for each column, with a line for each part and a count for each cell.

    `allowed` says which parts of each column may be shown at all. If the cells are bins, `mixed`
    tallies for each column the people whose bin holds other values too. Unless they are enough, a
    mean would tell a small bin from its partner, so no bin is shown if one is small.
    """
    tables = [np.full((strata.parts, size), np.nan) for size in sizes]

    def program(columns: np.ndarray, sums: Any) -> dict[str, Any]:
        whole = Cells.judge(strata.rule, sums["counts"], sums["tallies"])
        has_partners = True if mixed is None else strata.rule.enough(sums["mixed"])[:, None]
        partners = whole.partners(1, eligible=has_partners)
        shown, counts = ~whole.hidden_in_lines(partners)[..., None], whole.counts[..., None]
        if strata.groups:
            cells = Cells.judge(strata.group_rule, sums["group counts"], sums["group tallies"])
            in_rows = cells.partners(2, strata.partners, _is_group(strata))
            hidden = cells.hidden_in_tables(in_rows, cells.partners(1))
            # Where a total is hidden, its groups would add up to it.
            shown = np.concatenate([shown, shown & ~hidden[..., :-1]], axis=2)
            counts = np.concatenate([counts, cells.counts[..., :-1]], axis=2)
        return _opened(shown & allowed.T[columns, None], counts)

    # Columns with about as many cells share a program, in which they are filled up with empty ones.
    lengths = np.array([size.bit_length() for size in sizes], int)
    for length in np.unique(lengths[allowed[0]]):
        alike = np.flatnonzero((lengths == length) & allowed[0])
        size = int(np.take(sizes, alike).max())
        for columns in batches(alike, _work(strata, size)):
            own = dict(_count(strata, codes, columns, size))
            if mixed is not None:
                own["mixed"] = mixed[columns]
            bounds = _GROUP_BOUNDS if strata.groups else _BOUNDS
            opened = yield Ask("counts", partial(program, columns), own, bounds)
            for column, table in zip(columns, _read(opened), strict=True):
                tables[column] = table[: sizes[column]].T
    return tables


def has_small_cell(strata: Strata, cells: np.ndarray, size: int) -> Script[bool]:
    """Tell only whether any cell, of all rows or of a group, has some people but not enough."""
    counted = _count(strata, lambda _: cells, np.zeros(1, int), size)
    own = {name: each for name, each in counted.items() if "tallies" in name}

    def program(sums: Any) -> dict[str, Any]:
        is_safe = strata.rule.empty_or_enough(sums["tallies"]).all()
        if strata.groups:
            is_safe = is_safe & strata.group_rule.empty_or_enough(sums["group tallies"]).all()
        return {VERDICTS: is_safe}

    return not (yield Ask("rule for counts", program, own))[VERDICTS]


def _count(strata: Strata, codes: Codes, columns: np.ndarray, size: int) -> Arrays:
    """Return a site's counts and tallies: of each cell, and of each cell in each group."""
    rule, persons, sides, width = strata.rule, strata.persons, strata.sides, strata.groups + 1
    own: dict[str, list[Any]] = {}
    for column in columns:
        cells = codes(column).astype(np.int64)
        forms: dict[str, tuple[np.ndarray, tuple[int, ...]]] = {"": (cells, (size,))}
        if strata.groups:
            forms["group "] = cells * width + strata.group_of_row, (size, width)
        for name, (places, shape) in forms.items():
            length = int(np.prod(shape))
            on_sides = [np.where(side & (cells >= 0), places, -1) for side in sides]
            counts = np.bincount(on_sides[0] + 1, minlength=length + 1)[1:]
            tallies = [rule.tally_cells(each, length, persons) for each in on_sides]
            own.setdefault(f"{name}counts", []).append(counts.reshape(shape))
            own.setdefault(f"{name}tallies", []).append(
                np.reshape(tallies, (len(sides), *shape, -1))
            )
    return {name: np.stack(each, axis=int("tallies" in name)) for name, each in own.items()}


def _is_group(strata: Strata) -> np.ndarray:
    """Return which cells can be hidden to protect a small one: those of the groups.

    The cell of the rows without a group cannot, since a plain description shows their number.
    """
    return np.arange(strata.groups + 1) < strata.groups


def _work(strata: Strata, size: int) -> int:
    return size * (strata.parts + 1) * len(strata.sides) * (_WORK_FOR_A_CELL + strata.rule.smallest)


def _opened(shown: Any, counts: Any) -> dict[str, Any]:
    return {VERDICTS: shown, "counts": shown * counts}


def _read(opened: Arrays) -> np.ndarray:
    return np.where(opened[VERDICTS], opened["counts"], np.nan)
