"""A schema from the sites' descriptions or from one table, and each site's mappings to it."""

import logging
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from mpcfed.cli import app
from mpcfed.errors import InputError
from mpcfed.federation.folder import Folder, read_agreement
from mpcfed.simulation.preparing import prepare
from mpcfed.tables.division import Division
from mpcfed.tables.schema import agreed_schema
from mpcfed.tables.source import Source, read_site_rows
from tests.learning.saved_models import save_random_model

SITES = "east", "north", "west"
CARDS = [f"{name}/{name}.card" for name in (*SITES, "coordinator")]
COLUMNS = [f"{name}/{name}.columns" for name in SITES]
MAPPINGS = """[table]
columns.age = "Alder"
values.sex = { K = "Female", M = "Male" }
values.ill = { Ja = 1, Nej = 0 }
"""


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def write_export(path, danish=False, more=()):
    sexes, ill = (("K", "M"), ("Nej", "Ja")) if danish else (("Female", "Male"), (0, 1))
    rows = [f"{'Alder' if danish else 'age'},sex,diagnosis,ill"]
    for n in range(90):
        diagnosis = ("asthma", "flu", "gout")[n % 3]
        rows.append(f"{20 + n % 47},{sexes[n % 2]},{diagnosis},{ill[n % 47 > 23]}")
    Path(path).write_text("\n".join([*rows, *more]))


def add_settings(site, text):
    with Path(site, "site.toml").open("a") as file:
        file.write(text + "\n")


def schema_in(path="federation.toml"):
    return agreed_schema(read_agreement(Path(path)))


def rows_at(site):
    Path(site, "federation.toml").write_text(Path("federation.toml").read_text())
    folder = Folder.load(Path(site))
    return read_site_rows(folder.path, folder.settings, schema_in())


