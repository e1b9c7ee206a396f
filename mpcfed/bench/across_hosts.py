"""Measures a real federation's links: every party runs this on its own folder, at the same time.

Only the roster, the addresses and the key are used. The values are made up, the table is never
opened, and whatever the rounds store goes to a scratch folder. So even `plain` gives nothing away.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from mpcfed.bench import parties
from mpcfed.bench.case import BenchCase, require_room
from mpcfed.bench.summary import Figures, summarise, summarise_coordinator
from mpcfed.errors import InputError
from mpcfed.federation.folder import STATE_FILE, Folder
from mpcfed.jobs.one_sum import OneSum
from mpcfed.jobs.peer import Peer
from mpcfed.jobs.runner import Run
from mpcfed.runtime.store import Store
from mpcfed.simulation.loopback import PLAIN
from mpcfed.simulation.scratch import scratch_folder


def measure_across_hosts(
    folder: Folder, cases: Sequence[BenchCase], rounds: int
) -> Iterator[Figures]:
    """Measure the cases as one party of the federation, and yield the figures of each.

    The cases make up one run, so they may differ only in their operation, size and field.
    """
    first = cases[0]
    varied = {name: getattr(first, name) for name in ("operation", "size", "field")}
    if any(replace(case, **varied) != first for case in cases):
        raise InputError("on a folder, only --operation, --size and --field take several values")
    if first.absent or first.relay:
        raise InputError("--absent and --relay are for one machine: a folder has its own links")
    parties.Schedule(first, rounds)
    if folder.is_coordinator:
        return _coordinate(folder, cases, rounds)
    require_room(cases, all_sites=False)
    return _take_part(folder, cases, rounds)


def _take_part(folder: Folder, cases: Sequence[BenchCase], rounds: int) -> Iterator[Figures]:
    terms = {"use": "bench", "rounds": str(rounds), "cases": "; ".join(map(str, cases))}
    found = []
    with (
        _stand_in(folder, cases[0]) as stand_in,
        parties.joined(stand_in, cases[0], terms) as (run, peer),
    ):
        for case in cases:
            log = parties.measure_rounds(run, peer, case, rounds)
            error = parties.check_result(case, peer.state)
            found.append(summarise(case, _exchange(run, peer, log), None, error))
    yield from found


def _exchange(run: Run, peer: Peer, log: parties.Log) -> list[parties.Log]:
    """Gather every site's log, by a sum in which each site fills in its own row."""
    sites = peer.site.parameters.sites
    own = {name: np.zeros((sites, len(figures))) for name, figures in log.items()}
    for name, figures in log.items():
        own[name][peer.site.index] = figures
    rows = run.answer(OneSum(own, step=peer.state.step, purpose="logs")).arrays
    return [{name: rows[name][site].tolist() for name in log} for site in range(sites)]


def _coordinate(folder: Folder, cases: Sequence[BenchCase], rounds: int) -> Iterator[Figures]:
    """Yield only the coordinator's own costs, since it learns nothing from the sites."""
    with _stand_in(folder, cases[0]) as stand_in:
        log = parties.measure_coordinator(stand_in, storage=cases[0].storage)
    has_a_part = cases[0].protocol != PLAIN
    schedule = parties.Schedule(cases[0], rounds)
    length = schedule.total + 1  # with the exchange of logs
    if has_a_part and len(log["bytes"]) + 1 != length * len(cases):
        raise InputError("the sites ran other cases or rounds: give every party the same options")
    for number, case in enumerate(cases):
        own = {name: each[number * length :][schedule.measured] for name, each in log.items()}
        costs = summarise_coordinator(own if has_a_part else None)
        yield case.describe() | {"rounds": rounds} | costs


@contextmanager
def _stand_in(folder: Folder, case: BenchCase) -> Iterator[Folder]:
    """Yield the same party, with a scratch folder on the same disk and other names for the sites.

    Links refuse every frame that is made out to other names. So if a party is still in the real
    run, no message of the measurement can reach that run, nor the other way round.

    A holder without data deals like any site here, since the sites gather their logs by a sum.
    """
    agreement = folder.agreement
    names = {card.name: f"{card.name} (bench)" for card in agreement.sites}
    sites = [
        card.model_copy(update={"name": names[card.name], "has_data": True})
        for card in agreement.sites
    ]
    holders = [names[name] for name in agreement.holders or ()] if case.holders else None
    defaults: dict[str, object] = {
        "plan": {},
        "weights": None,
        "corrupt_dealers": None,
        "least": None,
    }
    with ExitStack() as stack:
        if (folder.path / STATE_FILE).exists():  # its lock tells whether the party is running
            stack.enter_context(closing(Store(folder.path / STATE_FILE)))
        scratch = stack.enter_context(scratch_folder(folder.path))
        renamed = agreement.model_copy(
            update=case.federation_settings | defaults | {"sites": sites, "holders": holders}
        )
        # No row is read, so what the site has promised about its rows does not apply.
        settings = folder.settings.model_copy(update={"epsilon_cap": None, "weight": None})
        yield replace(folder, path=scratch, agreement=renamed, settings=settings)
