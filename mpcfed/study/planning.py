"""Checks a study against its table, and works out the task of every run. It needs no torch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mpcfed.errors import Error, InputError
from mpcfed.federation.files import validate
from mpcfed.learning.plans.new_plan import plan_settings, with_bounds
from mpcfed.learning.plans.plan import Plan
from mpcfed.protocol.parameters import Parameters
from mpcfed.simulation.loopback import PLAIN
from mpcfed.simulation.scratch import scratch_folder
from mpcfed.study import rehabilitation
from mpcfed.study.results import Experiment, Index, Method, StudyCase, TableFacts, Value
from mpcfed.study.study_file import CaseSettings, ExperimentDesign, StudyFile, as_run
from mpcfed.study.tasks import StudyTask, TableFile, file_digest
from mpcfed.tables.division import Division
from mpcfed.tables.encoding import encode
from mpcfed.tables.names import printable
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.source import Source
from mpcfed.tables.table import Table

_MOST_PROBLEMS = 20
# They say how sites work together, so one place that trains by itself ignores them.
_FEDERATED_ONLY = {"privacy", "sampling", "strategy", "stragglers", "fine_tune"}


class CaseProblems:
    """Collects each error once, with the first case that has it, since a typo is in every case."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        try:
            yield
        except Error as error:
            for cause in str(error).splitlines():
                self._places.setdefault(cause, place)
            if len(self._places) >= _MOST_PROBLEMS:
                self.raise_all()

    def raise_all(self) -> None:
        if self._places:
            raise InputError("\n".join(f"{at}: {cause}" for cause, at in self._places.items()))


@dataclass(frozen=True)
class Planned:
    """A study that has been checked and is ready to run."""

    index: Index
    tasks: dict[str, StudyTask]  # by key: every case's first repeat, then the second, and so on
    places: dict[str, str]  # the first case that needs each task, in words


def plan_study(path: Path, data: Path | None = None) -> Planned:
    """Plan the study in a file. A table that is not beside that file is looked for in `data`."""
    study = StudyFile.read(path)
    if study.table.path is not None:
        return _Planner(study, _find(study.table.path, path.parent, data), path.parent).plan()
    with scratch_folder() as scratch:
        return _Planner(study, rehabilitation.write(scratch), path.parent).plan()


def _find(name: str, beside: Path, data: Path | None) -> Path:
    places = [folder / name for folder in (beside, data) if folder]
    if found := next(filter(Path.is_file, places), None):
        return found.resolve()
    tried = printable(" or ".join(dict.fromkeys(map(str, places))))
    raise InputError(f"there is no table at {tried}: --data names the folder that holds it")