@pytest.fixture(autouse=True)
def sites(tmp_path, monkeypatch, caplog):
    """Three sites with the same patients. West exports them in Danish."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "mpcfed")
    run("keygen", "coordinator", "--address", "127.0.0.1:7400")
    for name in SITES:
        write_export(f"{name}.csv", danish=name == "west")
        run("keygen", name, "--data", f"{name}.csv")
        run("describe", name)


def test_the_organiser_is_shown_where_the_descriptions_disagree(caplog):
    run("init", *CARDS, *COLUMNS, "--label", "ill")
    schema = schema_in()
    assert schema.categories["sex"] == ("Female", "Male")
    assert (schema.numbers, schema.classes) == (("age",), ("0", "1"))
    assert "west describes no 'age'" in caplog.text
    assert "west has 'K', 'M' but not 'Female', 'Male'" in caplog.text
    assert "'ill' holds numbers in the schema, but categories ('Ja', 'Nej') at west" in caplog.text


def test_check_lists_every_unknown_value_and_mappings_give_the_same_rows():
    run("init", *CARDS, *COLUMNS, "--label", "ill")
    expected = rows_at("east")
    with pytest.raises(InputError) as refusal:
        rows_at("west")
    assert 'values."sex" = { "K" = "...", "M" = "..." }' in str(refusal.value)
    assert 'values."ill" = { "Ja" = "...", "Nej" = "..." }' in str(refusal.value)
    assert "no column is named 'age'" in str(refusal.value)
    add_settings("west", MAPPINGS)
    for name, values in vars(rows_at("west")).items():
        np.testing.assert_array_equal(values, getattr(expected, name))
    run("describe", "west")
    east, west = (tomllib.loads(Path(COLUMNS[n]).read_text())["schema"] for n in (0, 2))
    assert west == east


def test_a_schema_needs_no_label_and_a_job_picks_its_own():
    run("init", *CARDS, *COLUMNS)
    assert schema_in().label is None
    job = schema_in().for_job("ill", columns=["sex"])
    assert (job.classes, job.column_names) == (("0", "1"), ["sex", "ill"])


def test_a_changed_schema_keeps_what_it_had_and_gains_a_new_category():
    run("init", *CARDS, *COLUMNS, "--label", "ill", "--bounds", "age=0:120")
    write_export("north.csv", more=["50,Male,covid,1"] * 5 + ["51,Male,Huntington,1"] * 4)
    run("describe", "north")
    run("merge", *COLUMNS, "--into", "federation.toml", "--out", "schema.toml")
    expected = schema_in().model_dump(mode="json", exclude_defaults=True)
    expected["categories"]["diagnosis"].append("covid")
    assert tomllib.loads(Path("schema.toml").read_text())["schema"] == expected


def test_a_rare_value_is_not_drafted_and_the_message_gets_its_site_past_it():
    write_export("east.csv", more=["47,Male,Huntington,1"])
    run("init", *CARDS, "--table", "east.csv", "--label", "ill")
    assert "Huntington" not in Path("federation.toml").read_text()
    with pytest.raises(InputError, match="Fewer than 5 people here have 'Huntington'") as refusal:
        rows_at("east")
    add_settings("east", "[table]\n" + re.search("rare_as_missing = .*", str(refusal.value))[0])
    assert rows_at("east").categories[-1].tolist() == [-1, 1]
    write_export("east.csv", more=["47,Male,Huntington,1"] * 5)
    with pytest.raises(InputError, match="'Huntington' is not among"):
        rows_at("east")


def test_the_smallest_cell_decides_what_is_listed():
    write_export("east.csv", more=["47,Male,Huntington,1"] * 6)
    run("init", *CARDS, "--table", "east.csv", "--out", "five.toml")
    run("init", *CARDS, "--table", "east.csv", "--smallest-cell", 7)
    assert "Huntington" in schema_in("five.toml").categories["diagnosis"]
    assert "Huntington" not in schema_in().categories["diagnosis"]
    assert read_agreement(Path("federation.toml")).smallest_cell == 7
    with pytest.raises(InputError, match="with --smallest-cell 7"):
        run("merge", *COLUMNS, "--into", "federation.toml")


def test_a_private_plan_takes_its_bounds_from_the_user():
    private = "--table", "east.csv", "--label", "ill", "--dp", "local", "--noise", 2, "--rows", 90
    with pytest.raises(InputError, match=r"--bounds .* for 'age'"):
        run("init", *CARDS, *private)
    for faulty, cause in ("age=0-120", "COL=LOW:HIGH"), ("age=9:1", "least"), ("x=0:1", "column"):
        with pytest.raises(InputError, match=cause):
            run("init", *CARDS, *private, "--bounds", faulty)
    run("init", *CARDS, *private, "--bounds", "*=-1:1,Age=0:120")
    assert schema_in().bounds == {"age": (0, 120)}


@pytest.mark.parametrize(
    ("label", "positive", "rows"),
    [("ill", None, 91), ("diagnosis", None, 90), ("diagnosis", "flu", 91)],
)
def test_a_simulation_needs_no_mapping_and_names_no_rare_value(label, positive, rows, caplog):
    write_export("east.csv", more=["47,Male,Huntington,1"])
    source = Source(Path("east.csv"), label, positive)
    folders = list(map(Folder.load, prepare(Path("f"), source, Division(3), "shamir", {}).values()))
    schema = agreed_schema(folders[0].agreement)
    sites = [each for each in folders if not each.is_coordinator]
    assert sum(len(read_site_rows(each.path, each.settings, schema)) for each in sites) == rows
    assert "Huntington" not in schema.model_dump_json() + caplog.text


def test_predict_uses_the_mappings_of_the_models_site():
    add_settings("west", MAPPINGS)
    model = Path("west/models/run-1.safetensors")
    model.parent.mkdir()
    save_random_model(model, Path("east.csv"), "ill")
    Path("new.csv").write_text("Alder,sex,diagnosis\n20,K,asthma\n21,M,flu\n")
    Path("plain.csv").write_text("age,sex,diagnosis\n20,Female,asthma\n21,Male,flu\n")
    expected = run("predict", model, "plain.csv", "--site", "east")
    assert len(expected.splitlines()) == 3
    assert run("predict", model, "new.csv") == run("predict", model, "plain.csv") == expected


def test_a_new_run_from_a_model_takes_a_new_category_and_keeps_the_smallest_cell():
    Path("east/models").mkdir()
    model = save_random_model(Path("east/models/run-1.safetensors"), Path("east.csv"), "ill")
    run("init", *CARDS, *COLUMNS[:1], "--smallest-cell", 4, "--out", "east/federation.toml")
    write_export("north.csv", more=["50,Male,covid,1"] * 5)
    run("describe", "north")
    run("init", *CARDS, *COLUMNS, "--run", "run-2", "--start-from", model)
    assert schema_in().categories["diagnosis"] == ("asthma", "flu", "gout", "covid")
    assert read_agreement(Path("federation.toml")).smallest_cell == 4
