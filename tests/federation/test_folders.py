import hashlib
import os

import pytest

from mpcfed import InputError
from mpcfed.federation.configuration import fingerprint
from mpcfed.federation.files import replace_file
from mpcfed.federation.folder import Folder, read_agreement, read_settings
from mpcfed.federation.setup import make_folder, read_card
from mpcfed.learning.plans.plan import ModelDesign
from mpcfed.network.keys import SecretKey
from tests.helpers import ROOT, edit, library_folders


def test_a_key_is_private_and_never_overwritten(tmp_path):
    card = make_folder(tmp_path, {"name": "aalborg"}, None)
    key = (tmp_path / "secret.key").read_text().strip()
    assert (tmp_path / "secret.key").stat().st_mode & 0o777 == 0o600
    assert key not in (tmp_path / "aalborg.card").read_text() + repr(
        SecretKey.load(tmp_path / "secret.key")
    )
    with pytest.raises(InputError, match="never overwritten"):
        make_folder(tmp_path, {"name": "aalborg"}, None)
    assert SecretKey.load(tmp_path / "secret.key").public.hex() == card.key


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows_mean_the_same(tmp_path, encoding):
    folder = library_folders(tmp_path)[0]
    edit(folder / "federation.toml", '"s2"', '"Århus"')
    clean = fingerprint(Folder.load(folder).agreement.terms)
    for file in folder.glob("*.toml"):
        file.write_text(file.read_text(), encoding, newline="\r\n")
    assert fingerprint(Folder.load(folder).agreement.terms) == clean


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("federation.toml", '"shamir"', '"plain"', "a real peer refuses it"),
        ("federation.toml", "colluders = 1", "colluders = 2", "colluders = 2 and dropouts"),
        ("federation.toml", "colluders", "coluders", "coluders: no such setting"),
        ("federation.toml", '"s1"', '"S2"', "have the same name"),
        ("federation.toml", '"s1"', '"../s1"', "a name has up to 64"),
        ("federation.toml", 'key = "', 'key = "f', "64 hexadecimal digits"),
        ("federation.toml", "format = 1", "format = 2", "format"),
        ("site.toml", '"s0"', '"s1"', "lists another key for s1"),
        ("site.toml", '"s0"', '"s9"', "lists only s0, s1, s2, coordinator"),
        ("site.toml", "format = 1", 'data = "C:\\Users\\rows.csv"', "a Windows path single ones"),
        ("site.toml", "format = 1", 'data = "C:\\new\\rows.csv"', "single quotes"),
        ("federation.toml", "format = 1", "format =\xa01", "non-breaking spaces"),
        ("secret.key", "\n", "0", "is damaged.*saved as ASCII"),
    ],
)
def test_a_mistake_in_a_folder_is_named(tmp_path, file, old, new, cause):
    folder = library_folders(tmp_path)[0]
    edit(folder / file, old, new)
    with pytest.raises(InputError, match=cause):
        Folder.load(folder)


def test_two_sites_are_refused(tmp_path):
    with pytest.raises(InputError, match="each could subtract its own update"):
        library_folders(tmp_path, 2)


def test_the_example_files_fit_together():
    example = ROOT / "peers" / "example"
    agreement = read_agreement(example / "federation.toml")
    assert ModelDesign.of(agreement).schema.classes == ("no", "yes")
    for name in "aalborg", "coordinator":
        assert read_settings(example / name).name == name
        assert read_card(example / name / f"{name}.card").key in {c.key for c in agreement.cards}


def test_a_fingerprint_is_too_long_for_the_organiser_to_find_two_files_that_share_it():
    digits = fingerprint({"run": "run-1"}).replace(" ", "")
    assert hashlib.sha256(b"\x92\xa3run\xa5run-1").hexdigest().startswith(digits)
    assert 4 * len(digits) / 2 >= 80  # bits of work for a collision


@pytest.mark.skipif(os.name != "posix", reason="only there can a folder be synced")
def test_a_durable_file_is_synced_and_then_its_name(tmp_path, monkeypatch):
    path, synced = tmp_path / "memory", []
    monkeypatch.setattr(os, "fsync", lambda f: synced.append((os.fstat(f).st_ino, path.exists())))
    replace_file(path, b"kept")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
