import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from mpcfed.backup import back_up_folder, restore_folder
from mpcfed.cli import app
from mpcfed.errors import InputError, LocalError
from mpcfed.federation.folder import Folder
from mpcfed.simulation.loopback import write_folders
from mpcfed.tables.changes import ANSWERED_FILE
from mpcfed.tables.schema import agreed_schema
from mpcfed.tables.source import read_rows_to_answer
from tests.helpers import edit

LINES = [f"p{i // 2},{20 + i},{'FM'[i % 2]},{i % 7}" for i in range(80)]


class Site:
    def __init__(self, root, **schema):
        schema |= {"numbers": ["age"], "categories": {"sex": ["F", "M"]}}
        sites = {name: {"data": "rows.csv"} for name in "abc"}
        self.path = write_folders(root, sites, {"schema": schema})["a"]
        self.answer(LINES)

    def answer(self, lines):
        (self.path / "rows.csv").write_text("\n".join(["id,age,sex,visits", *lines]))
        folder = Folder.load(self.path)
        rows, changes = read_rows_to_answer(folder, agreed_schema(folder.agreement))
        changes.before_answer()
        return set(rows.numbers[:, 0])

    def refuses(self, lines, count):
        with pytest.raises(InputError, match=f"^{count} p.* changed"):
            self.answer(lines)

    def settle(self, *options):
        return CliRunner().invoke(app, ["changes", str(self.path), *options])


def test_the_same_rows_in_any_order_and_enough_changes_need_no_choice(tmp_path):
    site = Site(tmp_path)
    assert len(site.answer(LINES[::-1])) == 80
    assert len(site.answer(LINES[5:])) == 75
    assert len(site.answer(LINES)) == 80


def test_a_few_erased_added_or_edited_people_stop_exact_answers(tmp_path):
    site = Site(tmp_path)
    site.refuses(LINES[1:], 1)
    site.refuses([*LINES, *LINES[:4]], 4)
    site.refuses([line.replace(",F,", ",M,") for line in LINES[:6]] + LINES[6:], 3)
    assert isinstance(site.settle().exception, InputError)


def test_a_table_that_goes_back_is_compared_with_its_older_state(tmp_path):
    site = Site(tmp_path)
    site.answer(LINES[20:])
    site.refuses(LINES[1:], 1)


def test_a_new_column_or_category_does_not_hide_a_change(tmp_path):
    site = Site(tmp_path)
    edit(site.path / "federation.toml", '["age"]', '["age", "visits"]')
    edit(site.path / "federation.toml", '["F", "M"]', '["D", "F", "M"]')
    site.refuses(LINES[1:], 1)


def test_people_are_counted_and_left_out_with_all_their_rows(tmp_path):
    site = Site(tmp_path, person="id")
    site.refuses(LINES[8:], 4)
    assert site.settle("--leave-out").exit_code == 0
    ages = np.array(sorted(site.answer(LINES[8:])))
    assert len(ages) == 70
    assert (ages[::2] + 1 == ages[1::2]).all()


def test_the_same_people_stay_out_until_enough_others_have_changed(tmp_path):
    site = Site(tmp_path)
    site.refuses(LINES[1:], 1)
    assert "leaves out 4" in site.settle("--leave-out").output
    kept = site.answer(LINES[1:])
    assert len(kept) == 75
    assert site.answer(LINES[:0:-1]) == kept
    assert len(site.answer([*LINES[1:], *(f"n,{age},F,0" for age in range(5))])) == 84


def test_consent_holds_for_one_change_alone(tmp_path):
    site = Site(tmp_path)
    site.refuses(LINES[1:], 1)
    assert site.settle("--consent").exit_code == 0
    assert len(site.answer(LINES[1:])) == 79
    site.refuses(LINES[2:], 1)


def test_a_damaged_record_is_named(tmp_path):
    site = Site(tmp_path)
    path = site.path / ANSWERED_FILE
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(LocalError, match="is damaged"):
        site.answer(LINES)


@pytest.mark.parametrize(("choice", "rows"), [("--leave-out", {64, 63}), ("--consent", {69})])
def test_a_restored_site_asks_before_it_answers_on_a_table_that_it_forgot(tmp_path, choice, rows):
    site = Site(tmp_path)
    back_up_folder(site.path, tmp_path / "backup.zip")
    site.answer(LINES[10:])
    shutil.rmtree(site.path)
    restore_folder(tmp_path / "backup.zip", site.path)
    assert len(site.answer(LINES)) == 80
    with pytest.raises(InputError, match="restored from a backup"):
        site.answer(LINES[11:])
    site.settle(choice)
    assert len(site.answer(LINES[11:])) in rows
