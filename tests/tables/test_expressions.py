import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcfed.errors import InputError
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.expressions import parse_derivation, parse_filter
from mpcfed.tables.schema import Rows, Schema

NAN, DAY = np.nan, 86_400
SCHEMA = Schema(
    numbers=["age", "net pay"],
    dates=["start", "stop"],
    categories={"sex": ["F", "M"], "cp": [1, 4]},
)
NUMBERS = [[20, 4, 0, 3 * DAY], [40, 0, DAY + 5, DAY + 5], [NAN, -1, NAN, DAY]]
COHORT = Cohort(SCHEMA, Rows(np.array(NUMBERS), np.array([[1, 0], [0, 1], [1, 1]])), ["a", "b"], 1)


def chosen(text):
    return np.flatnonzero(np.all([COHORT.meets(c) for c in parse_filter(text)], axis=0)).tolist()


def derived(text):
    return COHORT.with_derived({"new": parse_derivation(text)})


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("age>20", [1]),
        ("AGE != 20", [1]),
        ("`net pay` >= -1 AND sex = f", [0]),
        ("sex == 'M' & cp > 1", [2]),
        ("cp != 1.0", [0, 2]),
        ("start == 1970-01-02", [1]),
        ('stop <= "1970-01-02"', [1, 2]),
        ("site == b", [0, 1, 2]),
    ],
)
def test_filters(text, rows):
    assert chosen(text) == rows


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("age / 10", [2, 4, NAN]),
        ("age**2", [400, 1600, NAN]),
        ("age - -1e1", [30, 50, NAN]),
        ("sqrt(`net pay`) * 3", [6, 0, NAN]),
        ("log(`net pay`)", [np.log(4), NAN, NAN]),
        ("age / `net pay`", [5, NAN, NAN]),
        ("(stop - start) / 2", [1.5, 0, NAN]),
        ("age >= 40", [0, 1, NAN]),
        ("sex == M", [0, 1, 1]),
    ],
)
def test_derived_numbers(text, values):
    cohort = derived(text)
    np.testing.assert_allclose(cohort.numbers("new"), values)
    np.testing.assert_array_equal(cohort.numbers("stop"), COHORT.numbers("stop"))


def test_cut_makes_categories():
    cohort = derived("cut(age, 20.5, 40)")
    values, places = cohort.categories("new")
    assert values == ("under 20.5", "20.5 to under 40", "40 or more")
    assert places.tolist() == [0, 2, -1]
    assert cohort.categories("sex")[1].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "age > 1 or age < 0",
        "age > cp",
        "age > 1 and",
        "sex > F",
        "sex == X",
        "start > 5",
        "weight > 1",
        "age > 1; import os",
        "__import__('os').getcwd() == 1",
        " and ".join(["age > 1"] * 17),
        "age > " + "1" * 2000,
    ],
)
def test_a_filter_outside_the_grammar_is_refused(text):
    with pytest.raises(InputError):
        chosen(text)


@pytest.mark.parametrize(
    "text",
    [
        "1000 * age + cp * (500 * age)",
        "age * cp",
        "age + cp",
        "age - cp / 2",
        "age / cp ^ 2",
        "log(age - cp)",
        "exp(age)",
        "age ^ 99",
        "age / 0",
        "age * 1e999",
        "start / 2",
        "new / 2",
        "cut(age, 2, 1)",
        "((age))",
    ],
)
def test_a_derivation_outside_the_grammar_is_refused(text):
    with pytest.raises(InputError):
        derived(text)


WORDS = (
    "age sex start stop site cp `net ` ' \" F 1 0 2 1e308 1970-01-02 9999-99-99 . , ( ) - + * / ^"
    " < == != and or cut log \0 \N{ARABIC-INDIC DIGIT THREE} nan lambda"
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=7).map(" ".join) | st.text(max_size=20))
def test_any_text_gives_a_value_for_each_row_or_a_plain_error(text):
    try:
        assert all(COHORT.meets(each).shape == (3,) for each in parse_filter(text))
    except InputError as error:
        assert min(str(error)) >= " "  # noqa: PT017
    try:
        assert len(derived(text)) == 3
    except InputError as error:
        assert min(str(error)) >= " "  # noqa: PT017
