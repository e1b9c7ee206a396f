from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.ndimage import convolve

from mpcfed.errors import InputError
from mpcfed.learning.explain.explainer import Explainer
from mpcfed.learning.federated.training import Training
from mpcfed.learning.local.baselines import Baseline
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.models import scattering
from mpcfed.learning.models.coefficients import coefficients_of
from mpcfed.learning.models.model_file import Description, save_model
from mpcfed.learning.models.prediction import Predictor, predict_table
from mpcfed.learning.models.widening import widened
from mpcfed.learning.plans.image import Image
from mpcfed.learning.plans.new_plan import plan_settings, with_bounds
from mpcfed.learning.plans.plan import Plan, layer_sizes
from mpcfed.learning.private.training import PrivateTraining
from mpcfed.privacy.ledger import Ledger
from mpcfed.protocol.parameters import Parameters
from mpcfed.study.central_model import screened
from mpcfed.tables.encoding import encode
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Schema
from mpcfed.tables.source import Source
from tests.helpers import last_json, mpcfed
from tests.learning.federations import last_turn

HEIGHT, WIDTH = 9, 12
MODEL = f"scattering:{HEIGHT}x{WIDTH}"
NAMES = [f"p{n}" for n in range(HEIGHT * WIDTH)]


@pytest.fixture
def strokes(tmp_path):
    """Short upright or level strokes at random places, on a noisy grey with one constant corner."""
    draw = np.random.default_rng(0)
    images, is_upright = draw.integers(90, 110, (300, HEIGHT, WIDTH)), draw.random(300) < 0.5
    for image, upright in zip(images, is_upright, strict=True):
        y, x = draw.integers(2, HEIGHT - 2), draw.integers(2, WIDTH - 2)
        image[(slice(y - 2, y + 3), x) if upright else (y, slice(x - 2, x + 3))] += 100
    images[:, 0, 0] = 100
    table = pl.DataFrame(images.reshape(300, -1), NAMES).select(sorted(NAMES))  # p0, p1, p10
    table.with_columns(way=np.where(is_upright, "upright", "level")).write_csv(tmp_path / "t.csv")
    return tmp_path / "t.csv"


@pytest.fixture
def fitted(strokes, tmp_path):
    table, schema = Source(strokes, "way", "upright").read()
    plan, path = Plan(model=MODEL), tmp_path / "model.safetensors"
    workload = Baseline(plan, schema, encode(table, schema).take(np.arange(200))).workload
    known = {"table_schema": schema, "preprocessing": workload.preprocessing}
    save_model(path, workload.model, Description(sites=["a"], rounds=1, plan=plan, **known))
    return path, table


def test_the_filters_agree_with_plain_convolution():
    image = np.random.default_rng(0).random((16, 24))
    found = scattering._filtered(torch.tensor(image).float()[None, None], range(2))
    y, x = np.mgrid[-7:8, -11:12]
    for scale, direction in (0, 0), (0, 3), (1, 0):
        turned = (x + 1j * y) * np.exp(-1j * np.pi * direction / 8) / 2**scale
        window = np.exp(-(turned.real**2 + turned.imag**2 / 4) / 1.28)
        wave = np.exp(0.75j * np.pi * turned.real)
        wavelet = window * (wave - np.average(wave, weights=window)) / window.sum()
        expected = abs(convolve(image, wavelet, mode="wrap"))[:: 2**scale, :: 2**scale]
        np.testing.assert_allclose(found[scale][0, direction], expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(8, 8), (9, 31), (28, 28), (33, 8), (128, 100)])
def test_every_shape_has_the_features_that_the_plan_counts(shape):
    features = scattering.image_features(torch.rand(2, *shape), Image(*shape))
    assert features.shape == (2, Image(*shape).features)
    assert features.norm(dim=1) == pytest.approx([8, 8], rel=1e-4)


def test_features_depend_on_one_image_alone_and_not_on_its_brightness_or_the_scaling(strokes):
    table, schema = Source(strokes, "way", "upright").read()
    rows = encode(table, schema)

    def features(rows, scaled_by):
        scaling = Preprocessing.of_rows(scaled_by, schema)
        transform = scattering.ImageFeatures(Image(HEIGHT, WIDTH), schema, scaling)
        return transform(torch.from_numpy(scaling.features(rows)))

    one, brighter = rows.take(np.array([77])), replace(rows, numbers=3 * rows.numbers + 50)
    torch.testing.assert_close(features(one, rows)[0], features(rows, rows)[77], atol=1e-4, rtol=0)
    other = features(brighter, brighter.take(np.arange(40)))
    torch.testing.assert_close(other, features(rows, rows), atol=1e-3, rtol=0)
    assert features(replace(one, numbers=0 * one.numbers + 33), rows).norm() < 0.1


