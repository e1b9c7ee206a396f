"""What a folder has stored of its run, for a job that must know before it opens any link."""

from contextlib import closing
from typing import NamedTuple

from mpcfed.federation.folder import STATE_FILE, Folder
from mpcfed.protocol.start import stored_terms
from mpcfed.protocol.state import State
from mpcfed.runtime.store import Store, inspect_store


class StoredRun(NamedTuple):
    terms: dict[str, str]  # on which it began
    state: State | None  # None until its first round has ended


def read_stored_run(folder: Folder, *, read_only: bool = False) -> StoredRun | None:
    """Returns None if the run has not begun here."""
    path, run = folder.path / STATE_FILE, folder.agreement.run
    if read_only or not path.exists():
        records, state = inspect_store(path, run)
    else:
        with closing(Store(path, run)) as store:
            records, state = store.load()
    terms = stored_terms(records)
    return None if terms is None else StoredRun(terms, state)
