"""With any one journal damaged, cut or missing, no other party has a finding, in any order."""

import random
import shutil
from itertools import permutations

import pytest

from mpcfed.federation.folder import JOURNAL_FILE
from mpcfed.tools.audit.findings import AuditRule
from mpcfed.tools.audit.journals import audit_journals
from tests.tools.audit.journalled import JournalledWorld, findings, forge, read_lines


def change_a_byte(path, draw, within=None):
    data = bytearray(path.read_bytes())
    data[draw.randrange(within or len(data))] ^= 1 << draw.randrange(8)
    path.write_bytes(data)


def change_the_first_line(path, draw):
    change_a_byte(path, draw, within=path.read_bytes().index(b"\n") + 1)


def remove_lines(path, draw):
    lines = path.read_bytes().splitlines(keepends=True)
    start = draw.choice([0, draw.randrange(len(lines) - 1)])
    del lines[start : min(start + draw.choice([1, 3, 40]), len(lines) - 1)]
    path.write_bytes(b"".join(lines))


def empty(path, _):
    path.write_bytes(b"")


def delete(path, _):
    path.unlink()


def cut(path, draw):
    data = path.read_bytes()
    path.write_bytes(data[: draw.choice([draw.randrange(len(data)), -draw.randrange(1, 2000)])])


def rewrite(path, draw):
    """Make a valid chain with false lines, which often speak against other parties."""
    lines = read_lines(path.parent)
    parties = len(lines[0]["keys"])
    for _ in range(draw.randrange(1, 4)):
        line = draw.choice([line for line in lines if line["event"] in ("sent", "received")])
        lie = draw.choice(
            [
                {"kind": draw.choice(["Deal", "Vote", "Proposal", "Piece"])},
                {"dealing": "00" * 8, "members": "01"},
                {"round": draw.randrange(5)},
                {"parties": [[draw.randrange(parties), *line["parties"][0][1:]]]},
                {"event": "restored", "parties": [[draw.randrange(parties)]], "round": 9},
            ]
        )
        if draw.random() < 0.5:
            line.update(lie)
        else:  # after the last line that anybody has witnessed
            lines.append(line | lie)
    if draw.random() < 0.3:  # and goes on under other terms, or under another party's name
        false_start = lines[0] | draw.choice([{"colluders": 4}, {"party": "s2"}])
        lines += [false_start, *lines[1 : draw.randrange(len(lines))]]
    forge(path.parent, lines)


ALWAYS_SHOWN = change_a_byte, change_the_first_line, remove_lines, empty, delete


def outcome(folders, draw):
    """The findings, having checked that other orders of the arguments give the same."""
    first = audit_journals(folders)
    assert audit_journals(draw.sample(folders, len(folders))) == first
    return first.findings


def blamed(found):
    return {finding.party for finding in found}


def two_runs(root, draw, sites, protocol, between=lambda paths: None):
    world = JournalledWorld(root, sites, protocol, seed=draw.randrange(1000), steps=2)
    world.crash_at[draw.randrange(sites + 1)] = draw.randrange(1, 8 * sites), 0.5
    assert world.finished_everywhere()
    between(paths := world.close())
    world = JournalledWorld(root, sites, protocol, paths, seed=1000, steps=1)
    assert world.finished_everywhere()
    return world.close()


def damage_each_journal(root, seed):
    draw = random.Random(seed)
    sites, protocol = [(3, "shamir"), (4, "additive"), (5, "shamir"), (7, "shamir")][seed % 4]
    folders = two_runs(root, draw, sites, protocol)
    assert not findings(folders)
    for folder in folders:
        path, victim = folder / JOURNAL_FILE, folder.name
        whole = path.read_bytes()
        for damage in *ALWAYS_SHOWN, cut, cut, rewrite, rewrite:
            damage(path, draw)
            found = outcome(folders, draw)
            if damage in ALWAYS_SHOWN:
                assert blamed(found) == {victim}, damage
            assert all(victim in (finding.party, *finding.between) for finding in found), damage
            path.write_bytes(whole)


@pytest.mark.parametrize("seed", range(2))
def test_any_damage_to_any_one_journal_is_blamed_on_no_other_party(tmp_path, seed):
    damage_each_journal(tmp_path, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 6))
def test_more_damage_in_more_federations(tmp_path, seed):
    damage_each_journal(tmp_path, seed)


@pytest.mark.parametrize("victim", range(4))
def test_a_journal_begun_anew_between_runs_in_every_order_of_arguments(tmp_path, victim):
    def move_away(paths):
        (paths[victim] / JOURNAL_FILE).rename(tmp_path / "kept.jsonl")

    folders = two_runs(tmp_path, random.Random(victim), 3, "shamir", move_away)
    for order in permutations(folders):
        assert findings(order) == {(AuditRule.BEGUN_ANEW, folders[victim].name)}


@pytest.mark.parametrize("is_put_back", [False, True])
@pytest.mark.parametrize("victim", range(5))
def test_a_journal_moved_away_or_replaced_by_an_older_copy_in_mid_run(
    tmp_path, victim, is_put_back
):
    world = JournalledWorld(tmp_path, seed=victim, steps=6)
    path = world.paths[victim] / JOURNAL_FILE
    world.run(lambda: len(world.opened) >= 1)
    older = path.read_bytes()
    world.run(lambda: len(world.opened) >= 4)
    world.crash(victim, 0.5)
    path.unlink()
    if is_put_back:
        path.write_bytes(older)
    assert world.finished_everywhere()
    found = outcome(world.close(), random.Random(victim))
    assert blamed(found) == {path.parent.name}
    assert {finding.rule for finding in found} <= {
        AuditRule.BEGUN_ANEW,
        AuditRule.NEVER_SENT,
        AuditRule.TRUNCATED,
    }


def test_two_sites_that_moved_their_journals_away_do_not_outvote_the_third(tmp_path):
    def move_away(paths):
        for path in paths[:2]:
            (path / JOURNAL_FILE).unlink()

    folders = two_runs(tmp_path, random.Random(0), 3, "shamir", move_away)
    assert findings(folders) == {(AuditRule.BEGUN_ANEW, "s0"), (AuditRule.BEGUN_ANEW, "s1")}


@pytest.mark.parametrize(("liars", "is_convicted"), [(2, False), (3, True)])
def test_it_takes_more_witnesses_than_may_collude(tmp_path, liars, is_convicted):
    world = JournalledWorld(tmp_path, 7, steps=1)
    assert world.parameters.colluders == 2
    assert world.finished_everywhere()
    folders = world.close()
    for folder in folders[1 : 1 + liars]:
        lines = read_lines(folder)
        receipt = {"event": "received", "kind": "Fetch", "parties": [[0, 9, "00" * 8, 5, "00"]]}
        forge(folder, [*lines, lines[-1] | receipt])
    assert blamed(audit_journals(folders).findings) == {"s0" if is_convicted else None}


@pytest.mark.parametrize("damage", [empty, change_the_first_line])
def test_an_unreadable_copy_under_any_name_is_that_of_the_one_party_left(folders, tmp_path, damage):
    copies = [tmp_path / f"copy-{number}.jsonl" for number in range(len(folders))]
    for folder, copy in zip(folders, copies, strict=True):
        shutil.copy(folder / JOURNAL_FILE, copy)
    damage(copies[2], random.Random(0))
    audit = audit_journals(copies)
    assert (blamed(audit.findings), audit.absent) == ({"s2"}, [])
