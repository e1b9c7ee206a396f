"""What the journal costs, and how an audit's time grows.

Usage, from the root: PYTHONPATH=. python benchmarks/journal.py
"""

import os
import tempfile
import time
from pathlib import Path

from mpcfed.federation.folder import JOURNAL_FILE, Folder
from mpcfed.protocol.machine import Effects
from mpcfed.protocol.messages import Slice
from mpcfed.runtime.journal import Journal, NoJournal
from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import library_folders
from tests.tools.audit.journalled import JournalledWorld

SITES = 5


def per_message(journals, size, repeats):
    """CPU and wall microseconds at both ends, for messages sent to all other sites at once."""
    effects = Effects(sends=[(list(range(1, SITES)), Slice(b"r" * 32, 0, b"", os.urandom(size)))])
    starts = time.process_time(), time.perf_counter()
    for _ in range(repeats):
        for recipient, head, body in journals[0].write(effects):
            journals[recipient].read(0, head, body)
            journals[recipient].write(Effects())
    ends, messages = (time.process_time(), time.perf_counter()), repeats * (SITES - 1)
    return [round((end - start) / messages * 1e6) for start, end in zip(starts, ends, strict=True)]


def main(root):
    journals = [Journal(Folder.load(path)) for path in library_folders(root / "cost", SITES)]
    for size, repeats in (100, 1000), (1_000_000, 100):
        on, off = (per_message(each, size, repeats) for each in (journals, [NoJournal()] * SITES))
        print(f"{size:,} bytes: CPU and wall microseconds a message: {on}, and {off} without")
    for rounds in 300, 3000:
        world = JournalledWorld(root / str(rounds), SITES, steps=rounds)
        world.run(seconds=1e6)
        folders, start = world.close(), time.process_time()
        audit = audit_journals(folders)
        print(
            f"{rounds:,} rounds: {(folders[0] / JOURNAL_FILE).stat().st_size // rounds:,} bytes a"
            f" round at a site; {audit.matched:,} messages and {len(audit.findings)} findings"
            f" in {time.process_time() - start:.1f} s of CPU"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
