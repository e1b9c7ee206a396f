"""Writes results as CSV, for people to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TextIO

import numpy as np

from mpcfed.tables.names import printable

FOR_EXCEL = "utf-8-sig"  # without its mark at the start, Excel garbles letters beyond ASCII
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
_NUMBERS = float, int, np.number
# After a semicolon too: a spreadsheet set to that separator starts a new cell there.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def as_csv(columns: Mapping[str, Sequence[Any] | np.ndarray], encoding: str = "utf-8") -> bytes:
    with io.BytesIO() as file, io.TextIOWrapper(file, encoding, newline="") as text:
        write_csv(columns, text)
        text.flush()
        return file.getvalue()


def write_csv(columns: Mapping[str, Sequence[Any] | np.ndarray], file: TextIO) -> None:
    """Write columns of equal length. No text can become a formula or steer a terminal."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_cells(columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def csv_of_lines(lines: Sequence[Mapping[str, Any]]) -> str:
    """Return CSV text with a row for each line, and a column for every name that a line has."""
    text, names = io.StringIO(), dict.fromkeys(name for line in lines for name in line)
    write_csv({name: [line.get(name) for line in lines] for name in names}, text)
    return text.getvalue()


def csv_of_rows(rows: Sequence[Sequence[Any]]) -> str:
    """Return CSV text of rows that have no common heading. Short ones are filled up with gaps."""
    text, width = io.StringIO(), max(map(len, rows))
    filled = (_cells([*row, *[None] * (width - len(row))]) for row in rows)
    csv.writer(text, lineterminator="\n").writerows(filled)
    return text.getvalue()


def _cells(values: Iterable[Any]) -> Iterator[str]:
    safe = lru_cache(1024)(_safe_text)  # a column of text mostly repeats a few values
    for value in values:
        if value is None or value != value:  # NaN
            yield ""
        else:
            yield str(value) if isinstance(value, _NUMBERS) else safe(str(value))


def _safe_text(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", printable(text))
