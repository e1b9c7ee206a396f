"""Made-up tables, and their fits by mpcfed and by statsmodels."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

from mpcfed.analysis.asking import ask_cohorts
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.tools.disclosure.trial import made_up_cohorts


def people(rows=300, sites=3, seed=0):
    draw = np.random.default_rng(seed)
    table = pd.DataFrame({"site": [f"site-{i % sites:04}" for i in range(rows)]})
    table["x"], table["sex"] = draw.normal(size=rows), draw.integers(0, 2, rows) * 1.0
    table["g"] = draw.choice(list("abc"), rows)
    table["y"] = table.x + (table.g == "b") + draw.normal(size=rows)
    table["ill"] = (table.y + draw.normal(size=rows) > 0.5) * 1.0
    return table


def cohorts_of(table):
    rest = table.drop(columns=["site", "person"], errors="ignore")
    numbers = {name: rest[name].to_numpy() for name in rest.select_dtypes("number")}
    texts = {name: list(rest[name]) for name in rest if name not in numbers}
    persons = table["person"].to_numpy() if "person" in table else None
    return made_up_cohorts(pd.factorize(table.site, sort=True)[0], numbers, texts, persons)


def regress(table, formula, **settings):
    return ask_cohorts(RegressQuestion(formula=formula, **settings), cohorts_of(table)).findings


def pooled(table, formula, family="gaussian", offset=None, **covariance):
    if family == "gaussian":
        return smf.ols(formula, table).fit(method="qr", **covariance)
    families = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
    model = smf.glm(formula, table, family=families[family], offset=offset)
    return model.fit(tol=1e-12, tol_criterion="params", wls_method="qr", **covariance)


def assert_equal_fits(findings, fit):
    shown = {name: t for name, t in findings["terms"].items() if t["estimate"] is not None}
    terms = pd.DataFrame(shown).T
    assert (findings["rows"], list(shown)) == (fit.nobs, list(fit.params.index))
    assert ((terms.estimate - fit.params) / fit.bse).abs().max() < 1e-4
    assert (terms.se / fit.bse - 1).abs().max() < 1e-4
    assert np.allclose(terms.p, fit.pvalues, atol=1e-4)
    reach = (fit.conf_int()[1] - fit.conf_int()[0]).to_numpy()
    assert np.allclose(terms.high - terms.low, reach, rtol=1e-4, atol=0)
