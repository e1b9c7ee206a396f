"""Keeps a site from giving two exact answers whose rows differ in only a few people.

The difference of two such answers would be those people's records. So the site keeps a keyed hash
of each person behind its latest exact answers, and compares its table with them.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.files import write_files
from mpcfed.federation.folder import HISTORY_FOLDER, Folder
from mpcfed.tables.identity import person_hashes
from mpcfed.tables.schema import Rows, Schema

ANSWERED_FILE = f"{HISTORY_FOLDER}/answered.safetensors"
# `restore` leaves this file, since the site may have answered on tables that its backup lacks.
RESTORED_FILE = f"{HISTORY_FOLDER}/restored"
FORMAT = 1
KEPT_TABLES = 8  # a table that goes back to an older state is compared with that state too


@dataclass(frozen=True, repr=False, eq=False)
class AnsweredTable:
    columns: Sequence[str]  # those in the hashes, so that a new column changes nobody
    people: np.ndarray
    left_out: np.ndarray  # the people whom the operator has had left out


class TableChanges:
    """Compares a site's whole table with those that it has answered on. It never leaves the site.

    `used` says which rows an exact answer may rest on.
    """

    def __init__(self, folder: Folder, rows: Rows, schema: Schema) -> None:
        self._folder, self._rows, self._schema = folder, rows, schema
        self._path, self._smallest = folder.path / ANSWERED_FILE, folder.agreement.smallest_cell
        self._key, self._earlier = self._read()
        self._columns = [*schema.numeric_names, *schema.categories]
        self._hashes: dict[tuple[str, ...], np.ndarray] = {}
        self.used = np.ones(len(rows), bool)
        if self.changed and len((last := self._earlier[-1]).left_out):
            self.used = ~np.isin(self._people(last.columns), last.left_out)
        self._is_restored = (folder.path / RESTORED_FILE).exists()
        if self._is_restored and all(self._changes()):
            # It may have answered on nearly this table, so it goes on as if it had.
            people = np.unique(self._people(self._columns)[self.used])
            self._earlier.append(AnsweredTable(self._columns, people[1:], people[:0]))

    @property
    def changed(self) -> int:
        """How many people have changed since an earlier answer if they are too few, or else 0."""
        fewest = min(self._changes(), default=0)
        return fewest if fewest < self._smallest else 0

    def _changes(self) -> list[int]:
        """Return how many people have changed since each of the earlier answers."""
        counts = []
        for earlier in self._earlier:
            now = np.unique(self._people(earlier.columns)[self.used])
            same = len(np.intersect1d(now, earlier.people, assume_unique=True))
            counts.append(max(len(now), len(earlier.people)) - same)  # an edit is one of each
        return counts

    @property
    def left_out(self) -> int:
        return len(np.unique(self._people(self._columns)[~self.used]))

    def require_safe(self) -> None:
        if count := self.changed:
            who = f"{count} {'person has' if count == 1 else 'people have'}"
            if self._is_restored:
                who = "this folder was restored from a backup, and only a few people may have"
            raise InputError(
                f"{who} changed in this site's table since an exact answer, so the difference from"
                " a new one would show their data."
                f" `mpcfed changes {self._folder.path} --leave-out` leaves out a few more"
                " people at random, and `--consent` goes on with the table as it is"
            )

    def leave_out_more(self) -> None:
        """Leave out people at random, until enough have changed since every earlier answer."""
        people = self._people(self._columns)
        while self.changed:
            if not self.used.any():
                raise InputError("the table has too few people to leave any more out")
            self.used &= people != secrets.choice(np.unique(people[self.used]))

    def before_answer(self) -> None:
        self.require_safe()
        self.remember()

    def remember(self) -> None:
        """Count the used rows as answered on, so that they can be used again."""
        hashes = self._people(self._columns)
        now = AnsweredTable(self._columns, np.unique(hashes[self.used]), hashes[~self.used])
        others = [each for each in self._earlier if not np.array_equal(each.people, now.people)]
        if others == self._earlier[:-1] and self._earlier:
            return
        self._earlier = [*others, now][-KEPT_TABLES:]
        head = json.dumps({"format": FORMAT, "columns": [each.columns for each in self._earlier]})
        arrays = {"head": head.encode(), "key": self._key}
        saved = {name: np.frombuffer(data, np.uint8) for name, data in arrays.items()}
        for number, each in enumerate(self._earlier):
            saved |= {f"people {number}": each.people, f"left out {number}": each.left_out}
        write_files({self._path: safetensors.numpy.save(saved)}, replace=True, secret=[self._path])
        (self._folder.path / RESTORED_FILE).unlink(missing_ok=True)

    def _people(self, columns: Sequence[str]) -> np.ndarray:
        if (names := tuple(columns)) not in self._hashes:
            self._hashes[names] = person_hashes(self._rows, self._schema, names, self._key)
        return self._hashes[names]

    def _read(self) -> tuple[bytes, list[AnsweredTable]]:
        try:
            saved = safetensors.numpy.load(self._path.read_bytes())
            head = json.loads(saved["head"].tobytes())
            if head["format"] != FORMAT:
                raise LocalError(f"{self._path} was written by a later version of mpcfed")
            return saved["key"].tobytes(), [
                AnsweredTable(columns, saved[f"people {number}"], saved[f"left out {number}"])
                for number, columns in enumerate(head["columns"])
            ]
        except FileNotFoundError:
            return secrets.token_bytes(32), []
        except safetensors.SafetensorError, KeyError, ValueError:
            raise LocalError(
                f"{self._path} is damaged, so this site cannot tell who has changed since its last"
                " exact answer. Put it back from a backup, or delete it to consent to any change"
            ) from None
