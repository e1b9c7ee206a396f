"""Saves what a party must not lose in one file, and puts it back without turning back time.

Shares and a run's state are never saved. So a restored folder takes up no run that it may have
voted in, and its ledger counts what has been spent since the backup was made.
"""

import io
import json
import re
import secrets
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, Field

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.configuration import Name
from mpcfed.federation.files import require_new, write_files
from mpcfed.federation.folder import (
    FEDERATION_FILE,
    HISTORY_FOLDER,
    JOURNAL_FILE,
    KEY_FILE,
    SITE_FILE,
    STATE_FILE,
    read_agreement,
    read_settings,
    require_folder,
)
from mpcfed.federation.lock import is_served
from mpcfed.federation.resources import write_ahead_log
from mpcfed.privacy.ledger import COPY_FILE, LEDGER_FILE, Charge, Ledger
from mpcfed.runtime.store import Store
from mpcfed.service.book import CURRENT_FILE, given_up, is_record
from mpcfed.tables.changes import ANSWERED_FILE, RESTORED_FILE
lazy from mpcfed.privacy.accounting import calibrate, epsilon_of

OLD_JOURNALS = "earlier-journals"
# In the order in which they are read. A ledger may be ahead of its copy and of the histories, but
# never behind them, so it comes last.
KEPT = (
    *(KEY_FILE, SITE_FILE, FEDERATION_FILE, "*.card", "*.columns"),
    *("start.safetensors", "models/**", f"{HISTORY_FOLDER}/**", "jobs/**"),
    *(JOURNAL_FILE, f"{OLD_JOURNALS}/**", COPY_FILE, LEDGER_FILE),
)
# Commands that wait, a list that would hide later jobs from the node, and half-written files.
NEVER_KEPT = "jobs/requests/**", f"jobs/{CURRENT_FILE}", "**/*.partial"
MAX_BYTES = 16 << 30
_MANIFEST = "backup.json"
_ENDING = "this folder was restored from a backup, and may have voted in it since"
_LEDGERS = LEDGER_FILE, COPY_FILE


class Manifest(BaseModel):
    """What a backup says about itself, and all that it keeps of state.sqlite."""

    format: Literal[1] = 1
    name: Name
    made: str = Field(pattern=r"^[\dT-]+Z$")
    rosters: list[list[str]]  # the sets of sites with which exact sums may have been made
    runs: list[str]  # those that may have begun
    counts_privacy: bool  # whether the site had a ledger, a cap or a private plan
    delta: float


@dataclass(frozen=True)
class Restored:
    """What `restore_folder` has done."""

    manifest: Manifest
    written: list[str]
    differing: list[str]  # files that the folder had already, with another content


def back_up_folder(folder: Path, out: Path) -> list[str]:
    """Write a backup, even while the party runs, and return the names of the files in it."""
    require_folder(folder)
    require_new(out)
    Ledger(folder)  # a ledger that has gone back must not pass for a sound one
    manifest, names = _manifest_of(folder), list(_kept_files(folder))
    with io.BytesIO() as content:
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as saved:
            saved.writestr(_MANIFEST, manifest.model_dump_json(indent=1))
            for name in names:
                if name in _LEDGERS:
                    saved.writestr(name, _snapshot(folder / name))
                else:
                    saved.write(folder / name, name)
        write_files({out: content.getvalue()}, secret=[out])
    return names


def restore_folder(backup: Path, folder: Path, spent_since: float | None = None) -> Restored:
    """Put back the files that the folder lacks. What it still has is newer, and so it stays."""
    if is_served(folder):
        raise InputError(f"stop `mpcfed serve` on {folder} first")
    manifest, files = _read_backup(backup)
    if (folder / SITE_FILE).exists() and (name := read_settings(folder).name) != manifest.name:
        raise InputError(f"{backup} is a backup of {manifest.name}, but {folder} belongs to {name}")
    # A journal that went on from an older line would look rewritten to an audit.
    journal = files.pop(JOURNAL_FILE, None)
    if journal and not (folder / JOURNAL_FILE).exists():
        files[f"{OLD_JOURNALS}/{manifest.made}/{JOURNAL_FILE}"] = journal
    ledger: bytes | None
    if surviving := [folder / name for name in _LEDGERS if (folder / name).exists()]:
        if spent_since:
            raise InputError(f"{folder} still has its ledger, so leave out --spent-since")
        ledger = _snapshot(surviving[0])
        _require_no_older(surviving[0], ledger, files.get(LEDGER_FILE))
    else:
        ledger = _ledger_until_now(manifest, files.get(LEDGER_FILE), spent_since)
    if ledger:
        files |= dict.fromkeys(_LEDGERS, ledger)
    is_store_lost = not (folder / STATE_FILE).exists()
    if not (folder / ANSWERED_FILE).exists() and (is_store_lost or ANSWERED_FILE in files):
        files[RESTORED_FILE] = b""
    if is_store_lost:
        files[STATE_FILE] = _store_without_runs(manifest)
    new = {name: data for name, data in files.items() if not (folder / name).exists()}
    paths = {folder / name: data for name, data in new.items()}
    # A job that was open then may have run since, and must not run again.
    paths |= {path: given_up(paths[path]) for path in paths if is_record(path)}
    # The key comes last, so that no party can start on a folder that a crash has left half filled.
    write_files(dict(sorted(paths.items(), key=lambda e: e[0].name == KEY_FILE)), secret=paths)
    Ledger(folder)
    settings = (KEY_FILE, SITE_FILE, FEDERATION_FILE)
    differing = [n for n in settings if n in files and (folder / n).read_bytes() != files[n]]
    return Restored(manifest, sorted(new), differing)


