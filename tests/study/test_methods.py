from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from mpcfed.learning.local.baselines import Baseline
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.record import Record
from mpcfed.study.central_model import screened
from mpcfed.study.worker import carry_out
from mpcfed.tables.schema import Rows, Schema
from tests.helpers import edit, last_json, mpcfed

FEDERATED = 'repeats = 1\nmethods = ["federated"]\n'


def outcomes(planned):
    return [carry_out(task) for task in planned.tasks.values()]


def weights(outcome):
    tensors = safetensors.numpy.load(outcome.model)
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


@pytest.mark.slow
def test_a_study_gives_the_model_and_the_baselines_of_real_peers(plan, patients, tmp_path):
    settings = {"sites": 4, "partition": "unbalanced-skewed", "model": "mlp:8", "dropout": 0.2}
    settings |= {"rounds": 4, "strategy": "scaffold", "seed": 3}
    lines = [f"settings.{name} = {value!r}" for name, value in settings.items()]
    federated, central, alone = outcomes(plan("\n".join(["repeats = 1", *lines])))
    options = [f"--{name}={value}" for name, value in settings.items()]
    options += ["--label=ill", "--ignore=cost", "--baselines", "--json"]
    real = last_json(mpcfed("simulate", patients, *options, "--out", tmp_path / "out").stdout)
    assert federated.result.model_digest == real["model_digest"]
    assert real["metrics"].items() <= federated.result.metrics.items()
    assert central.result.metrics == real["central"]
    each = alone.record.alone
    assert {name: scores.metrics for name, scores in each.items()} == real["alone"]
    simulated = Record.read(Path(real["record"])).sites
    assert [site.alone for site in simulated] == [site.scores for site in alone.record.sites]


def test_skewed_sites_alone_do_well_at_home_and_badly_on_the_pooled_rows(plan):
    text = "repeats = 1\nsettings = { sites = 4, partition = 'skewed', rounds = 5 }"
    federated, central, alone = (each.result.metrics for each in outcomes(plan(text)))
    assert federated["rows"] == central["rows"] == alone["rows"] == pytest.approx(48, abs=15)
    assert alone["accuracy"] < min(federated["accuracy"], central["accuracy"])
    assert alone["own_accuracy"] > alone["accuracy"]


def test_sharing_equals_plain_and_a_precision_rounds_to_its_scale(plan):
    plain, shared, start, coarse, binary, fine = map(
        weights,
        outcomes(
            plan(f"""{FEDERATED}
                settings = {{ sites = 3, rounds = 2, model = "mlp:8" }}
                experiments = [
                    {{ name = "protocols", grid.protocol = ["plain", "shamir"] }},
                    {{ name = "decimal", grid.precision = [0, 2] }},
                    {{ name = "binary", settings.base = 2, grid.precision = [6, 40] }},
                ]
            """)
        ),
    )
    assert abs(shared - plain).max() < 1e-6
    assert abs(fine - plain).max() < 1e-6  # which only the wide field holds
    for model, scale in (coarse, 100), (binary, 64):
        units = (model - start) * scale  # at precision 0, every change rounds to nothing
        assert abs(units).max() > 1
        assert units == pytest.approx(units.round(), abs=1e-4)


def test_traffic_is_what_the_protocol_must_send(plan):
    text = "settings = { sites = 4, rounds = 3, model = 'mlp:200,200', protocol = 'plain'"
    (outcome,) = outcomes(plan(FEDERATED + text + ", score_every = 0 }"))
    _, middle, _ = rounds = outcome.record.rounds
    assert sum(each.sent_bytes for each in rounds) == outcome.result.sent_bytes_per_site
    least = 2 * 3 / 4 * weights(outcome).nbytes  # three slices out, and its own sum to three
    assert least < middle.sent_bytes < 1.1 * least


def test_a_private_run_spends_its_epsilon(plan):
    text = "settings = { sites = 3, rounds = 3, epsilon = 2 }\n"
    modes = outcomes(plan(FEDERATED + text + "grid.dp = ['local', 'distributed', 'site']"))
    for outcome in modes:
        spent = [entry.epsilon for entry in outcome.record.rounds]
        assert 0 < spent[0] < spent[1] < spent[2] == outcome.result.epsilon
        assert 1.9 < spent[2] <= 2


def test_a_table_that_changes_under_a_study_fails_its_runs(plan, patients):
    planned = plan(FEDERATED + "settings.sites = 3")
    edit(patients, "north", "south")
    (outcome,) = outcomes(planned)
    assert "not the table" in outcome.result.error


def test_a_central_model_is_saved_without_what_fails_the_rule(plan, patients):
    def central(few):
        lines = ["age,debt,ill"] + [
            f"{40 + n % 30},{1e7 if n < 3 else n % 7},"
            f"{'yes' if n % 30 > 14 and n < (18 if few else 150) else 'no'}"
            for n in range(150)
        ]
        patients.write_text("\n".join(lines))
        table = 'table = { path = "patients.csv", label = "ill" }\n'
        return outcomes(plan(table + 'repeats = 1\nmethods = ["central"]\nsettings.sites = 3'))[0]

    outcome, path = central(few=False), patients.with_name("central.safetensors")
    path.write_bytes(outcome.model)
    model = ModelFile.read(path)
    assert model.digest == outcome.result.model_digest
    assert model.description.preprocessing.mean == [pytest.approx(54.5, abs=2), 0]
    assert model.description.preprocessing.class_counts == [0, 0]
    assert model.tensors["0.weight"].any(dim=0).tolist() == [True, False]
    rare = central(few=True)
    assert (rare.model, rare.record.sites[0].name) == (None, "central")


def test_a_central_model_keeps_nothing_of_a_rare_category():
    label = {"name": "ill", "kind": "binary", "classes": ["no", "yes"]}
    schema = Schema.model_validate({"categories": {"ward": ["a", "b", "c"]}, "label": label})
    wards = np.repeat(np.int32([0, 1, 2]), [30, 10, 4])
    rows = Rows(np.zeros((44, 0)), wards[:, None], (wards > 0).astype(np.int64))
    saved = screened(Baseline(Plan(), schema, rows))
    assert saved.preprocessing.frequencies == [[pytest.approx(0.75), pytest.approx(0.25), None]]
    assert saved.model[0].weight.any(dim=0).tolist() == [True, True, False]
