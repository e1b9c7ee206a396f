"""The baselines: the plan's model, fitted with no federation to one site's rows or to all rows.

A baseline stands for what a careful analyst would get from those rows. It is therefore fitted
until it converges, and takes none of the plan's rounds, learning rate, strategy or noise.
"""

from collections.abc import Sequence

import numpy as np
import torch

from mpcfed.analysis import metrics
from mpcfed.analysis.scores import Scores
from mpcfed.learning.local.convergence import fit_linear, fit_network
from mpcfed.learning.local.workload import TableWorkload
from mpcfed.learning.plans.plan import Plan
from mpcfed.protocol.state import Arrays
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

_CPU = torch.device("cpu")


class Baseline:
    """A model that knows only these training rows, which also decide how its inputs are scaled."""

    def __init__(self, plan: Plan, schema: Schema, training: Rows) -> None:
        self.plan = plan.model_copy(update={"privacy": None})
        self.workload = workload = TableWorkload(self.plan, schema, training, training, _CPU)
        sums: Arrays = {}
        while more_sums := workload.wanted_sums(sums):
            sums = {**sums, **more_sums()}
        if plan.hidden_sizes:
            fit_network(workload, plan.batch_size, plan.seed)
        else:
            fit_linear(workload)

    def scores(self, held_out: Rows) -> Scores:
        fitted = self.workload
        scored = TableWorkload(self.plan, fitted.schema, fitted.training, held_out, _CPU)
        scored.model, scored.preprocessing = fitted.model, fitted.preprocessing
        return metrics.scores_of(scored.tally(metrics.empty_tally(scored.classes)))


def pooled(parts: Sequence[Rows]) -> Rows:
    """Joins the rows of several sites."""
    names = "numbers", "categories", "labels", "persons"
    fields = ([getattr(part, name) for part in parts] for name in names)
    return Rows(*(None if each[0] is None else np.concatenate(each) for each in fields))  # type: ignore[arg-type]
