import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcfed.analysis.regression.coding import Levels, regressors
from mpcfed.analysis.regression.formula import parse_formula, parse_offset
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.errors import InputError
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from tests.analysis.regression.made_up import cohorts_of, people

TABLE = people(60)
FACTORS = (
    "x",
    "sex",
    "g",
    "site",
    "C(g, Treatment('b'))",
    "C(site, Treatment(reference='site-0001'))",
)
_leaves = st.sampled_from(FACTORS[:4])
_sides = st.recursive(
    _leaves, lambda s: st.builds("({} {} {})".format, s, st.sampled_from("+*:"), s), max_leaves=5
)


def assert_like_statsmodels(side):
    terms, levels = parse_formula(f"y ~ {side}").terms, {}
    for factor in {f for term in terms for f in term if f.column in ("g", "site")}:
        names, places = np.unique(TABLE[factor.column], return_inverse=True)
        reference = list(names).index(factor.reference) if factor.reference else 0
        levels[factor] = Levels(list(names), places, reference)
    found, model = regressors(terms, levels), smf.ols(f"y ~ {side}", TABLE)
    assert [each.name for each in found] == model.exog_names
    for each, column in zip(found, model.exog.T, strict=True):
        numbers = {factor: TABLE[factor.column].to_numpy() for factor in each.cell.numbers}
        assert np.allclose(each.cell.members(levels, 60) * each.cell.product(numbers, 60), column)


@pytest.mark.parametrize("side", ["1", "g:site", "x + g:x + sex", " * ".join(FACTORS[4:])])
def test_columns_have_the_names_and_order_of_statsmodels(side):
    assert_like_statsmodels(side)


@given(_sides.filter(lambda side: not all(name in side for name in ("x ", "sex", "g", "site"))))
def test_any_formula_is_coded_as_statsmodels_codes_it(side):
    try:
        assert_like_statsmodels(side)
    except InputError as error:
        assert "at most 3 columns" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x - 1", "always has an intercept"),
        ("y ~ 0 + g", "always has an intercept"),
        ("y ~ log(x)", "needs --derive"),
        ("y ~ __import__('os')", "cannot be read"),
        ("y x", "cannot be read"),
        ("y ~", "ends too early"),
        ("y ~ " + "(" * 9 + "x" + ")" * 9, "levels of brackets"),
        ("y ~ a*b*c*d", "at most 3 columns"),
        ("y ~ " + "+".join(f"x{i}" for i in range(201)), "at most 200 terms"),
        ("y ~ " + "x" * 2000, "at most 2,000 characters"),
        ("y ~ agee", "no column 'agee'"),
        ("y ~ x + y", "both the outcome and a term"),
        ("g ~ x", "nothing shows which to count"),
        ("y ~ C(g, Treatment('z'))", "not among the levels"),
    ],
)
def test_a_wrong_formula_is_refused_before_any_row_is_read(formula, cause):
    first = cohorts_of(TABLE)[0]
    with pytest.raises(InputError, match=cause):
        RegressQuestion(formula=formula).statement(Cohort.empty(first.schema, first.sites), Rule())


def test_names_with_spaces_are_quoted_either_way():
    formula = parse_formula("`blood pressure` ~ Q('body mass') + c(`old stage`)")
    assert formula.outcome == "blood pressure"
    assert [(f.column, f.label) for (f,) in formula.terms] == [
        ("body mass", "Q('body mass')"),
        ("old stage", "C(old stage)"),
    ]


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*"y~+*:(),=-1`'\" \0é", "C(", "Q(", "Treatment(", "log("])))
def test_no_text_fails_with_anything_but_a_message(pieces):
    for parse, text in (parse_formula, "y ~ " + "".join(pieces)), (parse_offset, "".join(pieces)):
        try:
            assert parse(text)
        except InputError as error:
            assert str(error).isprintable()  # noqa: PT017
