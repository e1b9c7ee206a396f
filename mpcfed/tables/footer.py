"""Finds the notes that follow a table's last row, such as `Source: ...`."""

import re

import polars as pl

from mpcfed.tables.header import HEAD_ROWS, is_number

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


def rows_above_notes(cells: pl.DataFrame, footer_rows: int | None) -> int:
    """How many rows belong to the table. `footer_rows` counts the rows that hold anything."""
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


def _filled(cells: pl.DataFrame, place: int) -> dict[int, str]:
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
