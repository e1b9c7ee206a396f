import json

import numpy as np
import pytest

from mpcfed.analysis.description import stats_of_table
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from mpcfed.tables.writing import write_csv
from tests.helpers import mpcfed


def save(path, columns):
    with path.open("w") as file:
        write_csv(columns, file)
    return path


def test_pooled_statistics_equal_those_of_the_joined_table(tmp_path):
    draw = np.random.default_rng(0)
    z = draw.normal(size=(4, 3000))
    columns = {
        "tiny": 1e-6 + 1e-8 * z[0],
        "huge": 1e9 + z[0] + z[1],
        "stamp": (1.7e9 + 3e4 * (z[2] - z[0])).round(),
        "signed": (3 * z[3] + z[0]).round(),
    }
    for name in "huge", "signed":
        columns[name][draw.random(3000) < 0.2] = np.nan
    summary = stats_of_table(
        Source(save(tmp_path / "t.csv", columns)), Division(7, "unbalanced"), 0
    )
    assert summary["rows"] == 3000
    for name, column in columns.items():
        found, values = summary["columns"][name], column[~np.isnan(column)]
        expected = [len(values), 1 - len(values) / 3000, values.mean(), values.std(ddof=1)]
        expected += np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()
        figures = [found[key] for key in ("count", "missing", "mean", "std")]
        assert [*figures, *found["quantiles"].values()] == pytest.approx(expected, rel=1e-12, abs=0)
        edges = [-np.inf, *found["histogram"]["edges"], np.inf]
        assert found["histogram"]["counts"] == np.histogram(values, edges)[0].tolist()
        for other, second in columns.items():
            both = ~np.isnan(column + second)
            r = np.corrcoef(column[both], second[both])[0, 1]
            assert summary["correlations"][name][other] == pytest.approx(r, rel=1e-9)


def test_small_cells_are_hidden_by_default_and_text_stays_text(tmp_path):
    columns = {
        "ward": ["a"] * 40 + ["\x1b[2Jb"] * 18 + ["rare"] * 2,
        "sparse": [1.5, 2.5, 9.5] + [None] * 57,
        "kind": ["usual"] * 58 + ["odd", "other"],
        "constant": [0.1] * 60,
        "age": np.arange(60) / 4,
    }
    path = save(tmp_path / "t.csv", columns)
    path.write_text(path.read_text().replace("\\x1b", "\x1b"))
    summary = json.loads(mpcfed("stats", path, "--sites", 3, "--json").stdout)
    found = summary["columns"]
    assert found["ward"]["categories"] == {"\x1b[2Jb": None, "a": 40, "rare": None}
    assert set(found["kind"]["categories"].values()) == {None}  # 58 of 60 would give both away
    assert [found["sparse"][key] for key in ("count", "mean", "std", "histogram")] == [None] * 4
    assert [level for level, value in found["age"]["quantiles"].items() if value] == [
        "0.25",
        "0.5",
        "0.75",
    ]
    assert summary["correlations"]["age"] == {
        "age": pytest.approx(1),
        "constant": None,
        "sparse": None,
    }
    shown = mpcfed("stats", path, "--sites", 3).stdout
    assert "the sites have opened the raw sums" in shown
    assert "\x1b" not in shown