def _kept_files(folder: Path) -> Iterator[str]:
    for pattern in KEPT:
        for path in sorted(folder.glob(pattern)):
            if path.is_file() and _is_kept(name := path.relative_to(folder).as_posix()):
                yield name


def _is_kept(name: str) -> bool:
    """Return whether a backup may hold this file. No such name leads out of the folder."""
    path = PurePosixPath(name)
    is_inside = str(path) == name and not re.search(r"^/|(^|/)\.\.(/|$)|[\\:\0]", name)
    return (
        is_inside and any(map(path.full_match, KEPT)) and not any(map(path.full_match, NEVER_KEPT))
    )


def _manifest_of(folder: Path) -> Manifest:
    settings = read_settings(folder)
    rosters, runs = _remembered(folder / STATE_FILE)
    is_private = settings.epsilon_cap is not None or (folder / LEDGER_FILE).exists()
    if (folder / FEDERATION_FILE).exists():
        agreement = read_agreement(folder / FEDERATION_FILE)
        # The site may use both after this backup.
        rosters.append(list(agreement.parameters.dealer_names))
        runs.append(agreement.run)
        is_private |= "privacy" in agreement.plan
    return Manifest(
        name=settings.name,
        made=time.strftime("%Y-%m-%dT%H%M%SZ", time.gmtime()),
        rosters=sorted(map(list, set(map(tuple, rosters)))),
        runs=sorted(set(runs)),
        counts_privacy=is_private,
        delta=settings.delta,
    )


def _remembered(store: Path) -> tuple[list[list[str]], list[str]]:
    """Return a store's rosters and ended runs, without getting in the way of a running party.

    Such a party holds the lock. Only its present run and roster can then be missing from the file.
    """
    if not store.exists():
        return [], []
    for immutable in (False, True) if write_ahead_log(store).exists() else (True,):
        address = f"{store.absolute().as_uri()}?mode=ro&immutable={immutable:d}"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0, uri=True)) as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                return [], []  # its party is still in the run that made it
            rosters = [json.loads(names) for (names,) in db.execute("SELECT names FROM rosters")]
            return rosters, [run for (run,) in db.execute("SELECT run FROM ended")]
    raise LocalError(f"cannot read {store}. Try again, and if that fails, run `mpcfed check`")


def _snapshot(ledger: Path) -> bytes:
    """Return a ledger as it is between two entries."""
    try:
        with closing(sqlite3.connect(ledger)) as db, closing(sqlite3.connect(":memory:")) as copy:
            db.backup(copy)
            return copy.serialize()
    except sqlite3.Error as error:
        raise LocalError(f"cannot read {ledger}: {error}") from None


def _read_backup(path: Path) -> tuple[Manifest, dict[str, bytes]]:
    try:
        with zipfile.ZipFile(path) as saved:
            if sum(each.file_size for each in saved.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
            manifest = Manifest.model_validate_json(saved.read(_MANIFEST))
            names = [each.filename for each in saved.infolist() if not each.is_dir()]
            names.remove(_MANIFEST)
            if strays := [name for name in names if not _is_kept(name)]:
                raise InputError(f"{path} holds {strays[0][:200]!r}, which no backup does")
            return manifest, {name: saved.read(name) for name in names}
    except InputError:
        raise
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError:
        raise InputError(
            f"{path} is damaged, or is not a backup from this or an earlier mpcfed"
        ) from None


def _require_no_older(path: Path, found: bytes, saved: bytes | None) -> None:
    def entries(ledger: bytes) -> set[object]:
        with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.OperationalError):
            db.deserialize(ledger)
            return set(db.execute("SELECT * FROM charges"))
        return set()  # it has no table yet

    if saved and not entries(saved) <= entries(found):
        raise InputError(f"{path} is older than the backup's ledger: move it away, and try again")


def _ledger_until_now(manifest: Manifest, saved: bytes | None, spent: float | None) -> bytes | None:
    """Return the backup's ledger, with one more entry for what has been spent since."""
    if spent is None and manifest.counts_privacy:
        raise InputError(
            f"the backup's ledger ends at {manifest.made}, and would let this site spend again"
            f" what it has spent since. If you still have {LEDGER_FILE} or {COPY_FILE}, put it in"
            " the folder first. Otherwise give --spent-since, with the sum of the epsilons of the"
            " private jobs since then, which the other sites can tell you, or 0 if there were none"
        )
    if not spent:
        return saved
    noise = calibrate(lambda noise: epsilon_of([Charge(noise, 1, 1)], manifest.delta), spent)
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as scratch:
        path = Path(scratch, LEDGER_FILE)
        if saved:
            path.write_bytes(saved)
        charge = Charge(noise, 1, 1)
        while epsilon_of([charge], manifest.delta) < min(spent, 1e9):  # it was found from below
            charge = Charge(charge.noise / 1.01, 1, 1)
        Ledger(path.parent).charge(secrets.token_bytes(32), 0, "before a restore", charge)
        return path.read_bytes()


def _store_without_runs(manifest: Manifest) -> bytes:
    """Return a store that knows the earlier rosters, and that refuses the earlier runs."""
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as scratch:
        path = Path(scratch, STATE_FILE)
        with closing(Store(path)) as store:
            for roster in manifest.rosters:
                store.add_roster(roster)
        with closing(sqlite3.connect(path)) as db, db:
            db.executemany(
                "REPLACE INTO ended VALUES (?, ?)", [(r, _ENDING) for r in manifest.runs]
            )
        return path.read_bytes()
