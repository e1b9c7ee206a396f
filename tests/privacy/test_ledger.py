"""A site knows when its ledger is gone or has gone back."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mpcfed import connect
from mpcfed.errors import LocalError
from mpcfed.learning.private.training import Budget
from mpcfed.privacy.ledger import COPY_FILE, LEDGER_FILE, Charge, Ledger
from tests.learning.privacy.plans import capped_gate, private_plan, spend

CHARGE = Charge(2.0, 0.5, 1)
PLAN = private_plan("distributed", privacy={"epsilon": 2}, rounds=10)


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


LOSSES = {
    "removed": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "rows deleted": lambda path: run_sql(path, "DELETE FROM charges"),
    "restored": lambda path: shutil.copy(path.with_name("backup"), path),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_nothing_is_charged_until_the_operator_has_mended_it(tmp_path, loss):
    gate, charge = capped_gate(tmp_path, 2.1), Budget(PLAN, PLAN.privacy, "a").round_charge
    ledger = gate.ledger.path
    spend(gate, charge, b"run", range(3))
    shutil.copy(ledger, ledger.with_name("backup"))
    spend(gate, charge, b"run", range(3, 9))
    spent = gate.spent()
    LOSSES[loss](ledger)
    with pytest.raises(LocalError, match="nothing is released"):
        spend(gate, charge, b"run", [9])
    with pytest.raises(LocalError, match="nothing is released"), connect(ledger.parent):
        pass
    shutil.copy(ledger.with_name(COPY_FILE), ledger)
    assert capped_gate(tmp_path, 2.1).spent() == spent > 1.8


def test_a_running_site_notices_the_loss_of_both_files(tmp_path):
    (ledger := Ledger(tmp_path)).charge(b"run", 0, "run-1", CHARGE)
    for name in LEDGER_FILE, COPY_FILE:
        (tmp_path / name).unlink()
    with pytest.raises(LocalError, match="gone back"):
        ledger.refresh()
    shutil.copy(tmp_path / COPY_FILE, tmp_path / LEDGER_FILE)
    assert Ledger(tmp_path).charges() == [CHARGE]


def test_an_edited_entry_is_noticed(tmp_path):
    Ledger(tmp_path).charge(b"run", 0, "run-1", CHARGE)
    run_sql(tmp_path / LEDGER_FILE, "UPDATE charges SET noise = 200")
    with pytest.raises(LocalError, match="gone back"):
        Ledger(tmp_path)


def test_a_lost_copy_is_made_again_whole(tmp_path):
    Ledger(tmp_path).charge(b"run", 0, "run-1", CHARGE)
    (tmp_path / COPY_FILE).unlink()
    Ledger(tmp_path).charge(b"run", 1, "run-1", CHARGE)
    shutil.copy(tmp_path / COPY_FILE, tmp_path / LEDGER_FILE)
    assert Ledger(tmp_path).charges() == [CHARGE._replace(steps=2)]


@pytest.mark.parametrize(
    "statement", ["DELETE FROM charges", "DELETE FROM charges WHERE round > 0"]
)
def test_the_history_shows_the_loss_of_a_ledger_that_has_no_copy(tmp_path, statement):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/1/north", tmp_path / "north")
    assert Ledger(folder).charges()
    run_sql(folder / LEDGER_FILE, statement)
    with pytest.raises(LocalError, match=r"private-41272126\.jsonl shows"):
        Ledger(folder)
