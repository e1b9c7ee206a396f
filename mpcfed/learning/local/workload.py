"""What a site trains: a model, its data and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.procedures import Release
from mpcfed.learning.local.batches import Batch as Batch
from mpcfed.learning.local.batches import logits_of, rows_in, run_model
from mpcfed.learning.models.builtin import calibrated
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.models.weights import trainable
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.state import Arrays
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Schema

Loss = Callable[[Any, Any], Tensor]
Gradients = Sequence[Tensor | None]  # one for each trainable parameter, or None if it was unused
Differentiate = Callable[[Any, Any], Gradients]  # it takes a batch's inputs and targets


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

    def next_stage(self, known: Arrays, rule: Rule) -> Release | None:
        """Return this site's part in the next stage that must come before training, if any.

        `known` holds what the stages so far have opened.
        """
        return None

    def class_counts(self, smallest: int) -> list[int] | None:
        """Return each class's training rows, unless that is costly or some have too few people."""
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
            self.loss(run_model(self.model, inputs), targets), parameters, allow_unused=True
        )

    @torch.no_grad()
    def outputs(self, batches: Iterable[Batch]) -> Iterator[tuple[Any, Any]]:
        """Yield the model's outputs for each batch, with dropout off, and the batch's targets."""
        self.model.eval()
        for inputs, targets in batches:
            yield run_model(self.model, inputs), targets

    def gradients(self, epochs: int) -> Iterator[Gradients]:
        """Yield the gradients of one batch after another.

        Each is computed at the weights that the model has when it is asked for.
        """
        differentiate = self.differentiator()
        return (differentiate(*batch) for _ in range(epochs) for batch in self.epoch())

    def training_loss(self) -> float:
        """Return the model's mean loss on some of the training rows, which are evenly spread."""
        if not self.rows:
            return 0
        sample = torch.arange(0, self.rows, -(-self.rows // _LOSS_SAMPLE))
        batches = map(self.examples, torch.split(sample, self.batch_size))
        total = sum(float(self.loss(*batch)) * rows_in(batch[1]) for batch in self.outputs(batches))
        return total / len(sample)

    def outcomes(self) -> Outcomes:
        """Return how the model does on each held-out row."""
        batches = []
        for outputs, targets in self.outputs(self.held_out()):
            logits = calibrated(outputs, self.class_weights)
            losses = np.full(rows_in(targets), float(self.loss(logits, targets)))
            # Calibration does not reorder rows of two classes, and the ranges of their curve must
            # part where the predicted class changes.
            ranked = outputs if self.classes == 2 else logits
            tensors = (ranked, targets, outputs) if self.classes is not None else ()
            arrays = [logits_of(each).cpu().double().numpy() for each in tensors] or [
                losses,
                losses,
            ]
            batches.append(Outcomes.of(self.classes, losses, *arrays))
        return Outcomes.joined(self.classes, batches)

    @abstractmethod
    def epoch(self) -> Iterable[Batch]:
        """Return all the training rows in batches, shuffled by torch's generator."""

    @abstractmethod
    def examples(self, indices: Tensor) -> Batch:
        """Return the training rows with these indices as one batch."""

    @abstractmethod
    def held_out(self) -> Iterable[Batch]:
        """Return the held-out rows in batches."""