class _Planner:
    """Works out a study's tasks. It reads and divides the table only once for each need."""

    def __init__(self, study: StudyFile, path: Path, folder: Path) -> None:
        self._study, given = study, study.table
        self._file = TableFile(
            path=given.path and str(path),
            digest=file_digest(path),
            read=validate(ReadOptions, given.read, "table.read"),
        )
        schema = folder / given.schema_file if given.schema_file else None
        self._source = Source(
            path, given.label, given.positive, given.ignore, given.person, schema, given.read
        )
        self._read, self._sizes = cache(self._read_once), cache(self._sizes_once)
        self._bounded = cache(self._bounded_once)
        self._tasks: dict[str, tuple[int, StudyTask]] = {}
        self._places: dict[str, str] = {}
        self._problems = CaseProblems()

    def plan(self) -> Planned:
        # The settings alone come first, so that a typo need not wait for a large table.
        parsed = {name: self._parse(name, design) for name, design in self._study.designs.items()}
        self._problems.raise_all()
        first = next(iter(parsed.values()))[0][-1]
        _, schema, rows = self._read(first.division.column)
        if schema.label is None:
            raise InputError("the schema has no label, so there is nothing to predict")
        experiments = []
        for name, design in self._study.designs.items():
            cases = []
            for place, settings, case in parsed[name]:
                with self._problems.at(place):
                    cases.append(StudyCase(settings=settings, runs=self._runs(design, case, place)))
            experiments.append(Experiment(name=name, varied=design.varied, cases=cases))
        self._problems.raise_all()
        synthetic, note = self._file.path is None, self._study.table.note
        facts = TableFacts(
            name=self._source.path.name,
            synthetic=synthetic,
            note=f"{rehabilitation.NOTE} {note}".strip() if synthetic else note,
            rows=len(rows),
            label=schema.label.name,
            classes=list(schema.classes),
        )
        index = Index(title=self._study.title, table=facts, experiments=experiments)
        in_order = sorted(self._tasks.items(), key=lambda item: item[1][0])
        return Planned(index, {key: task for key, (_, task) in in_order}, self._places)

    def _parse(
        self, name: str, design: ExperimentDesign
    ) -> list[tuple[str, dict[str, Value], CaseSettings]]:
        """Return each distinct case's place in words, its given settings and its checked ones."""
        cases = {}
        for settings in map(as_run, design.cases()):
            values = (f"{each} = {settings[each]}" for each in design.varied if each in settings)
            place = printable(", ".join([name, *values]))
            with self._problems.at(place):
                case = CaseSettings.parse(settings)
                if not validate(Plan, case.plan | {"privacy": None}, "").held_out:
                    raise InputError("held_out must be above 0, or there is nothing to compare")
                cases[frozenset(settings.items())] = place, settings, case
        return list(cases.values())

    def _runs(
        self, design: ExperimentDesign, case: CaseSettings, place: str
    ) -> dict[Method, list[str]]:
        runs: dict[Method, list[str]] = {}
        for method in dict.fromkeys(design.methods):
            for repeat in range(design.repeats):
                task = self._task(case, method, repeat)
                key = task.key
                self._tasks.setdefault(key, (repeat, task))
                self._places.setdefault(key, f"{place} ({method}, repeat {repeat + 1})")
                runs.setdefault(method, []).append(key)
        return runs

    def _task(self, case: CaseSettings, method: Method, repeat: int) -> StudyTask:
        """Make a task without the settings that its method ignores, so cases share baselines."""
        given: dict[str, Any] = case.plan
        if method != "federated":
            given = {name: value for name, value in given.items() if name not in _FEDERATED_ONLY}
        basics = validate(Plan, given | {"privacy": None}, "")
        seed = basics.seed + repeat
        table, schema, _ = self._read(case.division.column)
        counts = {
            name: case.declared_rows or math.ceil(size * (1 - basics.held_out))
            for name, size in self._sizes(case.division, seed, "privacy" in given).items()
        }
        liars, attack = (case.liars, case.attack) if method == "federated" else (0, None)
        if liars:
            Parameters.choose(list(counts), liars=liars)  # which refuses too many
        if attack:
            attack.require_fit(len(counts), is_private="privacy" in given)
        if liars or "privacy" in given:
            schema = self._bounded(case.division.column)
        settings = plan_settings(given | {"seed": seed}, schema, counts, has_liars=bool(liars))
        return StudyTask(
            table=self._file.model_copy(update={"read": table.options}),  # with its rare values
            table_schema=schema,
            division=case.division,
            plan=settings["plan"],
            method=method,
            protocol=case.protocol if method == "federated" else PLAIN,
            scale=case.scale if method == "federated" else None,
            liars=liars,
            attack=attack,
        )

    def _read_once(self, site_column: str | None) -> tuple[Table, Schema, Rows]:
        table, schema = self._source.read([site_column] if site_column else [])
        return table, schema, encode(table, schema)

    def _bounded_once(self, site_column: str | None) -> Schema:
        _, schema, rows = self._read(site_column)
        return with_bounds(schema, rows)

    def _sizes_once(self, division: Division, seed: int, private: bool) -> dict[str, int]:
        table, _, rows = self._read(division.column)
        parts = division.divide(
            table, rows, seed, self._bounded(division.column) if private else None
        )
        return {name: len(part) for name, part in parts.items()}
