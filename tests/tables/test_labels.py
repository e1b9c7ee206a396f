"""Which class is positive, and rows without a label."""

import pytest

from mpcfed.errors import InputError
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.source import Source


@pytest.mark.parametrize(
    "classes",
    [
        ("control", "case"),
        ("survived", "Died"),
        ("benign", "malignant"),
        ("normal", "abnormal"),
        ("normal", "not normal"),
        ("not readmitted", "readmitted"),
        ("non-smoker", "smoker"),
        ("NO", "<30"),
        ("-1", "1"),
    ],
)
def test_an_evident_positive_class_is_taken(column_of, classes):
    assert draft_schema(column_of(classes * 5), "x").schema.classes == classes


@pytest.mark.parametrize("values", [("1", "2"), ("A", "B"), ("relapse", "remission")])
def test_otherwise_the_user_is_asked(column_of, values):
    with pytest.raises(InputError, match=r"which is the positive class.*--positive"):
        draft_schema(column_of(values * 5), "x")
    assert (
        draft_schema(column_of(values * 5), "x", positive=values[0]).schema.classes[1] == values[0]
    )


@pytest.mark.parametrize("positive", [None, "1"])
def test_a_placeholder_is_no_class(column_of, positive):
    with pytest.raises(InputError, match="'9' looks like a placeholder"):
        draft_schema(column_of([0, 1] * 30 + [9, 9]), "x", positive=positive)


@pytest.mark.parametrize("labels", [[0, 1, 1, 0], ["a", "b", "c", "a"], [0.5, 1.5, 2.5, 3.5]])
def test_rows_without_a_label_are_skipped_and_counted(column_of, caplog, labels):
    path = column_of(["", *labels * 5, "NA", -999]).path
    source = Source(path, "x", options={"missing": -999})
    table, schema = source.read()
    assert table.row_numbers.tolist() == list(range(3, 23))
    assert len(encode(table, schema)) == 20
    assert "Skipped 3 of 23 rows" in caplog.text
    assert len(source.read_all()[0]) == 23
    with pytest.raises(InputError, match="no row has a value for the label 'x'"):
        labelled_rows(column_of(["", ""]), schema)
