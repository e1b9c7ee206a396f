import pytest

from mpcfed.errors import InputError
from mpcfed.tables.schema import Schema

SHARED = Schema(
    numbers=["age", "cost", "died"],
    dates=["admitted"],
    person="patient",
    categories={"sex": ["Female", "Male"], "ward": ["A", "B", "C"], "diag": ["038", "38"]},
    codes=["diag"],
    bounds={"age": [0, 120], "cost": [0, 1e6], "died": [0, 1]},
    levels={"died": [0, 1]},
)


@pytest.mark.parametrize(
    ("label", "positive", "kind", "classes"),
    [
        ("COST", None, "regression", ()),
        ("died", None, "binary", ("0", "1")),
        ("ward", None, "multiclass", ("A", "B", "C")),
        ("ward", "b", "binary", ("not B", "B")),
        ("diag", "038", "binary", ("38", "038")),
    ],
)
def test_a_job_picks_its_label(label, positive, kind, classes):
    job = SHARED.for_job(label, positive)
    assert (job.label.kind, job.classes, job.person) == (kind, classes, "patient")
    assert sorted(job.column_names) == sorted(SHARED.column_names)
    assert job.for_job() == job


def test_a_job_picks_its_columns_and_may_use_the_label_as_one():
    job = SHARED.for_job("ward", "B").for_job("cost", columns=["Ward", "age"])
    assert job.column_names == ["age", "ward", "cost"]
    assert set(job.bounds) == {"age", "cost"}
    described = job.with_columns(["cost"])
    assert (described.numbers, described.label, described.person) == (("cost",), None, "patient")


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({}, "has no label"),
        ({"label": "sex"}, "--positive"),
        ({"label": "admitted"}, "holds dates"),
        ({"label": "patient"}, "tells people apart"),
        ({"label": "died", "columns": ["height"]}, "no column 'height'"),
    ],
)
def test_a_choice_that_the_schema_cannot_meet_is_refused(choice, cause):
    with pytest.raises(InputError, match=cause):
        SHARED.for_job(**choice)
