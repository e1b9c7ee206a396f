"""Every file is written whole or not at all. A limit on the size of files is the full disk."""

import errno
import os
from pathlib import Path

import pytest

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.files import replace_file, write_files
from mpcfed.federation.folder import Folder
from mpcfed.simulation.preparing import prepare
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from tests.limits import limited


def test_files_appear_together_or_not_at_all(tmp_path):
    files = {tmp_path / "a" / "b" / "small": b"1", tmp_path / "a" / "large": bytes(100)}
    with limited("FSIZE", 50), pytest.raises(LocalError, match=r"cannot write .*large"):
        write_files(files)
    assert not list(tmp_path.iterdir())
    write_files(files)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == files


def test_a_failed_write_leaves_the_old_files(tmp_path):
    page, sheet = tmp_path / "page", tmp_path / "sheet"
    replace_file(page, b"old")
    with limited("FSIZE", 50), pytest.raises(LocalError):
        write_files({page: b"new", sheet: bytes(100)}, replace=True)
    assert list(tmp_path.iterdir()) == [page]
    sheet.mkdir()
    with pytest.raises(LocalError, match="Is a directory"):
        write_files({page: b"new", sheet: b"new"}, replace=True)
    assert page.read_bytes() == b"old"


@pytest.mark.parametrize("has_links", [True, False])
def test_a_name_that_is_taken_meanwhile_is_not_overwritten(tmp_path, monkeypatch, has_links):
    first, second, link = tmp_path / "first", tmp_path / "second", Path.hardlink_to

    def race(path, draft):
        second.write_bytes(b"theirs")
        if not has_links:
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        link(path, draft)

    monkeypatch.setattr(Path, "hardlink_to", race)
    with pytest.raises(InputError, match="second exists"):
        write_files({first: b"ours", second: b"ours"})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"theirs"]


def test_a_federation_that_does_not_fit_leaves_no_folder(tmp_path, patients):
    arguments = tmp_path / "out", Source(patients, "ill"), Division(3), "shamir", {}
    with limited("FSIZE", 1000), pytest.raises(LocalError, match="cannot write"):
        prepare(*arguments, simulated=False)
    assert list(tmp_path.iterdir()) == [patients]
    folder = Folder.load(prepare(*arguments, simulated=False)["site-1"])
    assert folder.path.stat().st_mode & 0o777 == 0o700
