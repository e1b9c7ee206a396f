"""Commands that run a whole federation on this machine."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import print_json, print_summary, print_table, show_progress
from mpcfed.errors import InputError

Out = Annotated[Path, Option(metavar="DIR", help="Where the model goes.")]


def demo(out: Out = Path("mpcfed-demo"), json: o.Json = False) -> None:
    """Train a model across five clinics on this machine, with real data."""
    from mpcfed.tools import simulate as tool
    from mpcfed.tools.demo import PROTOCOL, prepare_demo

    if not json:
        print("Five clinics, each a process with its own patients, learn to tell malignant")
        print("tumours from benign ones. They open only the sum of their updates.\n", flush=True)
    result = tool.simulate(prepare_demo, PROTOCOL, out, show_progress, compare_alone=True)
    if json:
        print_json({"alone": result.alone, "coordinator": result.coordinator})
        print_json(result.summary)
        return
    print_summary(result.summary)
    print("\nWhat each would have reached alone, on the same held-out rows:")
    scores = {"together": result.summary["metrics"]} | result.alone
    print_table(["", "accuracy", "AUC"], [(n, m["accuracy"], m["auc"]) for n, m in scores.items()])
    seen = result.coordinator
    print(f"\nWhat the coordinator saw, {seen['bytes']:,} bytes in all:")
    meanings = {"Report": "which sites have dealt", "Leave": "a site has finished"}
    for kind, count in seen["messages"].items():
        print(f"  {count:>4} {kind} messages: {meanings.get(kind, 'not expected')}")


def simulate(
    out: Out,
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
    protocol: Annotated[str, Option(help="shamir, additive, or plain (no secrecy).")] = "shamir",
    model: o.Model = None,
    factory: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Your own model and data.")
    ] = None,
    device: Annotated[str, Option(help="Where the sites train, as torch names it.")] = "cpu",
    dropout: o.Dropout = None,
    rounds: o.Rounds = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    lr: o.LearningRate = None,
    sampling: o.Sampling = None,
    class_weights: o.ClassWeights = False,
    seed: o.Seed = None,
    dp: o.Dp = None,
    epsilon: o.Epsilon = None,
    noise: o.Noise = None,
    delta: o.Delta = None,
    clip: o.Clip = None,
    rows: o.DeclaredRows = None,
    prepare: Annotated[
        bool, Option("--prepare", help="Write DIR/coordinator and DIR/sites/NAME, and stop.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Divide a table among sites, and train with a real peer process for each."""
    arguments = dict(locals())
    from mpcfed.tools import simulate as tool
    from mpcfed.tools import splitting

    write = partial(
        splitting.prepare,
        source=o.source_from(table, arguments) if table else None,
        division=splitting.Division(sites, partition, site_column),
        protocol=protocol,
        plan=o.plan_from(arguments),
        factory=factory,
        device=device,
        declared_rows=rows,
        holds_out=not prepare,
    )
    if not prepare:
        summary = tool.simulate(write, protocol, out, show_progress, private=bool(dp)).summary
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


def bench(
    peers: Annotated[str, Option(metavar="K,K", help="Numbers of sites.")] = "3,10",
    size: Annotated[str, Option(metavar="N,N", help="Numbers of values.")] = "118282",
    protocol: Annotated[
        str, Option(metavar="P,P", help="Also shamir-textbook and additive-textbook.")
    ] = "plain,additive,shamir",
    rounds: Annotated[int, Option(help="Measured rounds for each case.")] = 9,
    json: o.Json = False,
) -> None:
    """Measure the time and traffic of one secure average among real processes."""
    from mpcfed.tools.bench import measure

    try:
        cases = product(map(int, o.listed(peers)), map(int, o.listed(size)), o.listed(protocol))
    except ValueError:
        raise InputError("--peers and --size take whole numbers, with commas between") from None
    rows = []
    for sites, values, name in cases:
        case = measure(name, sites, values, rounds)
        if json:
            print_json(case)
        costs = case["wall_s"] * 1000, case["cpu_s"] * 1000, case["sent_bytes_per_peer"] / values
        rows.append([name, sites, values, *costs, case["coordinator_bytes"], case["max_abs_error"]])
    if not json:
        costs_named = ["wall ms", "CPU ms", "sent B/value", "coordinator B"]
        print_table(["protocol", "sites", "values", *costs_named, "error"], rows)
