"""A trained model on disk: its state dict as safetensors, and a description in the metadata."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import nn

from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.learning.plan import Plan
from mpcfed.learning.preprocessing import Preprocessing
from mpcfed.learning.weights import model_digest
from mpcfed.tables.schema import Schema

_KEY = "mpcfed"


class Description(BaseModel, validate_by_name=True):
    format: Literal[1] = 1
    sites: list[str]
    rounds: int
    plan: Plan
    fine_tuned_at: str | None = None  # the site whose own second model this is
    table_schema: Schema | None = Field(None, alias="schema")
    preprocessing: Preprocessing | None = None


@dataclass(frozen=True)
class ModelFile:
    path: Path
    description: Description
    tensors: dict[str, torch.Tensor]

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        try:
            with safetensors.safe_open(path, "pt") as file:
                description = Description.model_validate_json((file.metadata() or {})[_KEY])
                return cls(path, description, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except OSError:
            raise InputError(f"cannot read the model {path}: there is no such file") from None
        except (safetensors.SafetensorError, KeyError, ValidationError):
            raise InputError(f"{path} is not a model from this or an earlier mpcfed") from None

    @property
    def digest(self) -> str:
        return model_digest(self.tensors)

    def require_fit_for(self, *, private: bool) -> None:
        """As the start of another run."""
        if private and not self.description.plan.privacy:
            raise InputError(
                f"{self.path} was trained without noise, so no epsilon would hold for a run from it"
            )

    def load_into(self, model: nn.Module) -> None:
        try:
            model.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise InputError(f"{self.path} does not fit the model: {error}") from None


def save_model(path: Path, model: nn.Module, description: Description) -> None:
    # Copies, since safetensors refuses tied tensors.
    tensors = {name: t.to("cpu", copy=True).contiguous() for name, t in model.state_dict().items()}
    metadata = {_KEY: description.model_dump_json(by_alias=True, exclude_none=True)}
    replace_file(path, safetensors.torch.save(tensors, metadata))
