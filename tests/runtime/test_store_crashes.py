"""The store keeps its promises wherever a kill or a power cut falls, and gives its room back."""

import itertools
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from mpcfed.errors import LocalError
from mpcfed.protocol.machine import FOREVER, Effects, StoredMessage
from mpcfed.protocol.messages import Deal, Hello, Vote
from mpcfed.protocol.state import State
from mpcfed.runtime import run_files, sealed_file
from mpcfed.runtime.store import Store, inspect_store
from tests.helpers import ROOT
from tests.runtime.forensics import decrypted

RUN, BLOCK = bytes(32), sealed_file.BLOCK_BYTES
SENDS = [([1], None)]


def share(number, holder, size=5000):
    return random.Random(f"{number} {holder}").randbytes(size)


def dealing(number, size=5000):
    deals = [Deal(RUN, number, b"", b"", b"", False, share(number, h, size)) for h in range(3)]
    return [StoredMessage(number, 0, holder, deal) for holder, deal in enumerate(deals)]


def vote(number, voter=0):
    return [StoredMessage(number, voter, 0, Vote(RUN, number, b"", b"", b"", False, b""))]


def state(number, size=1500):
    return State(RUN, number, number, arrays={"weights": np.full(size, number, np.float32)})


def summary(contents):
    records, found = contents
    return set(records), found and (found.round, found.digest)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Crashes:
    """Copies a folder's files before every write, sync and statement of its store."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.images, self.is_on = folder, [], True
        self.synced = []  # pairs of images, from before some writes and from after them
        connect, flush = sqlite3.connect, sealed_file.SealedFile._flush

        def watched_connect(*arguments, **options):
            db = connect(*arguments, **options)
            db.set_trace_callback(self.note)
            return db

        def watched_flush(file):
            before = self.note()
            flush(file)
            self.synced += [(before, self.note())] if self.is_on else []

        monkeypatch.setattr(sqlite3, "connect", watched_connect)
        monkeypatch.setattr(sealed_file.SealedFile, "_flush", watched_flush)
        monkeypatch.setattr(sealed_file, "sync_file", self.note)
        monkeypatch.setattr(run_files, "sync_folder", self.note)

    def note(self, *_):
        if not self.is_on:
            return None
        files = [path for path in self.folder.glob("state*/*") if path.is_file()]
        files += self.folder.glob("state.sqlite*")
        image = {path.relative_to(self.folder): path.read_bytes() for path in files}
        if image not in self.images:
            self.images.append(image)
        return image

    def take(self, root):
        """Yields the store as each crash would have left it, with blocks lost from each write."""
        self.note()
        images = [*self.images, *(torn for pair in self.synced for torn in tears(*pair))]
        self.is_on, self.images, self.synced = False, [], []
        for image in images:
            shutil.rmtree(root, ignore_errors=True)
            for name, content in image.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
            yield root / "state.sqlite"
        self.is_on = True


def tears(before, after):
    for name, new in after.items():
        old = before.get(name, b"").ljust(len(new), b"\0")
        changed = [at for at in range(0, len(new), BLOCK) if old[at:][:BLOCK] != new[at:][:BLOCK]]
        for at in {*changed[:1], *changed[-1:]}:
            yield after | {name: new[:at] + old[at:][:BLOCK] + new[at + BLOCK :]}


def test_a_crash_at_any_write_keeps_all_that_was_sent_and_whole_dealings(tmp_path, monkeypatch):
    hello = [StoredMessage(FOREVER, 0, 0, Hello(b"n", 1.0, b"", 0, 0, b""))]
    script = [Effects(hello, sends=SENDS), Effects(dealing(0) + vote(0), sends=SENDS)]
    for number in 1, 2, 3:
        late_vote = vote(number - 1, voter=1)
        script.append(Effects(late_vote + dealing(number), state(number), sends=SENDS))
        script.append(Effects(vote(number), erase_before=number, sends=SENDS))
    script.append(Effects(dealing(9), state(9), erase_before=8, sends=SENDS))  # a catch-up
    (folder := tmp_path / "site").mkdir()
    crashes, store = Crashes(folder, monkeypatch), Store(folder / "state.sqlite")
    store.load("run")
    records, current, outcomes = set(), None, 0
    for effects in [*script, None]:
        before, earlier = records, current
        if effects:
            store.apply(effects)
            kept = records | set(effects.records)
            records = {r for r in kept if not FOREVER < r.round < (effects.erase_before or 0)}
            current = (effects.state.round, effects.state.digest) if effects.state else current
        else:
            store.close()
        last = crashes.note()
        for path in crashes.take(tmp_path / "crashed"):
            is_last = all(
                (path.parent / n).exists() and (path.parent / n).read_bytes() == c
                for n, c in last.items()
            )
            with closing(Store(path)) as restarted:
                found, found_state = summary(restarted.load("run"))
                restarted.apply(Effects(vote(0, voter=2), sends=SENDS))
            assert before & records <= found <= before | records
            assert found_state in (earlier, current)
            assert (found, found_state) == (records, current) or not is_last
            for number in range(10):
                assert len(found & set(dealing(number))) in (0, 3)
            if found_state and found_state[0] == 9:
                assert share(3, 0) not in decrypted(path.parent)
            outcomes += 1
    assert outcomes > 5 * len(script)


@pytest.mark.parametrize(("version", "run"), [("1", "exact"), ("2", "run-1")])
def test_a_crash_at_any_write_of_an_upgrade_loses_nothing(tmp_path, monkeypatch, version, run):
    folder = shutil.copytree(ROOT / "tests/formats" / version / "north", tmp_path / "north")
    expected = inspect_store(folder / "state.sqlite", run)
    shares = [bytes(r.message.body) for r in expected.records if isinstance(r.message, Deal)]
    assert shares
    crashes = Crashes(folder, monkeypatch)
    with closing(Store(folder / "state.sqlite")) as store:
        assert summary(store.load(run)) == summary(expected)
    for path in crashes.take(tmp_path / "crashed"):
        with closing(Store(path)) as restarted:
            assert summary(restarted.load(run)) == summary(expected)
            raw = b"".join(each.read_bytes() for each in path.parent.rglob("*") if each.is_file())
        assert not any(each in raw for each in shares)


def test_erased_shares_cannot_be_read_and_a_folder_shrinks_back(tmp_path):
    size = 3_000_000  # more than one buffer
    with closing(Store(tmp_path / "state.sqlite")) as store:
        store.load("run")
        for number in range(1, 5):
            store.apply(Effects(dealing(number, size), state(number), number - 1, SENDS))
            readable = decrypted(tmp_path)
            kept = [n for n in range(1, 5) if share(n, 0, 32) in readable]
            assert kept == [n for n in (number - 1, number) if n]
        assert size_of(tmp_path) > 6 * size
        store.apply(Effects(state=state(5), erase_before=5))
    assert size_of(tmp_path) < 100_000
    assert summary(inspect_store(tmp_path / "state.sqlite", "run")) == (set(), (5, state(5).digest))


@pytest.mark.parametrize("ending", ["withdrawal", "a later run", "a deleted database"])
def test_the_shares_of_a_run_that_is_over_are_destroyed(tmp_path, ending):
    with closing(Store(path := tmp_path / "state.sqlite")) as store:
        store.load("run")
        store.apply(Effects(dealing(0), sends=SENDS))
    (sealed,) = (tmp_path / "state").iterdir()
    key = sealed.read_bytes()[:32]
    os.link(sealed, blocks := tmp_path / "blocks")  # as if they were read from the disk itself
    if ending == "a deleted database":
        path.unlink()
    with closing(Store(path)) as store:
        store.withdraw("run") if ending == "withdrawal" else store.load("later")
        store.apply(Effects(state=state(1)))
        assert key not in blocks.read_bytes()
    assert not sealed.exists()


def test_damage_before_the_last_commit_shows_after_a_crash_too(tmp_path):
    (folder := tmp_path / "site").mkdir()
    with closing(Store(folder / "state.sqlite")) as store:
        store.load("run")
        for records in dealing(0), vote(0):
            store.apply(Effects(records, sends=SENDS))
        crashed = Path(shutil.copytree(folder, tmp_path / "crashed"))
    (sealed,) = (crashed / "state").iterdir()
    content = sealed.read_bytes()
    sealed.write_bytes(content[:6000] + bytes(8) + content[6008:])
    with pytest.raises(LocalError, match="is damaged"):
        inspect_store(crashed / "state.sqlite", "run")


def test_a_damaged_state_never_brings_back_a_round_that_was_erased(tmp_path):
    (folder := tmp_path / "site").mkdir()
    with closing(Store(folder / "state.sqlite")) as store:
        store.load("run")
        store.apply(Effects(dealing(1), state(1), sends=SENDS))
        earlier = {path.name for path in (folder / "state").iterdir()}
        store.apply(Effects(state=state(5), erase_before=4))
        crashed = Path(shutil.copytree(folder, tmp_path / "crashed"))
    (sealed,) = (path for path in (crashed / "state").iterdir() if path.name not in earlier)
    content = sealed.read_bytes()
    sealed.write_bytes(content[:6000] + bytes(8) + content[6008:])
    with pytest.raises(LocalError, match="is damaged"):
        inspect_store(crashed / "state.sqlite", "run")


def test_a_withdrawal_that_a_crash_cut_short_is_finished(tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    crashes = Crashes(folder, monkeypatch)
    with closing(Store(folder / "state.sqlite")) as store:
        store.load("run")
        store.apply(Effects(dealing(0), sends=SENDS))
        crashes.images, crashes.synced = [], []
        store.withdraw("run")
    outcomes = set()
    for path in crashes.take(tmp_path / "crashed"):
        with closing(Store(path)) as restarted:
            restarted.load("run")
            has_ended = bool(restarted.ending())
        outcomes.add((has_ended, share(0, 0) in decrypted(path.parent)))
    assert outcomes == {(False, True), (True, False)}


def test_arrays_of_any_type_and_shape_come_back_alike(tmp_path):
    types, shapes = ("?", "u1", "f2", "f8", "i8"), ((), (0, 3), (3, 5))
    arrays = {f"{t}{s}": np.ones(s, t).T for t, s in itertools.product(types, shapes)}
    stored = State(RUN, 1, 1, arrays=arrays | {"strided": np.arange(10)[::2]})
    with closing(Store(tmp_path / "state.sqlite")) as store:
        store.load("run")
        store.apply(Effects(state=stored))
        assert store.load("run").state.digest == stored.digest
