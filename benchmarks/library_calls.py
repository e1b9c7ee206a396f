"""Times the library's calls, for commands.py. Every result is checked."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from page import progress

import mpcfed
from mpcfed.bench.inputs import update_of
from mpcfed.federation.folder import Folder
from mpcfed.runtime.node import Node, coordinate
from mpcfed.simulation.loopback import write_folders
from mpcfed.tables.names import numbered_names

SITES, REPEATS = 5, 3
# Tensors, and the values in each.
SHAPES = {
    "1,000 values": (1, 1000),
    "500 tensors of 200": (500, 200),
    "1 tensor of 100,000": (1, 100_000),
    "1,000,000 values": (1, 1_000_000),
}


def state_dicts(tensors, size):
    import torch

    updates = (update_of(site, tensors * size).reshape(tensors, size) for site in range(SITES))
    return [{f"layer{n}": torch.tensor(row) for n, row in enumerate(rows)} for rows in updates]


def timed(call):
    """The median CPU seconds of all threads in a call after the first, and its result."""
    seconds = []
    for _ in range(1 + REPEATS):
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return median(seconds[1:]), result


def in_the_clear(values):
    return {name: sum(value[name] for value in values) / SITES for name in values[0]}


def connected(values, call):
    """With a thread for each party, real links and durable storage."""

    def serve(folder):
        with Node(Folder.load(folder)) as node:
            coordinate(node)

    def take_part(folder, value):
        with mpcfed.connect(folder) as federation:
            return timed(lambda: call(federation, value))

    with (
        tempfile.TemporaryDirectory(prefix="mpcfed-") as root,
        ThreadPoolExecutor(len(values) + 1) as pool,
    ):
        sites = {name: {} for name in numbered_names(len(values))}
        *folders, hub = write_folders(Path(root), sites, {}).values()
        pool.submit(serve, hub)
        return next(iter(list(pool.map(take_part, folders, values))))


def by_hand(values):
    codec = mpcfed.FixedPoint(mpcfed.Field.NARROW, terms=SITES)
    scheme, average = mpcfed.Shamir(codec.field, SITES, colluders=1, packing=3), {}
    for name, first in values[0].items():
        dealt = [scheme.share(codec.encode(value[name].numpy())) for value in values]
        sums = {n: scheme.add([shares[n] for shares in dealt], len(first)) for n in range(SITES)}
        average[name] = codec.decode(scheme.reconstruct(sums, len(first))) / SITES
    return average


# What each does with the sites' values, and how many times their average it gives.
CALLS = {
    "torch, in the clear": (lambda values: timed(lambda: in_the_clear(values)), 1),
    "`secure_average`": (lambda values: timed(lambda: mpcfed.secure_average(values)), 1),
    "`secure_sum`": (lambda values: timed(lambda: mpcfed.secure_sum(values)), SITES),
    "`Federation.average`": (lambda values: connected(values, mpcfed.Federation.average), 1),
    "`Federation.sum`": (lambda values: connected(values, mpcfed.Federation.sum), SITES),
    "`FixedPoint` and `Shamir`": (lambda values: timed(lambda: by_hand(values)), 1),
}


def time_library():
    rows = {name: {"call": name} for name in CALLS}
    for heading, shape in SHAPES.items():
        progress(f"the library on {heading}")
        values = state_dicts(*shape)
        truth = in_the_clear(values)
        for name, (call, factor) in CALLS.items():
            seconds, result = call(values)
            for key, expected in truth.items():
                np.testing.assert_allclose(result[key] / factor, expected, rtol=0, atol=1e-6)
            rows[name][heading] = seconds * 1000
    return list(rows.values())
