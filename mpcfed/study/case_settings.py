"""Sorts a case's flat settings into a division, a plan and a protocol."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from mpcfed.errors import InputError
from mpcfed.federation.files import Settings, validate
from mpcfed.learning.plans.plan import CUSTOM, Plan, Privacy
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.simulation.loopback import PLAIN
from mpcfed.study.results import Value
from mpcfed.study.tasks import Scale
from mpcfed.tables.division import Division
from mpcfed.tables.names import quoted

UNSET = "none"  # TOML has no null
MAX_SCALE = 2**50  # which leaves the wide field room for changes of ±1,000
_PRIVACY = Privacy.model_fields.keys() - {"mode", "rows"}
_PLAN = Plan.model_fields.keys() - {"privacy", "start_from"}


class _Others(Settings):
    """The settings of a case that belong neither to the plan nor to its privacy."""

    sites: int | None = None
    partition: str | None = None
    site_column: str | None = None
    protocol: str = "shamir"
    precision: int | None = Field(None, ge=0, le=50)
    base: int = Field(10, ge=2, le=16)
    dp: str | None = None
    rows: int | None = Field(None, ge=1)

    def require_scalable(self, precision: int) -> None:
        if self.dp not in (None, "local"):
            raise InputError(f"precision cannot go with dp = {self.dp}, which has its own scale")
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

    @classmethod
    def parse(cls, settings: Mapping[str, Value]) -> Self:
        given = {name: value for name, value in settings.items() if value != UNSET}
        plan: dict[str, Any] = {name: value for name, value in given.items() if name in _PLAN}
        privacy = {name: value for name, value in given.items() if name in _PRIVACY}
        unset = _Others.model_fields.keys() - given.keys()
        names = sorted(settings.keys() - _PLAN - _PRIVACY - unset)
        others = validate(_Others, {name: settings[name] for name in names}, "")
        if others.dp:
            plan["privacy"] = {"mode": others.dp, **privacy}
        elif privacy and "dp" not in settings:
            raise InputError(f'{min(privacy)} goes with dp: a mode, or "{UNSET}"')
        if plan.get("model") == CUSTOM:
            raise InputError("a study trains the built-in models only")
        if others.protocol not in (protocols := [*PROTOCOLS, PLAIN]):
            choices = ", ".join(protocols)
            raise InputError(f"unknown protocol {quoted(others.protocol)}: choose {choices}")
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
        )


def as_run(settings: Mapping[str, Value]) -> dict[str, Value]:
    """Unset the privacy settings of a case without privacy, so that such cases become equal."""
    if settings.get("dp") != UNSET:
        return dict(settings)
    return {name: UNSET if name in _PRIVACY else value for name, value in settings.items()}
