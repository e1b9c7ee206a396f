"""Reads a study's TOML file, expands its grids and sweeps into cases, and checks each case."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mpcfed.errors import InputError
from mpcfed.federation.files import Settings, read_toml, validate
from mpcfed.learning.plans.plan import CUSTOM, Plan, Privacy
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.simulation.attack import Attack
from mpcfed.simulation.loopback import PLAIN
from mpcfed.study.results import Method, Value
from mpcfed.study.tasks import Scale
from mpcfed.tables.division import Division
from mpcfed.tables.names import quoted

MAX_RUNS = 20_000


UNSET = "none"  # TOML has no null
MAX_SCALE = 2**50  # which leaves the wide field room for changes of ±1,000
_PRIVACY = Privacy.model_fields.keys() - {"mode", "rows"}
_PLAN = Plan.model_fields.keys() - {"privacy", "start_from"}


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

    def over(self, common: ExperimentDesign) -> ExperimentDesign:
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


class _OtherSettings(Settings):
    """The settings of a case that belong neither to the plan nor to its privacy."""

    sites: int | None = None
    partition: str | None = None
    site_column: str | None = None
    protocol: str = "shamir"
    precision: int | None = Field(None, ge=0, le=50)
    base: int = Field(10, ge=2, le=16)
    dp: str | None = None
    rows: int | None = Field(None, ge=1)
    liars: int = Field(0, ge=0)
    attack: str | None = None
    attackers: int | None = None

    def require_scalable(self, precision: int) -> None:
        if self.dp not in (None, "local"):
            raise InputError(f"precision cannot go with dp = {self.dp}, which has its own scale")
        if self.liars:
            raise InputError("precision cannot go with liars, whose bound sets the scale")
        if self.protocol == PLAIN:
            raise InputError(f"precision cannot go with protocol = {PLAIN}, which adds floats")
        if self.base**precision > MAX_SCALE:
            raise InputError("base ** precision is above the limit of 2 ** 50")


@dataclasses.dataclass(frozen=True)
class CaseSettings:
    """A case's settings, checked and sorted by what they bear on."""

    division: Division
    plan: dict[str, Any]  # as given, so that the defaults can depend on the privacy
    declared_rows: int | None
    protocol: str
    scale: Scale | None
    liars: int
    attack: Attack | None

    @classmethod
    def parse(cls, settings: Mapping[str, Value]) -> Self:
        given = {name: value for name, value in settings.items() if value != UNSET}
        plan: dict[str, Any] = {name: value for name, value in given.items() if name in _PLAN}
        privacy = {name: value for name, value in given.items() if name in _PRIVACY}
        unset = _OtherSettings.model_fields.keys() - given.keys()
        names = sorted(settings.keys() - _PLAN - _PRIVACY - unset)
        others = validate(_OtherSettings, {name: settings[name] for name in names}, "")
        if others.dp:
            plan["privacy"] = {"mode": others.dp, **privacy}
        elif privacy and "dp" not in settings:
            raise InputError(f'{min(privacy)} goes with dp: a mode, or "{UNSET}"')
        if others.attackers and "attack" not in settings:
            raise InputError(f'attackers goes with attack: a kind, or "{UNSET}"')
        if plan.get("model") == CUSTOM:
            raise InputError("a study trains the built-in models only")
        if others.protocol not in (protocols := [*PROTOCOLS, PLAIN]):
            choices = ", ".join(protocols)
            raise InputError(f"unknown protocol {quoted(others.protocol)}: choose {choices}")
        if others.liars and others.protocol != "shamir":
            raise InputError(f"liars go with the protocol shamir only, not {others.protocol}")
        if others.precision is not None:
            others.require_scalable(others.precision)
        if (others.sites is None) == (others.site_column is None) or (
            others.site_column and others.partition
        ):
            raise InputError("set either sites, perhaps with partition, or site_column")
        partition = others.partition or (None if others.site_column else "balanced")
        return cls(
            Division(others.sites, partition, others.site_column),
            plan,
            others.rows,
            others.protocol,
            None if others.precision is None else Scale(others.base, others.precision),
            others.liars,
            Attack.choose(others.attack, others.attackers, others.liars),
        )


def as_run(settings: Mapping[str, Value]) -> dict[str, Value]:
    """Unset the privacy settings of a case without privacy, so that such cases become equal."""
    if settings.get("dp") != UNSET:
        return dict(settings)
    return {name: UNSET if name in _PRIVACY else value for name, value in settings.items()}
