"""What a site trains: a model, its data and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpcfed.analysis import metrics
from mpcfed.learning.models.builtin import Preprocessing, calibrated
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.models.weights import trainable
from mpcfed.protocol.state import Arrays
from mpcfed.tables.schema import Schema

Batch = tuple[Any, Tensor]
Loss = Callable[[Any, Tensor], Tensor]
Gradients = Sequence[Tensor | None]  # one for each trainable parameter, or None if it was unused
Differentiate = Callable[[Any, Tensor], Gradients]  # it takes a batch's inputs and targets


SCORING_BATCH = 4096
_LOSS_SAMPLE = 1024


class Workload(ABC):
    """A model with one site's data and loss. Training needs to know nothing more of them."""

    model: nn.Module
    loss: Loss  # it gives the mean loss of a batch
    rows: int  # the number of training rows
    batch_size = SCORING_BATCH  # how many examples the model can be given at once
    classes: int | None  # 0 for regression; None if only the loss is known
    schema: Schema | None = None
    preprocessing: Preprocessing | None = None

    def start_from(self, file: ModelFile) -> None:
        """Take the model's first weights from a saved model."""
        file.load_into(self.model)

    def next_sums(self, known: Arrays) -> Arrays | None:
        """Return this site's part of the next pooled sum that must come before training.

        `known` holds the pooled sums so far. Return None once no more are needed.
        """
        return None

    def class_counts(self) -> list[int] | None:
        """Return how many training rows each class has, or None if that is costly to find out."""
        return None

    @property
    def class_weights(self) -> Tensor | None:
        """Return the weight that training gives each class, or None if all count alike."""
        return None

    def differentiator(self) -> Differentiate:
        """Return a function that computes the gradients of a batch's mean loss."""
        self.model.train()
        parameters = list(trainable(self.model).values())
        return lambda inputs, targets: torch.autograd.grad(
            self.loss(self.model(inputs), targets), parameters, allow_unused=True
        )

    @torch.no_grad()
    def outputs(self, batches: Iterable[Batch]) -> Iterator[tuple[Any, Tensor]]:
        """Yield the model's outputs for each batch, with dropout off, and the batch's targets."""
        self.model.eval()
        for inputs, targets in batches:
            yield self.model(inputs), targets

    def gradients(self, epochs: int) -> Iterator[Gradients]:
        """Yield the gradients of one batch after another.

        Each is computed at the weights that the model has when it is asked for.
        """
        differentiate = self.differentiator()
        return (differentiate(*batch) for _ in range(epochs) for batch in self.epoch())

    def training_loss(self) -> float:
        """Return the model's mean loss on some of the training rows, which are evenly spread."""
        sample = torch.arange(0, self.rows, -(-self.rows // _LOSS_SAMPLE))
        batches = map(self.examples, torch.split(sample, self.batch_size))
        total = sum(float(self.loss(*batch)) * len(batch[1]) for batch in self.outputs(batches))
        return total / len(sample)

    def tally(self) -> Arrays:
        """Return a tally of the model's results on the held-out rows."""
        tally, few = metrics.empty_tally(self.classes), []
        for outputs, targets in self.outputs(self.held_out()):
            tally["rows"] += len(targets)
            logits = calibrated(outputs, self.class_weights)
            tally["loss"] += float(self.loss(logits, targets)) * len(targets)
            if self.classes is not None:
                # Calibration does not reorder rows of two classes, and the cells of their curve
                # must part where the predicted class changes.
                ranked = outputs if self.classes == 2 else logits
                found, decisive, true = map(self._in_label_units, (ranked, outputs, targets))
                metrics.add_batch(tally, found, true, decisive)
                if len(tally.get("by class", ())) and tally["rows"] <= metrics.MAX_RANKED_ROWS:
                    few.append((found, true))
                else:
                    few.clear()
        return metrics.with_exact_bins(tally, few) if few else tally

    def _in_label_units(self, values: Tensor) -> np.ndarray:
        """Undo the scaling of a table's regression label. Other values stay as they are."""
        array = values.cpu().double().numpy()
        if self.preprocessing and not self.classes:
            return self.preprocessing.label_values(array)
        return array

    @abstractmethod
    def epoch(self) -> Iterable[Batch]:
        """Return all the training rows in batches, shuffled by torch's generator."""

    @abstractmethod
    def examples(self, indices: Tensor) -> Batch:
        """Return the training rows with these indices as one batch."""

    @abstractmethod
    def held_out(self) -> Iterable[Batch]:
        """Return the held-out rows in batches."""
