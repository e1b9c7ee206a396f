"""Measures a round among real processes, over CURVE on loopback, with storage off."""

import hashlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from mpcfed.errors import InputError, RunError
from mpcfed.federation.aggregations import Average
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.folder import Folder
from mpcfed.federation.step import Step
from mpcfed.federation.values import flatten
from mpcfed.protocol.parameters import Parameters
from mpcfed.tools.loopback import COORDINATOR_WORKER, PLAIN, numbered_names, write_folders
from mpcfed.tools.plain import peer_type
from mpcfed.tools.processes import Event, Processes

WARM_UP_ROUNDS = 2
TOLERANCE = 1e-6


def measure(protocol: str, peers: int, size: int, rounds: int) -> Event:
    """The median round. CPU time is summed over every party and thread."""
    names = numbered_names(peers)
    Parameters.choose(names, "additive" if protocol == PLAIN else protocol)
    if size < 1 or rounds < 1:
        raise InputError("the size and the number of rounds must be at least 1")
    with (
        tempfile.TemporaryDirectory(prefix="mpcfed-") as root,
        Processes(sites=f"{__name__}:run_site", coordinator=COORDINATOR_WORKER) as processes,
    ):
        # No heartbeat falls within a round's count, and no site counts as away on a busy machine.
        settings = {"protocol": protocol, "deadlines": {"silence": 600}}
        folders = write_folders(Path(root), {name: {} for name in names}, settings)
        processes.start(
            "coordinator", {COORDINATOR: {"folder": str(folders[COORDINATOR]), "durable": False}}
        )
        job = {"protocol": protocol, "size": size, "rounds": WARM_UP_ROUNDS + rounds + 1}
        processes.start("sites", {name: {"folder": str(folders[name])} | job for name in names})
        reports = dict(processes.events())

    def by_round(report: Event) -> np.ndarray:
        """The last round is left out too: sites that close early would be counted in it."""
        return np.asarray(np.diff(report["samples"], axis=0))[WARM_UP_ROUNDS - 1 :][:rounds]

    hub = reports.pop(COORDINATOR)
    hub_cpu, hub_bytes = by_round(hub).T if hub["samples"] else np.zeros((2, rounds))
    cpu, wall, sent = np.stack([by_round(report).T for report in reports.values()], axis=1)
    error = reports[names[0]]["max_error"]
    if len({report["digest"] for report in reports.values()}) > 1 or not error <= TOLERANCE:
        raise RunError(
            f"the {protocol} average is wrong by {error:.3g}, or differs among the sites"
        )
    return {
        "protocol": protocol,
        "peers": peers,
        "size": size,
        "wall_s": round(float(median(wall.mean(axis=0))), 6),
        "cpu_s": round(float(median(cpu.sum(axis=0) + hub_cpu)), 6),
        "sent_bytes_per_peer": round(median(sent.max(axis=0))),
        "coordinator_bytes": round(median(hub_bytes)),
        "max_abs_error": error,
    }


def run_site(
    emit: Callable[[Event], None], folder: str, protocol: str, size: int, rounds: int
) -> None:
    own = Folder.load(Path(folder))
    parameters = own.agreement.parameters
    weight, vector = _input(own.index, size)
    arrays, layout = flatten(vector)
    samples = []
    with peer_type(protocol)(own, {}, weight, durable=False) as peer:
        state, weights = peer.start(), peer.machine.weights
        while state.step < rounds:
            average = Average(layout, weights, parameters.quorum, state.wide)
            state = peer.round(state, Step("bench", average, lambda: arrays, dict))
            samples.append([time.process_time(), time.perf_counter(), peer.driver.links.sent_bytes])
        peer.agree()
        peer.linger()
    (result,) = state.arrays.values()
    report: Event = {"samples": samples, "digest": hashlib.sha256(result.data).hexdigest()}
    if own.index == 0:
        truth = np.zeros(size)
        for site in range(parameters.sites):
            truth += _input(site, size)[1].astype(np.float64) * (weights[site] / sum(weights))
        report["max_error"] = float(abs(result - truth).max())
    emit(report)


def _input(site: int, size: int) -> tuple[int, np.ndarray]:
    """A weight from 500 to 1,000 and values from -1 to 1. They are test data, and no secret."""
    generator = np.random.default_rng(site)
    return int(generator.integers(500, 1001)), generator.random(size, np.float32) * 2 - 1
