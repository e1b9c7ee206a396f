"""A model goes on under a schema that has gained a category."""

import numpy as np
import pytest
import torch

from mpcfed.errors import InputError
from mpcfed.jobs.runner import Run
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.models.prediction import Predictor
from mpcfed.learning.models.widening import widened
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.site_training import make_training
from mpcfed.privacy.ledger import Ledger
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.encoding import encode
from tests.learning.saved_models import read, save_random_model

CPU = torch.device("cpu")


def write(path, wards, rows=120):
    lines = [f"{20 + n % 53},{wards[n % len(wards)]},{'FM'[n % 7 % 2]}" for n in range(rows)]
    path.write_text(
        "age,ward,sex,ill\n" + "".join(f"{e},{int('new' in e or e < '3')}\n" for e in lines)
    )
    return path


def with_wards(schema, *wards):
    return schema.model_copy(update={"categories": schema.categories | {"ward": wards}})


@pytest.fixture(params=["logistic", "mlp:4"])
def model(request, tmp_path):
    table = write(tmp_path / "first.csv", ["east", "west", "west"])
    return ModelFile.read(save_random_model(tmp_path / "model", table, "ill", model=request.param))


def started(model, schema, rows, **settings):
    plan = Plan(model=model.description.plan.model, **settings)
    workload = TableWorkload(plan, schema, rows, rows, CPU)
    workload.start_from(model)
    return plan, workload


def outputs(workload, rows):
    with torch.no_grad():
        return workload.model.eval()(torch.from_numpy(workload.preprocessing.features(rows)))


def test_old_rows_score_as_before_and_a_new_category_as_a_gap(model, tmp_path):
    schema = with_wards(model.description.table_schema, "west", "new", "east")
    rows = encode(read(write(tmp_path / "later.csv", ["east", "west", "new"])), schema)
    _, before = Predictor(model.path).read(read(write(tmp_path / "gaps.csv", ["east", "west", ""])))
    np.testing.assert_allclose(outputs(started(model, schema, rows)[1], rows), before, atol=1e-5)


def test_a_federation_learns_the_new_category(model, tmp_path):
    schema = with_wards(model.description.table_schema, "east", "west", "new")
    rows = encode(read(write(tmp_path / "later.csv", ["east", "west", "new"])), schema)
    parameters = Parameters.choose(["s0", "s1", "s2"])
    sites = [started(model, schema, rows, rounds=4, epochs=10, lr=0.5) for _ in range(3)]
    jobs = [make_training(p, Ledger(None), w, parameters, n) for n, (p, w) in enumerate(sites)]
    Run.in_process(parameters).answer(*jobs)
    is_new = rows.categories[:, 1] == 2
    predicted = outputs(sites[0][1], rows).argmax(dim=1).numpy()
    assert predicted[is_new].mean() > 0.95
    assert predicted[~is_new].mean() < 0.4


def test_other_changes_are_refused_with_their_cause(model):
    schema = model.description.table_schema
    with pytest.raises(InputError, match="lacks 'east' in 'ward'"):
        widened(model, with_wards(schema, "west", "new"))
    with pytest.raises(InputError, match="differs in its columns"):
        widened(model, schema.for_job(columns=["age"]))
