"""Microseconds for a step of DP-SGD on about 16 rows, on one thread, beside Opacus's two modes.

python benchmarks/private_step.py
"""

import copy
import itertools
import time
import warnings
from statistics import median

import numpy as np
import torch
from opacus import PrivacyEngine
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader, TensorDataset

from mpcfed.cli.output import print_table
from mpcfed.learning.local.local_work import LocalWork
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.private.scaling import PrivateScaling
from mpcfed.learning.private.sgd import PrivateSGD
from mpcfed.tables.schema import Rows, Schema

ROWS, BATCH, STEPS = 528, 16, 33


def workload(inputs, model, classes):
    names, draw = [f"x{i}" for i in range(inputs)], np.random.default_rng(0)
    label = {"name": "y", "kind": "multiclass", "classes": list(range(classes))}
    schema = Schema(numbers=names, bounds=dict.fromkeys(names, (0, 1)), label=label)
    rows = Rows(draw.random((ROWS, inputs)), np.zeros((ROWS, 0)), draw.integers(0, classes, ROWS))
    made = TableWorkload(Plan(model=model), schema, rows, rows, torch.device("cpu"))
    made.preprocessing = PrivateScaling(schema, rows).from_bounds()
    return made


def our_epoch(work):
    sgd = PrivateSGD(work, 1)
    gradients = (sgd.noised_mean(BATCH / ROWS, 1.2, BATCH) for _ in itertools.count())
    plan = Plan(lr=0.01)
    return lambda: LocalWork(plan, work, itertools.islice(gradients, STEPS), {}).train()


def opacus_epoch(work, mode):
    model, loss = copy.deepcopy(work.model), torch.nn.CrossEntropyLoss()
    model, optimiser, *ghost_loss, loader = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.01),
        criterion=loss,
        data_loader=DataLoader(TensorDataset(*work.examples(torch.arange(ROWS))), BATCH),
        noise_multiplier=1.2,
        max_grad_norm=1,
        grad_sample_mode=mode,
    )
    loss = ghost_loss[0] if ghost_loss else loss

    def epoch():
        for inputs, targets in loader:
            optimiser.zero_grad()
            loss(model(inputs), targets).backward()
            optimiser.step()

    return epoch


def microseconds(epoch):
    start = time.process_time()
    epoch()
    return (time.process_time() - start) / STEPS * 1e6


torch.set_num_threads(1)
threadpool_limits(1)
warnings.simplefilter("ignore")  # Opacus warns that its own noise is not secure
table = []
for shape in (27, "mlp:64", 2), (784, "mlp:128,128", 10):
    work = workload(*shape)
    epochs = opacus_epoch(work, "hooks"), opacus_epoch(work, "ghost"), our_epoch(work)
    hooks, ghost, ours = map(
        median, zip(*([*map(microseconds, epochs)] for _ in range(9)), strict=True)
    )
    table.append(
        [
            f"{shape[0]} inputs, {shape[1]}",
            *map(round, (hooks, ghost, ours)),
            min(hooks, ghost) / ours,
        ]
    )
print_table(["network", "Opacus hooks", "Opacus ghost", "mpcfed", "times faster"], table)
