import csv
import io
from types import SimpleNamespace

import pytest
import xlsxwriter

from mpcfed.tables.options import ReadOptions
from mpcfed.tables.reading import read_table


@pytest.fixture
def table_of(tmp_path):
    """Saves text or bytes as a file, and reads it with the given options."""

    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read


@pytest.fixture
def save():
    """Turns a list of rows into a file's content: `save.csv(rows)`, `save.xlsx(sheet=rows)`."""
    return SimpleNamespace(csv=_csv, xlsx=_xlsx)


def _csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def _xlsx(corner=(0, 0), **sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, corner[0]):
                for place, cell in enumerate(row, corner[1]):
                    if isinstance(cell, str) and cell.startswith("#"):
                        sheet.write_formula(number, place, "=1/0", None, cell)
                    else:
                        sheet.write(number, place, cell)
    return content.getvalue()
