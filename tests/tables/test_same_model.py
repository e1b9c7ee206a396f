"""However heart.csv was saved, real peers train the very same model from it."""

import pytest

from tests.helpers import edit, last_json, mpcfed
from tests.tables.test_same_result import WAYS, heart

pytestmark = pytest.mark.slow
OPTIONS = "--label", "disease", "--site-column", "hospital", "--rounds", 2, "--json"


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def digest(table, out):
    return last_json(mpcfed("simulate", table, *OPTIONS, "--out", out).stdout)["model_digest"]


@pytest.fixture(scope="module")
def clean_digest(data, tmp_path_factory):
    return digest(data / "heart.csv", tmp_path_factory.mktemp("clean"))


# The other ways are shown to give the same rows, which is quicker.
@pytest.mark.parametrize("way", ["upper case", "reversed columns", "padded title", "xlsx"])
def test_a_simulation(tmp_path, data, save, clean_digest, way):
    assert digest(write(tmp_path / "heart", WAYS[way](heart(data), save)), tmp_path) == clean_digest


def test_a_federation_whose_sites_each_saved_theirs_differently(
    tmp_path, data, save, launch, clean_digest
):
    mpcfed("simulate", data / "heart.csv", *OPTIONS, "--prepare", "--out", tmp_path)
    header, *rows = heart(data)
    ways = "danish excel", "utf-16", "xlsx with a title", "upper case"
    sites = []
    for folder, way in zip(sorted(tmp_path.glob("sites/*")), ways, strict=True):
        write(
            folder / "export", WAYS[way]([header, *(r for r in rows if r[0] == folder.name)], save)
        )
        edit(folder / "site.toml", "rows.parquet", "export")
        sites.append(launch(folder))
    launch(tmp_path / "coordinator")
    assert {site.result()["model_digest"] for site in sites} == {clean_digest}
