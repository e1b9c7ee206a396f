import json

import pytest
from typer.testing import CliRunner

from mpcfed.cli import app
from mpcfed.cli.audit_text import HOLDS
from mpcfed.protocol import messages
from mpcfed.tools import disclosure, evidence
from tests.tools.audit.journalled import forge, read_lines


def audit(*arguments):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False)


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_it_says_what_left_each_site_and_what_the_coordinator_saw(folders):
    result = audit(*folders)
    site, hub = result.stdout.split("\ns1: ")[0], result.stdout.split("\ncoordinator: ")[1]
    assert result.exit_code == 0
    assert "What left it for s1, s2, s3:" in site
    assert "Deal: a share of the update 9 " in " ".join(site.split())
    assert "Report: whose shares a site holds" in hub
    assert "a share" not in hub
    assert "Passed" in hub
    assert "lack of their journals: coordinator, s2, s3." in audit(*folders[:2]).stdout


def test_a_finding_is_printed_with_its_place_and_fails_the_command(folders):
    forge(folders[1], read_lines(folders[1])[:20])
    text, result = audit(*folders), audit(*folders, "--json")
    *_, found, last = objects(result)
    assert (text.exit_code, result.exit_code) == (1, 1)
    assert "FAILS for s1: the journal ends before" in text.stdout
    assert "Passed" not in text.stdout
    assert (found["rule"], found["party"], last["holds"]) == ("truncated", "s1", False)
    assert "journal.jsonl, line" in found["where"]


def test_a_dispute_fails_the_command_and_accuses_neither_party(folders):
    forge(folders[1], read_lines(folders[1])[:20])
    text, result = audit(*folders[:2]), audit(*folders[:2], "--json")
    *_, found, last = objects(result)
    assert (text.exit_code, result.exit_code) == (1, 1)
    assert "FAILS between s0 and s1: the journal ends before" in text.stdout
    assert "FAILS for" not in text.stdout
    assert (found["party"], found["between"], last["holds"]) == (None, ["s0", "s1"], False)


def test_every_kind_of_message_has_its_words():
    assert HOLDS.keys() == messages._KINDS.keys()


@pytest.mark.parametrize("holds", [True, False])
def test_with_no_folder_each_verdict_is_printed_and_one_failure_fails_it(monkeypatch, holds):
    given = [
        evidence.ClaimVerdict("first", holds, "seen"),
        evidence.ClaimVerdict("second", True, "also"),
    ]
    monkeypatch.setattr(evidence, "verdicts", lambda: iter(given[:1]))
    monkeypatch.setattr(disclosure, "verdicts", lambda: iter(given[1:]))
    text, result = audit(), audit("--json")
    assert text.exit_code == result.exit_code == (not holds)
    assert text.stdout.split()[:5] == [
        "holds" if holds else "FAILS",
        "first",
        "seen",
        "holds",
        "second",
    ]
    *each, last = objects(result)
    assert each == [verdict._asdict() for verdict in given]
    assert last == {"holds": holds, "claims": 2, "failed": int(not holds)}
