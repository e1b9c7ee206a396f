"""The baselines: the plan's model, fitted with no federation to one site's rows or to all rows.

A baseline stands for what a careful analyst would get from those rows. It is therefore fitted
until it converges, and takes none of the plan's rounds, learning rate, strategy or noise.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from mpcfed.analysis import metrics
from mpcfed.analysis.scores import Scores
from mpcfed.federation.configuration import SMALLEST_CELL
from mpcfed.learning.local.local_work import adam
from mpcfed.learning.local.table_workload import TableWorkload, tensor_batches
from mpcfed.learning.local.workload import SCORING_BATCH
from mpcfed.learning.models.builtin import calibrated
from mpcfed.learning.plans.plan import Plan
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Rows, Schema

_CPU = torch.device("cpu")


_MOST_ITERATIONS, _GRADIENT_TOLERANCE = 1000, 1e-4
_BIAS_PENALTY = 0.01  # as a part of the weights' penalty; it keeps an absent class's odds finite

_ADAM_RATE = 0.001
_VALIDATION_PART = 5  # one person in this many decides how long a network trains
_LEAST_STAGE_STEPS = 50
_MOST_STAGES, _PATIENCE, _LEAST_GAIN = 200, 10, 1e-4


class Baseline:
    """A model that knows only these training rows, which also decide how its inputs are scaled."""

    def __init__(
        self, plan: Plan, schema: Schema, training: Rows, scaling: Preprocessing | None = None
    ) -> None:
        self.plan = plan.model_copy(update={"privacy": None})
        self.workload = workload = TableWorkload(self.plan, schema, training, training, _CPU)
        workload.preprocessing = scaling or Preprocessing.of_rows(training, schema)
        if plan.hidden_sizes:
            _fit_network(workload, plan.batch_size, plan.seed)
        else:
            _fit_linear(workload)

    def scores(self, held_out: Rows) -> Scores:
        """Return the model's scores on these rows."""
        fitted = self.workload
        scored = TableWorkload(self.plan, fitted.schema, fitted.training, held_out, _CPU)
        scored.model, scored.preprocessing = fitted.model, fitted.preprocessing
        return metrics.own_scores(scored.outcomes(), SMALLEST_CELL)


def pooled(parts: Sequence[Rows]) -> Rows:
    """Join the rows of several sites."""
    names = "numbers", "categories", "labels", "persons"
    fields = ([getattr(part, name) for part in parts] for name in names)
    return Rows(*(None if each[0] is None else np.concatenate(each) for each in fields))  # type: ignore[arg-type]


def _fit_linear(workload: TableWorkload) -> None:
    """Minimise the penalised loss by L-BFGS.

    The penalty is that of scikit-learn's LogisticRegression and Ridge at their defaults. Without
    one, classes that can be separated would have no best fit.
    """
    model, rows, class_weights = workload.model, workload.rows, workload.class_weights
    inputs, targets = workload.examples(torch.arange(rows))
    weight, bias = parameters = list(model.parameters())
    # Of two classes, each output carries half of the single coefficient that scikit-learn has.
    strength = 0.5 if workload.classes and workload.classes > 2 else 1

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        vector_to_parameters(torch.from_numpy(values).float(), parameters)
        outputs = model(inputs).double()
        if workload.classes:
            weights = None if class_weights is None else class_weights.double()
            total = functional.cross_entropy(outputs, targets, weights, reduction="sum")
        else:
            total = (outputs - targets).square().sum()
        penalty = weight.double().square().sum() + _BIAS_PENALTY * bias.double().square().sum()
        loss = (total + strength * penalty) / rows
        gradient = parameters_to_vector(torch.autograd.grad(loss, parameters))
        return loss.item(), gradient.double().numpy()

    start = np.zeros(weight.numel() + bias.numel())
    options = {"maxiter": _MOST_ITERATIONS, "gtol": _GRADIENT_TOLERANCE}
    with threadpool_limits(1):  # which gives the same bits on any number of cores
        best = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options).x
    vector_to_parameters(torch.from_numpy(best).float(), parameters)