def test_a_pixel_that_is_left_out_has_no_effect(fitted):
    predictor = Predictor(fitted[0])
    rows, outputs = predictor.read(fitted[1])
    rows.numbers[:, predictor.schema.numbers.index("p0")] = 255
    assert torch.equal(predictor.outputs(rows).double(), outputs)


def test_pixels_are_placed_by_their_numbers_or_else_by_the_schema():
    assert Image(HEIGHT, WIDTH).places(Schema(numbers=NAMES[::-1])) == list(range(108))[::-1]
    letters = [a + b for a in "zyxwvuts" for b in "abcdefgh"]
    assert Image(8, 8).places(Schema(numbers=letters)) == list(range(64))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"numbers": NAMES[1:]}, "each of 108 pixels, but the table has 107"),
        ({"numbers": [*NAMES[1:], "age"]}, "but the table has 'age'.*--ignore"),
        ({"numbers": NAMES, "categories": {"sex": ["f", "m"]}}, "but the table has 'sex'"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        layer_sizes(Plan(model=MODEL), Schema(**columns))


@pytest.mark.parametrize(
    "model", ["scattering", "scattering:28", "scattering:4x28", "scattering:8x129"]
)
def test_a_bad_shape_is_refused(model):
    with pytest.raises(InputError, match="as in scattering:28x28"):
        plan_settings({"model": model}, None, {})


@pytest.mark.parametrize("mode", [None, "distributed", "local"])
def test_sites_learn_by_the_defaults_and_transform_each_row_once(strokes, monkeypatch, mode):
    table, schema = Source(strokes, "way", "upright").read()
    rows, parameters = encode(table, schema), Parameters.choose(list("abc"))
    given = {"model": MODEL, "score_every": 0, "rounds": 10}
    if mode:
        given, schema = given | {"privacy": {"mode": mode, "epsilon": 8}}, with_bounds(schema, rows)
    plan = Plan(**plan_settings(given, schema, dict.fromkeys("abc", 80))["plan"])
    scattered, counts = scattering._scattered, []
    monkeypatch.setattr(
        scattering, "_scattered", lambda *given: counts.append(len(given[0])) or scattered(*given)
    )
    jobs = []
    for site, part in enumerate(np.split(np.arange(300), 3)):
        sides = rows.take(part[:80]), rows.take(part[80:])
        own = TableWorkload(plan, schema, *sides, torch.device("cpu")), parameters, site
        jobs.append(
            PrivateTraining(plan, plan.privacy, Ledger(None), *own)
            if mode
            else Training(plan, *own)
        )
    assert jobs[0].answer(last_turn(jobs, weights=[80] * 3)).metrics["accuracy"] > 0.9
    assert sum(counts) == 300


def test_a_saved_model_predicts_and_has_no_coefficients(fitted):
    path, table = fitted
    assert predict_table(path, table)["prediction"][200:] == table.text("way")[200:]
    with pytest.raises(InputError, match="features of images"):
        coefficients_of(Predictor(path))


def test_training_can_go_on_from_a_model_under_other_bounds(fitted):
    file = Predictor(fitted[0]).file
    schema = file.description.table_schema
    bounded = with_bounds(schema, encode(fitted[1], schema))
    assert widened(file, bounded).digest == file.digest


@pytest.mark.slow
def test_a_saved_central_model_has_learnt_nothing_from_a_pixel_of_one_row(strokes):
    table, schema = Source(strokes, "way", "upright").read()
    weights = []
    for value in 100, 255:
        rows = encode(table, schema)
        rows.numbers[5, schema.numbers.index("p0")] = value
        weights.append(screened(Baseline(Plan(model=MODEL), schema, rows)).model[0].weight)
    assert torch.equal(*weights)


@pytest.mark.slow
def test_effects_add_up_and_lie_on_the_stroke(fitted):
    pytest.importorskip("shap")
    path, table = fitted
    explainer = Explainer(path)
    (case,) = explainer.cases(table, [2])
    assert case.base + sum(each.effect for each in case.effects) == pytest.approx(
        case.output, abs=1e-5
    )
    assert case.effects[0].value > 180
    (picture,), effects = explainer.images(table, [2], (HEIGHT, WIDTH))
    assert picture.flat[abs(effects["level"]).argmax()] > 180
    with pytest.raises(InputError, match="images are 9x12"):
        explainer.images(table, [2], (WIDTH, HEIGHT))


@pytest.mark.slow
def test_mnist_reaches_ninety_percent_at_epsilon_two(tmp_path, data):
    options = "--label digit --sites 10 --model scattering:28x28 --dp distributed --epsilon 2"
    command = "simulate", data / "mnist_2k.csv.gz", *options.split(), "--out", tmp_path, "--json"
    summary = last_json(mpcfed(*command).stdout)
    assert 1.95 < summary["epsilon"] <= 2
    assert summary["metrics"]["accuracy"] >= 0.9
