"""The `demo` and `simulate` commands, which run a whole federation on this machine."""

import shlex
import textwrap
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import print_json, print_summary, print_table, round_progress
from mpcfed.errors import InputError
from mpcfed.protocol.parameters import PROTOCOLS


def demo(out: o.Out = Path("mpcfed-demo"), json: o.Json = False) -> None:
    """Train a model across five clinics on this machine, with real data."""
    from mpcfed.simulation.demo import TABLE_FILE, run_demo

    if not json:
        print("Five clinics, each a process with its own patients, learn to tell malignant")
        print("tumours from benign ones. They open only the sum of their updates.\n", flush=True)
    with round_progress() as show:
        result = run_demo(out, show)
    # These are slow to import, so they wait until the sites have run.
    from mpcfed.report.findings import ALONE
    from mpcfed.report.sources import write_report

    page, report = write_report(Path(result.summary["record"]))
    if json:
        print_json({"alone": result.alone, "coordinator": result.coordinator})
        print_json(result.summary | {"report": str(report)})
        return
    print_summary(result.summary)
    print("\nWhat each would have reached alone, on the same held-out rows from all clinics:")
    scores = {"together": result.summary["metrics"]} | result.alone
    print_table(["", "accuracy", "AUC"], [(n, m["accuracy"], m["auc"]) for n, m in scores.items()])
    gain = next(each for each in page.findings if each.question == ALONE)
    print(textwrap.fill(f"{gain.question} {gain.answer}.", 96))
    seen = result.coordinator
    print(f"\nWhat the coordinator saw, {seen['bytes']:,} bytes in all:")
    meanings = {
        "Report": "which sites have dealt",
        "OutputReport": "a site has finished computing",
        "Leave": "a site has finished",
    }
    for kind, count in seen["messages"].items():
        print(f"  {count:>4} {kind} messages: {meanings.get(kind, 'not expected')}")
    model = out / Path(result.summary["model"]).name
    command = shlex.join(["mpcfed", "explain", str(model), str(out / TABLE_FILE), "--row", "2"])
    print(f"\nWhat is behind one prediction (it needs the shap package):\n  {command}")
    print(f"\nThe report, for a browser: {report.as_uri()}")


@o.with_plan_options
def simulate(
    out: o.Out,
    table: Annotated[
        Path | None, Argument(help="CSV, TSV, xlsx or Parquet; or a path for --factory.")
    ] = None,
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
    from mpcfed.simulation import preparing
    from mpcfed.simulation import simulate as tool
    from mpcfed.tables.division import Division

    private = "privacy" in given.plan
    if baselines and (factory or prepare or private):
        raise InputError(
            "--baselines does not go with --factory, --prepare or --dp."
            " `mpcfed study` compares a private plan with others"
        )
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
    )
    if not prepare:
        with round_progress() as show:
            result = tool.simulate(
                write, protocol, out, show, private=private, compare_alone=baselines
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
