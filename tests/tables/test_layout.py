"""Notes, headers, quotes and the parts of a workbook that are not plain cells."""

import datetime
import gzip
import io
import logging

import pytest
import xlsxwriter

from mpcfed.errors import InputError
from mpcfed.tables import reading
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode, quantities
from mpcfed.tables.formats.parquet import as_parquet
from mpcfed.tables.limits import LIMITS
from mpcfed.tables.schema import Schema

BODY = "".join(f"{'NS'[i % 2]},{900 + i},{i % 3}\n" for i in range(30))
TABLE = "region,people,wards\n" + BODY


@pytest.mark.parametrize(
    "notes",
    [
        ",,\nSource: register,,\n",
        "Source: register, 2024, table 7, revised\n",
        "\n* provisional\n1) without guests\n",
        "\nKilde:,Danmarks Statistik,\nwww.example.org\n",
        "\nConfidential,,\n",
        "\nLatest update:,20240101,\nContact:,the office,\n",
        "Counts below five are hidden\n",
        "\n(30 rows affected)\n",
    ],
)
def test_notes_below_a_table_are_not_rows(table_of, caplog, notes):
    caplog.set_level(logging.INFO)
    table = table_of(TABLE + notes)
    assert (len(table), table.text("people")[-1]) == (30, "929")
    assert "as notes" in caplog.text


@pytest.mark.parametrize("last", ["Total (n=20);1;1", "Mean;1;1", ";210;220,0", "Both;210;"])
def test_a_row_of_totals_is_known_by_its_label_or_its_figures(table_of, last):
    table = "area;a;b\n" + "".join(f"N;{n};{n},5\n" for n in range(1, 21))
    with pytest.raises(InputError, match="row 22 looks like a row of totals"):
        table_of(table + last)
    assert len(table_of(table + last, footer_rows=1)) == 20
    assert len(table_of(table + ";150;150,5")) == 21


def test_a_last_row_with_gaps_is_a_row_and_the_site_has_the_last_word(table_of, save):
    assert len(table_of(TABLE + "\nW,,\n")) == 31
    assert len(table_of(TABLE + "Source: register,,\n", footer_rows=0)) == 31
    assert len(table_of(TABLE + "Total,9,9\n\nsee,above\n", footer_rows=2)) == 30
    assert len(table_of(save.xlsx(data=[["a", "b"], [1, 2], [3, 4], [], ["Note: none"]]))) == 2
    with pytest.raises(InputError, match="row 32 has 1 cell"):
        table_of(TABLE + "N")


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Town,Code,Population,\n,,men,women\n", ["Code", "men", "Town", "women"]),
        ("People by town\n\n,,2020,2021\n", ["2020", "2021"]),
        (",,men,women\n", ["men", "women"]),
        ("2020,,2021,\nmen,all,men,all\n", ["2020 all", "2020 men", "2021 all", "2021 men"]),
    ],
)
def test_a_header_with_empty_cells_or_two_rows(table_of, header, names):
    table = table_of(header + "".join(f"{i:02},{i:02},{900 + i},{i}\n" for i in range(1, 31)))
    assert (table.names, len(table)) == (names, 30)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("region,weight,height\n,kg,cm\n", "row 2 looks like a second row of the header"),
        ("region,,wards\n", "row 1 leaves a column without a name"),
        ("W,1,1\n", "no row of column names"),
        ("", "no row of column names"),
    ],
)
def test_a_doubtful_header_is_named(table_of, header, cause):
    with pytest.raises(InputError, match=cause):
        table_of(header + BODY)


@pytest.mark.parametrize(
    "notes", [{4: '"feels dizzy', 14: 'scar 3"'}, {4: '"Dizzy" since Monday'}, {28: '"a', 29: 'b"'}]
)
def test_stray_quotes_never_swallow_rows(table_of, notes):
    cells = [notes.get(i, "ok") for i in range(30)]
    content = "age\tnote\tdied\n" + "\n".join(f"{i}\t{cell}\t0" for i, cell in enumerate(cells))
    with pytest.raises(InputError, match=f"row {min(notes) + 2} .* set quotes = false"):
        table_of(content)
    assert table_of(content, quotes=False).text("note") == cells


def test_a_first_or_last_row_that_is_no_data_is_named_as_such(column_of):
    with pytest.raises(InputError, match=r"row 2, .*'kg' .* holds units"):
        quantities(column_of(["kg", 70, 80]), "x", "decimal")
    with pytest.raises(InputError, match=r"row 4, .* set footer_rows"):
        quantities(column_of([70, 80, "see above"]), "x", "decimal")


def test_a_quoted_cell_may_have_several_lines(table_of):
    assert len(table_of('a,b,c\n1,"one, two\nthree",3\n4,x,6\n')) == 2
    assert len(table_of('a,b,c\n1,"x,2\n3,y",4\n', quotes=True)) == 1


