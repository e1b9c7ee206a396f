"""A file's columns, with the row numbers that its owner sees."""

import copy
import difflib
import json
import logging
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from weakref import WeakSet

import numpy as np
import polars as pl

from mpcfed.errors import InputError
from mpcfed.federation.configuration import SMALLEST_CELL
from mpcfed.tables import spellings
from mpcfed.tables.column import DOUBTS, Column, Doubt, meanings_in, with_meanings
from mpcfed.tables.layout import is_row_of_totals, rows_above_notes
from mpcfed.tables.limits import check_shape, file_error
from mpcfed.tables.names import MISSING_QUANTITY, listed, name_key, printable, quoted, tidy_name
from mpcfed.tables.options import ReadOptions

log = logging.getLogger("mpcfed")

POLARS_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
MOST_PROBLEMS = 12
_CHANGED = "it was changed while it was being read"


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
    """Each column's conventions in the table that these rows were taken from."""
    checked: bool = False
    """Whether these rows were taken from a table in which no placeholder was found."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """The reason why a column cannot be used, by the column's place."""
    ragged: tuple[int, str] | None = None
    """The place of the first row with too few or too many cells, and the message for it."""


class Table:
    """Some or all rows of a file. Doubts are settled on the whole file, so a part reads alike."""

    def __init__(self, path: Path, grid: Grid, options: ReadOptions) -> None:
        check_shape(path, *grid.cells.shape)
        self.path = path
        self.unnamed_columns = 0
        self.faults: dict[str, str] = {}
        """Why each faulty column cannot be used. That is an error only if something uses it."""
        self.doubled: set[str] = set()
        self.options = options
        self.smallest_cell = SMALLEST_CELL
        """A value that fewer people have is a rare one."""
        self._grid = grid = _without_notes(path, grid, options)
        self._columns: dict[str, Column] = {}
        # Weak, or the columns would keep one another in memory until a full collection.
        peers: WeakSet[Column] = WeakSet()

        @cache
        def convention(doubt: Doubt) -> str | None:
            return getattr(options, doubt) or _shown_by(peers, grid, doubt)

        self._convention = convention
        renamed = {name_key(own): tidy_name(name) for name, own in options.columns.items()}
        named = zip(map(tidy_name, grid.names), grid.cells, strict=True)
        for place, (own, read) in enumerate(named):
            name = renamed.get(name_key(own), own)
            cells = with_meanings(read, meanings_in(name, options))
            if not name_key(name):
                self.unnamed_columns += cells.null_count() < len(cells)
            elif self.has(name):
                first, cause = (
                    self._columns[name_key(name)],
                    f"two columns are named {quoted(name)}",
                )
                if name_key(name) in map(name_key, options.columns):
                    raise file_error(path, f"{cause}, once the option `columns` is applied")
                if not first.cells.equals(cells):
                    self.doubled.add(first.name)
                    self.faults[first.name] = f"{cause}; rename one"
            else:
                self._columns[name_key(name)] = column = Column(name, cells, convention)
                peers.add(column)
                if place in grid.faults:
                    self.faults[name] = grid.faults[place]
                if own in grid.settled:
                    column.settled = {doubt: getattr(grid.settled[own], doubt) for doubt in DOUBTS}
        if not self._columns:
            raise file_error(path, "no column has a name")
        for name in options.expected_columns():
            self.own_name(name)  # a misspelt name must not pass unseen
        self._respell(options.values)
        self._rows = _filled_rows(grid.cells) if grid.cells.height else None
        if not len(self):
            raise file_error(path, "it has no rows below the header")
        if grid.first_row > 1 and options.footer_rows != 0:
            self._refuse_totals()

    def __len__(self) -> int:
        return self._grid.cells.height if self._rows is None else len(self._rows)

    def __repr__(self) -> str:
        return f"<Table {printable(str(self.path))}: {len(self)} rows>"

    @property
    def names(self) -> list[str]:
        """Return the column names, sorted, so that their order in the file has no effect."""
        return [self._columns[key].name for key in sorted(self._columns)]

    @property
    def row_numbers(self) -> np.ndarray:
        """Return each row's number as a spreadsheet shows it."""
        return np.asarray(self._positions + self._grid.first_row)

    @property
    def _positions(self) -> np.ndarray:
        return self.own(np.arange(self._grid.cells.height))

    def own[Array: (np.ndarray, pl.Series)](self, whole: Array) -> Array:
        """Return this table's part of an array that has an entry for each row of the file."""
        return whole if self._rows is None else whole[self._rows]

    def take(self, indices: np.ndarray) -> Table:
        part = copy.copy(self)
        part._rows = self._positions[indices]
        return part

    def with_smallest_cell(self, people: int) -> Table:
        table = copy.copy(self)
        table.smallest_cell = people
        return table

    def with_rare_choices(self, as_missing: Iterable[str], rare_as: Mapping[str, str]) -> Table:
        """Return the table as if its options also said what these columns' rare values count as."""
        table = copy.copy(self)
        table.options = self.options.with_rare(as_missing, rare_as)
        return table

    def has(self, name: str) -> bool:
        return name_key(name) in self._columns

    def column(self, name: str) -> Column:
        """Return the column with this name, or raise an error if it is absent or unusable."""
        if fault := self.faults.get(self.own_name(name)):
            raise file_error(self.path, fault)
        return self._columns[name_key(name)]

    def own_name(self, name: str) -> str:
        """Return the column's name as the file spells it."""
        if self.has(name):
            return self._columns[name_key(name)].name
        raise file_error(self.path, self._absence(name, self._columns, "its header has"))

    def require(self, name: str, wanted: Iterable[str]) -> None:
        """Raise an error that says how to rename a column, unless the table has this one.

        None of the other columns that are `wanted` can be what the file calls it.
        """
        if self.has(name):
            return
        taken = set(map(name_key, wanted))
        if not (spare := [key for key in self._columns if key not in taken]):
            raise file_error(self.path, f"no column is named {quoted(name)}")
        absence = self._absence(name, spare, "the columns that are not used are")
        stop = "" if absence.endswith(("?", ".")) else "."
        advice = _options_for(name, "")["columns"]
        raise file_error(self.path, f"{absence}{stop} If it has another name, set {advice}")

    def _absence(self, name: str, keys: Iterable[str], words: str) -> str:
        names = {key: self._columns[key].name for key in keys}
        near = [names[key] for key in difflib.get_close_matches(name_key(name), names)]
        hint = f"did you mean {listed(near)}?" if near else f"{words} {listed(names.values())}"
        return f"no column is named {quoted(name)}; {hint}"

    def is_genuine(self, name: str) -> bool:
        """Return whether the column is known to hold no placeholders."""
        return self._grid.checked or name_key(name) in map(name_key, self.options.genuine)

    def text(self, column_name: str) -> list[str | None]:
        """Return the cells as they are written, without padding. A missing value is None."""
        cells = self.as_written([column_name]).column(column_name).cells
        if cells.dtype.is_numeric():
            cells = spellings.number_text(cells)
        text = spellings.tidy(self.own(cells))
        text = text.set(spellings.is_missing(text), None)
        return text.str.strip_suffix(spellings.STORED_NUMBER).to_list()

    def as_written(self, names: Iterable[str]) -> Table:
        """Return the table with these columns as text, since a number loses the zeros of `007`."""
        parsed = self._parsed(names)
        if not parsed:
            return self
        table = copy.copy(self)
        table._columns = dict(self._columns)
        for column, text in zip(parsed, self._read_again(parsed, pl.all()), strict=True):
            first = self._grid.cells[text.name]
            again = text.str.strip_chars().cast(first.dtype, strict=False)
            if not again.fill_nan(None).equals(first.fill_nan(None)):
                raise file_error(self.path, _CHANGED)
            cells = with_meanings(text, meanings_in(column.name, self.options))
            written = Column(column.name, cells, self._convention)
            written.settled["decimal"] = "."  # as it was when the cells were parsed
            table._columns[name_key(column.name)] = written
        return table

    def with_leading_zeros(self, names: Iterable[str]) -> set[str]:
        """Return those columns that were parsed as numbers although a cell is written as `007`."""
        if not (parsed := self._parsed(names)):
            return set()
        padded = self._read_again(parsed, pl.all().str.contains(r"^\s*0\d").any()).row(0)
        return {column.name for column, found in zip(parsed, padded, strict=True) if found}

    def error(self, name: str, bad: np.ndarray, cause: str, *, advice: bool = False) -> InputError:
        """Return an error that names the first row marked `bad`. Its text is for this site alone.

        With `advice`, `{missing}`, `{marks}` and `{genuine}` in the cause become those options.
        """
        first, others = int(bad.argmax()), int(bad.sum()) - 1
        column = self.column(name)
        cell = column.written[int(self.own(column.codes)[first])]
        if advice:
            cause = cause.format_map(_options_for(column.name, cell))
        shown = quoted(cell) if cell else "the empty cell"
        place = f"row {self.row_numbers[first]}, column {quoted(column.name)}"
        more = f" (and {others:,} more in this column)" if others else ""
        return file_error(self.path, f"{place}: {shown} {cause}{more}")

    def _respell(self, values: Mapping[str, Mapping[str, str]]) -> None:
        """Replace the file's own spellings with the schema's."""
        self._columns = self.as_written(values)._columns
        for name, spelled in values.items():
            if column := self._columns.get(name_key(name)):
                self._columns[name_key(name)] = column.respelled(spelled)

    def _parsed(self, names: Iterable[str]) -> list[Column]:
        """Return those of the columns that hold numbers here, but text in the file."""
        columns = (self._columns[name_key(name)] for name in names if self.has(name))
        return [c for c in columns if c.holds_numbers and self._grid.text is not None]

    def _read_again(self, columns: list[Column], query: pl.Expr) -> pl.DataFrame:
        if self._grid.text is not None:
            with suppress(*POLARS_FAILURES, OSError):
                text = self._grid.text.select(column.cells.name for column in columns)
                return text.select(query).collect(engine="streaming")
        raise file_error(self.path, _CHANGED)

    def _refuse_totals(self) -> None:
        last = int(self._positions[-1])
        if is_row_of_totals(self._grid.cells.head(last + 1)):
            row = last + self._grid.first_row
            cause = f"row {row} looks like a row of totals; remove it, or set footer_rows"
            raise file_error(self.path, cause)