def _fit_network(workload: TableWorkload, batch_size: int, seed: int) -> None:
    """Train by Adam for as long as that helps on rows that the network has not seen.

    A network that minimises its training loss has mostly learnt noise. So a first run leaves some
    training rows out, to find the last stage that still improves on them. A second run of that
    length then uses all the training rows.
    """
    model, first_weights = workload.model, copy.deepcopy(workload.model.state_dict())
    torch.default_generator.manual_seed(seed)  # for shuffling and dropout, which are no secret
    fitting, validation = _validation_split(workload, seed)
    # A stage is an epoch, or enough steps to show progress if the rows are few.
    steps = max(math.ceil(workload.rows / batch_size), _LEAST_STAGE_STEPS)
    least, best_stage = np.full(2, np.inf), 1
    for stage in islice(_stages(workload, fitting, batch_size, steps), _MOST_STAGES):
        found = _loss_and_error_rate(workload, validation)
        if (found < least - _LEAST_GAIN).any():
            least, best_stage = np.minimum(least, found), stage
        if stage >= best_stage + _PATIENCE:
            break
    model.load_state_dict(first_weights)
    for stage in _stages(workload, torch.arange(workload.rows), batch_size, steps):
        if stage == best_stage:
            return


def _validation_split(workload: TableWorkload, seed: int) -> tuple[Tensor, Tensor]:
    """Return the indices of the rows to fit and of those to validate on, keeping persons whole."""
    persons = workload.training.persons
    if persons is None or len(np.unique(persons)) < _VALIDATION_PART:
        persons = np.arange(workload.rows)
    distinct, person_of_row = np.unique(persons, return_inverse=True)
    places = np.random.default_rng(seed).permutation(len(distinct))[person_of_row]
    left_out = torch.from_numpy(places % _VALIDATION_PART == 0)
    indices = torch.arange(workload.rows)
    return indices if left_out.all() else indices[~left_out], indices[left_out]


def _stages(workload: TableWorkload, rows: Tensor, batch_size: int, steps: int) -> Iterator[int]:
    """Train without end, and yield the number of each stage that it completes.

    At each yield the model holds the mean of that stage's weights, in which the noise of single
    batches cancels. Training then goes on from the last step's weights.
    """
    parameters = [each.detach() for each in workload.model.parameters()]
    optimizers = [adam(each, _ADAM_RATE) for each in parameters]
    differentiate, examples = workload.differentiator(), workload.examples(rows)
    epochs = (tensor_batches(*examples, batch_size, shuffle=True) for _ in count())
    batches = chain.from_iterable(epochs)
    for stage in count(1):
        totals = [torch.zeros_like(each) for each in parameters]
        for batch in islice(batches, steps):
            for step, gradient in zip(optimizers, differentiate(*batch), strict=True):
                if gradient is not None:
                    step(gradient)
            for total, each in zip(totals, parameters, strict=True):
                total.add_(each)
        latest = [each.clone() for each in parameters]
        for each, total in zip(parameters, totals, strict=True):
            each.copy_(total / steps)
        yield stage
        for each, weights in zip(parameters, latest, strict=True):
            each.copy_(weights)


def _loss_and_error_rate(workload: TableWorkload, rows: Tensor) -> np.ndarray:
    """Return the mean loss, and the error rate if there are more than two classes.

    Reports then judge by accuracy, which often goes on rising after the loss has stopped falling.
    """
    totals = np.zeros(2)
    batches = map(workload.examples, torch.split(rows, SCORING_BATCH))
    for outputs, targets in workload.outputs(batches):
        logits = calibrated(outputs, workload.class_weights)
        errors = int((outputs.argmax(dim=1) != targets).sum()) if outputs.shape[1] > 2 else 0
        totals += float(workload.loss(logits, targets)) * len(targets), errors
    return totals / len(rows)
