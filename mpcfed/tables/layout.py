"""Finds where a table begins and ends in a file: below any titles, and above any notes."""

import math
import re
from collections import Counter
from itertools import islice, zip_longest
from pathlib import Path

import polars as pl

from mpcfed.tables.limits import check_limits, file_error
from mpcfed.tables.names import MISSING_QUANTITY
from mpcfed.tables.spellings import number_readings

HEAD_ROWS = 200  # how far into a file its layout is looked for
_NUMBER = re.compile(r"[+-]?[\d.,]+")
_YEAR = re.compile(r"(19|20)\d\d")
_NO_HEADER = "no row of column names was found; add one, or set header_row"


_NOTE_WORD = (
    r"(data )?sources?|(foot)?notes?|nb|n\.b\.|kilder?|anm\.?|anmærkning|noter|källa|quelle"
    r"|(last |latest )?updated?|exported|generated|printed|extracted|copyright|legend"
)
_LABELLED = re.compile(rf"({_NOTE_WORD})( [\w ]{{1,20}})?:|[^:]+:$", re.IGNORECASE)
_MARKED = re.compile(
    rf"({_NOTE_WORD})\b.* |([*†‡#©¹²³]+|\.\.+|\(?\w\)|\[\w\])\W*[^\W\d]{{2}}|\(?\d+ rows?\b",
    re.IGNORECASE,
)
_SENTENCE_WORDS = 3
_TOTALS = re.compile(
    r"((grand |sub)?totals?|totalt|sum|i alt|summe|gesamt|all [a-z]+s|hele landet|overall"
    r"|mean|average|median|gennemsnit)\W*(\(.*\)|n ?=.*)?",
    re.IGNORECASE,
)
_FEW_TERMS = 5  # fewer numbers than this can add up to the next by chance
_COLUMNS_TO_ADD = 8


def find_header(path: Path, head: list[list[str]], header_row: int | None) -> int:
    """Return the index in `head` of the first row that names the columns which most rows fill."""
    filled = {i: {j for j, cell in enumerate(row) if cell.strip()} for i, row in enumerate(head)}
    filled = {index: columns for index, columns in filled.items() if columns}
    if not filled:
        raise file_error(path, "it is empty")
    widest = max(map(len, filled.values()))
    check_limits(path, columns=widest)
    if header_row is not None:
        if header_row - 1 not in filled:
            raise file_error(path, f"header_row is {header_row}, but that row is empty")
        return header_row - 1

    uses = Counter(column for columns in filled.values() for column in columns)
    # The first column may lack a name: pandas and R write their row index so.
    usual = {column for column, count in uses.items() if 2 * count > len(filled)} - {0}
    wide = [index for index, columns in filled.items() if 2 * (len(columns) + 0.25) > widest]
    full = [index for index in wide if filled[index] >= usual] or wide
    for index, following in zip(full, [*full[1:], None], strict=True):
        comment = head[index][0].lstrip().startswith("#")
        if comment and following is not None and not _numbers_in(head[following]):
            continue
        above = max((row for row in filled if row < index), default=None)
        if above is not None and following and _is_data(head[index], head[following]):
            # Statistics offices leave the columns that name the rows without a name.
            rest = {column for column in usual if column >= min(filled[above])}
            if min(filled[above]) > 0 and rest and filled[above] >= rest:
                return above
            if above in wide:
                raise file_error(
                    path,
                    f"row {above + 1} leaves a column without a name, and row {index + 1} looks"
                    " like data; name every column, or set header_row",
                )
        years = 0 not in filled[index] and not _holds_figures(head[index])
        if len(_numbers_in(head[index])) == len(filled[index]) and not years:
            break
        if following and _is_data(head[index], head[following]) and _recurs(head[index:]):
            break
        _refuse_second_header(path, head, index)
        return index
    raise file_error(path, _NO_HEADER)


def column_names(head: list[list[str]], header: int) -> list[str]:
    """Return the names of the columns.

    In a header of two rows, the first names often stand in the upper one.
    """
    names = list(head[header])
    above = head[header - 1] if header else []
    if sum(bool(cell.strip()) for cell in above) > 1:
        for place, (upper, own) in enumerate(zip(above, head[header], strict=False)):
            if own.strip():
                break
            names[place] = upper
        # A name that stands under several headings, as `men` may, takes its heading with it.
        uses, heading = Counter(names), ""
        for place, (upper, own) in enumerate(zip_longest(above, head[header], fillvalue="")):
            heading = upper.strip() or heading
            if own.strip() and uses[own] > 1 and len(above) > len(names) / 2:
                names[place] = f"{heading} {own}"
    return names


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _numbers_in(row: list[str]) -> set[int]:
    return {place for place, cell in enumerate(row) if is_number(cell)}


def _holds_figures(row: list[str]) -> bool:
    """Return whether the row has a number other than a year, which could be a column's name."""
    return any(is_number(cell) and not _YEAR.fullmatch(cell.strip()) for cell in row)


def _is_data(row: list[str], following: list[str]) -> bool:
    """Return whether the row has figures in at least half the columns where either row has."""
    numbers = _numbers_in(row)
    return _holds_figures(row) and 2 * len(numbers) >= len(numbers | _numbers_in(following))


