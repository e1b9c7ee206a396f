"""Results go to standard output; progress, notices and errors to standard error."""

import json
import logging
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

Event = Mapping[str, Any]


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


def show_progress(event: Event) -> None:
    """A bar in a terminal; elsewhere a line for every tenth of the run."""
    done, total = event["round"], event["of"]
    if sys.stderr.isatty():
        bar = ("#" * (30 * done // total)).ljust(30, ".")
        end = "\n" if done >= total else "\r"
        print(f"[{bar}] round {done} of {total}", end=end, file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(f"round {done} of {total}", file=sys.stderr)


def print_summary(summary: Event) -> None:
    print(f"{summary['sites']} sites trained for {summary['rounds']} rounds.")
    metrics = dict(summary["metrics"] or {})
    if not metrics:
        cause = (
            "a private run releases none" if summary["protects"] else "a site was away or sat out"
        )
        print(f"There are no pooled metrics: {cause}.")
    elif rows := metrics.pop("rows"):
        figures = ", ".join(f"{name} {_cell(value)}" for name, value in metrics.items())
        print(f"On their {rows:,} held-out rows: {figures}")
    if summary["protects"]:
        unit = "each row" if summary["protects"] == "row" else "each site's whole data"
        print(f"Privacy: epsilon {math.ceil(summary['epsilon'] * 100) / 100} for {unit}.")
    if "not_released" in summary:
        print("The metrics are exact, so a real run would not release them.")
    print(f"Model:  {summary['model']}\nDigest: {summary['model_digest']}", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if 0.01 <= abs(value) < 1e6 else f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
