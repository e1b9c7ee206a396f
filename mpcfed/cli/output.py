"""Results go to standard output; progress, notices and errors to standard error."""

import json
import logging
import math
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

Event = Mapping[str, Any]
_HEADLINE = "loss", "accuracy", "auc", "rmse"


def start_logging(*, timed: bool = False) -> None:
    layout = "%(asctime)s %(message)s" if timed else "%(message)s"
    logging.basicConfig(format=layout, datefmt="%Y-%m-%d %H:%M:%S", force=True)
    logging.getLogger("mpcfed").setLevel(logging.INFO)


def fail(message: str) -> NoReturn:
    print(f"error: {message}".replace("\n", "\n       "), file=sys.stderr)
    sys.exit(1)


def print_json(event: Event) -> None:
    print(json.dumps(event), flush=True)


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(heading), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  " + "  ".join([first.ljust(widths[0]), *cells]).rstrip())


def describe_round(event: Event) -> str:
    pooled = event.get("metrics") or {}
    shown = {name: pooled[name] for name in _HEADLINE if pooled.get(name) is not None}
    if event.get("epsilon") is not None:
        shown["epsilon"] = _rounded_up(event["epsilon"])
    return f"round {event['round']} of {event['of']}" + (f": {_figures(shown)}" if shown else "")


def show_progress(event: Event) -> None:
    """A bar in a terminal; elsewhere a line for every tenth of the run."""
    done, total = event["round"], event["of"]
    if sys.stderr.isatty():
        bar = ("#" * (20 * done // total)).ljust(20, ".")
        line = f"[{bar}] {describe_round(event)}"[: shutil.get_terminal_size().columns - 1]
        end = "\n" if done >= total else "\r"
        print(f"\033[K{line}", end=end, file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(describe_round(event), file=sys.stderr)


def print_summary(summary: Event) -> None:
    if sys.stderr.isatty():
        print("\033[K", end="", file=sys.stderr, flush=True)  # the bar of a run that stopped early
    rounds = f"{summary['rounds']} round" + "s" * (summary["rounds"] != 1)
    print(f"{summary['sites']} sites trained for {rounds}.")
    if summary["model_round"] < summary["rounds"]:
        print(f"The model is that of round {summary['model_round']}, which had the least loss.")
    metrics = dict(summary["metrics"] or {})
    if not metrics:
        cause = (
            "a private run releases none" if summary["protects"] else "a site was away or sat out"
        )
        print(f"There are no pooled metrics: {cause}.")
    elif rows := metrics.pop("rows"):
        print(f"On their {rows:,} held-out rows: {_figures(metrics)}")
    if "central" in summary:
        alone = {f"{name} alone": each for name, each in summary["alone"].items()}
        _print_metrics("Baselines, on the same rows:", {"central": summary["central"]} | alone)
    if tuned := summary.get("fine_tuned"):
        title = "Fine-tuned at each site, on its own held-out rows:"
        _print_metrics(title, {name: own["metrics"] for name, own in tuned.items()})
    if summary["protects"]:
        unit = "each row" if summary["protects"] == "row" else "each site's whole data"
        print(f"Privacy: epsilon {_rounded_up(summary['epsilon'])} for {unit}.")
    if "not_released" in summary:
        print("The metrics are exact, so a real run would not release them.")
    print(f"Model:  {summary['model']}")
    for own in (tuned or {}).values():
        print(f"        {own['model']}")
    print(f"Record: {summary['record']}\nDigest: {summary['model_digest']}", flush=True)


def _print_metrics(title: str, metrics: Mapping[str, Event]) -> None:
    names = [name for name in _HEADLINE if name in next(iter(metrics.values()))]
    print(title)
    print_table(["", *names], ([model, *map(each.get, names)] for model, each in metrics.items()))


def _figures(metrics: Event) -> str:
    return ", ".join(f"{name} {_cell(value)}" for name, value in metrics.items())


def _rounded_up(epsilon: float) -> str:
    return str(math.ceil(epsilon * 100) / 100)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if 0.01 <= abs(value) < 1e6 else f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
