"""The disclosure rule in a regression: what gets no figure, and what is refused."""

import numpy as np
import pytest

from mpcfed.analysis.regression.isolation import require_low_leverage
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.compute import trace
from mpcfed.compute.wires import MOST_MASKS
from mpcfed.privacy.disclosure import Rule
from mpcfed.tools.disclosure.watching import watch_question
from tests.analysis.regression.made_up import assert_equal_fits, cohorts_of, people, pooled, regress

ROWS = np.arange(300)


def test_rare_terms_are_named_and_the_rest_is_the_fit_without_them():
    table = people().assign(stage=ROWS // 7 % 2 + 1, cost=lambda t: t.x**2)
    table.loc[[4, 5], "g"] = "1st"  # which would be the reference level
    table.loc[ROWS[:60:3], "g"] = "d"  # many people, but all at one site
    table.loc[7, ["stage", "cost"]] = 93, 1e4
    question = RegressQuestion(formula="y ~ x + g + C(stage) + cost + x:cost")
    view = watch_question(question, cohorts_of(table), Rule())
    hidden = ["g[T.1st]", "g[T.d]", "C(stage)[T.other]", "cost", "x:cost"]
    assert list(view.answer["hidden"]) == hidden
    assert all(set(view.answer["terms"][name].values()) == {None} for name in hidden)
    assert view.answer["hidden"]["g[T.1st]"].endswith("The reference is a instead")
    assert "93" not in str([*view.answer["terms"], view.answer["model"]["factors"]])
    assert {len(step) for step in view.named("step")} == {5}
    joined = table.replace({"g": {"1st": "a", "d": "a"}, "stage": {93: 1}})
    assert_equal_fits(view.answer, pooled(joined, "y ~ x + g + C(stage)"))


@pytest.mark.parametrize("terms", [55, 64])
def test_the_largest_models_fit_the_limits_of_a_program(terms):
    matrix = np.eye(terms + 1)
    ask = next(require_low_leverage(Rule(), ["x"] * terms, "y", matrix, None, 100, (0, 4)))
    assert trace(ask.program, ask.own, 4, ask.bounds).circuit.random_bits <= 61 * MOST_MASKS


def test_a_site_with_no_events_is_named_and_its_rows_are_left_out():
    table = people(400, sites=4)
    table.loc[table.site == "site-0002", "ill"] = 0
    findings = regress(table, "ill ~ site", family="binomial")
    assert "separation" in findings["hidden"]["site[T.site-0002]"]
    assert findings["left_out"] == {"a level of site that has no figure": 100}
    assert_equal_fits(findings, pooled(table[table.site != "site-0002"], "ill ~ site", "binomial"))


@pytest.mark.slow
def test_small_cells_of_interactions_and_of_the_outcome_get_no_figure():
    table = people(1200, sites=4).assign(flag=lambda t: (t.ill == 0) * (t.index % 5 == 0) * 1.0)
    table.loc[table.index[table.ill == 1][0], "flag"] = 1  # of many people, one is ill
    table.loc[table.index[(table.g == "c") & (table.site == "site-0001")][2:], "g"] = "b"
    findings = regress(table, "ill ~ g*site + flag", family="binomial")
    assert list(findings["hidden"]) == ["g[T.c]:site[T.site-0001]", "flag"]


@pytest.mark.parametrize(
    ("columns", "settings", "cause"),
    [
        ({"y": lambda t: np.where(ROWS == 7, 1e4, t.y)}, {}, "one dominates"),
        ({"y": (ROWS < 4) * 1.0}, {"family": "binomial"}, "too few of its people have one of"),
        ({"x": lambda t: t.y + (ROWS == 7)}, {}, "'x' and 'y' differ in fewer than 5"),
        ({"y": lambda t: 2 * t.x + (ROWS == 7)}, {}, "'x', 'y' together single out"),
        # The curious site's own rows do not count, since it can subtract them.
        ({"x": lambda t: t.sex + (ROWS % 3 == 0) + (ROWS == 7)}, {}, "'x' and 'sex' differ"),
        (
            {"x": lambda t: 1 - 2 * t.sex + np.isin(ROWS, [7, 8, 9])},
            {},
            "'x', 'sex' together single out",
        ),
        (
            {"y": lambda t: t.ill, "years": np.where(ROWS == 7, 1e6, 1)},
            {"family": "poisson", "offset": "log(years)"},
            "dominate the offset",
        ),
    ],
)
def test_a_fit_that_would_show_a_few_people_is_refused_before_any_step(columns, settings, cause):
    question = RegressQuestion(formula="y ~ x + sex", **settings)
    view = watch_question(question, cohorts_of(people().assign(**columns)), Rule())
    assert cause in view.refusal
    assert not view.named("step")


@pytest.mark.slow
def test_one_person_with_many_rows_is_still_one_person():
    table = people().assign(person=ROWS % 30, flag=(ROWS % 30 == 4) * 1.0)
    assert list(regress(table, "y ~ x + flag")["hidden"]) == ["flag"]
    table["mixed"] = table.x + table.sex + table.flag
    view = watch_question(RegressQuestion(formula="y ~ x + sex + mixed"), cohorts_of(table), Rule())
    assert "single out" in view.refusal
