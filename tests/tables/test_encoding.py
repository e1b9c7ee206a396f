from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from polars import Series

from mpcfed.errors import InputError
from mpcfed.tables.column import Column
from mpcfed.tables.encoding import encode, quantities
from mpcfed.tables.schema import Schema
from mpcfed.tables.spellings import date_readings, number_readings, plain_dates, plain_numbers

SCHEMA = Schema.model_validate(
    {
        "numbers": ["age"],
        "dates": ["seen"],
        "categories": {"ward": ["NA", "None", "East"], "stage": [1, 2.5]},
        "bounds": {"age": [0, 120]},
        "person": "who",
        "label": {"name": "y", "kind": "binary", "classes": ["not 1", "1"], "negative": ["0", "2"]},
    }
)
HEADER = "age,seen,ward,stage,who,y\n"
GOOD = "30,1970-01-02,east,1.0,ann,1\n"


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def test_rows_follow_the_schema(table_of):
    rows = encode(table_of(f"{HEADER}{GOOD}?,,NA,2.50,Bo,2\n-0,,?,,ANN,0\n"), SCHEMA)
    assert_array_equal(rows.numbers, [[30, 86_400], [np.nan, np.nan], [0, np.nan]])
    assert not np.signbit(rows.numbers[2, 0])
    assert rows.categories.tolist() == [[0, 2], [1, 0], [-1, -1]]
    assert rows.labels.tolist() == [1, 0, 0]
    assert rows.persons[0] == rows.persons[2] != rows.persons[1]
    arrays = rows.numbers, rows.categories, rows.labels, rows.persons
    assert [array.dtype for array in arrays] == [np.float64, np.int32, np.int64, np.int64]
    assert rows.take(np.array([2])).labels.tolist() == [0]
    assert repr(rows) == "<Rows: 3>"


def test_one_unlabelled_row_with_empty_and_extra_columns(table_of):
    rows = encode(table_of("age,seen,ward,stage,extra\n,,,,x\n"), SCHEMA, labelled=False)
    assert np.isnan(rows.numbers).all()
    assert rows.categories.tolist() == [[-1, -1]]
    assert (rows.labels, rows.persons) == (None, None)


def test_the_problems_of_all_columns_are_listed(table_of):
    with pytest.raises(InputError) as raised:
        encode(table_of(f"{HEADER}{GOOD}121,2024-02-30,West,1,,3\n122,,,,x,1\n"), SCHEMA)
    found = [line.split("table.csv: row 3, column ")[-1] for line in str(raised.value).split("\n")]
    assert found.pop(2).endswith('rare_as_missing = ["y", "ward"]')
    assert [line.split(". Fewer than 5 people")[0] for line in found] == [
        "'y': '3' is not among the schema's values: '0', '2', '1'",
        "'ward': 'West' is not among the schema's values: 'NA', 'None', 'East'",
        "'who': the empty cell is a missing value, and every row needs one here",
        "'age': '121' is outside the schema's bounds, 0 to 120 (and 1 more in this column)",
        "'seen': '2024-02-30' is not a date, such as 2024-01-31",
    ]


def test_the_list_of_problems_is_capped(table_of):
    schema = Schema(numbers=[f"x{i}" for i in range(99)], label=SCHEMA.label)
    with pytest.raises(InputError, match=r"and more$") as raised:
        encode(table_of("a,y\n1,1\n"), schema)
    assert str(raised.value).count("\n") == 12


@pytest.mark.parametrize("kind", [{"kind": "regression"}, {"kind": "binary", "classes": [0, 1]}])
def test_a_missing_label_is_an_error(table_of, kind):
    schema = Schema(label={"name": "y", **kind})
    with pytest.raises(InputError, match=r"row 3, column 'y': .* missing"):
        encode(table_of("x,y\n1,1\n2,\n"), schema)


@pytest.mark.parametrize("cell", ["inf", "1e999", "12 kg", "1.2.3", "10²", "<5", "1,23,4", "0x10"])
@pytest.mark.parametrize("above", [2, 500])
def test_a_bad_number_is_found_wherever_it_is(table_of, cell, above):
    table = table_of("x;y\n" + "1.5;0\n" * above + f"{cell};0\n")
    with pytest.raises(
        InputError, match=f"row {above + 2}, column 'x': .* is not a (finite )?number"
    ):
        quantities(table, "x", "decimal")


