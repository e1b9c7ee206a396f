"""What a site trains if the model is a built-in one, whose data is the site's table."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.procedures import Release
from mpcfed.analysis.screening import Screening
from mpcfed.errors import InputError
from mpcfed.learning.local.workload import SCORING_BATCH, Batch, Differentiate, Gradients, Workload
from mpcfed.learning.models.builtin import build_model, class_weights
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.models.scattering import ImageFeatures
from mpcfed.learning.models.widening import widened
from mpcfed.learning.plans.plan import Plan, require_memory
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.state import Arrays
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Rows, Schema


class TableWorkload(Workload):
    """A built-in model with a site's training rows and held-out rows.

    It can make batches only once it has a preprocessing, as after its last stage.
    """

    model: nn.Sequential
    schema: Schema
    screening = Screening
    has_unlabelled = False  # whether the site's table has further rows, which lack a label

    def __init__(
        self, plan: Plan, schema: Schema, training: Rows, held_out: Rows, device: torch.device
    ) -> None:
        if schema.label is None:
            raise InputError("the schema has no label, so there is nothing to predict")
        self._plan, self._device = plan, device
        self.training, self._held_out = training, held_out
        self.schema, self.rows, self.classes = schema, len(training), len(schema.classes)
        self._is_screened = False
        require_memory(plan, schema)
        self.model = build_model(plan, schema).to(device)
        self.loss = functional.cross_entropy if self.classes else functional.mse_loss

    def start_from(self, file: ModelFile) -> None:
        file = widened(file, self.schema)
        super().start_from(file)
        self.preprocessing = file.description.preprocessing

    def next_stage(self, known: Arrays, rule: Rule) -> Release | None:
        if self._is_screened:
            return None
        screening = self.screening(
            self.schema,
            self.training,
            rule,
            None if "count" in known else self.preprocessing,
            counts_classes=self._plan.class_weights,
            held_out=self._held_out,
            has_unlabelled=self.has_unlabelled,
        )
        if stage := screening.next_stage(known):
            if "squares" in known:  # a run from before the rule may have a round to finish first
                self.preprocessing = Preprocessing.from_sums(known, self.schema)
            return stage
        for cached in "_tensors", "_held_out_tensors":
            vars(self).pop(cached, None)
        self.preprocessing, self.training = (
            screening.preprocessing(known),
            screening.training_rows(known),
        )
        self.rows, self._is_screened = len(self.training), True
        return None

    def outcomes(self) -> Outcomes:
        unit = 1 if self.classes else self._ready.scale[-1]
        return replace(super().outcomes(), persons=self._held_out.persons, unit=unit)

    def class_counts(self, smallest: int) -> list[int] | None:
        labels, rule = self.training.labels, Rule(smallest)
        if not self.classes or labels is None:
            return None
        people = rule.tally_cells(labels, self.classes, self.training.persons)
        if (people[:, 0] & ~rule.own_figure(people)).any():
            return None
        return list(map(int, np.bincount(labels, minlength=self.classes)))

    @property
    def class_weights(self) -> Tensor | None:
        return class_weights(self._plan, self._ready)

    def differentiator(self) -> Differentiate:
        return Backpropagation(self.model, self._plan.dropout, self.class_weights)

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
        features = torch.from_numpy(self._ready.features(rows))
        if image := self._plan.image:
            features = ImageFeatures(image, self.schema, self._ready)(features)
        targets = torch.from_numpy(self._ready.targets(rows.labels))
        return features.to(self._device), targets.to(self._device)


def tensor_batches(inputs: Tensor, targets: Tensor, size: int, *, shuffle: bool) -> Iterator[Batch]:
    """Yield the rows in batches of this size, shuffled by torch's generator if that is asked."""
    blocks: Iterable[Iterable[Tensor]] = [(inputs, targets)]
    if shuffle:
        # Gathering many batches at once is quicker, and still needs little memory.
        order = torch.randperm(len(inputs)).to(inputs.device)
        blocks = (
            (inputs.index_select(0, block), targets.index_select(0, block))
            for block in torch.split(order, size * max(1, 4096 // size))
        )
    for block in blocks:
        yield from zip(*(torch.split(each, size) for each in block), strict=True)


class Backpropagation:
    """Computes a built-in model's gradients by hand, since autograd is slow on small batches.

    The loss is squared error if the targets are real numbers. Otherwise it is cross-entropy, with a
    weight for each class if there are class weights.
    """

    def __init__(self, model: nn.Sequential, dropout: float, class_weights: Tensor | None) -> None:
        linear = [layer for layer in model if isinstance(layer, nn.Linear)]
        self._layers = [(e.weight.detach(), e.weight.detach().T, e.bias.detach()) for e in linear]
        self._dropout, device = dropout, linear[0].weight.device
        self._class_weights = None if class_weights is None else class_weights.to(device)

    @torch.inference_mode()  # which spares each small operation some bookkeeping
    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients:
        *hidden, (_, last, last_bias) = self._layers
        activations, gates = [inputs], []  # a gate is the derivative of ReLU and dropout
        for _, transposed, bias in hidden:
            sums = torch.addmm(bias, activations[-1], transposed).relu_()
            gate = sums.sign()
            if self._dropout:
                gate.mul_(torch.rand_like(gate).ge_(self._dropout)).div_(1 - self._dropout)
                sums.mul_(gate)
            activations.append(sums)
            gates.append(gate)
        errors = self._errors(torch.addmm(last_bias, activations[-1], last), targets)
        gradients: list[Tensor] = []
        for weight, _, _ in reversed(self._layers):
            gradients += errors.sum(0), errors.t().mm(activations.pop())
            if gates:
                errors = errors.mm(weight).mul_(gates.pop())
        return gradients[::-1]

    def _errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the derivative of the mean loss by the outputs."""
        rows = targets.shape[0]
        if targets.is_floating_point():
            return outputs.sub_(targets).div_(rows / 2)
        errors = outputs.softmax(1).scatter_(1, targets.unsqueeze(1), -1, reduce="add")
        if self._class_weights is not None:
            # Not divided by the batch's own weight, which would undo it at a site with one class.
            errors.mul_(self._class_weights[targets, None])
        return errors.div_(rows)
