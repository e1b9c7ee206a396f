"""What the processes of `simulate` and `demo` run. Importing this imports torch."""

from functools import reduce
from pathlib import Path

import numpy as np
import torch

from mpcfed.federation.folder import Folder
from mpcfed.learning.job import Job, pooled_metrics
from mpcfed.learning.plan import Design
from mpcfed.learning.site_run import Emit, SiteRun
from mpcfed.learning.workload import TableWorkload
from mpcfed.protocol.state import State
from mpcfed.tables.partitions import hold_out
from mpcfed.tables.rows import Rows
from mpcfed.tables.site_table import read_site_rows
from mpcfed.tools.plain import peer_type


def run_site(emit: Emit, folder: str, protocol: str, judges: list[str]) -> None:
    """Run a peer. With `judges`, also score this site's lone model on their held-out rows."""
    own = Folder.load(Path(folder))
    SiteRun(own, simulated=True).run(emit, peer_type(protocol))
    if judges:
        emit({"alone": _train_alone(own, [Folder.load(Path(judge)) for judge in judges])})


def _train_alone(own: Folder, judges: list[Folder]) -> dict[str, float | None] | None:
    design = Design.of(own.agreement)
    plan, schema = design.plan, design.require_schema()

    def split(folder: Folder) -> tuple[Rows, Rows]:
        return hold_out(
            read_site_rows(folder.path, folder.settings, schema), plan.held_out, plan.seed
        )

    held_out = reduce(_join, (split(judge)[1] for judge in judges))
    workload = TableWorkload(plan, schema, split(own)[0], held_out, torch.device("cpu"))
    parameters = own.agreement.parameters
    job, state = Job(plan, workload, parameters, own.index), State(b"")
    while step := job.next_step(state, [1] * parameters.sites):
        state = State(b"", arrays=step.apply(step.contribute()))  # its own is the whole sum
    return pooled_metrics(state)


def _join(a: Rows, b: Rows) -> Rows:
    names = "numbers", "categories", "labels"
    return Rows(*(np.concatenate([getattr(a, name), getattr(b, name)]) for name in names))
