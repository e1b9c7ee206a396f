import gzip
import io
import subprocess
import sys
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from pydantic import ValidationError

from mpcfed.errors import InputError
from mpcfed.tables.encoding import quantities
from mpcfed.tables.limits import LIMITS
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.reading import read_table


def test_text_is_as_written_without_padding(table_of):
    table = table_of("Case_ID,x\n" + "7,1.50\n" * 300 + "007,?\n 12345678901234567890 ,2\n")
    assert table.text("case id")[-3:] == ["7", "007", "12345678901234567890"]
    table = table_of("id,x\n" + "7,1.50\n" * 300 + "007,\n")
    assert table.take(np.array([300, 0])).text("ID") == ["007", "7"]
    assert table.take(np.array([300, 0])).text("x") == [None, "1.50"]


def test_rows_keep_the_numbers_that_a_spreadsheet_shows(table_of, save):
    rows = [["Title"], [], ["a", "b"], ["two\nlines", 1], [], ["x", 2]]
    assert table_of(save.csv(rows)).row_numbers.tolist() == [4, 6]
    table = table_of(save.xlsx((1, 1), data=rows))
    assert table.row_numbers.tolist() == [5, 7]
    assert table.take(np.array([1])).row_numbers.tolist() == [7]


def test_an_absent_column_suggests_near_names(table_of):
    with pytest.raises(InputError, match="no column is named 'wieght'; did you mean 'Weight'"):
        table_of("Weight,age\n1,2\n").text("wieght")


def test_no_cell_is_in_the_repr(table_of):
    table = table_of("name,x\nJensen,1\n")
    assert "Jensen" not in repr(table) + repr(vars(table))


@pytest.mark.parametrize("name", ["data[1].csv", "http%3A.csv", "DATA.XLSX", "tabel ø"])
def test_the_file_name_means_nothing(table_of, name):
    table_of("a,b\n9,9\n", "data1.csv")
    assert table_of("a,b\n1,2\n", name).text("a") == ["1"]


@pytest.mark.parametrize(
    ("content", "name", "cells"),
    [
        ("x^2,b\n1,2\n", "x^2", ["1"]),
        ('a,b\n5" disk,2\n3" disk,4\n', "a", ['5" disk', '3" disk']),
        ("#,b\n1,2\n", "#", ["1"]),
        ("# made by hand, in May\na,b\n1,2\n", "a", ["1"]),
        ("# one, two\n# three, four\n# five, six\na;b\n1,5;2\n", "a", ["1,5"]),
        ("Person,,Test,\na,b,c,d\n1,2,3,4\n", "c", ["3"]),
        ("a\n1\n\n2\n", "a", ["1", "2"]),
        ("a,b\n✅,1\n", "a", ["✅"]),
        ("a,b\nA\u030arhus,1\n", "a", ["Århus"]),
    ],
)
def test_odd_but_clear_files(table_of, content, name, cells):
    assert table_of(content).text(name) == cells


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("a,b\n", "no rows below the header"),
        ("1,2\n3,4\n", "no row of column names"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cell"),
        ("a,b,c\n1,2,3\n1,2,3\n4,5,5,6\n", "row 4 has 4 cell"),
        ('a,b\n1,2\n3,"open\n5,6\n', "row 3 has a quote out of place"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "row 4 looks like a row of totals"),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-9], "damaged"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"PAR1\x15 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0", "save it as plain xlsx"),
        (bytes(range(256)), "not text"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(table_of, content, cause):
    with pytest.raises(InputError, match=rf"table\.csv: .*{cause}"):
        table_of(content)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="not a file"):
        read_table(tmp_path)


def test_options_override_the_layout_and_encoding(table_of):
    assert table_of("a,b\nc,d\n1,2\n", header_row=2).names == ["c", "d"]
    assert table_of("a;b,c\n1;2,3\n", separator=",").names == ["a;b", "c"]
    assert table_of("a,b\nŁódź,1\n".encode("cp1250"), encoding="windows-1250").text("a") == ["Łódź"]
    with pytest.raises(ValidationError):
        ReadOptions(encoding="rot13 or so")


