"""A temporary folder that is removed even if its owner is killed.

Run as a script, this file is the guard that waits for the owner to end and then removes the folder.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SWEEPS, _PAUSE_SECONDS = 4, 0.5


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new folder, which is removed when the block or this process ends."""
    with (
        tempfile.TemporaryDirectory(prefix="mpcfed-", dir=parent) as folder,
        subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, folder],
            stdin=subprocess.PIPE,
            start_new_session=True,  # so that it outlives a signal to the owner's group
        ) as guard,
    ):
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # while a kill is still covered
            if not Path(folder).exists():  # it stays if this process can open no more files
                guard.kill()


def _guard(folder: str) -> None:
    sys.stdin.read()  # until the owner has ended
    for _ in range(_SWEEPS):  # its other processes take a moment to end, and may write meanwhile
        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    _guard(sys.argv[1])