def raise_problems(problems: list[InputError], unknown_values: Iterable[str] = ()) -> None:
    """Raise one error with the first of these problems and all the unknown values, if any."""
    lines = [*unknown_values, *map(str, problems[:MOST_PROBLEMS])]
    if lines:
        raise InputError("\n".join(lines + ["and more"] * (len(problems) > MOST_PROBLEMS)))


def _options_for(name: str, cell: str) -> dict[str, str]:
    """Return the options that would settle a cell, as a command line and as site.toml take them."""
    cell = cell.removesuffix(" 00:00:00")[:60]
    column, value = (json.dumps(text, ensure_ascii=False) for text in (name, cell))
    forms = {
        "missing": (f"missing_in.{name}={cell}", f"missing_in.{column} = [{value}]"),
        "marks": (f"marks_in.{name}.{cell}=NUMBER", f"marks_in.{column}.{value} = NUMBER"),
        "columns": (f"columns.{name}=NAME", f'columns.{column} = "NAME"'),
        "genuine": (f"genuine={name}", f"genuine = [{column}]"),
    }
    return {
        option: printable(f"--read {shlex.quote(pair)} (in site.toml, under [table]: {line})")
        for option, (pair, line) in forms.items()
    }


def _without_notes(path: Path, grid: Grid, options: ReadOptions) -> Grid:
    """Return the grid without the notes below it, which may have any number of cells."""
    rows = grid.cells.height
    if grid.first_row > 1:  # a format with a header row, which people edit
        rows = rows_above_notes(grid.cells, options.footer_rows)
    if grid.ragged and grid.ragged[0] < rows:
        raise file_error(path, grid.ragged[1])
    if rows == grid.cells.height:
        return grid
    if options.footer_rows is None:
        first = rows + grid.first_row
        log.info(
            "Took row %d and any below it as notes. If they are data, set footer_rows = 0.", first
        )
    text = None if grid.text is None else grid.text.head(rows)
    return replace(grid, cells=grid.cells.head(rows), text=text)


def _filled_rows(cells: pl.DataFrame) -> np.ndarray | None:
    """Return the positions of the rows that hold anything, or None if all do."""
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
    """Return the convention that the file's columns of numbers, or of dates, agree on."""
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
