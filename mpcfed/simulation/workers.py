"""What the processes of `simulate` and `demo` run. Importing this imports torch."""

from mpcfed.federation.folder import Folder
from mpcfed.learning.plans.plan import Design
from mpcfed.learning.site_run import SiteRun
from mpcfed.runtime.node import CoordinatorParty
from mpcfed.simulation.executor import Emit
from mpcfed.simulation.plain import peer_type
from mpcfed.simulation.simulate import (
    BaselineScored,
    CoordinatorFinished,
    CoordinatorOrder,
    Figures,
    RoundEnded,
    SiteFinished,
    SiteOrder,
)
from mpcfed.tables.partitions import hold_out
from mpcfed.tables.site_table import read_site_rows


def run_coordinator(order: CoordinatorOrder, emit: Emit) -> None:
    with CoordinatorParty(Folder.load(order.folder), durable=False) as party:
        party.serve(lambda _: None)
    driver = party.driver
    emit(CoordinatorFinished(messages=driver.received, bytes=driver.links.received_bytes))


def run_site(order: SiteOrder, emit: Emit) -> None:
    """Run a peer, and then score the baselines if they are wanted."""

    def report(figures: Figures) -> None:
        if "model" in figures:
            emit(SiteFinished(summary=figures))
        else:
            emit(RoundEnded(round=figures["round"], figures=figures))

    own = Folder.load(order.folder)
    SiteRun(own, simulated=True).run(report, peer_type(order.protocol))
    if not order.all_sites:
        return
    from mpcfed.learning.local.baselines import Baseline, pooled  # SciPy is slow to import

    design = Design.of(own.agreement)
    plan, schema = design.plan, design.require_schema()
    folders = map(Folder.load, order.all_sites)
    tables = (read_site_rows(each.path, each.settings, schema) for each in folders)
    sides = (hold_out(rows, schema, plan.held_out, plan.seed) for rows in tables)
    training, held_out = zip(*sides, strict=True)
    place, everyones = order.all_sites.index(order.folder), pooled(held_out)
    alone = Baseline(plan, schema, training[place])
    emit(BaselineScored(kind="alone", scores=alone.scores(everyones)))
    emit(BaselineScored(kind="alone, on its own rows", scores=alone.scores(held_out[place])))
    if own.index == 0:
        central = Baseline(plan, schema, pooled(training))
        emit(BaselineScored(kind="central", scores=central.scores(everyones)))
