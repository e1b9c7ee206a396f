"""The mistakes and needs of someone who sets a site up for the first time."""

import json
import shutil
import tomllib

import pytest
from typer.testing import CliRunner

from mpcfed import InputError
from mpcfed.cli import app
from mpcfed.cli.options import table_from
from mpcfed.federation.folder import read_agreement, read_settings
from tests.helpers import ROOT, edit, write_patients


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def cards(tmp_path, monkeypatch, patients):
    monkeypatch.chdir(tmp_path)
    for name in "a", "b", "c":
        run("keygen", name, "--data", patients)
    run("keygen", "coordinator", "--address", "127.0.0.1:7400")
    return list(tmp_path.glob("*/*.card"))


def test_the_version_is_the_project_s():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run("--version") == f"mpcfed {version}\n"


def test_a_mistyped_table_stops_keygen_before_it_makes_a_key(tmp_path):
    with pytest.raises(InputError, match=r"rows\.cvs does not exist"):
        run("keygen", tmp_path / "a", "--data", tmp_path / "rows.cvs")
    assert not (tmp_path / "a").exists()


def test_a_table_inside_the_folder_moves_with_it(tmp_path):
    (tmp_path / "a").mkdir()
    run("keygen", tmp_path / "a", "--data", write_patients(tmp_path / "a" / "rows.csv"))
    moved = (tmp_path / "a").rename(tmp_path / "moved")
    assert read_settings(moved).data_path(moved) == moved / "rows.csv"


@pytest.mark.parametrize("command", ["peer", "coordinator", "status", "withdraw"])
def test_a_command_in_the_wrong_place_names_the_right_one(cards, monkeypatch, command):
    with pytest.raises(InputError, match="not a party's folder; did you mean `a` or `b`"):
        run(command, ".")
    monkeypatch.chdir("a")
    with pytest.raises(InputError, match=r"did you mean `\.`\?"):
        run(command, "a")


def test_check_says_what_is_missing_once(cards):
    (wrong_place,) = json.loads(run("check", ".", "--json"))["problems"]
    assert "not a party's folder" in wrong_place
    (no_file,) = json.loads(run("check", "a", "--json"))["problems"]
    assert "put the organiser's copy there" in no_file


def test_init_takes_a_written_schema_and_names_the_sites(cards, tmp_path):
    example = ROOT / "peers" / "example" / "federation.toml"
    said = run("init", *cards, "--schema", example)
    assert "has 3 sites: a, b, c." in said
    assert "cannot train" not in said
    made = read_agreement(tmp_path / "federation.toml")
    assert made.table_schema == read_agreement(example).table_schema


def test_init_without_a_label_says_so_and_drops_no_option(cards):
    with pytest.raises(InputError, match="goes with --table"):
        run("init", *cards, "--ignore", "cost")
    with pytest.raises(InputError, match="is a folder"):
        run("init", "a")
    with pytest.raises(InputError, match=r"has no \[schema\]"):
        run("init", *cards, "--schema", "a/site.toml")
    assert "cannot train" in run("init", *cards)


def test_a_site_keeps_its_own_name_for_a_column(cards, patients, tmp_path):
    run("init", *cards, "--table", patients, "--label", "ill")
    shutil.copy("federation.toml", "a")
    ages = table_from(patients, None).text("age")
    edit(patients, ",age,", ",Alder (yrs.),")
    assert "no column is named 'age'" in run("check", "a", "--wait", 0)
    with (tmp_path / "a" / "site.toml").open("a") as file:
        file.write('[table]\ncolumns.age = "alder (yrs.)"\n')
    assert "has 240 rows.\nProblems found: 0" in run("check", "a", "--wait", 0)
    assert table_from(patients, ["columns.age=Alder (yrs.)"]).text("age") == ages
    with pytest.raises(InputError, match="two columns are named 'cost'"):
        table_from(patients, ["columns.cost=town"])


def test_scores_are_not_written_under_a_name_that_excel_would_refuse(tmp_path):
    with pytest.raises(InputError, match=r"scores\.csv"):
        run("predict", "model.safetensors", "rows.csv", "--out", tmp_path / "scores.xlsx")
