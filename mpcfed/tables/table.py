"""A file's columns, with the row numbers that its owner sees."""

import copy
import difflib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

import numpy as np
import polars as pl

from mpcfed.errors import InputError
from mpcfed.tables import spellings
from mpcfed.tables.column import DOUBTS, Column, Doubt
from mpcfed.tables.limits import check_shape, file_error
from mpcfed.tables.names import MISSING_QUANTITY, listed, name_key, printable, quoted, tidy_name
from mpcfed.tables.options import ReadOptions

_Array = TypeVar("_Array", np.ndarray, pl.Series)
POLARS_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
MOST_PROBLEMS = 12
_TOTALS = r"(?i)^\s*((grand |sub)?totals?|totalt|sum|i alt|summe|gesamt):?\s*$"


@dataclass(frozen=True, repr=False)
class Grid:
    """What the reader of one format found below the header."""

    names: list[str]
    cells: pl.DataFrame
    """A column for each name: text, Int64 or Float64."""
    first_row: int
    text: pl.LazyFrame | None = None
    """The same cells unparsed, where the numbers in `cells` were text in the file."""
    decimal: str | None = None
    """The decimal mark, where the format implies one."""
    settled: Mapping[str, ReadOptions] = field(default_factory=dict)
    """By column, the conventions of the table that these rows were taken from."""


class Table:
    """Some or all rows of a file. Doubts are settled on the whole file, so a part reads alike."""

    def __init__(self, path: Path, grid: Grid, options: ReadOptions) -> None:
        check_shape(path, *grid.cells.shape)
        self.path = path
        self.unnamed_columns = 0
        self._grid = grid
        self._columns: dict[str, Column] = {}
        columns = self._columns
        # Weak, or the columns would keep one another in memory until a full collection.
        peers: WeakSet[Column] = WeakSet()

        @cache
        def convention(doubt: Doubt) -> str | None:
            return getattr(options, doubt) or _shown_by(peers, grid, doubt)

        renamed = {name_key(own): tidy_name(name) for name, own in options.columns.items()}
        for own, cells in zip(map(tidy_name, grid.names), grid.cells, strict=True):
            name = renamed.get(name_key(own), own)
            if not name_key(name):
                self.unnamed_columns += cells.null_count() < len(cells)
            elif name_key(name) in columns:
                raise file_error(path, f"two columns are named {quoted(name)}; rename one")
            else:
                columns[name_key(name)] = column = Column(name, cells, convention)
                peers.add(column)
                if own in grid.settled:
                    column.settled = {doubt: getattr(grid.settled[own], doubt) for doubt in DOUBTS}
        if not columns:
            raise file_error(path, "no column has a name")
        self._rows = _filled_rows(grid.cells) if grid.cells.height else None
        if not len(self):
            raise file_error(path, "it has no rows below the header")
        if grid.first_row > 1:  # a format with a header row, which people edit
            self._refuse_totals()

    def __len__(self) -> int:
        return self._grid.cells.height if self._rows is None else len(self._rows)

    def __repr__(self) -> str:
        return f"<Table {printable(str(self.path))}: {len(self)} rows>"

    @property
    def names(self) -> list[str]:
        """The column names, sorted, so that their order in the file has no effect."""
        return [self._columns[key].name for key in sorted(self._columns)]

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's number as a spreadsheet shows it."""
        return np.asarray(self._positions + self._grid.first_row)

    @property
    def _positions(self) -> np.ndarray:
        return self.own(np.arange(self._grid.cells.height))

    def own(self, whole: _Array) -> _Array:
        """This table's part of an array that has an entry for each row of the file."""
        return whole if self._rows is None else whole[self._rows]

    def take(self, indices: np.ndarray) -> "Table":
        part = copy.copy(self)
        part._rows = self._positions[indices]
        return part

    def column(self, name: str) -> Column:
        if name_key(name) in self._columns:
            return self._columns[name_key(name)]
        near = difflib.get_close_matches(name_key(name), self._columns)
        if near:
            hint = f"did you mean {listed(self._columns[key].name for key in near)}?"
        else:
            hint = f"its header has {listed(column.name for column in self._columns.values())}"
        raise file_error(self.path, f"no column is named {quoted(name)}; {hint}")

    def text(self, column_name: str) -> list[str | None]:
        """The cells as written, without padding; None where the value is missing."""
        cells = self.column(column_name).cells
        if cells.dtype.is_numeric() and self._grid.text is not None:
            cells = self._as_written(cells, self._grid.text)
        elif cells.dtype.is_numeric():
            cells = spellings.number_text(cells)
        text = spellings.tidy(self.own(cells))
        text = text.set(spellings.is_missing(text), None)
        return text.str.strip_suffix(spellings.STORED_NUMBER).to_list()

    def error(self, name: str, bad: np.ndarray, cause: str) -> InputError:
        """Names the first of the rows marked `bad`. The cell's text is for this site alone."""
        first, others = int(bad.argmax()), int(bad.sum()) - 1
        column = self.column(name)
        cell = column.values[int(self.own(column.codes)[first])]
        shown = quoted(cell.removesuffix(spellings.STORED_NUMBER)) if cell else "the empty cell"
        place = f"row {self.row_numbers[first]}, column {quoted(column.name)}"
        more = f" (and {others:,} more in this column)" if others else ""
        return file_error(self.path, f"{place}: {shown} {cause}{more}")

    def _as_written(self, numbers: pl.Series, text: pl.LazyFrame) -> pl.Series:
        """Reads a column again, since as numbers it has lost the zeros of `007`."""
        with suppress(*POLARS_FAILURES, OSError):
            cells = text.select(numbers.name).collect().to_series()
            again = cells.str.strip_chars().cast(numbers.dtype, strict=False)
            if again.fill_nan(None).equals(numbers.fill_nan(None)):
                return cells
        raise file_error(self.path, "it was changed while it was being read")

    def _refuse_totals(self) -> None:
        last = int(self._positions[-1])
        first_cell = next(cell for cell in self._grid.cells.row(last) if cell not in (None, ""))
        if not pl.Series([str(first_cell)]).str.contains(_TOTALS).item():
            return
        repeats = self._grid.cells.select(pl.col(pl.String).eq(first_cell).sum())
        if sum(repeats.row(0)) == 1:
            row = last + self._grid.first_row
            raise file_error(self.path, f"row {row} looks like a row of totals; remove it")


