"""Pooled statistics, as one site of a federation or for all the sites of one divided table."""

from typing import Any

from mpcfed.analysis.description import Survey
from mpcfed.analysis.summary import summarise
from mpcfed.federation.folder import Folder
from mpcfed.jobs.in_process import InProcess
from mpcfed.jobs.peer import Peer
from mpcfed.learning.plans.plan import Design
from mpcfed.protocol.parameters import Parameters
from mpcfed.simulation.preparing import Division, Source
from mpcfed.tables.encoding import encode
from mpcfed.tables.site_table import read_site_rows


def stats_of_federation(folder: Folder, smallest: int) -> dict[str, Any]:
    """It takes seconds and stores no state, so it leaves a run in the same folder as it is."""
    folder.require_role(coordinator=False)
    folder.allow_exact_release()
    design = Design.of(folder.agreement)
    schema = design.require_schema().unlabelled()
    rows = read_site_rows(folder.path, folder.settings, schema)
    survey = Survey(rows, schema, len(folder.agreement.sites))
    with Peer(
        folder, design.terms | {"use": "stats"}, 1, durable=False, always_journal=True
    ) as peer:
        state = peer.start()
        while step := survey.next_step(state):
            state = peer.round(state, step)
        peer.agree()
        peer.linger()
    return summarise(state.arrays, schema, smallest)


def stats_of_table(source: Source, division: Division, smallest: int) -> dict[str, Any]:
    table, labelled = source.read_all([division.column] if division.column else [])
    schema = labelled.unlabelled()
    rows = encode(table, schema)
    parts = division.divide(table, rows, seed=0)
    federation = InProcess(Parameters.choose(list(parts)))
    surveys = [Survey(rows.take(part), schema, len(parts)) for part in parts.values()]
    while steps := [step for survey in surveys if (step := survey.next_step(federation.state))]:
        federation.round(steps)
    return summarise(federation.state.arrays, schema, smallest)
