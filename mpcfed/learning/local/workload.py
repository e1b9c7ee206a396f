"""What a site trains: a model, its data and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mpcfed.analysis import metrics
from mpcfed.errors import InputError
from mpcfed.learning.local.gradients import (
    Backpropagation,
    Batch,
    Differentiate,
    Gradients,
    Loss,
    autograd,
    score,
    tensor_batches,
)
from mpcfed.learning.models.builtin import build_model
from mpcfed.learning.models.class_weights import calibrated, class_weights
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.models.preprocessing import Preprocessing
from mpcfed.learning.plans.model_size import require_memory
from mpcfed.learning.plans.plan import Plan
from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

SCORING_BATCH = 4096
_LOSS_SAMPLE = 1024


class Workload(ABC):
    model: nn.Module
    loss: Loss  # the mean over a batch
    rows: int  # for training
    batch_size = SCORING_BATCH  # how many examples the model can be given at once
    classes: int | None  # 0 for regression; None if only the loss is known
    schema: Schema | None = None
    preprocessing: Preprocessing | None = None

    def start_from(self, file: ModelFile) -> None:
        file.load_into(self.model)

    def wanted_sums(self, known: Arrays) -> Callable[[], Arrays] | None:
        """The next pooled sums that are needed before training, given those so far."""
        return None

    def class_counts(self) -> list[int] | None:
        """Of the training rows, if that takes no pass over them."""
        return None

    @property
    def class_weights(self) -> Tensor | None:
        """The weight that training gives each class, or None if all count alike."""
        return None

    def differentiator(self) -> Differentiate:
        return autograd(self.model, self.loss)

    def gradients(self, epochs: int) -> Iterator[Gradients]:
        """One batch's at a time, each at the weights that the model has when it is asked for."""
        differentiate = self.differentiator()
        return (differentiate(*batch) for _ in range(epochs) for batch in self.epoch())

    def training_loss(self) -> float:
        """Returns the model's mean loss on some of the training rows, which are evenly spread."""
        sample = torch.arange(0, self.rows, -(-self.rows // _LOSS_SAMPLE))
        batches = map(self.examples, torch.split(sample, self.batch_size))
        total = sum(
            float(self.loss(*batch)) * len(batch[1]) for batch in score(self.model, batches)
        )
        return total / len(sample)

    def tally(self, tally: dict[str, np.ndarray]) -> Arrays:
        """Fill an empty tally with the model's results on the held-out rows."""
        few = []
        for outputs, targets in score(self.model, self.held_out()):
            tally["rows"] += len(targets)
            logits = calibrated(outputs, self.class_weights)
            tally["loss"] += float(self.loss(logits, targets)) * len(targets)
            if self.classes is not None:
                # Calibration does not reorder rows of two classes, and the cells of their curve
                # must part where the predicted class changes.
                ranked = outputs if self.classes == 2 else logits
                found, decisive, true = (
                    self.in_label_units(each.cpu().double().numpy())
                    for each in (ranked, outputs, targets)
                )
                metrics.add_batch(tally, found, true, decisive)
                if len(tally.get("by class", ())) and tally["rows"] <= metrics.MAX_RANKED_ROWS:
                    few.append((found, true))
                else:
                    few.clear()
        return metrics.with_exact_bins(tally, few) if few else tally

    def in_label_units(self, values: np.ndarray) -> np.ndarray:
        return values

    @abstractmethod
    def epoch(self) -> Iterable[Batch]:
        """The training data once, shuffled by torch's generator."""

    @abstractmethod
    def examples(self, indices: Tensor) -> Batch:
        """These training rows."""

    @abstractmethod
    def held_out(self) -> Iterable[Batch]: ...


class TableWorkload(Workload):
    model: nn.Sequential
    schema: Schema

    def __init__(
        self, plan: Plan, schema: Schema, training: Rows, held_out: Rows, device: torch.device
    ) -> None:
        if schema.label is None:
            raise InputError("the schema has no label, so there is nothing to predict")
        self._plan, self._device = plan, device
        self.training, self._held_out = training, held_out
        self.schema, self.rows, self.classes = schema, len(training), len(schema.classes)
        require_memory(plan, schema)
        self.model = build_model(plan, schema).to(device)
        self.loss = functional.cross_entropy if self.classes else functional.mse_loss

    def start_from(self, file: ModelFile) -> None:
        if file.description.table_schema != self.schema:
            raise InputError(f"{file.path} was trained on another schema than this run's")
        super().start_from(file)
        self.preprocessing = file.description.preprocessing

    def wanted_sums(self, known: Arrays) -> Callable[[], Arrays] | None:
        if self.preprocessing is None:
            if "count" not in known:
                return partial(statistics.first_sums, self.training, self.schema)
            if "squares" not in known:
                own = statistics.first_sums(self.training, self.schema)
                statistics.require_shared_columns(own, known, self.schema)
                return partial(statistics.second_sums, self.training, self.schema, known)
            self.preprocessing = Preprocessing.from_sums(known, self.schema)
        return None

    def class_counts(self) -> list[int] | None:
        if not self.classes or self.training.labels is None:
            return None
        return list(map(int, np.bincount(self.training.labels, minlength=self.classes)))

    @property
    def class_weights(self) -> Tensor | None:
        return class_weights(self._plan, self._ready)

    def differentiator(self) -> Differentiate:
        weights = self.class_weights
        if self.classes:
            weights = (torch.ones(self.classes) if weights is None else weights).to(self._device)
        return Backpropagation(self.model, self._plan.dropout, weights)

    def in_label_units(self, values: np.ndarray) -> np.ndarray:
        return values if self.classes else self._ready.label_values(values)

    def epoch(self) -> Iterator[Batch]:
        return tensor_batches(*self._tensors, self._plan.batch_size, shuffle=True)

    def examples(self, indices: Tensor) -> Batch:
        inputs, targets = self._tensors
        indices = indices.to(self._device)
        return inputs.index_select(0, indices), targets.index_select(0, indices)

    def held_out(self) -> Iterable[Batch]:
        if not len(self._held_out):
            return []
        return tensor_batches(*self._held_out_tensors, SCORING_BATCH, shuffle=False)

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor]:
        return self._as_tensors(self.training)

    @cached_property
    def _held_out_tensors(self) -> tuple[Tensor, Tensor]:
        return self._as_tensors(self._held_out)

    @property
    def _ready(self) -> Preprocessing:
        if self.preprocessing is None:
            raise InputError("the pooled statistics are not known yet")
        return self.preprocessing

    def _as_tensors(self, rows: Rows) -> tuple[Tensor, Tensor]:
        if rows.labels is None:
            raise InputError("training needs labelled rows")
        features, targets = self._ready.features(rows), self._ready.targets(rows.labels)
        device = self._device
        return torch.from_numpy(features).to(device), torch.from_numpy(targets).to(device)
