"""Placeholders and marks are never measurements, and a site can say what they mean."""

import datetime

import numpy as np
import pytest
import tomlkit
from numpy.testing import assert_array_equal

from mpcfed.cli.options import read_options
from mpcfed.errors import InputError
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode
from mpcfed.tables.formats.parquet import as_parquet
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Schema

AGES = [20 + 7 * i % 60 for i in range(60)]
DAYS = [datetime.date(2023, 1, 1) + datetime.timedelta(6 * i) for i in range(60)]
NUMBER = Schema(numbers=["x"])


def first_column(table):
    return encode(table, draft_schema(table, "y").schema).numbers[:, 0]


@pytest.mark.parametrize(
    ("cells", "placeholder", "form"),
    [
        *[(AGES, code, "csv") for code in (-999, 999, 9999, -1, -9, 999.9, 888)],
        *[(AGES, code, "csv") for code in (-2, -3, -4, -66, 996, 9990, 666666)],
        *[([0, 1] * 30, code, "csv") for code in (9, -1)],
        ([2020 - age for age in AGES], 0, "csv"),
        *[(DAYS, day, "csv") for day in ("1900-01-02", "1911-11-11")],
        ([1, 2, 3, 4, 5] * 9, 99, "csv"),
        ([i / 3 - 10 for i in range(60)], -9999, "parquet"),
        (AGES, -999, "xlsx"),
        ([75 * age for age in AGES], 9999, "csv"),
        *[([f"{day:%Y%m%d}" for day in DAYS], day, "csv") for day in (99991231, 19000101)],
        *[(DAYS, day, "csv") for day in ("9999-12-31", "1900-01-01", "0001-01-01", "1970-01-01")],
        (DAYS, datetime.date.max, "xlsx"),
        (DAYS, datetime.date.max, "parquet"),
    ],
)
def test_a_placeholder_is_named_and_can_be_declared(column_of, cells, placeholder, form):
    marked = [*cells, placeholder, placeholder]
    with pytest.raises(InputError, match=rf"'x': '{placeholder}.* placeholder.*missing_in\.x="):
        first_column(column_of(marked, form=form))
    declared = first_column(column_of(marked, form=form, missing_in={"x": placeholder}))
    assert_array_equal(declared, first_column(column_of([*cells, None, None], form=form)))


@pytest.mark.parametrize(
    "cells",
    [
        [*AGES, 99, 99, 99],
        [95, 96, 97, 98, 99] * 9,
        [199, 299, 499, 999] * 9,
        [*range(0, 1000, 9)] * 3,
        [-1, 0, 1, 2, 3] * 9,
        [*range(-9, 30)] * 2,
        *[[*range(11)] * 6 + [low] for low in (-7, -8)],
        [*range(-3, 30)] * 3,
        [-1, 0, 1] * 9,
        [*range(10)] * 9,
        [0, 3, 6, 9] * 9,
        [*AGES, 0, 0, 0],
        [*DAYS, datetime.date(1985, 3, 2)],
        [*[0] * 200, 3, 20, 99],
        [datetime.date(1900 + i, 1, 1) for i in range(0, 110)],
        [datetime.date(1970, 1, 1), *(datetime.date(1971 + i, 5, 5) for i in range(30))],
    ],
)
def test_honest_values_raise_no_alarm(column_of, cells):
    assert np.isfinite(first_column(column_of(cells))).all()


@pytest.mark.parametrize(("stray", "code"), [(-1000, -999), (1000, 999), (995, 999)])
def test_a_few_strays_do_not_hide_a_placeholder(column_of, stray, code):
    with pytest.raises(InputError, match=f"'{code}' looks like a placeholder"):
        first_column(column_of([*AGES, *[code] * 4, stray, stray]))


@pytest.mark.parametrize("code", [0, 99999999])
def test_a_code_among_dates_in_digits_is_named(column_of, code):
    cells = [f"{day:%Y%m%d}" for day in DAYS] + [code] * 2
    with pytest.raises(InputError, match=f"'{code}' is not a date.*missing_in"):
        first_column(column_of(cells))
    assert draft_schema(column_of(cells, missing=[code]), None).schema.dates == ("x",)


@pytest.mark.parametrize("file", ["heart.csv", "mnist_2k.csv.gz", "mhealth.csv.gz"])
def test_the_public_data_raise_no_alarm(data, file):
    table = read_table(data / file)
    assert len(encode(table, draft_schema(table, None).schema)) == len(table)


def test_a_genuine_value_stays_also_at_a_simulated_site(column_of, tmp_path):
    table = column_of([*AGES, 999], genuine=["X"])
    (tmp_path / "part.parquet").write_bytes(as_parquet(table))
    for part in table, read_table(tmp_path / "part.parquet"):
        assert encode(part, NUMBER).numbers[-1, 0] == 999


@pytest.mark.parametrize("mark", ["<10", ">89", "90+", "≤ 5", "*", "..", "<LOD", "not measured"])
@pytest.mark.parametrize("count", [1, 100])
def test_a_mark_is_refused_until_the_site_says_what_it_means(column_of, mark, count):
    cells = [*AGES, *[mark] * count]
    with pytest.raises(InputError, match=r"row 62, column 'x': .* is not a number.*missing_in"):
        first_column(column_of(cells))
    assert first_column(column_of(cells, marks={mark: 4.125})).tolist() == AGES + [4.125] * count
    assert np.isnan(first_column(column_of(cells, missing_in={"X": mark}))).sum() == count


def test_small_counts_below_a_mark_are_no_scale(column_of):
    with pytest.raises(InputError, match="'<5' is not a number"):
        first_column(column_of(["<5"] * 30 + [5, 6, 7] * 2))


def test_a_declaration_holds_for_every_spelling_but_only_in_its_column(table_of):
    content = "x;z;end\n-999,0;-999;31/12/9999 23:59\n< 10;1;2024-01-31\n2,5;1;\n"
    table = table_of(content, missing_in={"x": -999, "end": "9999-12-31"}, marks={"<10": 5})
    rows = encode(table, Schema(numbers=["x"], dates=["end"]))
    assert_array_equal(rows.numbers, [[np.nan, np.nan], [5, 1_706_659_200], [2.5, np.nan]])
    assert table.text("z") == ["-999", "1", "1"]
    with pytest.raises(InputError, match="no column is named 'zz'"):
        table_of(content, missing_in={"zz": -999})


def test_the_command_line_and_site_toml_say_the_same():
    pairs = ["missing=-999,..", "missing=9999-12-31", "missing_in.a.b=9", "marks.<=0.5=0.25"]
    pairs += ["marks_in.lab.value.>8.5=9", "genuine=price", "quotes=false"]
    written = """
        missing = [-999, "..", 9999-12-31]
        missing_in."a.b" = [9]
        marks."<=0.5" = 0.25
        marks_in."lab.value".">8.5" = 9
        genuine = ["price"]
        quotes = false
    """
    assert ReadOptions(**read_options(pairs)) == ReadOptions(**tomlkit.parse(written).unwrap())
    assert "missing" not in ReadOptions().model_dump()
