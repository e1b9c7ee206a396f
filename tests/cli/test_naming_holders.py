"""Setting up a federation that names its holders."""

import pytest
from typer.testing import CliRunner

from mpcfed.cli import app
from mpcfed.errors import InputError
from mpcfed.federation.folder import FEDERATION_FILE, Folder
from mpcfed.learning.check import check_folder
from tests.helpers import edit


def run(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def cards(root, sites, regions=(), reachable=()):
    for port, name in enumerate([*sites, *regions, "coordinator"], 7400):
        has_address = name in (*regions, *reachable, "coordinator")
        address = ["--address", f"127.0.0.1:{port}"] * has_address
        run("keygen", root / name, *address, *["--no-data"] * (name in regions))
    return sorted(root.glob("*/*.card"))


def test_init_names_the_holders_and_check_says_whom_a_site_trusts(tmp_path):
    given = cards(tmp_path, "vwxyz", ["east", "north", "west"], reachable="w")
    file = tmp_path / "v" / FEDERATION_FILE
    assert "at least 4 sites" in run(
        "init", *given, "--out", file, "--holders", "west, w,east,north"
    )
    folder = Folder.load(tmp_path / "v")
    assert folder.agreement.parameters.names == (*"vwxyz", "east", "north", "west")
    found = check_folder(folder.path, 0)
    assert not found.problems
    said = " ".join(found.statement)
    assert "trusts its holders: w, east, north, west" in said
    assert "Any 2 of them together" in said
    edit(file, "least = 4", "least = 5")
    assert check_folder(folder.path, 0).fingerprint != found.fingerprint


@pytest.mark.parametrize(
    ("holders", "cause"),
    [("", "must be among the `holders`: east"), ("east,w,x", "need an address: x")],
)
def test_a_mistaken_list_is_refused_and_nothing_written(tmp_path, holders, cause):
    given, file = cards(tmp_path, "wxy", ["east"], reachable="w"), tmp_path / FEDERATION_FILE
    with pytest.raises(InputError, match=cause):
        run("init", *given, "--out", file, "--holders", holders)
    assert not file.exists()


@pytest.mark.parametrize("sites", [19, 20])
def test_init_suggests_holders_for_a_large_roster(tmp_path, sites):
    given = cards(tmp_path, [f"s{number}" for number in range(sites)])
    assert ("--holders" in run("init", *given, "--out", tmp_path / "out.toml")) == (sites >= 20)


def test_simulate_makes_the_first_sites_the_holders(tmp_path, patients):
    options = "simulate", patients, "--label", "ill", "--sites", 5, "--prepare", "--holders"
    run(*options, 3, "--out", tmp_path / "out")
    assert Folder.load(tmp_path / "out" / "coordinator").agreement.parameters.holders == {0, 1, 2}
    with pytest.raises(InputError, match="from 3 to the number of sites"):
        run(*options, 6, "--out", tmp_path / "other")
