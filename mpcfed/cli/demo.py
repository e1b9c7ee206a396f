"""A first run, which needs no data."""

import shlex
import textwrap
from pathlib import Path

from mpcfed.cli import options as o
from mpcfed.cli.output import print_json, print_summary, print_table, round_progress


def demo(out: o.Out = Path("mpcfed-demo"), json: o.Json = False) -> None:
    """Train a model across five clinics on this machine, with real data."""
    from mpcfed.report.demo import run_demo

    if not json:
        print("Five clinics, each a process with its own patients, learn to tell malignant")
        print("tumours from benign ones. They open only the sum of their updates.\n", flush=True)
    with round_progress() as show:
        done = run_demo(out, show)
    result = done.run
    if json:
        print_json({"alone": result.alone, "coordinator": result.coordinator})
        print_json(result.summary | {"report": str(done.report)})
        return
    print_summary(result.summary)
    print("\nWhat each would have reached alone, on the same held-out rows from all clinics:")
    scores = {"together": result.summary["metrics"]} | result.alone
    print_table(["", "accuracy", "AUC"], [(n, m["accuracy"], m["auc"]) for n, m in scores.items()])
    print(textwrap.fill(f"{done.gain.question} {done.gain.answer}.", 96))
    seen = result.coordinator
    print(f"\nWhat the coordinator saw, {seen['bytes']:,} bytes in all:")
    meanings = {"Report": "which sites have dealt", "Leave": "a site has finished"}
    for kind, count in seen["messages"].items():
        print(f"  {count:>4} {kind} messages: {meanings.get(kind, 'not expected')}")
    model = out / Path(result.summary["model"]).name
    command = shlex.join(["mpcfed", "explain", str(model), str(done.table), "--row", "2"])
    print(f"\nWhat is behind one prediction (it needs the shap package):\n  {command}")
    print(f"\nThe report, for a browser: {done.report.as_uri()}")


COMMANDS = [demo]
