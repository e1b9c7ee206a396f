import csv
import io
from types import SimpleNamespace

import polars as pl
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
    return SimpleNamespace(csv=_csv, xlsx=_xlsx, parquet=_parquet)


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


def _parquet(rows):
    content = io.BytesIO()
    pl.DataFrame(rows[1:], rows[0], orient="row", infer_schema_length=None).write_parquet(content)
    return content.getvalue()


@pytest.fixture
def column_of(table_of):
    """A table with the given cells in one column, beside a label `y`."""

    def read(cells, name="x", form="csv", **options):
        rows = [[name, "y"], *([cell, place % 2] for place, cell in enumerate(cells))]
        writers = {"csv": _csv, "xlsx": lambda rows: _xlsx(data=rows), "parquet": _parquet}
        return table_of(writers[form](rows), **options)

    return read
