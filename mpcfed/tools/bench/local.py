"""Measures a case on this machine: a process for each party, over CURVE on loopback."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mpcfed.errors import RunError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.folder import Folder
from mpcfed.protocol.site import Site
from mpcfed.tools.bench import parties
from mpcfed.tools.bench.case import Case
from mpcfed.tools.bench.limits import require_room
from mpcfed.tools.bench.summary import Figures, cost_of_storage, summarise
from mpcfed.tools.bench.work import count_work
from mpcfed.tools.loopback import write_folders
from mpcfed.tools.processes import Event, Processes


def measure(protocol: str, peers: int, size: int, rounds: int = 9, **settings: Any) -> Figures:
    """The median round. The settings are those of a `Case`."""
    return measure_case(Case(protocol, peers, size, **settings), rounds)


def measure_all(cases: Sequence[Case], rounds: int) -> Iterator[Figures]:
    """A case with storage that comes after the same without also shows the difference."""
    done: dict[Case, Figures] = {}
    for case in cases:
        figures = done[case] = measure_case(case, rounds)
        unstored = done.get(replace(case, storage=False)) if case.storage else None
        yield figures | (cost_of_storage(figures, unstored) if unstored else {})


def measure_case(case: Case, rounds: int) -> Figures:
    schedule = parties.Schedule(case, rounds)
    case.require_supported()
    require_room([case])
    names = case.parameters.names
    settings = {name: getattr(case, name) for name in ("protocol", "colluders", "dropouts")}
    with (
        tempfile.TemporaryDirectory(prefix="mpcfed-") as root,
        Processes(parties=f"{__name__}:run_party") as processes,
    ):
        folders = write_folders(
            Path(root),
            {name: {} for name in names},
            settings | {"deadlines": _deadlines(case)},
            relayed=case.relay,
        )
        job = {"settings": asdict(case), "rounds": rounds}
        order = COORDINATOR, *names  # so that it listens by the time that it is dialled
        processes.start("parties", {name: job | {"path": str(folders[name])} for name in order})
        reports = dict(processes.events())
    hub = {  # in `plain` it has no part, and so no log
        name: costs[schedule.measured] or [0] * rounds
        for name, costs in reports.pop(COORDINATOR).items()
    }
    if len({report["digest"] for report in reports.values()}) != 1:
        raise RunError(f"the average of {case} differs among the sites")
    logs = [reports[name]["log"] for name in names[: case.peers - case.absent]]
    return summarise(case, logs, hub, reports[names[0]]["error_found"])


def run_party(
    emit: Callable[[Event], None], path: str, settings: dict[str, Any], rounds: int
) -> None:
    folder, case = Folder.load(Path(path)), Case(**settings)
    if folder.is_coordinator:
        emit(parties.coordinate(folder, storage=case.storage))
        return

    def drop_out_if_chosen() -> None:
        if folder.index >= case.peers - case.absent:
            os._exit(0)  # without a word to the others, as in a crash

    site = parties.MeasuringSite(folder, case, {"use": "bench"})
    with site.peer as peer:
        state, log = site.run(case, rounds, drop_out_if_chosen)
        peer.agree()
        peer.driver.call(until=lambda: _waits_only_for_the_absent(peer.machine))
    error = parties.check_result(case, state) if folder.index == 0 else None
    emit({"log": log, "digest": parties.digest_result(state), "error_found": error})


def _waits_only_for_the_absent(site: Site) -> bool:
    wait = site.waiting()
    return site.finished or wait is None or wait.parties <= site.away


def _deadlines(case: Case) -> dict[str, float]:
    """By default no heartbeat falls within a round, and no site counts as away on a busy machine.

    Sites that drop out must be missed, so then the silence is a generous guess at a round's time.
    """
    guess = 4 + 2e-3 * case.peers**2 + 1e-8 * case.peers * count_work(case).payload
    return {"silence": guess if case.absent else 600, "give_up": 1800}
