"""What the processes of `simulate` and `demo` run. Importing this imports torch."""

from pathlib import Path

from mpcfed.federation.folder import Folder
from mpcfed.learning.alone import pooled, train_alone
from mpcfed.learning.plan import Design
from mpcfed.learning.site_run import Emit, SiteRun
from mpcfed.tables.partitions import hold_out
from mpcfed.tables.site_table import read_site_rows
from mpcfed.tools.plain import peer_type


def run_site(emit: Emit, folder: str, protocol: str, judges: list[str]) -> None:
    """Run a peer. With `judges`, which are all sites' folders, also score the baselines."""
    own = Folder.load(Path(folder))
    SiteRun(own, simulated=True).run(emit, peer_type(protocol))
    if not judges:
        return
    design = Design.of(own.agreement)
    plan, schema = design.plan, design.require_schema()
    folders = (Folder.load(Path(judge)) for judge in judges)
    tables = (read_site_rows(each.path, each.settings, schema) for each in folders)
    sides = (hold_out(rows, schema, plan.held_out, plan.seed) for rows in tables)
    training, held_out = zip(*sides, strict=True)
    baselines = {"alone": training[judges.index(folder)]}
    if own.index == 0:
        baselines["central"] = pooled(training)
    for name, rows in baselines.items():
        emit({name: train_alone(plan, schema, rows, pooled(held_out)).model_dump()})
