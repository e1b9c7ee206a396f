"""One column of a file, and what its cells mean as numbers, dates or categories.

Text is interpreted once for each distinct value, so the work on each row is one look-up.
"""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import polars as pl

from mpcfed.tables import spellings
from mpcfed.tables.names import EXACT_INTEGERS, name_key, tidy_name
from mpcfed.tables.options import ReadOptions

Doubt = Literal["decimal", "date_order"]
"""What a cell can leave open, by the name of the option that settles it."""
DOUBTS: tuple[Doubt, ...] = get_args(Doubt)


Meanings = Mapping[str, float | None]
"""For a cell's text, the number that it stands for, or None if it stands for a missing value."""


class Column:
    """The cells of one column, in all the rows of its file.

    `values` lists the distinct cells, and `codes` says which of them each row holds. The other
    arrays have an entry for each of `values`.
    """

    def __init__(self, name: str, cells: pl.Series, convention: Callable[[Doubt], str | None]):
        """Take `convention`, which gives the file's choice if the column's own cells show none."""
        self.name = name
        self.cells = cells
        self.settled: dict[Doubt, str | None] = {}
        self._convention = convention
        self._readings: dict[Doubt, dict[str, pl.Series]] = {}

    @property
    def holds_numbers(self) -> bool:
        """Return whether the cells were parsed as numbers when the file was read."""
        return self.cells.dtype.is_numeric()

    @cached_property
    def _dictionary(self) -> tuple[pl.Series, np.ndarray]:
        """Return the distinct cells, and each row's place among them.

        The place of an empty cell is one past the last.
        """
        if self.holds_numbers:
            distinct = self.cells.unique().drop_nulls().sort()
            places = np.searchsorted(distinct.to_numpy(), self.cells.fill_null(0).to_numpy())
            places[self.cells.is_null().to_numpy()] = len(distinct)
            return distinct, places
        for sample in self.cells.head(1000), self.cells:  # the first rows often show them all
            distinct = sample.unique().drop_nulls()
            place = pl.first().cast(pl.Enum(distinct), strict=False).to_physical()
            found = self.cells.to_frame().lazy().select(place).collect().to_series()
            if found.null_count() == self.cells.null_count():
                break
        return distinct, found.fill_null(len(distinct)).to_numpy()

    @property
    def codes(self) -> np.ndarray:
        """Return the place of each row's cell in `values`."""
        return self._dictionary[1]

    @cached_property
    def values(self) -> pl.Series:
        """Return the distinct cells as tidy text, followed by a null for the empty cell."""
        to_text = spellings.number_text if self.holds_numbers else spellings.tidy
        return to_text(self._dictionary[0]).extend_constant(None, 1)

    @cached_property
    def written(self) -> pl.Series:
        """Return each of `values` as its owner sees it."""
        return self.values.str.strip_suffix(spellings.STORED_NUMBER)

    @cached_property
    def missing(self) -> np.ndarray:
        """Return whether each of `values` stands for a missing value."""
        return spellings.is_missing(self.values).to_numpy()

    @cached_property
    def ranks(self) -> np.ndarray:
        """Return the place of each of `values` in sorted order, from 1, ignoring letter case."""
        return self.canonical.str.to_lowercase().rank("dense").fill_null(0).to_numpy()

    @cached_property
    def _hours(self) -> pl.Series | None:
        """Return each of `values` in hours, or None unless more are times than are numbers."""
        if self.holds_numbers or not self.values.str.contains(r"\d ?[:dhmsDHMS]").any():
            return None
        hours = spellings.as_hours(self.values)
        numbers = self.values.str.contains(r"^[+-]?[\d.,]+(e\+00)?$").sum()
        return hours if hours.count() > numbers else None

    @property
    def holds_times(self) -> bool:
        return self._hours is not None

    @cached_property
    def numbers(self) -> pl.Series:
        """Return each of `values` as a number, or null if it is none or is ambiguous."""
        if self.holds_numbers:
            return self._dictionary[0].cast(pl.Float64).extend_constant(None, 1)
        return self._interpret("decimal")

    @cached_property
    def dates(self) -> pl.Series:
        """Return each of `values` in Unix seconds, or null if it is no date or is ambiguous."""
        return self._interpret("date_order")

    @cached_property
    def canonical(self) -> pl.Series:
        """Return each of `values` in a spelling that does not depend on how the file was saved."""
        if self.holds_numbers:
            return self.values
        text, lower = self.values, self.values.str.to_lowercase()
        truth = pl.when(lower.is_in(["true", "false"])).then(lower)
        day = lower.str.extract(r"^(\d{4}-\d\d-\d\d)[ t]00:00:00(?:\.0+)?$")
        canonical = pl.select(pl.coalesce(truth, day, text)).to_series()
        numeric = lower.str.contains(r"^[+-]?[\d.,]+(e[+-]\d+)?$")
        if not numeric.any():
            return canonical
        exact = (numeric & (self.numbers.abs() < EXACT_INTEGERS)).fill_null(False)
        return spellings.number_text(self.numbers).zip_with(exact, canonical)

    def respelled(self, values: Mapping[str, str]) -> Column:
        """Return the column with each of these values replaced. Letter case is ignored."""
        wanted = {tidy_name(own).casefold(): value for own, value in values.items()}

        def respell(cell: str | None, written: str | None) -> str | None:
            key = tidy_name(written or "").casefold()
            # pandas writes whole numbers as `1.0` where their column has a gap.
            return wanted.get(key, wanted.get(re.sub(r"(?<=\d)[.,]0$", "", key), cell)) or None

        cells = self.values
        if self.holds_numbers:
            cells = spellings.stored_number_text(self.numbers)
        respelled = list(map(respell, cells, self.written, strict=True))
        texts = pl.Series(self.cells.name, respelled, pl.String)
        column = Column(self.name, texts.gather(self.codes), self._convention)
        column.settled = self.settled
        return column

    def plain(self, doubt: Doubt) -> pl.Series | None:
        """Return each row's number or date quickly, or None if some cell needs a closer look."""
        if self.holds_numbers:
            return self.cells if doubt == "decimal" else None
        if doubt == "decimal":
            return spellings.plain_numbers(self.cells, self.settled.get(doubt))
        return spellings.plain_dates(self.cells)

    def readings(self, doubt: Doubt) -> dict[str, pl.Series]:
        """Return `values` as numbers or dates under each of the two possible conventions."""
        if doubt == "decimal" and self._hours is not None:
            return {".": self._hours, ",": self._hours}
        if doubt not in self._readings:
            read = spellings.number_readings if doubt == "decimal" else spellings.date_readings
            self._readings[doubt] = read(self.values)
        return self._readings[doubt]

    def readable(self, doubt: Doubt) -> pl.Series:
        """Return whether each of `values` is a number or a date under some convention."""
        first, second = self.readings(doubt).values()
        return first.is_not_null() | second.is_not_null()

    def evidence(self, doubt: Doubt) -> set[str]:
        """Return the conventions that some cell of this column cannot be read without."""
        (one, first), (other, second) = self.readings(doubt).items()
        typed = ~self.values.str.ends_with(spellings.STORED_NUMBER)
        needs = {one: first.is_not_null() & second.is_null()}
        needs[other] = second.is_not_null() & first.is_null()
        return {choice for choice, cells in needs.items() if (cells & typed).any()}

    def choice(self, doubt: Doubt) -> str | None:
        """Return the convention for the ambiguous cells, or None if none is needed or known."""
        if doubt not in self.settled:
            first, second = self.readings(doubt).values()
            if not (first != second).any():
                return None
            shown = self.evidence(doubt)
            self.settled[doubt] = shown.pop() if len(shown) == 1 else self._convention(doubt)
        return self.settled[doubt]

    def _interpret(self, doubt: Doubt) -> pl.Series:
        readings, choice = self.readings(doubt), self.choice(doubt)
        first, second = readings.values()
        ambiguous = pl.when(first != second).then(readings[choice] if choice else None)
        return pl.select(ambiguous.otherwise(pl.coalesce(first, second))).to_series()