def test_one_of_several_sheets_must_be_chosen(table_of, save):
    book = save.xlsx(old=[["a", "b"], [1, 2]], new=[["a", "b"], [3, 4]])
    with pytest.raises(InputError, match="set sheet to 'old', 'new'"):
        table_of(book)
    with pytest.raises(InputError, match="no sheet is named 'newer'"):
        table_of(book, sheet="newer")
    assert table_of(book, sheet="New").text("a") == ["3"]


def test_a_workbook_keeps_every_digit_beside_text(table_of, save):
    numbers = [1.234, 1e-12, 0.1234567890123456, -1e9]
    table = table_of(save.xlsx(data=[["x", "y"], *([x, 0] for x in [*numbers, "2,5"])]))
    assert quantities(table, "x", "decimal").to_list() == [*numbers, 2.5]
    assert table.text("x")[0] == "1.234"


@pytest.mark.parametrize(
    ("cell", "cause"), [("#DIV/0!", "is not a number"), ("1,234", "set decimal")]
)
def test_a_doubtful_workbook_cell_is_reported(table_of, save, cell, cause):
    table = table_of(save.xlsx(data=[["x", "y"], [2.5, 0], [cell, 1]]))
    with pytest.raises(InputError, match=f"row 3, column 'x': '{cell}' .*{cause}"):
        quantities(table, "x", "decimal")


def test_parquet_types_read_as_their_text_would(table_of):
    content = io.BytesIO()
    noon = pl.Series([43_200_000]).cast(pl.Datetime("ms", "UTC"))
    columns = {
        "single": pl.Series([0.1], dtype=pl.Float32),
        "money": [Decimal("1.250")],
        "byte": pl.Series([7], dtype=pl.UInt8),
        "time": noon.dt.convert_time_zone("Europe/Copenhagen"),
        "nested": [[1, 2]],
    }
    pl.DataFrame(columns).write_parquet(content)
    table = table_of(content.getvalue())
    assert [quantities(table, n, "decimal")[0] for n in ("single", "money", "byte")] == [
        0.1,
        1.25,
        7,
    ]
    assert quantities(table, "time", "date_order")[0] == 43_200


@pytest.mark.parametrize("limit", ["bytes", "unpacked_bytes", "rows", "columns", "cells"])
def test_limits_are_enforced(table_of, save, monkeypatch, limit):
    monkeypatch.setitem(LIMITS, limit, 2)
    rows = [["a", "b", "c"], *[[1, 2, 3]] * 3]
    for content in gzip.compress(save.csv(rows).encode()), save.xlsx(data=rows):
        with pytest.raises(InputError, match=f"limit of 2 {limit.replace('_', ' ')}"):
            table_of(content)


def test_a_far_cell_does_not_make_a_workbook_fill_the_memory(table_of):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match=r"limit of .* cells"):
        table_of(content.getvalue())


def test_settings_and_rows_load_without_polars():
    modules = ", ".join(f"mpcfed.tables.{name}" for name in ("options", "schema"))
    code = f"import sys, {modules}; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_file_that_changes_is_not_mixed_with_its_former_self(table_of):
    table = table_of("id,x\n1,1\n2,2\n")
    table_of("id,x\n3,1\n4,2\n")
    with pytest.raises(InputError, match="changed while"):
        table.text("id")


@pytest.mark.parametrize("distinct", [255, 256, 257, 1200])
def test_every_distinct_cell_keeps_its_own_place(table_of, distinct):
    cells = [f"v{i}" for i in range(distinct)]
    column = table_of("a,b\n" + "".join(f"{cell},1\n" for cell in [*cells, ""])).column("a")
    assert column.values.gather(column.codes).to_list() == [*cells, None]


def test_nan_in_parquet_is_a_gap_and_hides_no_infinity(table_of):
    content = io.BytesIO()
    gaps = [np.nan, 1.0, None, -0.0, 0.0]
    pl.DataFrame({"gaps": gaps, "x": [np.nan, np.inf, 1, 1, 1], "y": [1] * 5}).write_parquet(
        content
    )
    table = table_of(content.getvalue())
    assert table.text("gaps")[:3] == [None, "1", None]
    assert table.column("gaps").codes.tolist() == [2, 1, 3, 0, 0]
    with pytest.raises(InputError, match=r"row 2, column 'x': 'inf' is not a finite"):
        quantities(table, "x", "decimal")
