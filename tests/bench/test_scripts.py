import re
from importlib import import_module

import pytest

from tests.helpers import ROOT

SCRIPTS = "targets", "rivals", "scaling", "links", "commands", "programs", "own_loop"


@pytest.fixture
def page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("page")


def test_the_scripts_load_and_fill_exactly_the_pages_places(page):
    sources = "".join(ROOT.joinpath(import_module(name).__file__).read_text() for name in SCRIPTS)
    published = re.findall(r'publish(?:_text)?\(\s*"([\w-]+)"', sources)
    assert sorted(published) == sorted(re.findall(r"<!-- ([\w-]+) -->", page.PAGE.read_text()))


def test_a_rivals_missing_python_is_named(page, monkeypatch, tmp_path):
    (stub := tmp_path / "python3.14").write_text("#!/bin/sh\nexit 127\n")
    stub.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"tenseal needs Python 3\.14"):
        import_module("rivals").find_python("3.14", "tenseal")


def test_writing_replaces_one_table_and_nothing_else(page, monkeypatch, tmp_path):
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")
    other = "<!-- b -->\nkept\n<!-- /b -->\n"
    page.PAGE.write_text(f"<!-- a -->\nold\n<!-- /a -->\n{other}")
    page.publish("a", [{"n": 1000, "s": 0.5}, {"n": 3}], write=True)
    table = "| n     | s     |\n| ----- | ----- |\n| 1,000 | 0.500 |\n| 3     |       |\n"
    assert page.PAGE.read_text() == f"<!-- a -->\n{table}<!-- /a -->\n{other}"
