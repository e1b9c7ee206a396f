"""What an analyst reads in the terminal and on a page."""

from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from mpcfed.analysis.presentation import Presentation
from mpcfed.cli import app
from mpcfed.cli.asking import show_answer
from mpcfed.errors import InputError
from mpcfed.jobs.statement import Statement
from mpcfed.tables.encoding import encode
from mpcfed.tables.expressions import parse_derivation
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Schema
from tests.learning.saved_models import save_random_model


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_what_was_opened_is_a_list_above_the_answer(capsys):
    statement = Statement("Why.", [], [], {"a": "One.", "b": "Two.", "c": "One."}, epsilon=2)
    question = SimpleNamespace(present=lambda _: Presentation("", ["The answer."], [], ""))
    show_answer(question, {}, statement, None, json=False)
    assert capsys.readouterr().out.splitlines() == [
        "What the job opened",
        "- The sites opened the figures of the answer below, and no hidden one.",
        "- One.",
        "- Two.",
        "- Each site has spent epsilon 2.",
        "",
        "The answer.",
    ]
    show_answer(question, {}, statement, None, json=False, is_stated=True)
    assert capsys.readouterr().out == "The answer.\n"


@pytest.mark.slow
def test_only_pooled_importance_says_what_was_opened(tmp_path, patients):
    pytest.importorskip("shap")
    model, page = save_random_model(tmp_path / "m", patients, "ill"), tmp_path / "why.html"
    for options in ["--sites", 3], []:
        printed = run("explain", model, patients, "--out", page, *options)
        for text in printed, page.read_text():
            assert ("Each mean opens as its total" in text) == bool(options)


def test_an_explanation_is_saved_only_under_the_name_of_a_page(tmp_path, patients):
    with pytest.raises(InputError, match=r"ends in \.html"):
        run("explain", tmp_path / "m", patients, "--out", tmp_path / "why.csv")
    assert not (tmp_path / "why.csv").exists()


def test_a_derived_column_of_a_name_with_spaces_says_how_to_write_it():
    with pytest.raises(InputError, match="between backticks"):
        parse_derivation("last seen - admitted")


def test_an_absent_column_is_not_taken_for_one_that_the_schema_uses(tmp_path):
    (path := tmp_path / "t.csv").write_text("Alder,Stage\n61,1\n72,2\n")
    with pytest.raises(InputError) as refusal:
        encode(read_table(path), Schema(numbers=["Age", "Stage"]))
    assert "not used are 'Alder'. If" in str(refusal.value)
    assert 'columns."Age" = "NAME"' in str(refusal.value)
    assert "Stage" not in str(refusal.value)
