"""The [plan] and [schema] of federation.toml: what is trained, and how. It needs no torch."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field

from mpcfed.errors import InputError, Problems
from mpcfed.federation.configuration import Agreement
from mpcfed.federation.files import Settings, validate
from mpcfed.federation.folder import FEDERATION_FILE
from mpcfed.learning.privacy.settings import Privacy
from mpcfed.tables.schema import Schema

CUSTOM = "custom"


def _check_model(model: str) -> str:
    model = model.replace(" ", "").lower()
    if not re.fullmatch(rf"logistic|{CUSTOM}|mlp:[1-9]\d{{0,3}}(,[1-9]\d{{0,3}}){{0,15}}", model):
        raise ValueError("write logistic, or mlp: and the hidden layers' sizes, as in mlp:128,128")
    return model


class Plan(Settings):
    model: Annotated[str, AfterValidator(_check_model)] = Field(
        "logistic", description=f"logistic, mlp:64, mlp:128,128 and so on, or {CUSTOM}"
    )
    dropout: float = Field(0, ge=0, lt=1, description="after each hidden layer")
    rounds: int = Field(30, ge=1, description="raise it at every site to continue a finished run")
    epochs: int = Field(1, ge=1, description="passes over a site's rows in each round")
    batch_size: int = Field(32, ge=1)
    lr: float = Field(0.1, gt=0, description="the learning rate of SGD")
    sampling: float = Field(
        1, gt=0, le=1, description="the part of the sites that train in a round"
    )
    held_out: float = Field(0.2, ge=0, lt=1, description="the part of each site's rows for metrics")
    class_weights: bool = Field(False, description="let rare classes count as much as common ones")
    seed: int = Field(0, ge=0, lt=2**63, description="for splits and training, never for shares")
    start_from: str | None = Field(None, pattern="^[0-9a-f]{64}$", description="a model's digest")
    privacy: Privacy | None = None

    def require_trainable(self, schema: Schema | None) -> None:
        if self.model != CUSTOM and not (schema and schema.label):
            raise InputError(f'a private plan needs a schema with a label, or model = "{CUSTOM}"')

    @property
    def hidden_sizes(self) -> list[int]:
        return [int(size) for size in re.findall(r"\d+", self.model)]


@dataclass(frozen=True)
class Design:
    plan: Plan
    schema: Schema | None

    @classmethod
    def of(cls, agreement: Agreement) -> Self:
        problems, schema = Problems(), None
        with problems:
            plan = validate(Plan, agreement.plan, f"{FEDERATION_FILE}: plan")
        with problems:
            if agreement.table_schema is not None:
                schema = validate(Schema, agreement.table_schema, f"{FEDERATION_FILE}: schema")
        problems.raise_all()
        if plan.privacy:
            plan.privacy.require_rows_of(agreement.parameters.names)
            plan.require_trainable(schema)
        return cls(plan, schema)

    def require_schema(self) -> Schema:
        if self.schema is None:
            raise InputError(f"{FEDERATION_FILE} has no [schema]: `mpcfed init --table` drafts one")
        return self.schema

    @property
    def terms(self) -> dict[str, str]:
        schema = self.schema.model_dump(mode="json") if self.schema else {}
        return _flatten("plan", self.plan.model_dump(mode="json")) | _flatten("schema", schema)


def _flatten(name: str, value: Any) -> dict[str, str]:
    """One term for each setting, so that a difference can be named."""
    if isinstance(value, dict):
        parts = (_flatten(f"{name}.{key}", item) for key, item in value.items())
        return {term: text for part in parts for term, text in part.items()}
    if isinstance(value, list):
        return _flatten(name, dict(enumerate(value, 1)))
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        value = int(value)  # 1 and 1.0 are the same setting
    return {name: value if isinstance(value, str) else json.dumps(value)}
