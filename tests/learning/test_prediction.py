import pytest

from mpcfed.errors import InputError
from mpcfed.learning.models.prediction import predict_table
from tests.learning.saved_models import read, save_random_model

HEADER = "ward,dose,ill\n"
ROWS = [f"{'NS'[i % 2]},{i % 7},{i % 3 // 2}\n" for i in range(30)]


def test_rows_with_an_unseen_category_are_marked_and_the_others_scored(tmp_path, caplog):
    (path := tmp_path / "rows.csv").write_text(HEADER + "".join(ROWS))
    model = save_random_model(tmp_path / "model.safetensors", path, "ill")
    usual = predict_table(model, read(path))
    assert "problem" not in usual

    path.write_text(HEADER + "".join([*ROWS[:3], "West,1,0\n", *ROWS[3:]]))
    scores = predict_table(model, read(path), keep=["ward"])
    assert {name: values.pop(3) for name, values in scores.items()} == {
        "row": 5,
        "ward": "West",
        "prediction": None,
        "p(0)": None,
        "p(1)": None,
        "problem": "unseen category in 'ward'",
    }
    assert (scores["p(1)"], scores["problem"]) == (usual["p(1)"], [None] * 30)
    assert "Left 1 of 31 rows without a score" in caplog.text

    path.write_text(HEADER + "West,1,0\n")
    with pytest.raises(InputError, match="'West' is not among the schema's values"):
        predict_table(model, read(path))
