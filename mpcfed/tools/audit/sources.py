"""Opens the journals that an auditor has named, and finds out whose the unreadable ones are."""

from collections.abc import Sequence, Set
from contextlib import ExitStack, suppress
from pathlib import Path

from mpcfed.errors import InputError
from mpcfed.federation.folder import JOURNAL_FILE, read_settings
from mpcfed.tools.audit.findings import Rule
from mpcfed.tools.audit.reader import Reader, UnreadableJournalError


def open_journals(
    paths: Sequence[Path], stack: ExitStack
) -> tuple[dict[str, Reader], list[UnreadableJournalError]]:
    """Return a reader for each party, in order of name, and why the other files have none."""
    readers: dict[str, Reader] = {}
    unreadable: list[UnreadableJournalError] = []
    for path in dict.fromkeys(map(_locate, paths)):
        try:
            if not path.exists():
                raise UnreadableJournalError(path, Rule.MISSING, "does not exist")
            reader = Reader(path, stack.enter_context(path.open("rb")))
        except UnreadableJournalError as error:
            unreadable.append(error)
            continue
        if (other := readers.setdefault(reader.party, reader)) is not reader:
            raise InputError(f"{other.path} and {path} are both {reader.party}'s: give one")
    return dict(sorted(readers.items())), unreadable


def find_owner(error: UnreadableJournalError, candidates: Set[str], *, is_only: bool) -> str:
    """Return the party, of those whose journals are lacking, that an unreadable file belongs to.

    If nothing links it to any of them, the auditor may have named a wrong file, and is told so.
    """
    path = error.path
    names = [path.absolute().parent.name, path.stem]
    with suppress(InputError):
        names.insert(0, read_settings(path.parent).name)
    if is_only and len(candidates) == 1 and path.exists():
        names += candidates
    owners = [name for name in names if name in candidates]
    if owners and path.suffix == Path(JOURNAL_FILE).suffix:
        return owners[0]
    if not path.exists():
        raise InputError(
            f"{path.parent} has no {JOURNAL_FILE}: give the folders of parties that have run"
        )
    raise error


def _locate(path: Path) -> Path:
    if path.is_dir():
        return path / JOURNAL_FILE
    is_lost_journal = path.name == JOURNAL_FILE and path.parent.is_dir()
    if not (path.is_file() or is_lost_journal):
        raise InputError(f"{path} is neither a folder nor a file")
    return path
