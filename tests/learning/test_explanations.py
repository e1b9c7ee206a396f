from functools import cache
from itertools import permutations

import numpy as np
import pytest
import torch

from mpcfed.errors import InputError, LocalError
from mpcfed.learning.explain import effects as column_effects
from mpcfed.learning.explain import results
from mpcfed.learning.explain.explainer import Explainer
from mpcfed.learning.local.baselines import Baseline
from mpcfed.learning.models.model_file import Description, save_model
from mpcfed.learning.models.prediction import predict_table
from mpcfed.learning.plans.plan import Plan
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode
from mpcfed.tables.writing import write_csv
from tests.learning.saved_models import read, save_random_model

pytest.importorskip("shap")


def save(path, columns):
    with path.open("w") as file:
        write_csv(columns, file)
    return path


@pytest.fixture
def pictures(tmp_path):
    """Of 3 by 2 pixels, of which the first is blank, in seven classes."""
    draw = np.random.default_rng(0)
    pixels = {f"p{n}": draw.integers(0, 256, 70) * bool(n) for n in (5, 4, 3, 2, 1, 0)}
    return save(tmp_path / "pictures.csv", pixels | {"kind": list("abcdefg") * 10})


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("model", ["logistic", "mlp:16,8"])
@pytest.mark.parametrize("label", ["ill", "town", "cost", "kind"])
def test_shap_values_add_up_to_the_models_output(
    tmp_path, patients, pictures, label, model, background
):
    source = pictures if label == "kind" else patients
    path = save_random_model(tmp_path / "m", source, label, model=model, dropout=0.5)
    table = read(source)
    predicted = predict_table(path, table)
    cases = Explainer(path, table if background else None).cases(table, range(2, 22))
    for place, case in enumerate(cases):
        output = predicted[f"p({case.explains})" if case.explains else "prediction"][place]
        total = case.base + sum(effect.effect for effect in case.effects)
        assert total == pytest.approx(output, rel=1e-6, abs=2e-6)
        assert case.output == pytest.approx(output, rel=1e-6, abs=2e-6)
    assert np.ptp([case.output for case in cases]) > 0.01


def brute_force(explainer, row, references, class_):
    """The mean of what each column adds, over every order of the columns."""
    predictor, schema = explainer.predictor, explainer.predictor.schema
    widths = [1] * len(schema.numeric_names) + [len(v) for v in schema.categories.values()]
    owner, inputs = np.repeat(np.arange(len(widths)), widths), predictor.features(row)

    @cache
    def payoff(members):
        mixed = torch.where(torch.tensor(np.isin(owner, list(members))), inputs, references)
        outputs = predictor.model(mixed).detach()
        if not schema.classes:
            return predictor.preprocessing.label_values(outputs.numpy()).mean()
        return float(predictor.chances(outputs)[:, class_].mean())

    orders, values = list(permutations(range(len(widths)))), np.zeros(len(widths))
    for order in orders:
        for n, column in enumerate(order):
            values[column] += payoff(frozenset(order[: n + 1])) - payoff(frozenset(order[:n]))
    return dict(zip([*schema.numeric_names, *schema.categories], values / len(orders), strict=True))


@pytest.mark.parametrize("method", ["exact", "estimated", "estimated by changes"])
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("label", ["ill", "cost", "kind"])
def test_effects_are_the_shapley_values(
    tmp_path, patients, pictures, monkeypatch, label, background, method
):
    if method != "exact":
        monkeypatch.setattr(column_effects, "MOST_EXACT_COLUMNS", 0)
    if method == "estimated by changes":
        monkeypatch.setattr(column_effects, "_MOST_DENSE_COLUMNS", 0)
    source = pictures if label == "kind" else patients
    path = save_random_model(tmp_path / "m", source, label, model="mlp:16,16", class_weights=True)
    table, others = read(source), read(source).take(np.arange(20, 45))
    explainer = Explainer(path, others if background else None)
    predictor = explainer.predictor
    references = predictor.features(predictor.read(others)[0]) * background
    rows = predictor.read(table)[0]
    for case in explainer.cases(table, [3, 4, 5]):
        class_ = predictor.schema.classes.index(case.explains) if case.explains else 0
        true = brute_force(explainer, rows.take(np.array([case.row - 2])), references, class_)
        found = {effect.column: effect.effect for effect in case.effects}
        scale = 1 if case.explains else sum(map(abs, true.values()))
        assert case.exact == (method == "exact")
        assert found == pytest.approx(true, abs=scale * (1e-5 if case.exact else 0.02))
        assert case.base + sum(found.values()) == pytest.approx(case.output, rel=1e-5, abs=1e-5)


