"""The [plan] of federation.toml: what is trained, how, and how privately. It needs no torch."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, PositiveInt, model_validator

from mpcfed.errors import InputError, Problems
from mpcfed.federation.configuration import Agreement, as_terms
from mpcfed.federation.files import Settings, validate
from mpcfed.federation.folder import FEDERATION_FILE
from mpcfed.federation.resources import free_memory, soft_limit
from mpcfed.learning.plans.image import SCATTERING, Image
from mpcfed.learning.strategies import parse_strategy
from mpcfed.protocol.messages import MAX_BODY_BYTES
from mpcfed.tables.schema import Schema, agreed_schema

CUSTOM = "custom"
MAX_ROUNDS, MAX_EPOCHS = 10**9, 100_000
MIN_LR, MAX_LR = 1e-30, 1e38  # steps are taken in float32


MAX_WEIGHTS = MAX_BODY_BYTES // 4  # an update travels as one message, with four bytes a weight
_BYTES_PER_WEIGHT = 36  # a site's peak memory under fedavg, as measured and rounded down


class Privacy(Settings):
    """The [plan.privacy] table: what differential privacy protects, and how strongly."""

    mode: Literal["local", "distributed", "site"]
    epsilon: float | None = Field(None, ge=0.05, le=1000)
    noise: float | None = Field(None, ge=0.01, le=1e6)  # it must meet any given epsilon
    delta: float = Field(1e-5, gt=0, le=0.01)
    clip: float = Field(1, ge=1e-6, le=1e6)
    rate: float = Field(0.5, gt=0, le=1)  # a row's chance to be in a distributed step
    statistics_noise: float | None = Field(None, ge=0.01, le=1e6)  # None: scale by bounds alone
    # None: no metrics. It is left out then, so that a stored study still finds its runs.
    metrics_noise: float | None = Field(None, ge=0.01, le=1e6, exclude_if=not_)
    rows: dict[str, PositiveInt]  # each site's public number of rows, which need not be exact

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.epsilon is None and self.noise is None:
            raise ValueError("give a target epsilon, or a noise multiplier")
        if self.statistics_noise and self.mode != "distributed":
            raise ValueError("only the distributed mode has noised statistics")
        if self.metrics_noise and self.mode == "site":
            raise ValueError("noised metrics protect single rows, and so not in the site mode")
        return self

    @property
    def unit(self) -> str:
        """Return what epsilon protects: a whole site, or one row."""
        return "site" if self.mode == "site" else "row"


def _normalised(text: str) -> str:
    return text.replace(" ", "").lower()


def _check_lr(lr: float) -> float:
    if not MIN_LR <= lr <= MAX_LR:
        raise ValueError(
            f"a learning rate is from {MIN_LR:g} to {MAX_LR:g}, and seldom outside 0.0001 to 1"
        )
    return lr


def _check_model(model: str) -> str:
    model = _normalised(model)
    if model.startswith(SCATTERING):
        Image.of(model)
    elif not re.fullmatch(rf"logistic|{CUSTOM}|mlp:[1-9]\d{{0,3}}(,[1-9]\d{{0,3}}){{0,15}}", model):
        raise ValueError(
            "write logistic, or mlp: and the hidden layers' sizes, as in mlp:128,128, or for"
            " images scattering:28x28. The limit is 16 layers of 9,999 units each"
        )
    return model


class Plan(Settings):
    """The [plan] table: which model is trained, and how. All sites must have the same."""

    model: Annotated[str, AfterValidator(_check_model)] = Field(
        "logistic", description=f"logistic, mlp:64, mlp:128,128, scattering:28x28 or {CUSTOM}"
    )
    dropout: float = Field(0, ge=0, lt=1, description="after each hidden layer")
    rounds: int = Field(
        30, ge=1, le=MAX_ROUNDS, description="raise it at every site to continue a finished run"
    )
    epochs: int = Field(
        1, ge=1, le=MAX_EPOCHS, description="passes over a site's rows in each round"
    )
    batch_size: int = Field(32, ge=1, lt=2**63)
    lr: Annotated[float, AfterValidator(_check_lr)] = Field(
        0.1, description="the learning rate at the sites"
    )
    optimizer: Literal["sgd", "rmsprop", "adam"] = Field("sgd", description="sgd, rmsprop or adam")
    strategy: Annotated[str, AfterValidator(_normalised)] = Field(
        "fedavg", description="fedavg, fedprox:mu=0.1, scaffold, fedadam and so on"
    )
    stragglers: float = Field(
        0, ge=0, le=1, description="the chance that a site takes only some of a round's steps"
    )
    sampling: float = Field(
        1, gt=0, le=1, description="the part of the sites that train in a round"
    )
    held_out: float = Field(0.2, ge=0, lt=1, description="the part of each site's rows for metrics")
    score_every: int = Field(1, ge=0, description="rounds between metrics; 0 for the last alone")
    patience: int = Field(
        0, ge=0, description="stop after this many scorings with no lower loss; 0 for never"
    )
    fine_tune: int = Field(
        0, ge=0, le=MAX_EPOCHS, description="epochs at the end for a second model at each site"
    )
    class_weights: bool = Field(False, description="let rare classes count as much as common ones")
    seed: int = Field(0, ge=0, lt=2**63, description="for splits and training, never for shares")
    start_from: str | None = Field(None, pattern="^[0-9a-f]{64}$", description="a model's digest")
    privacy: Privacy | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        parse_strategy(self.strategy).require_fit(self)  # an InputError is a ValueError
        if self.patience and not (self.score_every and (self.held_out or self.model == CUSTOM)):
            raise ValueError(
                "patience watches the held-out loss: it needs held_out and score_every"
            )
        if self.privacy:
            self._require_private(self.privacy.mode)
            if self.privacy.metrics_noise and (self.model == CUSTOM or not self.held_out):
                raise ValueError("noised metrics need a built-in model, and held_out above 0")
        return self

    def _require_private(self, mode: str) -> None:
        """Refuse the settings for which this mode of privacy would not keep its promise."""
        if mode not in (modes := parse_strategy(self.strategy).privacy_modes):
            raise ValueError(
                f"{self.strategy} does not keep to what the {mode} mode of privacy accounts for."
                f" The modes that it works with: {', '.join(modes) or 'none'}"
            )
        if self.patience:
            raise ValueError("patience needs the exact loss, which a private plan never opens")
        if self.fine_tune:
            raise ValueError(
                "fine_tune trains without noise, so no epsilon would hold for its model"
            )
        if mode == "distributed" and (self.optimizer != "sgd" or self.stragglers):
            raise ValueError(
                "the distributed mode takes no local steps, so it has no optimizer or stragglers."
                " For Adam on its noised sums, use the strategy fedadam"
            )

    def require_trainable(self, schema: Schema | None) -> None:
        if self.model != CUSTOM and not (schema and schema.label):
            raise InputError(f'a private plan needs a schema with a label, or model = "{CUSTOM}"')

    @property
    def hidden_sizes(self) -> list[int]:
        return [] if self.image else [int(size) for size in re.findall(r"\d+", self.model)]

    @property
    def image(self) -> Image | None:
        """Return the shape of the images, if the model is a linear one on their features."""
        return Image.of(self.model) if self.model.startswith(SCATTERING) else None


@dataclass(frozen=True)
class ModelDesign:
    """The plan and the schema of a federation, which together say what it trains."""

    plan: Plan
    schema: Schema | None

    @classmethod
    def of(cls, agreement: Agreement) -> Self:
        """Read them from federation.toml, and report the problems of both at once."""
        problems, schema = Problems(), None
        with problems:
            plan = validate(Plan, agreement.plan, f"{FEDERATION_FILE}: plan")
        with problems:
            schema = None if agreement.table_schema is None else agreed_schema(agreement)
        problems.raise_all()
        if plan.privacy:
            names = agreement.parameters.dealer_names
            if set(plan.privacy.rows) != set(names):
                raise InputError(f"plan.privacy.rows needs a figure for each of {', '.join(names)}")
            plan.require_trainable(schema)
        return cls(plan, schema)

    @property
    def terms(self) -> dict[str, str]:
        """Return every setting as a named text, for the sites to compare when a run starts."""
        return self._terms(exclude_defaults=False)

    @property
    def default_terms(self) -> set[str]:
        """Return the names of the terms whose settings have their defaults."""
        return self.terms.keys() - self._terms(exclude_defaults=True).keys()

    def _terms(self, *, exclude_defaults: bool) -> dict[str, str]:
        dump = partial(BaseModel.model_dump, mode="json", exclude_defaults=exclude_defaults)
        terms = as_terms("plan", dump(self.plan))
        return terms | as_terms("schema", dump(self.schema)) if self.schema else terms


def layer_sizes(plan: Plan, schema: Schema) -> list[int]:
    """Return the widths of the inputs, the hidden layers and the outputs.

    A model that is too large to be sent is refused here, before any memory is asked for.
    """
    features = len(schema.numeric_names) + sum(map(len, schema.categories.values()))
    if image := plan.image:
        image.places(schema)  # which refuses a table that does not hold such images
        features = image.features
    sizes = [features, *plan.hidden_sizes, len(schema.classes) or 1]
    if (weights := _count_weights(sizes)) > MAX_WEIGHTS:
        raise InputError(
            f"the model {plan.model} has {weights:,} weights, more than the limit of"
            f" {MAX_WEIGHTS:,} that a site can hold in memory and send: choose a smaller one"
        )
    return sizes


def require_memory(plan: Plan, schema: Schema, sites: int = 1) -> None:
    """Refuse a model that this many sites cannot train here, each in a process of its own."""
    weights = 0 if plan.model == CUSTOM else _count_weights(layer_sizes(plan, schema))
    needed = sites * weights * _BYTES_PER_WEIGHT
    allowed = min(free_memory(), sites * soft_limit("AS"), sites * soft_limit("DATA"))
    if needed > allowed:
        where = f" at {sites} sites" if sites > 1 else ""
        raise InputError(
            f"the model {plan.model} has {weights:,} weights. Training it{where} takes about"
            f" {needed / 1e9:,.1f} GB of memory, and {allowed / 1e9:,.1f} GB are free:"
            " choose a smaller model"
        )


def _count_weights(sizes: list[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


def require_bounds(schema: Schema, scaling: str = "differential privacy scales") -> None:
    if missing := [name for name in schema.bounded_names if name not in schema.bounds]:
        raise InputError(
            f"{scaling} by public bounds, which must not come from the rows. Give"
            " them to `init` as in --bounds age=0:120, or as [least, greatest] under"
            f" [schema.bounds], for {', '.join(map(repr, missing[:20]))}"
        )
