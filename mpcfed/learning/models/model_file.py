"""A trained model on disk: its state dict as safetensors, and a description in the metadata."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from operator import not_
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from pydantic import BaseModel, Field
from torch import nn

from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.learning.models.weights import model_digest
from mpcfed.learning.plans.plan import Plan
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Schema

_KEY = "mpcfed"


class HeldOut(BaseModel):
    """A split of the rows, as `hold_out` makes it."""

    fraction: float
    seed: int


class Origin(BaseModel):
    """The real run that trained a model."""

    run: str  # its tag, by which the sites' ledgers know it
    protocol: str
    colluders: int
    dropouts: int
    liars: int = Field(default=0, exclude_if=not_)
    # If the run named its holders, the two thresholds above count among those.
    holders: list[str] = Field(default=[], exclude_if=not_)
    corrupt_dealers: int | None = Field(default=None, exclude_if=not_)
    least: int | None = Field(default=None, exclude_if=not_)


class Description(BaseModel, validate_by_name=True):
    """What a model file says about its tensors. Format 1 has no `held_out` and no `origin`."""

    format: Literal[1, 2] = 2
    sites: list[str]
    rounds: int
    plan: Plan
    fine_tuned_at: str | None = None  # the site whose own second model this is
    table_schema: Schema | None = Field(None, alias="schema")
    preprocessing: Preprocessing | None = None
    held_out: HeldOut | None = None  # rows that neither it nor a model that it began from has seen
    origin: Origin | None = None  # None for a simulation or a study


@dataclass(frozen=True)
class ModelFile:
    """A saved model that has been read: its description and its tensors."""

    path: Path
    description: Description
    tensors: dict[str, torch.Tensor]

    @classmethod
    def read(cls, path: Path) -> ModelFile:
        """Read a model, and refuse one that has changed since it was saved."""
        try:
            path.open("rb").close()  # safetensors gives no cause for a file that it cannot open
            with safetensors.safe_open(path, "pt") as file:
                content = dict(json.loads((file.metadata() or {})[_KEY]))
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            saved_checksum = content.pop("checksum", None)
            model = cls(path, Description.model_validate(content), tensors)
        except OSError as error:
            raise InputError(f"cannot read the model {path}: {error.strerror}") from None
        except safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError:
            raise InputError(
                f"{path} is damaged, or is not a model from this or an earlier mpcfed"
            ) from None
        has_checksum = saved_checksum is not None or model.description.format > 1
        if has_checksum and saved_checksum != _checksum(content, model.digest):
            raise InputError(
                f"{path} is damaged: it does not match the digest that it was saved with."
                " Every site of its run has a copy"
            )
        return model

    @cached_property
    def digest(self) -> str:
        return model_digest(self.tensors)

    def fits(self, schema: Schema) -> bool:
        """Return whether this is the model's schema, but for the names that its file leaves out."""
        own, preprocessing = self.description.table_schema, self.description.preprocessing
        if not (own and preprocessing):
            return False
        sizes = list(map(len, schema.categories.values()))
        is_alike = sizes == list(map(len, preprocessing.frequencies))
        return is_alike and own == preprocessing.without_rare_names(schema)

    def load_into(self, model: nn.Module) -> None:
        try:
            model.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise InputError(f"{self.path} does not fit the model: {error}") from None


def save_model(path: Path, model: nn.Module, description: Description) -> None:
    # Copies, since safetensors refuses tied tensors.
    tensors = {name: t.to("cpu", copy=True).contiguous() for name, t in model.state_dict().items()}
    if description.table_schema and description.preprocessing:
        schema = description.preprocessing.without_rare_names(description.table_schema)
        description = description.model_copy(update={"table_schema": schema})
    content = json.loads(description.model_dump_json(by_alias=True, exclude_none=True))
    content["checksum"] = _checksum(content, model_digest(tensors))
    replace_file(path, safetensors.torch.save(tensors, {_KEY: json.dumps(content)}))


def _checksum(description: dict[str, Any], digest: str) -> str:
    """Hash the description with the tensors, since a damaged mean would change predictions too."""
    return hashlib.sha256((digest + json.dumps(description, sort_keys=True)).encode()).hexdigest()
