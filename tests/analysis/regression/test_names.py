"""Terms keep the names that statsmodels gives them when both read the same file."""

import json

import numpy as np
import pytest

from mpcfed.analysis.asking import ask_cohorts, cohorts_of_table
from mpcfed.analysis.regression.predicting import regression_scores
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from tests.analysis.regression.made_up import assert_equal_fits, people, pooled
from tests.learning.saved_models import read


def test_sites_and_truth_values_keep_their_names_and_predict_knows_them(tmp_path):
    table = people(150).assign(smoker=lambda t: t.sex == 1)
    table["site"] = np.resize(["St. Mary", "Århus Nord", "aalborg"], len(table))
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    cohorts = cohorts_of_table(Source(path), Division(column="site"))
    findings = ask_cohorts(RegressQuestion(formula="y ~ smoker + site"), cohorts).findings
    assert_equal_fits(findings, fit := pooled(table, "y ~ smoker + site"))
    (model := tmp_path / "fit.json").write_text(json.dumps(findings))
    scores = regression_scores(model, read(path))
    assert scores["prediction"] == pytest.approx(list(fit.fittedvalues), abs=1e-4)