@pytest.mark.slow
def test_a_trained_network_is_not_said_to_rely_on_columns_of_noise(tmp_path):
    numbers = np.random.default_rng(0).normal(100, 30, (3, 600)).round(1)
    numbers[:, 0] = 120, 80, -2  # a row whose irrelevant values are far from the average
    labels = {"y": np.where(numbers[0] > 100, "yes", "no")}
    source = save(tmp_path / "t.csv", {f"x{n}": each for n, each in enumerate(numbers)} | labels)
    table, plan = read(source), Plan(model="mlp:16,16", dropout=0.2)
    schema = draft_schema(table, "y").schema
    rows = encode(table, schema)
    fitted = Baseline(plan, schema, rows).workload
    about = Description(
        sites=[], rounds=0, plan=plan, schema=schema, preprocessing=fitted.preprocessing
    )
    save_model(tmp_path / "m", fitted.model, about)
    explainer = Explainer(tmp_path / "m")
    found = {each.column: each.effect for each in explainer.cases(table, [2])[0].effects}
    true = brute_force(explainer, rows.take(np.array([0])), torch.zeros(1, 3), 1)
    assert found == pytest.approx(true, abs=1e-5)
    assert found["x0"] > 2 * (abs(found["x1"]) + abs(found["x2"]))


def test_importance_from_estimates_on_a_sample_is_near_the_exact_one(
    tmp_path, pictures, monkeypatch
):
    path = save_random_model(tmp_path / "m", pictures, "kind", model="mlp:8")
    table = read(pictures).take(np.arange(70).repeat(20))
    exact = Explainer(path).importance(table)
    monkeypatch.setattr(column_effects, "MOST_EXACT_COLUMNS", 0)
    monkeypatch.setattr(column_effects, "_MOST_IMPORTANCE_ROWS", 700)
    rough = Explainer(path).importance(table)
    assert (exact.rows, exact.exact, exact.method) == (1400, True, "")
    assert (rough.rows, rough.exact, rough.sample) == (1400, False, 700)
    assert rough.importance == pytest.approx(exact.importance, rel=0.1)


def test_a_linear_model_has_its_exact_shapley_values_in_the_labels_units(tmp_path, patients):
    path = save_random_model(tmp_path / "m", patients, "cost")
    explainer = Explainer(path)
    (case,) = explainer.cases(read(patients), [3])
    scaling, weights = explainer.predictor.preprocessing, explainer.predictor.model[0].weight
    per_year = weights[0, 0].item() * scaling.scale[-1] / scaling.scale[0]
    effects = {effect.column: effect for effect in case.effects}
    town, age, smoker, _, _ = patients.read_text().splitlines()[2].split(",")
    assert effects["age"].effect == pytest.approx(per_year * (float(age) - scaling.mean[0]))
    assert (effects["age"].value, effects["age"].typical) == (float(age), scaling.mean[0])
    assert (effects["town"].value, effects["smoker"].value) == (town, smoker)
    assert effects["smoker"].typical == "no"
    (gap,) = (e for e in explainer.cases(read(patients), [2])[0].effects if e.column == "age")
    assert (gap.value, gap.effect) == (None, 0)


@pytest.mark.parametrize("background", [False, True])
def test_rows_in_blocks_get_the_values_that_they_get_alone(
    tmp_path, pictures, monkeypatch, background
):
    monkeypatch.setattr(column_effects, "_BLOCK_VALUES", 2000 if background else 200)
    monkeypatch.setattr(column_effects, "_BLOCK_PAYOFFS", 20_000 if background else 1000)
    table = read(pictures)
    path = save_random_model(tmp_path / "m", pictures, "kind", model="mlp:8")
    explainer = Explainer(path, table if background else None)
    effects = [e for case in explainer.cases(table, range(2, 72)) for e in case.effects]
    found = explainer.importance(table).importance
    for name, size in found.items():
        assert size == pytest.approx(np.mean([abs(e.effect) for e in effects if e.column == name]))
    assert list(found.values()) == sorted(found.values(), reverse=True)


def test_pixels_are_placed_by_their_numbers_blank_ones_too(tmp_path, pictures):
    table = read(pictures)
    explainer = Explainer(save_random_model(tmp_path / "m", pictures, "kind"), class_="C")
    (picture,), effects = explainer.images(table, [4], (2, 3))
    cells = pictures.read_text().splitlines()[3].split(",")[:6]
    assert picture.ravel().tolist() == [float(cell) for cell in reversed(cells)]
    for effect in explainer.cases(table, [4])[0].effects:
        assert effects["c"].ravel()[int(effect.column[1])] == pytest.approx(effect.effect)
    with pytest.raises(InputError, match="makes 4 pixels, but the table has 6"):
        explainer.images(table, [4], (2, 2))


def test_bad_requests_name_their_cause(tmp_path, patients, monkeypatch):
    path, table = save_random_model(tmp_path / "m", patients, "ill"), read(patients)
    with pytest.raises(InputError, match="no row 1: its rows are numbered from 2 to 241"):
        Explainer(path).cases(table, [1])
    with pytest.raises(InputError, match="at most 100 rows"):
        Explainer(path).cases(table, range(2, 200))
    with pytest.raises(InputError, match="no class 'maybe', only 'no', 'yes'"):
        Explainer(path, class_="maybe")
    with pytest.raises(InputError, match="would give them away"):
        Explainer(path, table.take(np.arange(5)))
    with pytest.raises(InputError, match="numbered pixels"):
        Explainer(path).images(table, [2], (2, 2))
    monkeypatch.setattr(results, "find_spec", lambda _: None)
    with pytest.raises(LocalError, match="pip install shap"):
        Explainer(path)
