"""Turns the parties' logs into the figures of a case."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpcfed.arithmetic.kernels import Array
from mpcfed.bench.case import BenchCase
from mpcfed.bench.parties import CLOCKS, PHASES, Log

Figures = dict[str, Any]


def summarise(
    case: BenchCase, sites: Sequence[Log], coordinator: Log | None, error: float
) -> Figures:
    """Return a case's medians over the rounds.

    CPU time is the sum over the parties, and wall time is the mean over the sites. A program's
    main figures leave out the sites' time for the inputs and the opening, and its wall time is the
    mean over the holders, since no other site computes.
    """
    logs = {name: np.array([log[name] for log in sites]) for name in sites[0]}
    phases = {f"{phase}_wall_s": logs[f"{phase}_wall_s"].mean(axis=0) for phase in PHASES}
    phases |= {f"{phase}_cpu_s": logs[f"{phase}_cpu_s"].sum(axis=0) for phase in PHASES}

    def add_up(names: Sequence[str], clock: str) -> Array:
        seconds: Array = np.sum([phases[f"{name}_{clock}"] for name in names], axis=0)
        return seconds + coordinator[clock] if coordinator and clock == "cpu_s" else seconds

    totals = {clock: add_up(["compute"] if case.program else PHASES, clock) for clock in CLOCKS}
    if case.program and case.holders:
        totals["wall_s"] = logs["compute_wall_s"].sum(axis=0) / case.holders
    peaks, idle = logs["peak_memory"][:, 0], logs["idle_memory"][:, 0]
    return {
        **case.describe(),
        "rounds": logs["sent"].shape[1],
        **{clock: _seconds(totals[clock]) for clock in CLOCKS},
        **{f"{clock}_q{n}": _seconds(totals[clock], n / 4) for clock in CLOCKS for n in (1, 3)},
        **{f"round_{clock}": _seconds(add_up(PHASES, clock)) for clock in CLOCKS},
        **{name: _seconds(seconds) for name, seconds in phases.items()},
        "sent_bytes_per_peer": _count(np.median(logs["sent"], axis=1).max()),
        "messages_per_peer": _count(logs["messages"].mean(axis=0)),
        "relayed_links": round(logs["relayed"].sum() / 2),
        **summarise_coordinator(coordinator),
        # Zero on systems that do not tell.
        "peak_memory_bytes": _count(peaks.max()) or None,
        "added_memory_bytes": _count((peaks - idle).max()) if peaks.any() else None,
        "peak_memory_by_site": [round(peak) for peak in peaks] if peaks.any() else None,
        "written_bytes_per_peer": _count(logs["written"].max()) if case.storage else None,
        "max_abs_error": error,
    }


def summarise_coordinator(coordinator: Log | None) -> Figures:
    return {
        "coordinator_bytes": _count(coordinator["bytes"]) if coordinator else None,
        "coordinator_cpu_s": _seconds(coordinator["cpu_s"]) if coordinator else None,
    }


def _seconds(by_round: Array | list[float], quantile: float = 0.5) -> float:
    return round(float(np.quantile(by_round, quantile)), 6)


def _count(by_round: Array | list[float]) -> int:
    return round(float(np.median(by_round)))
