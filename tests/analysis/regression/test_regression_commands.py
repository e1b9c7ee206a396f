import csv
import io
import json
import math

import numpy as np
import pandas as pd
import pytest

from mpcfed.simulation.loopback import write_folders
from tests.analysis.regression.made_up import assert_equal_fits, people, pooled
from tests.helpers import MPCFED, mpcfed

pytestmark = pytest.mark.slow


def test_heart_by_hospital(data, tmp_path):
    source, formula = data / "heart.csv", "disease ~ age + sex + C(cp)"
    options = "--site-column", "hospital", "--json", "--out"
    logistic = f"{formula} + site", "--family", "binomial"
    findings = json.loads(
        mpcfed("regress", source, *logistic, *options, tmp_path / "a.html").stdout
    )
    table = pd.read_csv(source).rename(columns={"hospital": "site"}).astype({"cp": int})
    assert_equal_fits(findings, pooled(table, logistic[0], "binomial"))
    sex = [math.exp(findings["terms"]["sex"][key]) for key in ("estimate", "low", "high")]
    assert sex == pytest.approx([3.7052, 2.3607, 5.8155], abs=1e-4)
    page = (tmp_path / "a.html").read_text()
    assert all(text in page for text in ("10.283", "Forest plot", "maximum likelihood"))

    findings = json.loads(mpcfed("compare", source, formula, *options, tmp_path / "b.html").stdout)
    assert [round(s["ratio"], 3) for s in findings["sites"].values()] == [0.898, 0.88, 1.284, 1.034]


def test_real_sites_fit_and_save_a_model_that_predict_uses(tmp_path, launch):
    table = people().assign(age=lambda t: (60 + 10 * t.x).round())
    table["sick"] = np.where(table.ill, "yes", "no")
    for name, rows in table.groupby("site"):
        rows[["age", "g", "sick"]].to_csv(tmp_path / f"{name}.csv", index=False)
    sites = {name: {"data": str(tmp_path / f"{name}.csv")} for name in sorted(set(table.site))}
    schema = {"numbers": ["age"], "categories": {"g": ["a", "b", "c"], "sick": ["no", "yes"]}}
    folders = write_folders(tmp_path / "parties", sites, {"schema": schema})
    launch(folders.pop("coordinator"))
    options = "sick ~ decades + g + site", "--derive", "decades=age/10", "--json"
    peers = [
        launch(folder, [*MPCFED, "regress", folder, *options], fresh=number == 0)
        for number, folder in enumerate(folders.values())
    ]
    (answer,) = {json.dumps(peer.result()) for peer in peers}
    table["decades"] = table.age / 10
    fit = pooled(table, "ill ~ decades + g + site", "binomial")
    assert_equal_fits(json.loads(answer), fit)

    model, new = tmp_path / "fit.json", tmp_path / "new.csv"
    model.write_text(answer)
    new.write_text("site,age,g\nsite-0001,71,b\nsite-0000,,a\nsite-0002,40,unseen\n")
    first, *others = csv.DictReader(io.StringIO(mpcfed("predict", model, new).stdout))
    row = pd.DataFrame({"site": ["site-0001"], "decades": [7.1], "g": ["b"]})
    assert float(first["p(yes)"]) == pytest.approx(fit.predict(row)[0], abs=1e-5)
    assert [(row["p(yes)"], bool(row["problem"])) for row in others] == [("", True)] * 2
    model.write_text(answer[:-9])
    assert "is damaged" in mpcfed("predict", model, new, check=False).stderr
