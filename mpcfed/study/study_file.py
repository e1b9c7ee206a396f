"""A study's TOML file, and the cases that its grids and sweeps stand for."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mpcfed.errors import InputError
from mpcfed.federation.files import Settings, read_toml, validate
from mpcfed.study.results import Method, Value

MAX_RUNS = 20_000


def _check_value(value: object) -> object:
    if not isinstance(value, Value):
        raise ValueError("write a number, text, true or false; lists belong in grid and sweep")
    return value


Single = Annotated[Value, BeforeValidator(_check_value)]
Axes = dict[str, Annotated[list[Single], Field(min_length=1)]]
Methods = Annotated[list[Method], Field(min_length=1)]


class TableSettings(Settings, coerce_numbers_to_str=True):
    """The table that a study runs on, and how to read it."""

    path: str | None = None
    synthetic: Literal["rehabilitation"] | None = None
    note: str = ""
    label: str | None = None
    positive: str | None = None
    ignore: list[str] = []
    person: str | None = None
    schema_file: str | None = Field(None, alias="schema")
    read: dict[str, str] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (self.synthetic is None):
            raise ValueError("give either path or synthetic")
        if not (self.label or self.schema_file):
            raise ValueError("name the column to predict with label, or give a schema")
        return self


class ExperimentDesign(Settings):
    """The settings, grid and sweep of an experiment, with its methods and its repeats."""

    repeats: int = Field(3, ge=1, le=MAX_RUNS)
    methods: Methods = ["federated", "central", "alone"]
    settings: dict[str, Single] = {}
    grid: Axes = {}  # every combination
    sweep: Axes = {}  # one at a time, at each point of the grid

    @model_validator(mode="after")
    def _check(self) -> Self:
        if both := self.grid.keys() & {*self.settings, *self.sweep}:
            raise ValueError(f"{min(both)} is in the grid, so it cannot be set or swept as well")
        return self

    @property
    def varied(self) -> list[str]:
        return [*self.grid, *self.sweep]

    @property
    def runs(self) -> int:
        """The number of runs, or more if some cases turn out to be equal."""
        points = math.prod(map(len, self.grid.values()))
        steps = max(1, sum(map(len, self.sweep.values())))
        return points * steps * self.repeats * len(self.methods)

    def cases(self) -> Iterator[dict[str, Value]]:
        """Yield the settings of each case. A case may come up more than once."""
        steps = [{name: value} for name, values in self.sweep.items() for value in values]
        for point in itertools.product(*self.grid.values()):
            for step in steps or [{}]:
                yield self.settings | dict(zip(self.grid, point, strict=True)) | step

    def over(self, common: "ExperimentDesign") -> "ExperimentDesign":
        """Fill in what this experiment leaves out from the top of the file."""
        own = {*self.settings, *self.varied}
        return ExperimentDesign.model_construct(
            repeats=(self if "repeats" in self.model_fields_set else common).repeats,
            methods=(self if "methods" in self.model_fields_set else common).methods,
            settings=common.settings | self.settings,
            grid={n: axis for n, axis in common.grid.items() if n not in own} | self.grid,
            sweep={n: axis for n, axis in common.sweep.items() if n not in own} | self.sweep,
        )


class NamedDesign(ExperimentDesign):
    """One of a file's experiments."""

    name: str = Field(min_length=1)


class StudyFile(ExperimentDesign):
    """A whole file. Its top level is the only experiment, or else the defaults of them all."""

    format: Literal[1] = 1
    title: str = ""
    table: TableSettings
    experiments: list[NamedDesign] = []

    @classmethod
    def read(cls, path: Path) -> Self:
        study = validate(cls, read_toml(path), path.name)
        if len({each.name for each in study.experiments}) < len(study.experiments):
            raise InputError(f"{path.name}: two experiments have the same name")
        if sum(design.runs for design in study.designs.values()) > MAX_RUNS:
            raise InputError(f"{path.name} asks for more than the limit of {MAX_RUNS:,} runs")
        return study if study.title else study.model_copy(update={"title": path.stem})

    @property
    def designs(self) -> dict[str, ExperimentDesign]:
        return {each.name: each.over(self) for each in self.experiments} or {self.title: self}
