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
from mpcfed.learning.models.weights import is_frozen, model_digest, tensors_in
from mpcfed.learning.plans.plan import CUSTOM, Plan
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
    whole_digest: str | None = None  # of the whole model, if the file leaves out its frozen part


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
        if has_checksum and saved_checksum != _checksum(content, model._saved_digest):
            raise InputError(
                f"{path} is damaged: it does not match the digest that it was saved with."
                " Every site of its run has a copy"
            )
        return model

    @property
    def digest(self) -> str:
        """The digest of the whole model. If the file has only a part, `load_into` checks it."""
        return self.description.whole_digest or self._saved_digest

    @cached_property
    def _saved_digest(self) -> str:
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
        """Load the tensors. What the file leaves out stays as the model has it."""
        own, whole = model.state_dict(), self.description.whole_digest
        kept = own if whole else {name: own[name] for name in own.keys() - tensors_in(own).keys()}
        try:
            model.load_state_dict(kept | self.tensors)
        except RuntimeError as error:
            raise InputError(f"{self.path} does not fit the model: {error}") from None
        if whole and model_digest(model.state_dict()) != whole:
            raise InputError(
                f"{self.path} holds only what was trained, and the rest of this model differs from"
                " the frozen weights that it was trained on"
            )


def save_model(path: Path, model: nn.Module, description: Description) -> None:
    """Save a model. Of a site's own that is mostly frozen, only the rest is saved: its adapter."""
    whole = tensors_in(model.state_dict(keep_vars=True))
    saved = {name: each for name, each in whole.items() if not is_frozen(each)}
    if description.plan.model == CUSTOM and 2 * _size(saved) < _size(whole):
        description = description.model_copy(update={"whole_digest": model_digest(whole)})
    else:
        saved = whole
    # Copies, since safetensors refuses tied tensors.
    tensors = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in saved.items()}
    if description.table_schema and description.preprocessing:
        schema = description.preprocessing.without_rare_names(description.table_schema)
        description = description.model_copy(update={"table_schema": schema})
    content = json.loads(description.model_dump_json(by_alias=True, exclude_none=True))
    content["checksum"] = _checksum(content, model_digest(tensors))
    replace_file(path, safetensors.torch.save(tensors, {_KEY: json.dumps(content)}))


def _size(tensors: dict[str, torch.Tensor]) -> int:
    return sum(each.nbytes for each in tensors.values())


def _checksum(description: dict[str, Any], digest: str) -> str:
    """Hash the description with the tensors, since a damaged mean would change predictions too."""
    return hashlib.sha256((digest + json.dumps(description, sort_keys=True)).encode()).hexdigest()
