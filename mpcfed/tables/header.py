"""Finding the header below titles, comments and export details."""

import re
from collections import Counter
from pathlib import Path

from mpcfed.tables.limits import check_limits, file_error

HEAD_ROWS = 200  # how far into a file its layout is looked for
_NUMBER = re.compile(r"[+-]?[\d.,]+")


def find_header(path: Path, head: list[list[str]], header_row: int | None) -> int:
    """The index in `head` of the first row that names the columns which most rows fill.

    A wrong guess cannot pass unseen, for the schema's columns would not be found.
    """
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
        if _numbers_in(head[index]) == len(filled[index]):
            break
        return index
    raise file_error(path, "no row of column names was found; add one, or set header_row")


def _numbers_in(row: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in row)