def test_a_doubled_column_matters_only_if_it_is_used(table_of, tmp_path):
    table = table_of("age,Done?,sex,done?\n" + "50,yes,M,no\n51,yes,F,no\n" * 5)
    drafted = draft_schema(table, None)
    assert encode(table, drafted.schema).numbers.shape == (10, 1)
    assert drafted.notes == [
        "Left out 'Done?': several columns have that name; rename them to use them."
    ]
    (tmp_path / "part.parquet").write_bytes(as_parquet(table))
    with pytest.raises(InputError, match="two columns are named 'done"):
        encode(table, Schema(categories={"done?": ["yes", "no"]}))


def workbook(fill):
    """A sheet with a column `n` in C, and a column `x` in B that `fill` writes."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        book.add_worksheet("empty")
        sheet = book.add_worksheet("data")
        sheet.write_row("B1", ["x", "n"])
        sheet.write_column("C2", [1, 2, 3])
        fill(book, sheet)
    return content.getvalue()


def formulas(results):
    def fill(book, sheet):
        for row, result in enumerate(results, 1):
            sheet.write_formula(row, 1, f"=C{row + 1}-1", None, result)

    return workbook(fill)


@pytest.mark.parametrize(("results", "row"), [([0, 0, 0], 2), ([0, 1, ""], 4)])
def test_a_formula_that_was_never_calculated_is_named(table_of, results, row):
    table = table_of(formulas(results))
    with pytest.raises(InputError, match=f"row {row}, column 'x': a formula was never calculated"):
        draft_schema(table, None)
    assert draft_schema(table, None, ignore=["x"]).schema.numbers == ("n",)


def test_a_calculated_formula_may_be_zero(table_of):
    assert table_of(formulas([0, 1, 2])).text("x") == ["0", "1", "2"]


@pytest.mark.parametrize("value", [100, "north"])
def test_a_merged_cell_fills_its_rows(table_of, value):
    table = table_of(workbook(lambda book, sheet: sheet.merge_range("B2:B3", value)))
    assert table.text("x") == [str(value), str(value), None]


def formatted(code, values):
    return workbook(
        lambda book, sheet: sheet.write_column("B2", values, book.add_format({"num_format": code}))
    )


@pytest.mark.parametrize("code", ["[h]:mm", "[mm]:ss", 46, "h:mm AM/PM", 20])
def test_a_workbooks_times_are_hours(table_of, code):
    table = table_of(formatted(code, [0.25, 1.25, 2.25]))
    assert encode(table, draft_schema(table, None).schema).numbers[:, 1].tolist() == [6, 30, 54]


def test_a_workbooks_postcode_keeps_the_zero_that_it_shows(table_of):
    assert table_of(formatted("00000", [2155, 1890, 90210])).text("x") == [
        "02155",
        "01890",
        "90210",
    ]


@pytest.mark.parametrize(
    ("cell", "form", "hours"),
    [
        ("30:00", "csv", 30),
        ("-0:45:00", "csv", -0.75),
        ("12:30 AM", "csv", 0.5),
        ("5:15:00 pm", "csv", 17.25),
        ("1 days 06:00:00", "csv", 30),
        ("-1 day, 23:00:00", "csv", -1),
        ("P1DT6H", "csv", 30),
        ("1h 30m", "csv", 1.5),
        ("45 min", "csv", 0.75),
        (datetime.timedelta(hours=30), "parquet", 30),
        (datetime.time(8, 30), "parquet", 8.5),
    ],
)
def test_forms_of_time(column_of, cell, form, hours):
    table = column_of([cell, None], form=form)
    assert quantities(table, "x", "decimal").to_list() == [hours, None]


@pytest.mark.parametrize("cells", [["1", "2", "12:30"], ["1:02:10", "1:00:00", "59:30"]])
def test_a_time_unlike_its_column_is_named(column_of, cells):
    with pytest.raises(InputError, match=f"row 4, column 'x': '{cells[2]}' is not a"):
        quantities(column_of(cells), "x", "decimal")


@pytest.mark.parametrize(
    ("limit", "row"), [("rows", b"1\n"), ("rows", b"1\r"), ("cells", b"1,2\n")]
)
def test_a_gzip_past_a_limit_is_refused_before_it_is_unpacked(table_of, monkeypatch, limit, row):
    monkeypatch.setitem(LIMITS, limit, 1000)
    monkeypatch.delattr(reading, "read_delimited")
    # Its end is cut off, which only a reader that went on to the end would notice.
    with pytest.raises(InputError, match=f"limit of 1,000 {limit}"):
        table_of(gzip.compress(row * 2_000_000)[:-9])
