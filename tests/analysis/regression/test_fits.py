"""Estimates and errors against those of statsmodels on the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mpcfed.analysis.asking import ask_cohorts
from mpcfed.analysis.regression.compare import CompareQuestion
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.analysis.regression.saved import SavedRegression
from mpcfed.errors import InputError
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tools.disclosure.watching import watch_question
from tests.analysis.regression.made_up import assert_equal_fits, cohorts_of, people, pooled, regress


def watched(question, table):
    """Return the first site's answer, once all that it has opened is accounted for."""
    cohorts = cohorts_of(table)
    view = watch_question(question, cohorts, Rule())
    statement = question.statement(Cohort.empty(cohorts[0].schema, cohorts[0].sites), Rule())
    assert (view.refusal, view.unexplained(statement)) == (None, [])
    return json.loads(json.dumps(view.answer)), view


def test_a_logistic_fit_equals_the_pooled_one_and_opens_only_what_it_states():
    table = people(400).assign(stage=lambda t: np.arange(400) // 7 % 3 + 1)
    table.loc[[3, 50], "x"] = np.nan
    formula = "ill ~ x*sex + C(stage, Treatment(2)) + site"
    findings, view = watched(RegressQuestion(formula=formula, family="binomial"), table)
    fit = pooled(table, formula, "binomial")
    assert_equal_fits(findings, fit)
    assert findings["left_out"] == {"no value of x": 2}
    newton = [each.values for each in view.opened if each.purpose in ("step", "estimates")]
    assert max(values.size for values in newton) == len(findings["terms"])  # so no matrix

    risks = SavedRegression.model_validate(findings["model"]).means(cohorts_of(table)[1])
    assert np.allclose(risks, fit.predict(table[1::3]), atol=1e-5, equal_nan=True)


def test_a_close_linear_fit_keeps_its_digits_on_columns_of_any_scale():
    table, draw = people(), np.random.default_rng(1)
    table["year"], table["dose"] = draw.integers(2010, 2021, 300), draw.normal(5e-7, 1e-7, 300)
    table["y"] = 1e6 + 1e3 * table.x + draw.normal(0, 1e-2, 300)
    formula = "y ~ x*year + g:dose"
    assert_equal_fits(watched(RegressQuestion(formula=formula), table)[0], pooled(table, formula))


def test_large_counts_with_an_offset_get_errors_clustered_by_person():
    table, draw = people(), np.random.default_rng(2)
    table["person"] = np.arange(300) % 90
    table["years"] = draw.lognormal(10, 0.5, 300)
    table["n"] = draw.poisson(table.years * np.exp(5 + table.y / 4))
    question = RegressQuestion(formula="n ~ x", family="poisson", offset="log(years)", robust=True)
    findings, _ = watched(question, table)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": table.person}}
    assert_equal_fits(findings, pooled(table, "n ~ x", "poisson", np.log(table.years), **clustered))
    assert "clustered on 90 persons" in question.present(findings).methods


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(
    ("robust", "exponent", "seed"), [(False, 0, 1), (True, -5, 2), (False, 6, 3)]
)
def test_skewed_tied_and_uneven_tables_are_fitted_alike(family, robust, exponent, seed):
    table, draw = people(1200, 4, seed), np.random.default_rng(seed)
    logs = draw.normal(0, 1.3, 1200).round(1)
    table["cost"] = np.exp(logs) * 10.0**exponent
    table.loc[(table.site == "site-0001") & (table.g == "c"), "g"] = "a"
    linear = 0.6 * logs + table.y / 2 - 1.5
    table["y"] = {
        "gaussian": np.exp(linear) * 7.0**exponent,
        "binomial": (draw.logistic(size=1200) < linear) * 1.0,
        "poisson": draw.poisson(np.exp(linear) * 4.0 ** abs(exponent)) * 1.0,
    }[family] * (table.site != "site-0002")
    formula, covariance = "y ~ cost + x*sex + g", {"cov_type": "HC0"} if robust else {}
    findings = regress(table, formula, family=family, robust=robust)
    if "g[T.c]" in findings["hidden"]:  # at its two sites, one outcome can dominate that level
        table = table[table.g != "c"]
    assert_equal_fits(findings, pooled(table, formula, family, **covariance))


@pytest.mark.slow
def test_nearly_collinear_columns_are_fitted_alike():
    table = people()
    table["near"] = table.x + np.random.default_rng(3).normal(0, 0.005, 300)
    formula = "ill ~ x + near + g"
    fit = pooled(table, formula, "binomial", cov_type="HC0")
    assert_equal_fits(regress(table, formula, family="binomial", robust=True), fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + sex + g + total", "'x', 'sex', 'total' are collinear"),
        ("high ~ x + sex", "separation: the estimates of .*'x'"),
        ("y ~ x", "must be 0 or 1"),
    ],
)
def test_what_has_no_fit_is_named(formula, cause):
    table = people().assign(total=lambda t: 2 * t.x + t.sex, high=lambda t: (t.x > 0.3) * 1.0)
    with pytest.raises(InputError, match=cause):
        regress(table, formula, family="gaussian" if "total" in formula else "binomial")


def test_each_site_learns_its_own_ratio_and_the_spread():
    table = people(500, sites=5)
    table.loc[(table.site == "site-0003") & (table.y > -1), "ill"] = 1
    findings, _ = watched(CompareQuestion(formula="ill ~ x"), table)
    table["expected"] = pooled(table, "ill ~ x", "binomial").predict()
    totals = table.groupby("site")[["ill", "expected"]].sum()
    ratios = totals.ill / totals.expected
    ((name, own),) = findings["sites"].items()
    assert (name, own["ratio"]) == ("site-0000", pytest.approx(ratios.iloc[0], rel=1e-5))
    ends = stats.binomtest(own["observed"], 100).proportion_ci()
    assert [own["low"], own["high"]] == pytest.approx(np.array(ends) * 100 / own["expected"], 1e-4)
    assert findings["spread"] == round(ratios.std(), 2)


@pytest.mark.slow
def test_on_one_table_every_site_is_shown_unless_it_has_too_few_people():
    table = people(600, sites=5).assign(years=lambda t: 2 + t.sex)
    table = table[(table.site != "site-0004") | (table.index < 15)].copy()
    question = CompareQuestion(formula="ill ~ x", offset="log(years)")
    findings = ask_cohorts(question, cohorts_of(table)).findings
    table["expected"] = pooled(table, "ill ~ x", "poisson", np.log(table.years)).predict()
    totals = table.groupby("site")[["ill", "expected"]].sum()
    *ratios, small = [each["ratio"] for each in findings["sites"].values()]
    assert ratios == pytest.approx(list(totals.ill / totals.expected)[:4], rel=1e-5)
    assert (small, findings["spread"]) == (None, None)
    first = findings["sites"]["site-0000"]
    assert first["low"] * first["expected"] == pytest.approx(
        stats.chi2.ppf(0.025, 2 * first["observed"]) / 2, rel=1e-4
    )


@pytest.mark.slow
def test_readmissions_are_fitted_alike(data):
    table = pd.read_csv(data / "diabetes130.csv.gz", keep_default_na=False)
    table["site"] = [f"site-{number % 4:04}" for number in table.patient_nbr]
    table["early"] = (table.readmitted == "<30") * 1.0
    terms = ["insulin", "A1Cresult", "number_emergency", "time_in_hospital"]
    table, formula = table[["site", "early", *terms]], f"early ~ {' + '.join(terms)} + site"
    fit = pooled(table, formula, "binomial")
    assert_equal_fits(regress(table, formula, family="binomial"), fit)
