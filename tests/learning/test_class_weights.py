import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from mpcfed.learning.federated.training import Training
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.models.model_file import Description, save_model
from mpcfed.learning.models.prediction import predict_table
from mpcfed.learning.plans.plan import Plan
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode
from mpcfed.tables.writing import write_csv
from tests.learning.federations import last_turn
from tests.learning.saved_models import read


@pytest.mark.parametrize("shares", [(0.9, 0.1), (0.8, 0.15, 0.05)])
def test_risks_are_calibrated_while_predictions_follow_the_weights(tmp_path, shares):
    draw = np.random.default_rng(0)
    labels = draw.choice(len(shares), 4000, p=shares)
    columns = {name: draw.normal(labels == n + 1).round(3) for n, name in enumerate("xy")}
    with (tmp_path / "t.csv").open("w") as file:
        write_csv(columns | {"kind": np.array(list("abc"))[labels]}, file)
    table = read(tmp_path / "t.csv")
    schema = draft_schema(table, "kind", positive="b" if len(shares) == 2 else None).schema
    rows, parameters = encode(table, schema), Parameters.choose(list("abcde"))
    plan = Plan(class_weights=True, rounds=5, score_every=0)
    parts = map(rows.take, np.array_split(np.arange(len(rows)), 5))
    jobs = [
        Training(
            plan, TableWorkload(plan, schema, part, rows, torch.device("cpu")), parameters, site
        )
        for site, part in enumerate(parts)
    ]
    reported = jobs[0].own_scores(last_turn(jobs)).metrics
    workload = jobs[0].workload
    description = Description(
        sites=[], rounds=5, plan=plan, schema=schema, preprocessing=workload.preprocessing
    )
    save_model(tmp_path / "m", workload.model, description)

    found = predict_table(tmp_path / "m", table)
    chances = np.array([found[f"p({name})"] for name in schema.classes]).T
    chances /= chances.sum(axis=1, keepdims=True)
    predicted = np.array([schema.classes.index(name) for name in found["prediction"]])
    assert chances.mean(axis=0) == pytest.approx(np.bincount(rows.labels) / 4000, abs=0.02)
    assert (predicted == rows.labels)[labels == len(shares) - 1].mean() > 0.5
    assert reported["accuracy"] == (predicted == rows.labels).mean()
    assert reported["loss"] == pytest.approx(log_loss(rows.labels, chances), abs=1e-4)
    ranked = chances[:, 1] if len(shares) == 2 else chances
    auc = roc_auc_score(rows.labels, ranked, multi_class="ovr")
    assert reported["auc"] == pytest.approx(auc, abs=1e-4)
