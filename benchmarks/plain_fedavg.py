"""The thesis's default MNIST run: `mpcfed simulate` with sharing, beside a plain PyTorch loop.

python benchmarks/plain_fedavg.py MNIST_2K.csv.gz [REPEATS]

Each is timed as a whole command, with its imports and its reading of the table. The loop runs both
on one thread and on torch's default, and the better counts. The exit status is 1 if it wins in
wall time or in CPU time. With REPEATS, the figures are medians.
"""

import copy
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from statistics import median

SITES, ROUNDS, EPOCHS, BATCH, LR, DROPOUT = 3, 50, 5, 16, 0.01, 0.5


def plain_loop(table):
    """FedAvg as it is usually written: one process, no secrecy, no storage, and one scoring."""
    import numpy as np
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    torch.manual_seed(0)
    cells = torch.from_numpy(np.loadtxt(table, np.float32, delimiter=",", skiprows=1))
    cells = cells[torch.randperm(len(cells))]
    images, digits, cut = cells[:, :-1] / 255, cells[:, -1].long(), len(cells) * 4 // 5
    parts = zip(images[:cut].chunk(SITES), digits[:cut].chunk(SITES), strict=True)
    loaders = [DataLoader(TensorDataset(*part), BATCH, shuffle=True) for part in parts]
    layers = [[nn.Linear(inputs, 128), nn.ReLU(), nn.Dropout(DROPOUT)] for inputs in (784, 128)]
    shared = nn.Sequential(*layers[0], *layers[1], nn.Linear(128, 10))
    for _ in range(ROUNDS):
        average = dict.fromkeys(shared.state_dict(), 0)
        for loader in loaders:
            model = copy.deepcopy(shared)
            optimizer = torch.optim.SGD(model.parameters(), LR)
            for _ in range(EPOCHS):
                for inputs, targets in loader:
                    optimizer.zero_grad()
                    nn.functional.cross_entropy(model(inputs), targets).backward()
                    optimizer.step()
            for name, tensor in model.state_dict().items():
                average[name] += tensor * (len(loader.dataset) / cut)
        shared.load_state_dict(average)
    right = shared.eval()(images[cut:]).argmax(dim=1) == digits[cut:]
    print(json.dumps({"metrics": {"accuracy": right.float().mean().item()}}))


def measure(arguments, threads):
    """Seconds, CPU seconds over all of its processes, and accuracy."""

    def clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    before = clocks()
    output = subprocess.check_output([sys.executable, *map(str, arguments)], env=environment)
    spent = [end - start for start, end in zip(before, clocks(), strict=True)]
    return *spent, json.loads(output)["metrics"]["accuracy"]


def compare(table, repeats=1):
    from mpcfed.cli.output import print_table

    plan = (
        f"--label digit --sites {SITES} --model mlp:128,128 --dropout {DROPOUT} --rounds {ROUNDS}"
        f" --epochs {EPOCHS} --batch-size {BATCH} --lr {LR} --json"
    )
    with tempfile.TemporaryDirectory() as out:
        ours = ["-m", "mpcfed", "simulate", table, *plan.split(), "--out", out]
        cases = {
            "plain loop, one thread": ([__file__, "--loop", table], 1),
            "plain loop, default threads": ([__file__, "--loop", table], None),
            "mpcfed, shamir": (ours, None),
            "mpcfed, additive": ([*ours, "--protocol", "additive"], None),
        }
        runs = [[measure(*case) for case in cases.values()] for _ in range(int(repeats))]
    medians = [list(map(median, zip(*case, strict=True))) for case in zip(*runs, strict=True)]
    loop = [min(row[clock] for row in medians[:2]) for clock in (0, 1)]
    ratios = [(row[0] / loop[0], row[1] / loop[1]) for row in medians]
    print_table(
        ["", "seconds", "CPU seconds", "accuracy", "time / the loop's", "CPU / the loop's"],
        ([name, *row, *ratio] for name, row, ratio in zip(cases, medians, ratios, strict=True)),
    )
    return any(max(ratio) > 1 for ratio in ratios[2:])


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sys.exit(plain_loop(sys.argv[2]) if sys.argv[1] == "--loop" else compare(*sys.argv[1:]))
