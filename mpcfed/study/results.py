"""A study's folder, and how to read it. It needs no torch.

    study.json              the experiments, their cases, and the keys of each case's runs
    runs/KEY.result.json    a run's final figures, written last; `error` says why it failed
    runs/KEY.json           its record, with every round
    runs/KEY.safetensors    its model, except for `alone`
    results.csv             a line for each run
    summary.csv             a line for each case and method, with the spread over repeats

A key is a digest of all that bears on the run, so cases that need the same run share it.
"""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, StringConstraints, ValidationError

from mpcfed.analysis.scores import Metrics
from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.learning.record import Record

INDEX_FILE = "study.json"

Method = Literal[
    "federated",
    "central",  # all rows in one place, with no privacy
    "alone",  # each site on its own rows, with no privacy
]
Value = bool | int | float | str
Key = Annotated[str, StringConstraints(pattern="^[0-9a-f]{20}$")]


class TableFacts(BaseModel):
    name: str  # a generated table's has the word "synthetic" in it
    synthetic: bool = False
    note: str = ""  # its credit, and what a reader should know of it
    rows: int
    label: str
    classes: list[str]


class StudyCase(BaseModel):
    """One point of a grid or a sweep."""

    settings: dict[str, Value]  # as the study file names them; "none" is an unset one
    runs: dict[Method, list[Key]]  # a key for each repeat


class Experiment(BaseModel):
    name: str
    varied: list[str]  # the settings in which its cases differ
    cases: list[StudyCase]


class Index(BaseModel):
    format: Literal[1] = 1
    title: str
    table: TableFacts
    experiments: list[Experiment]


class Result(BaseModel):
    """Every method of a case and repeat is scored on the same pooled held-out rows."""

    error: str | None = None
    seed: int = 0
    rounds: int | None = None  # that were trained
    # For `alone`, the mean over the sites. Those named own_* are means over the sites too, each
    # with the model that it would use, on its own held-out rows.
    metrics: Metrics = {}
    epsilon: float | None = None
    cpu_s: float | None = None  # of all sites together
    sent_bytes_per_site: int | None = None  # the protocol's messages, without the links' framing
    model_digest: str | None = None

    @property
    def figures(self) -> Metrics:
        costs = "rounds", "epsilon", "cpu_s", "sent_bytes_per_site"
        return self.metrics | {name: getattr(self, name) for name in costs}


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample's standard deviation; None for a single repeat


@dataclass(frozen=True)
class Runs:
    """The finished runs in a study's folder."""

    folder: Path

    def model_path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.safetensors"

    def record_path(self, key: str) -> Path:
        return self.model_path(key).with_suffix(".json")

    def result(self, key: str) -> Result | None:
        """None if the run is still to come. A damaged one is too."""
        try:
            return Result.model_validate_json(self._result_path(key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def save(self, key: str, result: Result) -> None:
        replace_file(self._result_path(key), result.model_dump_json(exclude_none=True).encode())

    def _result_path(self, key: str) -> Path:
        return self.model_path(key).with_suffix(".result.json")


@dataclass(frozen=True)
class Study:
    """A study's results so far. Runs that failed or are still to come are left out."""

    index: Index
    runs: Runs
    found: dict[str, Result] = field(repr=False)  # by key, with the failed ones

    @classmethod
    def load(cls, folder: Path) -> Self:
        path, runs = folder / INDEX_FILE, Runs(folder)
        try:
            index = Index.model_validate_json(path.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read the study {path}: {error.strerror}") from None
        except ValidationError:
            raise InputError(f"{path} is not a study from this or an earlier mpcfed") from None
        cases = (case for experiment in index.experiments for case in experiment.cases)
        keys = {key for case in cases for keys in case.runs.values() for key in keys}
        return cls(index, runs, {key: result for key in keys if (result := runs.result(key))})

    @cached_property
    def setting_names(self) -> list[str]:
        return list(dict.fromkeys(name for _, case in self.cases() for name in case.settings))

    def cases(self) -> Iterator[tuple[Experiment, StudyCase]]:
        return ((each, case) for each in self.index.experiments for case in each.cases)

    def finished(self, case: StudyCase, method: Method = "federated") -> list[str]:
        """The keys, in the order of the repeats."""
        keys = case.runs.get(method, [])
        return [key for key in keys if key in self.found and not self.found[key].error]

    def results(self, case: StudyCase, method: Method = "federated") -> list[Result]:
        return [self.found[key] for key in self.finished(case, method)]

    def records(self, case: StudyCase, method: Method = "federated") -> list[Record]:
        """A baseline's record has no rounds. In that of `alone`, the key `alone` scores each
        site's model on the pooled rows, and `sites` scores it on the site's own.
        """
        return [Record.read(self.runs.record_path(key)) for key in self.finished(case, method)]

    def summary(self, case: StudyCase, method: Method = "federated") -> dict[str, Spread]:
        """Each metric and cost over the repeats."""
        figures = [result.figures for result in self.results(case, method)]
        names = dict.fromkeys(name for each in figures for name in each)
        spreads = {name: spread(each.get(name) for each in figures) for name in names}
        return {name: value for name, value in spreads.items() if value}


def spread(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    return Spread(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None)
