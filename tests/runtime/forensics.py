"""What somebody who takes a party's folder can read from its sealed files."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from mpcfed.runtime.sealed_file import BLOCK_BYTES, SealedFile, WriteBuffer


def decrypted(folder):
    """Tries each file's key on every block, whether or not the store would look there."""
    with tempfile.TemporaryDirectory() as root:
        copy = shutil.copytree(folder, Path(root, "copy"))
        with closing(sqlite3.connect(copy / "state.sqlite")) as db:
            listed = db.execute("SELECT name, secret FROM files").fetchall()
        found = []
        for name, secret in listed:
            sealed = SealedFile(copy / "state" / name, secret, WriteBuffer())
            sealed.read()
            with sealed.path.open("rb") as file:
                for start in range(0, sealed.path.stat().st_size, BLOCK_BYTES):
                    found += sealed._read_commit(file, start)[0] or []
    return b"".join(found)
