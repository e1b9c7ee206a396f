"""A store that cannot be used says why, and `check` says the same without touching it."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from mpcfed.errors import LocalError
from mpcfed.federation.folder import JOURNAL_FILE, STATE_FILE
from mpcfed.federation.resources import may_pass
from mpcfed.learning.check import check_folder
from mpcfed.protocol.machine import FOREVER, Effects, StoredMessage
from mpcfed.protocol.messages import Hello
from mpcfed.protocol.state import State
from mpcfed.runtime.store import Store, inspect_store, sealed_folder
from tests.helpers import ROOT, library_folders
from tests.limits import limited

NOBODY = 65534
WEIGHTS = np.arange(20_000, dtype=np.float32)


def stored(size=None):
    greeting = StoredMessage(FOREVER, 0, 0, Hello(b"", 1.0, b"", 0, 0, WEIGHTS.tobytes()))
    return Effects([greeting], State(run=bytes(32), arrays={"weights": WEIGHTS[:size]}))


@pytest.fixture
def store(tmp_path):
    path = library_folders(tmp_path)[0] / STATE_FILE
    with closing(Store(path)) as opened:
        opened.load("run-1")
        opened.apply(stored())
    path.with_name(JOURNAL_FILE).write_text("{}\n")
    return path


def load(path):
    with closing(Store(path)) as opened:
        return opened.load("run-1")


def problems(store):
    return check_folder(store.parent, 0).problems


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "-shm" not in path.name]
    return {path.name: path.read_bytes() for path in files}


def with_a_weight_changed(content):
    weight = WEIGHTS[10_000:10_002].tobytes()
    assert weight in content
    return content.replace(weight, bytes(8))


DAMAGE = {
    "emptied": lambda content: b"",
    "cut to one byte": lambda content: content[:1],
    "cut in the header": lambda content: content[:50],
    "cut after a page": lambda content: content[:16384],
    "cut in half": lambda content: content[: len(content) // 2],
    "cut by one byte": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "a page zeroed": lambda content: content[:8192] + bytes(4096) + content[12288:],
    "a table renamed": lambda content: content.replace(
        b"CREATE TABLE fi", b"CREATE TABLE \xff\xfe"
    ),
    "a weight changed": with_a_weight_changed,
    "another file": lambda content: b"age,ill\n" * 4000,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_by_the_party_and_by_check(store, damage):
    store.write_bytes(DAMAGE[damage](store.read_bytes()))
    before = contents(store.parent)
    (problem,) = check_folder(store.parent, 1).problems
    assert f"{store} is damaged" in problem
    assert contents(store.parent) == before
    with pytest.raises(LocalError) as caught:
        load(store)
    assert str(caught.value) == problem
    assert not may_pass(caught.value)


SEALED_DAMAGE = {
    "emptied": lambda content: b"",
    "cut after the key": lambda content: content[:4096],
    "cut in half": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "the key changed": lambda content: bytes(4) + content[4:],
    "a weight changed": lambda content: content[:40_000] + bytes(4) + content[40_004:],
    "deleted": None,
}


@pytest.mark.parametrize("damage", SEALED_DAMAGE)
def test_damage_to_a_sealed_file_is_named_and_a_new_run_can_start(store, damage):
    (path,) = sealed_folder(store).iterdir()
    change = SEALED_DAMAGE[damage]
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    (problem,) = problems(store)
    assert f"{path} is {'damaged' if change else 'missing'}" in problem
    with pytest.raises(LocalError) as caught:
        load(store)
    assert str(caught.value) == problem
    assert not may_pass(caught.value)
    with closing(Store(store)) as opened:
        assert opened.load("run-2") == ([], None)
        opened.apply(stored())


def test_check_leaves_a_sound_store_as_it_is(store):
    before = set(store.parent.iterdir()), contents(store.parent)
    assert not problems(store)
    assert (set(store.parent.iterdir()), contents(store.parent)) == before


def test_check_neither_disturbs_a_running_party_nor_changes_what_a_crash_left(store, tmp_path):
    rival = f"import sqlite3; sqlite3.connect({str(store)!r}, timeout=0).execute('VACUUM')"
    with closing(Store(store)) as running:
        running.load("run-1")
        running.apply(stored(5))
        assert not problems(store)
        done = subprocess.run([sys.executable, "-c", rival], capture_output=True, check=False)
        assert b"database is locked" in done.stderr
        running.apply(stored(7))
        running.add_roster(["north"])
        crashed = shutil.copytree(store.parent, tmp_path / "crashed") / STATE_FILE
    before = contents(crashed.parent)
    assert before[f"{STATE_FILE}-wal"]
    assert not problems(crashed)
    assert contents(crashed.parent) == before
    assert len(load(crashed)[1].arrays["weights"]) == 7


def test_a_store_of_the_first_format_is_sound_and_gains_checksums(tmp_path):
    store = shutil.copytree(ROOT / "tests/formats/1/west", tmp_path / "west") / STATE_FILE
    inspect_store(store, "exact")
    with closing(Store(store)) as opened:
        assert opened.load("exact")[1].step > 0
        opened.apply(stored())
    store.write_bytes(with_a_weight_changed(store.read_bytes()))
    with pytest.raises(LocalError, match="is damaged"):
        inspect_store(store, "exact")


@contextmanager
def as_a_user(folder):
    """Yields a copy of the folder. The superuser may write anywhere, so it steps down meanwhile."""
    with tempfile.TemporaryDirectory() as root:
        copy, is_root = shutil.copytree(folder, Path(root, "site")), os.geteuid() == 0
        if is_root:
            for path in root, copy, *copy.rglob("*"):
                os.chown(path, NOBODY, -1)
            os.setresuid(NOBODY, NOBODY, 0)
        try:
            yield copy
        finally:
            if is_root:
                os.setresuid(0, 0, 0)


@pytest.mark.parametrize("what", ["folder", "new folder", "file"])
def test_what_is_read_only_is_named(store, what):
    if what == "new folder":
        store.unlink()
    assert not problems(store)
    with as_a_user(store.parent) as folder:
        store = folder / STATE_FILE
        path = store if what == "file" else folder
        path.chmod(0o500)
        (problem,) = problems(store)
        with pytest.raises(LocalError, match="read-only") as caught:
            load(store)
    assert f"cannot write to {path}: Permission denied" in problem
    assert "full" not in problem + str(caught.value)
    assert not may_pass(caught.value)


def test_a_full_disk_is_named_and_loses_nothing(store):
    with closing(Store(store)) as opened:
        opened.load("another run")
        opened._db.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk
        with pytest.raises(LocalError, match="the disk is full") as caught:
            opened.apply(stored())
    assert may_pass(caught.value)
    assert len(load(store)[1].arrays["weights"]) == len(WEIGHTS)


def test_a_state_that_could_not_be_written_leaves_the_one_before(store):
    large = State(bytes(32), 1, arrays={"weights": np.ones(1_000_000)})
    with closing(Store(store)) as opened:
        opened.load("run-1")
        with limited("FSIZE", 3_000_001), pytest.raises(LocalError, match="limit on a file's size"):
            opened.apply(Effects(state=large))
    assert len(load(store)[1].arrays["weights"]) == len(WEIGHTS)


@pytest.mark.parametrize("most", [0, 5000, 30_000])
def test_a_store_that_could_not_be_made_is_made_on_the_next_try(store, most):
    store.unlink()
    with limited("FSIZE", most), pytest.raises(LocalError, match="limit on a file's size"):
        load(store)
    assert load(store) == ([], None)


def test_a_second_process_is_told_to_try_later(store):
    with closing(Store(store)), pytest.raises(LocalError, match="in use") as caught:
        load(store)
    assert may_pass(caught.value)