def test_a_cell_in_a_message_is_short_and_cannot_steer_a_terminal(table_of):
    with pytest.raises(InputError) as raised:
        quantities(table_of("x\x1b,y\n\x1b[2J\u202e" + "z" * 999 + ",1\n"), "x\x1b", "decimal")
    assert str(raised.value).isprintable()
    assert r"column 'x\x1b': '\x1b[2J\u202ezzz" in str(raised.value)
    assert "z" * 70 not in str(raised.value)


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567),
        ("1'234.5", 1234.5),
        ("0,123", 0.123),
        ("1234,567", 1234.567),
        ("\u22125", -5),
        ("(5)", -5),
        ("5,5-", -5.5),
        ("1,5E-3", 0.0015),
        ("12,3 %", 0.123),
        ("kr. 1.200,50", 1200.5),
        ("-$3.5", -3.5),
        ("None", np.nan),
    ],
)
def test_spellings_of_numbers(table_of, cell, number):
    assert_array_equal(quantities(table_of(f"x;y\n{cell};0\n"), "x", "decimal"), [number])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_every_float_survives_either_decimal_mark(numbers):
    for mark in ".,":
        text = Series([repr(number).replace(".", mark) for number in numbers])
        assert number_readings(text)[mark].to_list() == numbers


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-04T05:06:07.25Z", seconds(2024, 3, 4, 5, 6, 7, 250_000)),
        ("2024-03-04 05:06:07-01:30", seconds(2024, 3, 4, 6, 36, 7)),
        ("3/14/2024 12:30 PM", seconds(2024, 3, 14, 12, 30)),
        ("14-03-2024 17.45", seconds(2024, 3, 14, 17, 45)),
        ("04.03.2024", seconds(2024, 3, 4)),
        ("4. maj 1924", seconds(1924, 5, 4)),
        ("04MAR2024", seconds(2024, 3, 4)),
        ("20240304", seconds(2024, 3, 4)),
    ],
)
def test_spellings_of_dates(table_of, cell, expected):
    assert quantities(table_of(f"x;y\n{cell};0\n"), "x", "date_order").to_list() == [expected]


@pytest.mark.parametrize(
    ("content", "doubt", "cause"),
    [
        ("x;y\n1.234;0\n", "decimal", "set decimal"),
        ('x,y\n"1,234",0\n', "decimal", "set decimal"),
        ("x;y\n1.234;0\n1.5;0\n1,5;0\n", "decimal", "set decimal"),
        ("x;y\n01/02/2024;0\n", "date_order", "set date_order"),
        ("x;y\n31/01/24;0\n", "date_order", "either century"),
        ("x;y\n45338;0\n", "date_order", "not a date"),
    ],
)
def test_an_ambiguous_cell_is_never_guessed(table_of, content, doubt, cause):
    with pytest.raises(InputError, match=f"row 2, column 'x': .*{cause}"):
        quantities(table_of(content), "x", doubt)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x,y\n1.234,0\n", {}, 1.234),
        ("x,y\n1.234,0\n", {"decimal": ","}, 1234),
        ("x;y\n1.234;0\n", {"decimal": "."}, 1.234),
        ("x;y\n1.234;0,5\n", {}, 1234),
        ('x,y\n1.234,"0,5"\n', {}, 1234),
        ("x;y\n1.234;0.5\n", {}, 1.234),
        ("x;y\n" + "1.234;0\n" * 500 + "1.234.567;0\n", {}, 1234),
        ("x;y\n01/02/2024;0\n", {"date_order": "month-first"}, seconds(2024, 1, 2)),
        ("x;y\n01/02/2024;13/02/2024\n", {}, seconds(2024, 2, 1)),
    ],
)
def test_the_file_or_an_option_settles_a_doubt(table_of, content, options, expected):
    doubt = "date_order" if "/" in content else "decimal"
    assert quantities(table_of(content, **options), "x", doubt)[0] == expected


def test_long_identifiers_stay_distinct(table_of):
    schema = Schema(person="who", label=SCHEMA.label)
    for base in 10**17, 10**25:
        table = table_of(f"who,y\n{base + 1},1\n{base + 2},1\n{base + 1},0\n")
        first, second, third = encode(table, schema).persons
        assert first == third != second


@given(st.lists(st.text("0123456789.,-e ", min_size=1, max_size=7), min_size=1, max_size=3))
@example(["1,5", "1,234", "-", "-2"])
def test_the_short_cut_for_numbers_agrees_with_the_long_way(cells):
    column = Column("x", Series(cells), lambda doubt: None)
    if (plain := plain_numbers(column.cells, None)) is not None:
        assert_array_equal(plain.to_numpy(), column.numbers.to_numpy()[column.codes])


@given(st.lists(st.datetimes(), min_size=1), st.sampled_from(" T"))
def test_the_short_cut_for_dates_agrees_with_the_long_way(times, separator):
    cells = Series([time.isoformat(separator, "seconds") for time in times])
    assert plain_dates(cells).to_list() == date_readings(cells)["day-first"].to_list()


def test_a_schema_may_have_one_kind_of_feature_alone(table_of):
    rows = encode(table_of("x,y\n1,1\n2,0\n"), Schema(numbers=["x"], label=SCHEMA.label))
    assert (rows.numbers.tolist(), rows.categories.shape) == ([[1], [2]], (2, 0))
    assert rows.numbers.flags.writeable
