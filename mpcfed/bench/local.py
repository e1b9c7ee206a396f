"""Measures a case on this machine: a process for each party, over CURVE on loopback."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mpcfed.bench import parties
from mpcfed.bench.case import BenchCase, count_work, require_room
from mpcfed.bench.parties import CLOCKS
from mpcfed.bench.summary import Figures, summarise
from mpcfed.errors import RunError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.folder import Folder
from mpcfed.jobs.values import LONE
from mpcfed.simulation.executor import Emit, Executor, Order, Payload, open_executor
from mpcfed.simulation.loopback import write_folders


class PartyOrder(Order):
    """Take part in a measurement, as the site or the coordinator whose folder it is."""

    function = f"{__name__}:run_party"
    folder: Path
    case: BenchCase
    rounds: int


class PartyMeasured(Payload):
    """A party has ended its measurement, and reports its costs in each round."""

    log: parties.Log
    digest: str = ""  # of a site's last result
    error: float = 0  # the largest in that result, which only the first site works out


def measure(case: BenchCase, rounds: int = 9) -> Figures:
    """Measure a single case."""
    (figures,) = measure_all([case], rounds)
    return figures


def measure_all(cases: Sequence[BenchCase], rounds: int) -> Iterator[Figures]:
    """Check all the cases at once. The iterator then measures one case at each step.

    A case with storage that follows the same case without it also gets the difference.
    """
    for case in cases:
        parties.Schedule(case, rounds)
        case.require_supported()
    require_room(cases)
    return _measure_each(cases, rounds)


def _measure_each(cases: Sequence[BenchCase], rounds: int) -> Iterator[Figures]:
    done: dict[BenchCase, Figures] = {}
    with open_executor(__name__) as executor:
        for case in cases:
            figures = done[case] = _measure(executor, case, rounds)
            if case.storage and (without := done.get(replace(case, storage=False))):
                figures |= {f"storage_{c}": round(figures[c] - without[c], 6) for c in CLOCKS}
            yield figures


def _measure(executor: Executor, case: BenchCase, rounds: int) -> Figures:
    names, root = case.parameters.names, executor.scratch / "case"
    settings = case.federation_settings | {"deadlines": _deadlines(case)}
    folders = write_folders(root, {name: {} for name in names}, settings, relayed=case.relay)
    # The coordinator starts first, so that it listens by the time that it is dialled.
    orders = {
        name: PartyOrder(folder=folders[name], case=case, rounds=rounds)
        for name in (COORDINATOR, *names)
    }
    events = executor.run_together(orders)
    reports = {name: event for name, event in events if isinstance(event, PartyMeasured)}
    shutil.rmtree(root)
    coordinator = {  # in `plain` it has no part, and so no log
        name: costs[parties.Schedule(case, rounds).measured] or [0] * rounds
        for name, costs in reports.pop(COORDINATOR).log.items()
    }
    if len({report.digest for report in reports.values()}) != 1:
        raise RunError(f"the result of {case} differs among the sites")
    logs = [reports[name].log for name in names[: case.peers - case.absent]]
    return summarise(case, logs, coordinator, reports[names[0]].error)


def run_party(order: PartyOrder, emit: Emit) -> None:
    """Carry out a `PartyOrder` in a worker process."""
    folder, case, rounds = Folder.load(order.folder), order.case, order.rounds
    if folder.is_coordinator:
        emit(PartyMeasured(log=parties.measure_coordinator(folder, storage=case.storage)))
        return

    def drop_out_if_chosen() -> None:
        if folder.index >= case.peers - case.absent:
            os._exit(0)  # without a word to the others, as in a crash

    with parties.joined(folder, case, {"use": "bench"}) as (run, peer):
        log = parties.measure_rounds(run, peer, case, rounds, drop_out_if_chosen)
    digest = hashlib.sha256(peer.state.arrays[LONE].data).hexdigest()
    error = parties.check_result(case, peer.state) if folder.index == 0 else 0
    emit(PartyMeasured(log=log, digest=digest, error=error))


def _deadlines(case: BenchCase) -> dict[str, float]:
    """Choose deadlines so long that no heartbeat falls within a round and no site counts as away.

    If sites are to drop out, the others must miss them, so the silence is then a generous guess at
    the time of one round.
    """
    guess = (
        4
        + 2e-3 * case.peers * (case.holders or case.peers)
        + 1e-8 * case.peers * count_work(case).payload
    )
    return {"silence": guess if case.absent else 600, "give_up": 1800}
