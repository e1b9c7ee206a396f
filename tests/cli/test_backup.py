"""A backup keeps what must last, and a restored site can neither vote nor spend again."""

import shutil
import zipfile
from contextlib import closing

import pytest
from typer.testing import CliRunner

from mpcfed.cli import app
from mpcfed.errors import InputError, LocalError
from mpcfed.federation.folder import Folder
from mpcfed.privacy.accounting import epsilon_of
from mpcfed.privacy.ledger import Charge, Ledger
from mpcfed.runtime.node import Node
from mpcfed.runtime.store import Store
from mpcfed.simulation.loopback import write_folders
from tests.helpers import ROOT, last_json, mpcfed

LASTING = "models/a.safetensors", "history/answered.safetensors", "jobs/1/record.json"
PASSING = "state/shares", "memory.safetensors", "status.json", "jobs/requests/1", "rows.csv"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def site(tmp_path):
    sites = {name: {} for name in ("site-1", "site-2", "site-3")}
    path = write_folders(tmp_path / "federation", sites, {})["site-1"]
    for name in *LASTING, *PASSING, "journal.jsonl":
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(name)
    return path


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "backup.zip"


def spend(site, number):
    Ledger(site).charge(b"run", number, "training", Charge(8, 1, 1))


def test_a_restored_folder_has_what_must_last_and_no_more(site, saved, tmp_path):
    run("backup", site, saved)
    run("restore", saved, new := tmp_path / "new")
    for name in *LASTING, "secret.key", "site.toml", "federation.toml", "site-1.card":
        assert (new / name).read_bytes() == (site / name).read_bytes()
    assert not {*PASSING, "state.sqlite"} & set(zipfile.ZipFile(saved).namelist())
    assert not any((new / name).exists() for name in (*PASSING, "journal.jsonl"))
    assert [path.read_text() for path in new.glob("earlier-journals/*/*")] == ["journal.jsonl"]
    assert not (saved.stat().st_mode | (new / "secret.key").stat().st_mode) & 0o077


def test_a_restored_folder_shows_what_it_has_spent(site, saved, tmp_path):
    spend(site, 0)
    run("backup", site, saved)
    run("restore", saved, new := tmp_path / "new", "--spent-since", 0)
    status = last_json(run("status", new, "--json"))
    assert status["spent"] == pytest.approx(epsilon_of([Charge(8, 1, 1)], 1e-5))


def test_a_site_restored_from_a_running_one_knows_its_rosters_and_refuses_its_run(site, saved):
    with closing(Store(site / "state.sqlite")) as store:
        store.add_roster(["site-1", "site-2", "gone"])
    with closing(Store(site / "state.sqlite")):
        mpcfed("backup", site, saved)
    shutil.rmtree(site)
    run("restore", saved, site)
    with Node(Folder.load(site)) as node:
        assert ["site-1", "site-2", "gone"] in node.store.rosters()
        with pytest.raises(InputError, match="run-1 is over here: this folder was restored"):
            node.take_part(None, stored=True).__enter__()


@pytest.mark.parametrize("spent", [1.5, 60, 5000])  # a plan's least noise costs about 56
def test_privacy_that_was_spent_after_the_backup_is_still_counted(site, saved, spent):
    spend(site, 0)
    run("backup", site, saved)
    shutil.rmtree(site)
    with pytest.raises(InputError, match="give --spent-since"):
        run("restore", saved, site)
    assert not site.exists()
    run("restore", saved, site, "--spent-since", spent)
    earlier, since = Ledger(site).charges()
    assert earlier == Charge(8, 1, 1)
    assert spent <= epsilon_of([since], 1e-5) < 1.03 * spent


@pytest.mark.parametrize("lost", ["ledger.sqlite", "charges.sqlite"])
def test_what_the_folder_still_has_never_goes_back(site, saved, lost):
    spend(site, 0)
    run("backup", site, saved)
    spend(site, 1)
    (site / lost).unlink()
    (site / LASTING[0]).unlink()
    (site / LASTING[1]).write_text("newer")
    run("restore", saved, site)
    assert Ledger(site).charges() == [Charge(8, 1, 2)]
    assert [(site / name).read_text() for name in LASTING[:2]] == [LASTING[0], "newer"]


def test_a_ledger_that_is_older_than_the_backup_is_refused(site, saved):
    spend(site, 0)
    old = (site / "ledger.sqlite").read_bytes()
    spend(site, 1)
    run("backup", site, saved)
    (site / "ledger.sqlite").write_bytes(old)
    with pytest.raises(LocalError, match="has gone back"):
        run("backup", site, saved.with_name("second.zip"))
    (site / "charges.sqlite").unlink()
    with pytest.raises(InputError, match="is older than the backup's"):
        run("restore", saved, site)


def test_a_faulty_backup_or_another_sites_is_refused(site, saved, tmp_path):
    run("backup", site, saved)
    with pytest.raises(InputError, match="never overwritten"):
        run("backup", site, saved)
    with pytest.raises(InputError, match="belongs to site-2"):
        run("restore", saved, site.with_name("site-2"))
    (cut := tmp_path / "cut.zip").write_bytes(saved.read_bytes()[:-40])
    with pytest.raises(InputError, match="is damaged"):
        run("restore", cut, tmp_path / "new")
    for name in "state.sqlite", "models/../../outside":
        shutil.copy(saved, cut)
        with zipfile.ZipFile(cut, "a") as archive:
            archive.writestr(name, "x")
        with pytest.raises(InputError, match="which no backup does"):
            run("restore", cut, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_folder_of_the_first_release_is_restored_whole(saved, tmp_path):
    shutil.copytree(ROOT / "tests" / "formats" / "1" / "north", old := tmp_path / "old")
    run("backup", old, saved)
    run("restore", saved, new := tmp_path / "new", "--spent-since", 0)
    assert Ledger(new).charges() == Ledger(old).charges() != []
    assert Folder.load(new).key.public == Folder.load(old).key.public
