"""Applies what a site has declared about its cells: its missing codes, and what marks stand for."""

from collections.abc import Mapping

import polars as pl

from mpcfed.tables import spellings
from mpcfed.tables.names import name_key
from mpcfed.tables.options import ReadOptions

Meanings = Mapping[str, float | None]
"""For a cell's text, the number that it stands for, or None if it stands for a missing value."""


def meanings_in(name: str, options: ReadOptions) -> Meanings:
    """What is declared for one column. That takes precedence over what is declared for all."""
    meanings: dict[str, float | None] = {**dict.fromkeys(options.missing), **options.marks}
    for column, codes in options.missing_in.items():
        if name_key(column) == name_key(name):
            meanings |= dict.fromkeys(codes)
    for column, marks in options.marks_in.items():
        if name_key(column) == name_key(name):
            meanings |= marks
    return meanings


def with_meanings(cells: pl.Series, meanings: Meanings) -> pl.Series:
    """The column, with each declared cell replaced by what it stands for."""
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
    """For each entry of `found`, its place in `wanted`, or null."""
    places = {value: place for place, value in enumerate(wanted) if value is not None}
    known = pl.Series(list(places), dtype=found.dtype)
    numbered = pl.Series(list(places.values()), dtype=pl.Int64)
    return found.replace_strict(known, numbered, default=None, return_dtype=pl.Int64)


def _squeezed(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.replace_all(r"\s", "")


def _numbers(text: pl.Series) -> pl.Series:
    """`-999` is also `-999,0`. It is not the code `0999`, nor `999.000`, which may be more."""
    plain = text.str.replace("\u2212", "-").str.extract(
        r"^([+-]?(?:0|[1-9]\d*)(?:[.,](?:\d\d?|\d{4,}))?)(?:e\+00)?$"
    )
    return plain.str.replace(",", ".").cast(pl.Float64, strict=False)


def _days(text: pl.Series) -> pl.Series:
    """The day of each date with one reading, so that `9999-12-31` is also `31/12/9999 23:59`."""
    first, second = spellings.date_readings(text).values()
    day = pl.when((first == second).fill_null(True)).then(pl.coalesce(first, second) // 86_400)
    return pl.select(day).to_series()