def meanings_in(name: str, options: ReadOptions) -> Meanings:
    """Return the missing codes and the marks that the site has declared for one column.

    What is declared for that column takes precedence over what is declared for all.
    """
    meanings: dict[str, float | None] = {**dict.fromkeys(options.missing), **options.marks}
    for column, codes in options.missing_in.items():
        if name_key(column) == name_key(name):
            meanings |= dict.fromkeys(codes)
    for column, marks in options.marks_in.items():
        if name_key(column) == name_key(name):
            meanings |= marks
    return meanings


def with_meanings(cells: pl.Series, meanings: Meanings) -> pl.Series:
    """Return the cells, with each declared one replaced by what it stands for."""
    if not meanings:
        return cells
    declared = pl.Series(list(meanings), dtype=pl.String)
    numbers = pl.Series(list(meanings.values()), dtype=pl.Float64)
    if cells.dtype.is_numeric():
        if (numbers % 1 != 0).any():
            cells = cells.cast(pl.Float64)
        distinct, replacements = cells.unique(), numbers.cast(cells.dtype)
        forms = [(distinct.cast(pl.Float64), _numbers(declared))]
    else:
        distinct, replacements = cells.unique(), spellings.stored_number_text(numbers)
        text = spellings.tidy(distinct)
        forms = [(form(text), form(declared)) for form in (_squeezed, _numbers)]
        if (days := _days(declared)).is_not_null().any():
            forms.append((_days(text), days))
    places = pl.select(pl.coalesce(_places(found, wanted) for found, wanted in forms)).to_series()
    matched = distinct.filter(places.is_not_null())
    return cells.replace(matched, replacements.gather(places.drop_nulls()))


def _places(found: pl.Series, wanted: pl.Series) -> pl.Series:
    """Return the place in `wanted` of each entry of `found`, or null if it has none."""
    places = {value: place for place, value in enumerate(wanted) if value is not None}
    known = pl.Series(list(places), dtype=found.dtype)
    numbered = pl.Series(list(places.values()), dtype=pl.Int64)
    return found.replace_strict(known, numbered, default=None, return_dtype=pl.Int64)


def _squeezed(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.replace_all(r"\s", "")


def _numbers(text: pl.Series) -> pl.Series:
    """Read texts as numbers, so that a declared `-999` also matches `-999,0`.

    The code `0999` is not read, and nor is `999.000`, which may mean thousands.
    """
    plain = text.str.replace("\u2212", "-").str.extract(
        r"^([+-]?(?:0|[1-9]\d*)(?:[.,](?:\d\d?|\d{4,}))?)(?:e\+00)?$"
    )
    return plain.str.replace(",", ".").cast(pl.Float64, strict=False)


def _days(text: pl.Series) -> pl.Series:
    """Read unambiguous dates as days, so that `9999-12-31` also matches `31/12/9999 23:59`."""
    first, second = spellings.date_readings(text).values()
    day = pl.when((first == second).fill_null(True)).then(pl.coalesce(first, second) // 86_400)
    return pl.select(day).to_series()
