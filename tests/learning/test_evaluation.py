"""`evaluate` against scikit-learn and statsmodels on the pooled rows."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics as oracle

from mpcfed.analysis.asking import ask_cohorts, cohorts_of_table
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.errors import InputError
from mpcfed.federation.files import validate
from mpcfed.federation.models import file_digest
from mpcfed.learning.evaluation import EvaluateQuestion
from mpcfed.learning.models.coefficients import coefficients_of
from mpcfed.learning.models.prediction import Predictor, predict_table
from mpcfed.privacy.disclosure import Rule
from mpcfed.report import answer_files
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from mpcfed.tools.disclosure.watching import watch_question
from tests.helpers import last_json, mpcfed
from tests.learning.saved_models import read, save_random_model

ROWS, CLOSE = 900, {"abs": 6e-5}
DRAW = np.random.default_rng(0)
AGE, SEX = DRAW.normal(55, 10, ROWS).round(1), DRAW.choice(["F", "M"], ROWS)
ILL = (DRAW.random(ROWS) < expit((AGE - 55) / 10 + (SEX == "M") - 0.5)) * 1
TOWN = np.array(["east", "north", "west"])[np.arange(ROWS) % 3]
# One patient has the third blood group, so one of the others must be hidden with it.
BLOOD = np.where(np.arange(ROWS) == 4, "O", DRAW.choice(["A", "B"], ROWS))
COST = (100 * AGE + DRAW.normal(0, 300, ROWS)).round()
COLUMNS = {"age": AGE, "sex": SEX, "blood": BLOOD, "cost": COST, "ill": ILL}


def write(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write(tmp_path_factory.mktemp("rows") / "rows.csv", COLUMNS | {"town": TOWN})


@pytest.fixture(scope="module")
def cohorts(table):
    return cohorts_of_table(Source(table), Division(column="town"))


def model_of(folder, label, **plan):
    return save_random_model(
        folder / "m.safetensors", write(folder / "t.csv", COLUMNS), label, **plan
    )


def about(path, **settings):
    return EvaluateQuestion(model=file_digest(path.read_bytes()), file=path, **settings)


def watched(question, cohorts):
    """Return the answer, once all that was opened has been found in it or in the statement."""
    view = watch_question(question, cohorts, Rule())
    assert view.refusal is None
    statement = question.statement(Cohort.empty(cohorts[0].schema, cohorts[0].sites), Rule())
    assert view.unexplained(statement) == []
    assert view.unexplained(replace(statement, besides={}))
    return json.loads(json.dumps(view.answer)), statement


def require_equal(found, ill, risks, threshold=0.5):
    expected = {
        "rows": len(ill),
        "observed": ill.mean(),
        "expected": risks.mean(),
        "brier": oracle.brier_score_loss(ill, risks),
        "loss": oracle.log_loss(ill, risks),
        "recall": oracle.recall_score(ill, risks > threshold),
        "precision": oracle.precision_score(ill, risks > threshold, zero_division=0),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, **CLOSE)
    assert found["auc"] == pytest.approx(oracle.roc_auc_score(ill, risks), abs=1e-3)


def test_a_trained_model_by_group_at_a_threshold(tmp_path, table, cohorts):
    model = model_of(tmp_path, "ill", class_weights=True)
    risks = np.array(predict_table(model, read(table))["p(1)"])
    threshold = round(float(np.median(risks)), 2)
    question = about(model, by="sex", threshold=threshold)
    found, statement = watched(question, cohorts)
    require_equal(found["metrics"], ILL, risks, threshold)
    for sex in "FM":
        require_equal(found["groups"][sex], ILL[sex == SEX], risks[sex == SEX], threshold)
    assert found["confusion"] == oracle.confusion_matrix(ILL, risks > threshold).tolist()
    bins = found["calibration"]
    assert 3 < len(bins) <= 10
    parts = np.split(np.argsort(risks), np.cumsum([each["rows"] for each in bins])[:-1])
    for each, part in zip(bins, parts, strict=True):
        assert each["events"] == ILL[part].sum()
        assert each["expected"] == pytest.approx(risks[part].mean(), **CLOSE)
    assert (len(statement.cautions), len(statement.on_trust)) == (2, 1)
    answer_files.save(question.present(found), statement, page := tmp_path / "page.html")
    assert "Observed against predicted risk" in page.read_text()
    assert "trained on some of these rows" in page.read_text()


def test_a_group_of_one_does_not_follow_from_the_others(tmp_path, cohorts):
    found, _ = watched(about(model_of(tmp_path, "ill"), by="blood"), cohorts)
    shown = {name: any(each.values()) for name, each in found["groups"].items()}
    assert shown == {"A": True, "B": False, "O": False}


def test_a_model_of_a_number(tmp_path, table, cohorts):
    model = model_of(tmp_path, "cost")
    errors = np.array(predict_table(model, read(table))["prediction"]) - COST
    found = watched(about(model), cohorts)[0]["metrics"]
    expected = errors.mean(), abs(errors).mean(), np.sqrt((errors**2).mean())
    assert (found["bias"], found["mae"], found["rmse"]) == pytest.approx(expected, abs=0.1)
    with pytest.raises(InputError, match="needs a model of two classes"):
        ask_cohorts(about(model, threshold=0.3), cohorts)


@pytest.mark.slow
def test_a_fitted_regression_and_the_same_without_each_site(tmp_path, cohorts):
    inputs = np.column_stack([np.ones(ROWS), AGE, SEX == "M"])

    def risks_by(rows):
        return sm.Logit(ILL[rows], inputs[rows]).fit(disp=0).predict(inputs)

    formula = {"formula": "ill ~ age + sex", "family": "binomial"}
    fit = tmp_path / "fit.json"
    fit.write_text(json.dumps(ask_cohorts(RegressQuestion(**formula), cohorts).findings))
    require_equal(watched(about(fit), cohorts)[0]["metrics"], ILL, risks_by(slice(None)))
    question = EvaluateQuestion(leave_site_out=formula["formula"], family="binomial")
    found, unseen = watched(question, cohorts)[0], np.zeros(ROWS)
    for town, metrics in found["groups"].items():
        unseen[own] = risks_by(~(own := town == TOWN))[own]
        require_equal(metrics, ILL[own], unseen[own])
    require_equal(found["metrics"], ILL, unseen)


def test_a_site_finds_the_model_by_its_digest_and_knows_whether_it_trained_it(tmp_path, cohorts):
    def cautions(question):
        empty = Cohort.empty(cohorts[0].schema, cohorts[0].sites)
        return question.at_site(tmp_path / "site").statement(empty, Rule()).cautions

    question = about(model := model_of(tmp_path, "ill"))
    received = validate(EvaluateQuestion, question.model_dump(mode="json"), "")
    with pytest.raises(InputError, match="has no model with the digest"):
        cautions(received)
    assert cautions(question) == cautions(received) != []
    own = tmp_path / "site" / "models" / "run-1.safetensors"
    own.write_bytes(model.read_bytes())
    own.with_suffix(".json").touch()
    assert cautions(received) == []
    with pytest.raises(InputError, match="file"):
        validate(EvaluateQuestion, received.model_dump(mode="json") | {"file": str(model)}, "")


@pytest.mark.parametrize(("label", "weighted"), [("ill", False), ("ill", True), ("cost", False)])
def test_the_coefficients_give_the_models_predictions(tmp_path, table, label, weighted):
    model = model_of(tmp_path, label, class_weights=weighted)
    ((_, terms),) = coefficients_of(Predictor(model)).items()
    values = COLUMNS | {"Intercept": 1, "C(sex)[T.M]": SEX == "M"}
    values |= {f"C(blood)[T.{group}]": group == BLOOD for group in "BO"}
    total = sum(coefficient * values[term] for term, coefficient in terms.items())
    scores = predict_table(model, read(table))
    expected = logit(scores["p(1)"]) if label == "ill" else scores["prediction"]
    assert total == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_the_commands(tmp_path, table):
    model = model_of(tmp_path, "ill")
    done = mpcfed("evaluate", table, "--site-column", "town", "--model", model, "--by", "site")
    assert "site north" in done.stdout
    done = mpcfed("coefficients", model, "--out", tmp_path / "terms.csv", "--json")
    assert "age" in last_json(done.stdout)["coefficients"]["1"]
    assert (tmp_path / "terms.csv").read_text("utf-8").startswith("\ufeffoutput,")  # for Excel
    assert "odds ratio" in (tmp_path / "terms.csv").read_text()


def saved_fit(folder, cohorts, formula, **settings):
    findings = ask_cohorts(RegressQuestion(formula=formula, **settings), cohorts).findings
    (folder / "fit.json").write_text(json.dumps(findings))
    return folder / "fit.json"


def towns(folder, **changes):
    path = write(folder / "towns.csv", COLUMNS | {"town": TOWN} | changes)
    return cohorts_of_table(Source(path), Division(column="town"))


@pytest.mark.parametrize("kind", ["trained", "numbers", "words"])
def test_an_outcome_that_the_model_lacks_is_refused_unless_few_have_it(tmp_path, kind):
    ill, other = (np.where(ILL, "yes", "no"), "?!") if kind == "words" else (ILL, 2)
    if kind == "trained":
        model = model_of(tmp_path, "ill")
    else:
        model = saved_fit(tmp_path, towns(tmp_path, ill=ill), "ill ~ 1", family="binomial")
    few, many = (towns(tmp_path, ill=np.where(np.arange(ROWS) < n, other, ill)) for n in (2, 90))
    assert ask_cohorts(about(model), few).findings["metrics"]["rows"] == ROWS - 2
    with pytest.raises(InputError, match="other values than the model's classes"):
        ask_cohorts(about(model), many)


def test_the_errors_of_a_tiny_outcome_keep_their_digits(tmp_path):
    cohorts = towns(tmp_path, cost=COST * 1e-9)
    found = ask_cohorts(about(saved_fit(tmp_path, cohorts, "cost ~ age")), cohorts).findings
    residuals = sm.OLS(COST * 1e-9, sm.add_constant(AGE)).fit().resid
    assert found["metrics"]["rmse"] == pytest.approx(residuals.std(), rel=1e-3)
