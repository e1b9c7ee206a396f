"""Journals that were changed after an honest run."""

import random

import pytest

from mpcfed import InputError
from mpcfed.federation.folder import JOURNAL_FILE
from mpcfed.tools.audit.findings import AuditRule
from mpcfed.tools.audit.journals import audit_journals
from tests.tools.audit.journalled import JournalledWorld, findings, forge, read_lines


def find(lines, event, kind):
    return next(line for line in lines if (line["event"], line.get("kind")) == (event, kind))


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda lines: lines.pop(9), AuditRule.GAP),
        (lambda lines: lines.insert(9, lines[9]), AuditRule.GAP),
        (lambda lines: lines.insert(9, lines.pop(10)), AuditRule.GAP),
        (lambda lines: lines.insert(9, b"\n"), AuditRule.EDITED),
        (lambda lines: lines.append(b"a note"), AuditRule.EDITED),
        (lambda lines: lines.insert(9, b'{"n":' + b"[" * 3_000_000 + b"\n"), AuditRule.EDITED),
    ],
    ids=["removed", "repeated", "swapped", "blank", "appended", "huge"],
)
def test_a_changed_line_shows_in_the_journal_alone(folders, change, rule):
    path = folders[1] / JOURNAL_FILE
    lines = path.read_bytes().splitlines(keepends=True)
    change(lines)
    path.write_bytes(b"".join(lines))
    assert (rule, "s1") in findings(folders[1:2])


def test_any_changed_byte_shows_in_the_journal_alone(folders):
    path, draw = folders[-1] / JOURNAL_FILE, random.Random(0)
    whole = path.read_bytes()
    for place in *draw.sample(range(whole.index(b"\n") + 1, len(whole)), 300), len(whole) - 1:
        other = bytes([whole[place] ^ 1 << draw.randrange(8)])
        path.write_bytes(whole[:place] + other + whole[place + 1 :])
        assert {rule for rule, _ in findings([path])} & {AuditRule.EDITED, AuditRule.GAP}


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda lines: lines[0].update(time=0), AuditRule.REWRITTEN),
        (lambda lines: find(lines, "sent", "Slice")["parties"].pop(), AuditRule.REWRITTEN),
        (lambda lines: lines.remove(find(lines, "sent", "Piece")), AuditRule.NEVER_SENT),
        (lambda lines: lines.__delitem__(slice(len(lines) // 2, None)), AuditRule.TRUNCATED),
    ],
    ids=["a time", "a recipient", "a line", "the second half"],
)
def test_a_whole_new_chain_passes_alone_and_fails_beside_any_other_journal(folders, change, rule):
    lines = read_lines(folders[1])
    forge(folders[1], lines)
    assert not findings(folders)
    change(lines)
    forge(folders[1], lines)
    assert not findings(folders[1:2])
    assert (rule, "s1") in findings(folders)
    for witness in folders[0], *folders[2:]:
        pair = tuple(sorted(("s1", witness.name)))  # either of two could be the false one
        assert {parties for _, parties in findings([folders[1], witness])} == {pair}


def test_the_coordinator_cannot_hide_what_it_received(folders):
    lines = read_lines(folders[-1])
    find(lines, "received", "Report")["parties"].pop()
    forge(folders[-1], lines)
    assert findings(folders) == {(AuditRule.REWRITTEN, "coordinator")}


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line["parties"][0].__setitem__(1, 1),
        lambda line: line["parties"][0].__setitem__(2, "00" * 8),
        lambda line: line["parties"][0].__setitem__(3, 1),
        lambda line: line["parties"][0].__delitem__(slice(2, None)),
        lambda line: line["parties"].append(line["parties"][0]),
        lambda line: line.update(kind="Slice"),
    ],
    ids=["size", "digest", "line", "no stamp", "twice", "kind"],
)
def test_a_false_receipt_never_convicts_the_sender(folders, change):
    lines = read_lines(folders[1])
    line = find(lines, "received", "Piece")
    end = lines.index(line) + 1
    sender = f"s{line['parties'][0][0]}"
    change(line)
    forge(folders[1], lines)
    assert findings(folders) == {(AuditRule.REWRITTEN, "s1")}
    pair = sorted(("s1", sender))
    forge(folders[1], lines[:end])
    both = [folder for folder in folders if folder.name in pair]
    assert (AuditRule.NEVER_SENT, tuple(pair)) in findings(both)


def test_a_share_said_to_be_restored_must_have_been_dealt(folders):
    lines = read_lines(folders[1])
    share = find(lines, "received", "Deal") | {"event": "restored", "round": 9, "parties": [[2]]}
    forge(folders[1], [*lines, share])
    assert findings(folders) == {(AuditRule.NEVER_SENT, ("s1", "s2"))}


def test_journals_that_each_wait_for_a_later_line_of_the_other_are_read_to_the_end(folders):
    for folder in folders[:2]:
        lines = read_lines(folder)
        for line in lines:
            for entry in line["parties"] if line["event"] == "received" else []:
                entry[3] += 30
        forge(folder, lines)
    assert {parties for _, parties in findings(folders[:2])} == {("s0", "s1")}


@pytest.mark.parametrize(
    "change",
    [{"parties": [[9, 1, ""]]}, {"kind": "\x1b[2J"}, {"round": -1}, {"event": "other"}],
)
def test_a_malformed_line_with_a_right_head_is_a_finding(folders, change):
    lines = read_lines(folders[1])
    find(lines, "sent", "Hello").update(change)
    forge(folders[1], lines)
    assert findings(folders[1:2]) == {(AuditRule.EDITED, "s1")}


def test_what_is_not_a_journal_of_this_federation_is_named(folders, tmp_path):
    other = JournalledWorld(tmp_path / "other", steps=1)
    assert other.finished_everywhere()
    strangers, whole = other.close(), (folders[0] / JOURNAL_FILE).read_bytes()
    forge(folders[2], [read_lines(folders[2])[0] | {"format": 4, "keys": None}])
    forge(folders[3], read_lines(folders[3])[1:])
    files = {"empty": b"", "crlf": whole.replace(b"\n", b"\r\n"), "bom": b"\xef\xbb\xbf" + whole}
    files["cr"] = whole.replace(b"\n", b"\r")
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for paths, cause in [
        ([tmp_path / "missing"], "neither a folder nor a file"),
        ([tmp_path], "has no journal.jsonl"),
        ([tmp_path / "empty"], "has not run"),
        ([tmp_path / "crlf"], "byte for byte"),
        ([tmp_path / "cr"], "byte for byte"),
        ([tmp_path / "bom"], "byte for byte"),
        ([folders[0] / "secret.key"], "is not a journal"),
        ([*folders[:2], tmp_path], "has no journal.jsonl"),
        ([*folders[:2], folders[0] / "secret.key"], "is not a journal"),
        ([folders[2]], "needs a newer mpcfed"),
        ([folders[3]], "has lost its first line"),
        ([folders[0], strangers[0]], "are both s0's"),
        ([*folders[:2], *strangers[2:]], "are not of one federation"),
    ]:
        with pytest.raises(InputError, match=cause):
            audit_journals(paths)
