"""The `demo` command, which shows a model, a regression and what the two have opened."""

import shlex
import textwrap
from pathlib import Path
from typing import Any

from mpcfed.cli import options as o
from mpcfed.cli.asking import print_presentation
from mpcfed.cli.output import print_json, print_list, print_summary, print_table, round_progress
lazy from mpcfed.report.findings import ALONE
lazy from mpcfed.report.sources import write_report
lazy from mpcfed.simulation.demo import TABLE_FILE, Demo, run_demo

_WIDTH = 96
_MEANINGS = {
    "Report": "which sites have dealt",
    "OutputReport": "a site has finished computing",
    "Leave": "a site has finished",
}


def demo(out: o.Out = Path("mpcfed-demo"), json: o.Json = False) -> None:
    """Train a model and fit a regression across five clinics on this machine, with real data."""
    if not json:
        print("Five clinics, each with its own patients, learn to tell malignant tumours from")
        print("benign ones. No row leaves a clinic.\n\n1. A model\n", flush=True)
    with round_progress() as show:
        result = run_demo(out, show)
    trained = result.trained
    page, report = write_report(Path(trained.summary["record"]))
    if json:
        baselines = {"alone": trained.alone, "coordinator": trained.coordinator}
        print_json(baselines | {"regression": result.fitted.findings})
        print_json(trained.summary | {"report": str(report)})
        return
    print_summary(trained.summary)
    print("\nWhat each would have reached alone, on the same held-out rows from all clinics:")
    scores = {"together": trained.summary["metrics"]} | trained.alone
    print_table(["", "accuracy", "AUC"], [(n, m["accuracy"], m["auc"]) for n, m in scores.items()])
    gain = next(each for each in page.findings if each.question == ALONE)
    print(textwrap.fill(f"{gain.question} {gain.answer}.", _WIDTH))
    print("\n2. A regression\n")
    print_presentation(result.question.present(result.fitted.findings))
    print("\n3. What was opened")
    _print_opened(result)
    _print_coordinators_view(trained.coordinator)
    model = out / Path(trained.summary["model"]).name
    command = shlex.join(["mpcfed", "explain", str(model), str(out / TABLE_FILE), "--row", "2"])
    print(f"\nWhat is behind one prediction (it needs the shap package):\n  {command}")
    print(f"\nThe report, for a browser: {report.as_uri()}")


def _print_opened(result: Demo) -> None:
    """Print the statements that an operator would approve, without their lists of columns."""
    for sentences in result.trained.record.statement, result.fitted.statement.sentences():
        purpose, _columns, *opened = sentences
        print()
        print_list(purpose, opened)


def _print_coordinators_view(seen: dict[str, Any]) -> None:
    print(f"\nIn training, the coordinator saw {seen['bytes']:,} bytes in all:")
    for kind, count in seen["messages"].items():
        print(f"  {count:>4} {kind} messages: {_MEANINGS.get(kind, 'not expected')}")