def raise_problems(problems: list[InputError]) -> None:
    if problems:
        lines = [str(problem) for problem in problems[:MOST_PROBLEMS]]
        raise InputError("\n".join(lines + ["and more"] * (len(problems) > MOST_PROBLEMS)))


def _filled_rows(cells: pl.DataFrame) -> np.ndarray | None:
    """The positions of the rows that hold anything, or None if all do."""
    if any(column.dtype.is_numeric() and not column.has_nulls() for column in cells):
        return None
    empty = pl.int_range(cells.height, eager=True)
    for column in sorted(cells, key=lambda column: not column.dtype.is_numeric()):
        left = column.gather(empty)
        numeric = left.dtype.is_numeric()
        empty = empty.filter(
            left.is_null() if numeric else spellings.is_missing(spellings.tidy(left))
        )
        if empty.is_empty():
            return None
    return np.delete(np.arange(cells.height), empty.to_numpy())


def _shown_by(columns: Iterable[Column], grid: Grid, doubt: Doubt) -> str | None:
    """The convention that the file's columns of numbers, or of dates, agree on."""
    if doubt == "decimal" and grid.decimal:
        return grid.decimal
    shown: set[str] = set()
    for column in columns:
        if column.holds_numbers:
            if doubt == "decimal" and grid.text is not None and (column.cells % 1 > 0).any():
                shown.add(".")
        elif (column.readable(doubt) | spellings.is_missing(column.values, MISSING_QUANTITY)).all():
            shown |= column.evidence(doubt)
    return shown.pop() if len(shown) == 1 else None