def _recurs(rows: list[list[str]]) -> bool:
    """Return whether the first row holds a number twice, or a word that its column holds again."""
    first, *below = rows
    numbers = [cell for cell in first if is_number(cell)]
    words = {(place, cell) for place, cell in enumerate(first) if cell and not is_number(cell)}
    return len(set(numbers)) < len(numbers) or any(words & set(enumerate(row)) for row in below)


def _refuse_second_header(path: Path, head: list[list[str]], header: int) -> None:
    """Refuse a row of words, such as units, between the header and columns of numbers."""
    second, *body = head[header + 1 : header + 12] or [[]]
    body = [row for row in body if "".join(row).strip()]
    if len(body) < 3 or _numbers_in(second):
        return
    numeric = set.intersection(*map(_numbers_in, body))
    words = {cell.strip().lower() for place, cell in enumerate(second) if place in numeric}
    units = [word for word in words - set(MISSING_QUANTITY) if re.search(r"[^\W\d]", word)]
    if len(units) > 1:
        raise file_error(
            path,
            f"row {header + 2} looks like a second row of the header; remove it, or set"
            f" header_row = {header + 2} if it holds the names",
        )


def rows_above_notes(cells: pl.DataFrame, footer_rows: int | None) -> int:
    """Return how many rows belong to the table, above notes such as `Source: ...`.

    `footer_rows` is the number of notes that the site has declared, not counting empty rows.
    """
    if footer_rows == 0 or (footer_rows is None and cells.width < 2):
        return cells.height
    start = max(0, cells.height - HEAD_ROWS - (footer_rows or 0))
    end, passed = cells.height, 0
    for place in range(cells.height - 1, start, -1):
        if not (filled := _filled(cells, place)):
            continue
        if footer_rows:
            end, passed = place, passed + 1
            if passed == footer_rows:
                break
        elif _opens_a_note(cells, place, filled):
            end = place
        elif len(filled) > 1:
            break
    return end


def is_row_of_totals(cells: pl.DataFrame) -> bool:
    """Return whether the last row sums up the others, by its label or by its figures."""
    filled = _filled(cells, cells.height - 1)
    place, label = next(iter(filled.items()), (0, ""))
    if _TOTALS.fullmatch(label):
        return (cells[:, place].str.strip_chars() == label).sum() == 1
    figures = (place for place, text in filled.items() if is_number(text) and text.strip("0.,"))
    sums = [_ends_in_its_sum(cells[:, place]) for place in islice(figures, _COLUMNS_TO_ADD)]
    return any(sums) and 2 * sum(sums) >= len(sums)


def _ends_in_its_sum(column: pl.Series) -> bool:
    """Return whether the last number is the sum of those above, to within rounding."""

    def compared(cells: pl.Series) -> list[tuple[float, float]]:
        numeric = cells.dtype.is_numeric()
        readings = [cells] if numeric else number_readings(cells.str.strip_chars()).values()
        arrays = (each.cast(pl.Float64).fill_nan(0).fill_null(0).to_numpy() for each in readings)
        return [
            (numbers[:-1].sum(), numbers[-1])
            for numbers in arrays
            if numbers.min() >= 0 and numbers.max() < math.inf and (numbers > 0).sum() > _FEW_TERMS
        ]

    # The first rows nearly always settle it, which spares reading a long column.
    start = compared(pl.concat([column.head(-1).head(HEAD_ROWS), column.tail(1)]))
    if start and all(above > 1.01 * last for above, last in start):
        return False
    if (column == column[-1]).sum() > 1:  # a huge value that comes twice is no sum
        return False
    return any(math.isclose(above, last, rel_tol=0.01) for above, last in compared(column))


def _filled(cells: pl.DataFrame, place: int) -> dict[int, str]:
    """Return the text of each cell in this row that holds any, by its column."""
    texts = ("" if cell is None else str(cell).strip() for cell in cells.row(place))
    return {column: text for column, text in enumerate(texts) if text}


def _opens_a_note(cells: pl.DataFrame, place: int, filled: dict[int, str]) -> bool:
    column, text = next(iter(filled.items()))
    above = cells[:, column].head(place)
    # A note starts at the table's left edge, and is not a value that its column holds.
    inside = any(cells[:, left].null_count() < cells.height for left in range(column))
    if inside or is_number(text) or above.dtype.is_numeric():
        return False
    usual = above.head(min(HEAD_ROWS, place // 2 + 1)).drop_nulls().to_list()
    if _LABELLED.match(text):
        return not any(map(_LABELLED.match, usual))
    if text in usual:
        return False
    longest = max((len(cell.split()) for cell in usual), default=0)
    sentence = len(text.split()) >= max(_SENTENCE_WORDS, longest + 2)
    marked = bool(_MARKED.match(text)) and not any(map(_MARKED.match, usual))
    set_apart = not _filled(cells, place - 1)
    if len(filled) > 1:  # an unquoted note is split at its commas
        return marked and set_apart and not any(map(is_number, filled.values()))
    wordy = " " in text or len(text) > 2 * max(map(len, usual), default=0)
    return marked or sentence or (set_apart and wordy)
