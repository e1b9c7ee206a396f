"""Reads a study's folder, and writes its results as CSV. It needs no torch.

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
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, StringConstraints, ValidationError

from mpcfed.analysis.scores import Metrics
from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.tables.writing import csv_of_lines

INDEX_FILE = "study.json"

Method = Literal[
    "federated",
    "central",  # all rows in one place, with no privacy
    "alone",  # each site on its own rows, with no privacy
]
Value = bool | int | float | str
Key = Annotated[str, StringConstraints(pattern="^[0-9a-f]{20}$")]


SheetLine = dict[str, Any]


class TableFacts(BaseModel):
    """What a report says about the table that a study ran on."""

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
    """A named set of cases that are compared with each other."""

    name: str
    varied: list[str]  # the settings in which its cases differ
    cases: list[StudyCase]


class Index(BaseModel):
    """The content of study.json."""

    format: Literal[1] = 1
    title: str
    table: TableFacts
    experiments: list[Experiment]


class Result(BaseModel):
    """A run's final figures.

    Every method of a case and repeat is scored on the same pooled held-out rows.
    """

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
    """The mean of a figure over the repeats, and how much it varies among them."""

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
        """Return a run's result, or None if it is missing or damaged and so is still to come."""
        try:
            return Result.model_validate_json(self._result_path(key).read_bytes())
        except FileNotFoundError, ValidationError:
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
        """Return the keys of the runs that succeeded, in the order of the repeats."""
        keys = case.runs.get(method, [])
        return [key for key in keys if key in self.found and not self.found[key].error]

    def results(self, case: StudyCase, method: Method = "federated") -> list[Result]:
        return [self.found[key] for key in self.finished(case, method)]

    def summary(self, case: StudyCase, method: Method = "federated") -> dict[str, Spread]:
        """Return the spread of each metric and cost over the repeats."""
        figures = [result.figures for result in self.results(case, method)]
        names = dict.fromkeys(name for each in figures for name in each)
        spreads = {name: spread(each.get(name) for each in figures) for name in names}
        return {name: value for name, value in spreads.items() if value}


def spread(values: Iterable[float | None]) -> Spread | None:
    """Return the spread of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    return Spread(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None)


def write_sheets(study: Study) -> None:
    """Write results.csv and summary.csv for the runs that have ended so far."""
    runs = [_flatten(study, line) for line in _run_lines(study)]
    for name, lines in ("results.csv", runs), ("summary.csv", flat_summary(study)):
        replace_file(study.runs.folder / name, csv_of_lines(lines).encode())


def flat_summary(study: Study) -> list[SheetLine]:
    return [_flatten(study, line) for line in summary_lines(study)]


def summary_lines(study: Study) -> Iterator[SheetLine]:
    """Yield the means and deviations over the repeats, for each case and method."""
    for experiment, case in study.cases():
        for method in case.runs:
            figures: Metrics = {}
            for name, (mean, deviation) in study.summary(case, method).items():
                figures |= {name: mean, f"{name}_sd": deviation}
            yield _line(
                experiment, case, method, figures, repeats=len(study.finished(case, method))
            )


def _run_lines(study: Study) -> Iterator[SheetLine]:
    for experiment, case in study.cases():
        for method, keys in case.runs.items():
            for repeat, key in enumerate(keys, 1):
                if result := study.found.get(key):
                    run = {"repeat": repeat, "key": key, "error": result.error}
                    yield _line(experiment, case, method, result.figures, **run)


def _line(
    experiment: Experiment, case: StudyCase, method: Method, figures: Metrics, **details: object
) -> SheetLine:
    # A study scores exactly, which a real private run never does.
    not_released = None if figures.get("epsilon") is None else "metrics"
    head = {"experiment": experiment.name, "settings": case.settings, "method": method}
    return head | details | {"not_released": not_released, "figures": figures}


def _flatten(study: Study, line: SheetLine) -> SheetLine:
    """Give each setting and figure a column. Settings get a prefix, since epsilon is both."""
    every = dict.fromkeys(study.setting_names) | line.pop("settings")
    head = {"table": study.index.table.name, "experiment": line.pop("experiment")}
    figures: Metrics = line.pop("figures")
    return head | {f"set_{name}": value for name, value in every.items()} | line | figures
