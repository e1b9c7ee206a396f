"""What the processes of `simulate` and `demo` run. Importing this imports torch."""

import logging

from mpcfed.federation.folder import Folder
from mpcfed.learning.plans.plan import ModelDesign
from mpcfed.learning.site_run import train_site
from mpcfed.runtime.node import Node, coordinate
from mpcfed.simulation.attackers import under_attack
from mpcfed.simulation.executor import Emit
from mpcfed.simulation.plain import sum_method
from mpcfed.simulation.simulate import (
    BaselinesScored,
    CoordinatorFinished,
    CoordinatorOrder,
    RoundEnded,
    SiteFinished,
    SiteOrder,
)
from mpcfed.tables.identity import hold_out
from mpcfed.tables.schema import agreed_schema
from mpcfed.tables.source import read_site_rows
lazy from mpcfed.learning.local.baselines import Baseline, pooled  # SciPy is slow to import


def run_coordinator(order: CoordinatorOrder, emit: Emit) -> None:
    with Node(Folder.load(order.folder), simulated=True) as node:
        driver = coordinate(node)
    emit(CoordinatorFinished(messages=driver.received, bytes=driver.links.received_bytes))


def run_site(order: SiteOrder, emit: Emit) -> None:
    """Run a peer, and then score the baselines if they are wanted."""
    own = Folder.load(order.folder)
    method = sum_method(order.protocol)
    if order.attack:
        method = under_attack(method, order.attack, own.agreement.parameters.dealers)
        # The command names them once a round, where every site would do so on the same screen.
        logging.getLogger("mpcfed").addFilter(lambda line: not line.msg.startswith("left out of"))
    train_site(
        own,
        lambda figures: emit(RoundEnded(round=figures["round"], figures=figures)),
        lambda summary: emit(SiteFinished(summary=summary)),
        simulated_with=method,
    )
    if not order.all_sites:
        return
    plan, schema = ModelDesign.of(own.agreement).plan, agreed_schema(own.agreement)
    folders = map(Folder.load, order.all_sites)
    tables = (read_site_rows(each.path, each.settings, schema) for each in folders)
    sides = (hold_out(rows, schema, plan.held_out, plan.seed) for rows in tables)
    training, held_out = zip(*sides, strict=True)
    place, everyones = order.all_sites.index(order.folder), pooled(held_out)
    alone = Baseline(plan, schema, training[place])
    scored = BaselinesScored(
        alone=alone.scores(everyones), on_own_rows=alone.scores(held_out[place])
    )
    if own.index == 0:
        scored.central = Baseline(plan, schema, pooled(training)).scores(everyones)
    emit(scored)
