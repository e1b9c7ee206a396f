"""The pages and the breaks in protocols/ still fit the code."""

import ast
import re
import runpy
import subprocess
import sys

import pytest

from mpcfed.compute import computing_degree
from mpcfed.tools.evidence import CHECKS, parameters_for
from tests.helpers import ROOT

PROTOCOLS = ROOT / "protocols"
SCRIPT = runpy.run_path(str(PROTOCOLS / "breaks.py"))
AUDIT_CHECKS = {check.run.__name__ for check in CHECKS}
TESTS = {
    name
    for path in ROOT.glob("tests/**/test_*.py")
    for name in re.findall(r"^def (test_\w+)", path.read_text("utf-8"), re.MULTILINE)
}


def page(name):
    return (PROTOCOLS / name).read_text("utf-8")


def is_defined(place):
    file, path = place.split(":")
    node = ast.parse((ROOT / "mpcfed" / file).read_text("utf-8"))
    for name in path.split("."):
        node = next((n for n in node.body if getattr(n, "name", None) == name), None)
        if node is None:
            return False
    return True


def test_each_claim_names_code_and_checks_that_exist():
    rows = re.findall(r"^\| [A-Z].*? \| (.*) \| (.*) \|$", page("claims.md"), re.MULTILINE)
    assert len(rows) > 20
    for row in rows:
        places, checks = (re.findall("`(.*?)`", cell) for cell in row)
        assert places
        assert checks
        assert [place for place in places if not is_defined(place)] == []
        assert set(checks) - AUDIT_CHECKS - TESTS == set()


@pytest.mark.parametrize("form", ["", "-textbook"])
def test_the_table_of_thresholds_has_the_defaults(form):
    rows = re.findall(r"^\|((?: \d+ \|){7})$", page("threat-model.md"), re.MULTILINE)
    assert len(rows) > 3
    for row in rows:
        sites, *printed = map(int, re.findall(r"\d+", row))
        found = []
        for protocol in "shamir", "additive":
            chosen = parameters_for(sites, protocol + form)
            degree = computing_degree(chosen.colluders, chosen.quorum)
            found += chosen.dropouts, chosen.colluders, degree
        assert printed == found


def test_each_break_still_applies_and_is_in_the_table():
    rows = []
    for change in SCRIPT["BREAKS"]:
        compile(SCRIPT["broken_source"](change), change["file"], "exec")
        assert change["check"] in AUDIT_CHECKS | TESTS
        rows.append(f"| {change['name']} | `{change['check']}` |\n")
    assert "---|\n" + "".join(rows) + "\n" in page("evidence.md")


@pytest.mark.slow
def test_the_breaks_of_the_voting_rules_are_caught():
    command = [sys.executable, PROTOCOLS / "breaks.py", "vote"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_auditors_script_prints_what_the_page_says(capsys):
    script, printed = re.search(
        r"```python\n(.*?)```.*?```\n(.*?)```", page("evidence.md"), re.DOTALL
    ).groups()
    exec(script, {})  # noqa: S102
    assert capsys.readouterr().out == printed
