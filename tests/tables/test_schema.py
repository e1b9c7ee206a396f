import pytest
import tomlkit
from pydantic import ValidationError

from mpcfed.tables.schema import Schema

LABEL = {"name": "y", "kind": "binary", "classes": ["no", "yes"]}


def test_a_schema_survives_toml_and_its_key_order_has_no_effect():
    schema = Schema(
        numbers=["b", "a"],
        dates=["d"],
        categories={"Z": [2, 1], "c": ["x"]},
        bounds={"a": (0, 1)},
        label=LABEL,
    )
    text = tomlkit.dumps({"schema": schema.model_dump(mode="json", exclude_none=True)})
    assert Schema.model_validate(tomlkit.parse(text).unwrap()["schema"]) == schema
    assert schema.numeric_names == ["b", "a", "d"]
    assert list(schema.categories.items()) == [("c", ("x",)), ("Z", ("2", "1"))]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"numbers": ["a", "A"]}, "appears twice"),
        ({"numbers": ["y"]}, "appears twice"),
        ({"numbers": [" "]}, "pattern"),
        ({"categories": {"c": ["1", "1.0"]}}, "appears twice"),
        ({"categories": {"c": ["1", "NA"]}}, "is a missing value"),
        ({"categories": {"c": []}}, "no categories"),
        ({"categories": {"c": list(range(10_001))}}, "at most 10000"),
        ({"bounds": {"a": [0, 1]}}, "not listed"),
        ({"numbers": ["a"], "bounds": {"a": [1, 0]}}, "least, greatest"),
        ({"label": LABEL | {"classes": ["a", "b", "c"]}}, "two classes"),
        ({"label": LABEL | {"kind": "regression"}}, "no classes"),
        ({"label": LABEL | {"negative": ["YES"]}}, "appears twice"),
        ({"label": LABEL | {"kind": "multiclass", "negative": ["a"]}}, "only a binary"),
        ({"nubmers": []}, "Extra inputs"),
    ],
)
def test_a_wrong_schema_is_refused(change, cause):
    with pytest.raises(ValidationError, match=cause):
        Schema.model_validate({"label": LABEL} | change)
