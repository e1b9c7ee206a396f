"""The `simulate` command, which runs a whole federation on this machine."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import print_json, print_summary, round_progress
from mpcfed.errors import InputError
from mpcfed.protocol.parameters import PROTOCOLS
lazy from mpcfed.simulation import preparing
lazy from mpcfed.simulation import simulate as tool
lazy from mpcfed.simulation.attack import Attack
lazy from mpcfed.tables.division import Division


@o.with_plan_options
def simulate(
    table: Annotated[
        Path | None, Argument(help="CSV, TSV, xlsx or Parquet; or a path for --factory.")
    ] = None,
    out: o.Out = Path("mpcfed-result"),
    label: o.Label = None,
    positive: o.Positive = None,
    ignore: o.Ignore = "",
    person: o.Person = None,
    schema: o.SchemaFile = None,
    read: o.Read = None,
    sites: o.Sites = None,
    partition: o.Partition = None,
    site_column: o.SiteColumn = None,
    protocol: Annotated[
        str, Option(help=f"{', '.join(PROTOCOLS)}, or plain (no secrecy).")
    ] = "shamir",
    holders: Annotated[
        int | None, Option(metavar="H", help="Only the first H sites hold shares.")
    ] = None,
    liars: Annotated[
        int, Option(metavar="L", help="Allow for L sites that lie: every update is checked.")
    ] = 0,
    attack: Annotated[
        str | None, Option(metavar="KIND", help="Have sites lie: exceed, reverse, drift or undo.")
    ] = None,
    attackers: Annotated[
        int | None, Option(metavar="N", help="The last N sites make the attack; by default L.")
    ] = None,
    factory: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Your own model and data.")
    ] = None,
    device: Annotated[str, Option(help="Where the sites train, as torch names it.")] = "cpu",
    *,
    given: o.GivenPlan,
    baselines: Annotated[
        bool, Option("--baselines", help="Also train each site alone, and on all rows together.")
    ] = False,
    prepare: Annotated[
        bool, Option("--prepare", help="Write DIR/coordinator and DIR/sites/NAME, and stop.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Divide a table among sites, and train with a real peer process for each."""
    arguments = dict(locals())
    private = "privacy" in given.plan
    if baselines and (factory or prepare or private):
        raise InputError(
            "--baselines does not go with --factory, --prepare or --dp."
            " `mpcfed study` compares a private plan with others"
        )
    if attackers is not None and not attack:
        raise InputError("--attackers goes with --attack")
    if attack and prepare:
        raise InputError(
            "--attack does not go with --prepare, since no real peer can be told to lie"
        )
    lies = Attack.choose(attack, attackers, liars)
    write = partial(
        preparing.prepare,
        source=o.source_from(table, arguments) if table else None,
        division=Division(sites, partition, site_column),
        protocol=protocol,
        plan=given.plan,
        factory=factory,
        device=device,
        declared_rows=given.rows,
        simulated=not prepare,
        holders=holders,
        liars=liars,
        attack=lies,
    )
    if not prepare:
        with round_progress() as show:
            result = tool.simulate(
                write, protocol, out, show, private=private, compare_alone=baselines, attack=lies
            )
        summary = result.summary
        if central := result.record.central:
            summary = summary | {"central": central.metrics, "alone": result.alone}
        (print_json if json else print_summary)(summary)
        return
    if protocol == "plain":
        raise InputError("a real peer refuses `plain`, so there is nothing to prepare")
    *peers, hub = map(str, write(out).values())
    if json:
        print_json({"coordinator": hub, "sites": peers})
    else:
        print(f"Run each of these in a terminal of its own:\n  mpcfed coordinator {hub}")
        print(*(f"  mpcfed peer {folder}" for folder in peers), sep="\n")
