import csv
import json
import os
from pathlib import Path
from xml.dom.minidom import parseString

import pytest

from mpcfed.errors import InputError
from mpcfed.learning.explain.explainer import Explainer
from mpcfed.learning.explain.results import Case, Effect, Importance, importance_path
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.record import SiteRecord
from mpcfed.report.explanations import cases_page
from mpcfed.report.run_page import run_page
from mpcfed.report.sources import write_report
from mpcfed.simulation.preparing import prepare
from mpcfed.study.results import Study
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from tests.helpers import mpcfed
from tests.learning.saved_models import read, save_random_model
from tests.report.results import ODD, plots, record, scores, words, write_study

SHOWN = ODD.replace("\x1b", "\\x1b")
ONE_CASE = [({}, {"federated": [0.9], "central": [0.9]})]


def lines(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def save_run(folder, run=None, name="model"):
    (run or record(rounds=[])).save(folder / f"{name}.json")
    (folder / f"{name}.safetensors").touch()
    return folder


def test_users_text_stays_text_in_the_page_its_plots_and_the_csv(tmp_path):
    sites = [SiteRecord(name=ODD, rows=5, class_counts=[2, 3], scores=scores(0.8))]
    run = record(label=ODD, classes=[ODD, "b"], sites=sites, alone={ODD: scores(0.7)})
    cases = [({"site_column": ODD}, {"federated": [0.9]})]
    effect = Effect(column=ODD, value=ODD, typical=ODD, effect=0.1)
    names = dict.fromkeys(["label", "prediction", "explains"], ODD)
    case = Case(row=2, reference="average", base=0.2, output=0.3, effects=[effect], **names)
    explained = cases_page([case], []).html()
    reports = [
        write_report(save_run(tmp_path / "run", run))[1],
        write_report(write_study(tmp_path / "study", cases, ODD, classes=[ODD, "b"]))[1],
    ]
    for page in explained, *(path.read_text() for path in reports):
        assert SHOWN in words(page)
        assert "<script" not in page
        assert "\x1b" not in page
    (plot,) = map(parseString, plots(explained))
    assert f"{SHOWN[:27]}…" in [t.firstChild.data for t in plot.getElementsByTagName("text")]
    for path in reports:
        cells = [cell for line in lines(path.with_suffix(".csv")) for cell in line.values()]
        assert f"'{SHOWN}" in cells
        assert not [cell for cell in cells if cell.startswith("=")]


def test_the_command_writes_a_runs_page_and_figures_without_torch(tmp_path):
    save_run(tmp_path, record(0.9, central=scores(0.96)))
    done = mpcfed("report", tmp_path, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"} | os.environ)
    assert "matplotlib" in done.stderr
    assert "torch" not in done.stderr
    found = json.loads(done.stdout)
    assert found["findings"][0]["answer"] == "No"
    text = words(Path(found["page"]).read_text())
    order = ["Conclusion", "AUC by round", "Training rows", "ROC", "Confusion", "2 kB 6 kB"]
    assert sorted(order, key=text.index) == order
    figures = [(line["model"], line["round"], line["auc"]) for line in lines(Path(found["csv"]))]
    assert figures[:2] == [("federated", "", "0.9"), ("central", "", "0.96")]
    assert [number for _, number, _ in figures[2:]] == ["1", "2", "3"]


def test_synthetic_data_is_labelled_in_a_study_and_in_each_of_its_runs(tmp_path):
    study = Study.load(write_study(tmp_path, ONE_CASE, synthetic=True))
    for source in tmp_path, study.runs.record_path(next(iter(study.found))):
        page, path = write_report(source)
        assert page.title.endswith("(synthetic data)")
        assert "Synthetic data: the rows were generated" in path.read_text()
        assert {line["data"] for line in lines(path.with_suffix(".csv"))} == {"synthetic"}


def test_a_report_replaces_only_an_earlier_report(tmp_path):
    save_run(tmp_path, record(rounds=[], scores=scores(0.8).model_copy(update={"curves": []})))
    page, table = tmp_path / "out.html", tmp_path / "out.csv"
    for _ in range(2):
        write_report(tmp_path, page)
    for path, cause in (table, "not a report's own"), (page, "not a page from mpcfed"):
        path.write_text("mine")
        with pytest.raises(InputError, match=cause):
            write_report(tmp_path, page)
        assert path.read_text() == "mine"


def test_a_source_without_results_names_the_cause(tmp_path, patients):
    site = prepare(tmp_path / "f", Source(patients, "ill"), Division(3), "shamir", {})["site-1"]
    save_run(save_run(tmp_path / "two"), name="model-2")
    write_study(tmp_path / "failed", [({}, {"federated": [None]})])
    for source, cause in [
        (tmp_path, "neither a study nor a model"),
        (tmp_path / "two", "holds 2 runs: name one"),
        (tmp_path / "failed", "no finished federated run"),
        (tmp_path / "none.safetensors", "cannot read the record"),
        (patients, "is not a record"),
        (site, "`mpcfed peer` writes one"),
    ]:
        with pytest.raises(InputError, match=cause):
            write_report(source)


def test_pooled_importance_is_shown_only_for_the_model_that_it_is_of(tmp_path, patients):
    save_run(tmp_path)
    model = save_random_model(tmp_path / "model.safetensors", patients, "ill")
    facts = {"label": "ill", "explains": "yes", "probability": True, "reference": "average"}
    digest = ModelFile.read(model).digest
    pooled = Importance(rows=9, sites=3, model_digest=digest, importance={"age": 0.25}, **facts)
    importance_path(model).write_text(pooled.model_dump_json())
    assert "age 25.0" in words(write_report(model)[0].html())
    save_random_model(model, patients, "ill", seed=1)
    assert "age 25.0" not in words(write_report(model)[0].html())


def test_rank_correlation_tells_the_same_model_from_another(tmp_path, patients):
    pytest.importorskip("shap")
    cases = [*ONE_CASE, ({"dp": "local", "epsilon": 1}, ONE_CASE[0][1])]
    study = Study.load(write_study(tmp_path / "study", cases))
    orders = []
    for _, case in study.cases():
        for method, (key,) in case.runs.items():
            seed = int(method == "federated" and "dp" in case.settings)
            model = save_random_model(study.runs.model_path(key), patients, "ill", seed=seed)
            found = Explainer(model, read(patients)).importance(read(patients)).importance
            orders.append(list(found))
    central, private = orders[1:3]
    squares = sum((central.index(name) - private.index(name)) ** 2 for name in central)
    assert squares
    page, _ = write_report(tmp_path / "study", read_table=lambda: read(patients))
    assert page.findings[3].answer == f"1.00 without noise, {1 - squares / 10:.2f} with noise"


def test_a_run_that_scored_only_its_last_round_has_no_learning_curve():
    scored = record()
    assert "Learning curves" in run_page(scored).html()
    assert "Learning curves" not in run_page(record(rounds=scored.rounds[-1:])).html()
