import json

import numpy as np
import pytest

from mpcfed.errors import InputError
from mpcfed.federation.folder import Folder
from mpcfed.learning.explain.explainer import (
    Explainer,
    importance_of_federation,
    importance_of_table,
)
from mpcfed.learning.explain.results import Importance, importance_path
from mpcfed.simulation.preparing import prepare
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import in_threads, mpcfed
from tests.learning.saved_models import read, save_random_model

pytest.importorskip("shap")

TOWNS = Division(column="town")
PRIVACY = {"mode": "local", "epsilon": 1, "rows": {"north": 9, "south": 9, "west": 9}}


def federation(root, patients, plan, **trained_with):
    """The folders, each site's with a model of its run."""
    folders = list(prepare(root, Source(patients, "ill"), TOWNS, "shamir", plan).values())
    for folder in folders[:-1]:
        model = folder / "models" / f"{Folder.load(folder).agreement.run}.safetensors"
        save_random_model(model, patients, "ill", PRIVACY["rows"], model="mlp:8", **trained_with)
    return folders, model


def test_pooled_importance_equals_that_of_the_joined_table(tmp_path, patients):
    folders, model = federation(tmp_path / "federation", patients, {})
    explainer, table = Explainer(model), read(patients)
    joined = explainer.importance(table)
    sites, hub = in_threads(folders, lambda _, path: importance_of_federation(Folder.load(path)))
    hub.result()
    audit = audit_journals(folders)
    assert audit.matched
    assert not audit.findings
    saved = Importance.model_validate_json(importance_path(model).read_bytes())
    uneven = importance_of_table(explainer, table, Division(3, "unbalanced"))
    for pooled in *(site.result() for site in sites), saved, uneven:
        assert (pooled.rows, pooled.sites) == (240, 3)
        assert pooled.importance == pytest.approx(joined.importance, rel=1e-9)


def test_the_sites_of_a_large_table_share_one_sample(tmp_path, patients):
    explainer = Explainer(save_random_model(tmp_path / "m", patients, "ill", model="mlp:8"))
    explainer.effects.importance_rows = 100
    pooled = importance_of_table(explainer, read(patients), Division(5))
    assert (pooled.rows, pooled.sites, pooled.sample) == (240, 5, 100)
    assert pooled.importance == pytest.approx(explainer.importance(read(patients)).importance)


@pytest.mark.parametrize(
    ("plan", "trained_with"), [({"privacy": PRIVACY}, {}), ({}, {"privacy": PRIVACY})]
)
def test_no_exact_sum_is_opened_about_a_private_run(tmp_path, patients, plan, trained_with):
    folders, _ = federation(tmp_path / "federation", patients, plan, **trained_with)
    with pytest.raises(InputError, match=r"differential privacy, which .* would void"):
        importance_of_federation(Folder.load(folders[0]))


@pytest.mark.slow
def test_the_command_explains_a_row_and_warns_that_epsilon_does_not_cover_it(tmp_path, patients):
    model = save_random_model(tmp_path / "m", patients, "ill", privacy=PRIVACY)
    page = tmp_path / "case.html"
    done = mpcfed("explain", model, patients, "--row", "3,9", "--out", page, "--json")
    cases = [json.loads(line) for line in done.stdout.splitlines()]
    assert [case["row"] for case in cases] == [3, 9]
    sizes = [abs(effect["effect"]) for effect in cases[0]["effects"]]
    assert (np.diff(sizes) <= 0).all()
    for text in done.stderr, page.read_text():
        assert "epsilon does not cover" in text
    assert f"The chance that ill is yes is {cases[1]['output']:.1%}" in page.read_text()
    before = patients.read_bytes()
    refused = mpcfed("explain", model, patients, "--out", patients, check=False)
    assert "is not a page from mpcfed" in refused.stderr
    assert patients.read_bytes() == before


def test_a_rare_value_that_the_draft_left_out_does_not_stop_the_explanation_of_a_table(tmp_path):
    lines = [
        "age,dx,ill",
        *(f"{30 + n % 41},{['flu', 'gout'][n % 2]},{n % 3 // 2}" for n in range(90)),
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    explainer = Explainer(save_random_model(tmp_path / "m.safetensors", path, "ill"))
    path.write_text("\n".join([*lines, "47,Huntington,1"]))
    assert explainer.importance(read(path)).rows == 91
    assert importance_of_table(explainer, read(path), Division(3)).rows == 91
    path.write_text("\n".join([*lines, *["47,Huntington,1"] * 5]))
    with pytest.raises(InputError, match="Huntington"):
        explainer.importance(read(path))
