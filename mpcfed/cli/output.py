"""Results go to standard output; progress, notices and errors to standard error."""

import json
import logging
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
lazy from rich.table import Column, Table
lazy from rich.text import Text

from mpcfed.analysis.presentation import entry_text, epsilon_text
lazy from mpcfed.analysis.scores import HIDDEN_METRICS
lazy from mpcfed.tables.names import listed, printable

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
    """Print a table at its full width. No cell is cut, wrapped or read as markup."""
    table = Table(box=None, padding=(0, 0, 0, 2))
    for place, name in enumerate(heading):
        table.add_column(Text(name), justify="right" if place else "left")
    for row in rows:
        table.add_row(*(Text(entry_text(value)) for value in row))
    _console().print(table)


def print_list(heading: str, items: Iterable[str], *, faint: bool = False) -> None:
    """Print a heading and a dash before each item. A terminal can show them in faint letters."""
    width = min(shutil.get_terminal_size().columns, 100)
    lines = [textwrap.fill(printable(heading), width)]
    for item in map(printable, items):
        lines.append(textwrap.fill(item, width, initial_indent="- ", subsequent_indent="  "))
    _console().print(Text("\n".join(lines), style="dim" if faint else ""))


def _console() -> Console:
    return Console(width=sys.maxsize, force_terminal=sys.stdout.isatty())


def describe_round(event: Event) -> str:
    pooled = event.get("metrics") or {}
    shown = {name: pooled[name] for name in _HEADLINE if pooled.get(name) is not None}
    if event.get("epsilon") is not None:
        shown["epsilon"] = epsilon_text(event["epsilon"])
    text = f"round {event['round']} of {event['of']}" + (f": {_figures(shown)}" if shown else "")
    return f"{text}; left out: {', '.join(event['excluded'])}" if event.get("excluded") else text


@contextmanager
def progress_bar(*, animated: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a function that shows how many steps of a total are done, with a line of text.

    A terminal gets a bar. Anything else gets the line alone, unless it is marked as `minor`.
    A bar that is not animated uses no processor time between the calls.
    """

    def print_line(done: int, total: int, text: str, *, minor: bool = False) -> None:
        if not minor:
            print(text, file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield print_line
        return
    one_line = Column(ratio=1, no_wrap=True)
    with Progress(
        BarColumn(20),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False, table_column=one_line),
        console=Console(stderr=True),
        auto_refresh=animated,
        expand=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", visible=False)
        yield lambda done, total, text, minor=False: bar.update(
            task, completed=done, total=total, description=text, visible=True, refresh=not animated
        )


@contextmanager
def round_progress() -> Iterator[Callable[[Event], None]]:
    """Yield a function that shows each round on a bar, or else each tenth of the run in a line."""

    def show_round(event: Event) -> None:
        done, total = event["round"], event["of"]
        is_minor = 10 * done // total == 10 * (done - 1) // total
        show(done, total, describe_round(event), minor=is_minor)

    with progress_bar() as show:
        yield show_round


def print_summary(summary: Event) -> None:
    rounds = f"{summary['rounds']} round" + "s" * (summary["rounds"] != 1)
    if summary["trained"]:
        print(f"{summary['sites']} sites trained for {rounds}.")
    else:
        print(f"The run had already finished, after {rounds}, so nothing was trained.")
    if summary["model_round"] < summary["rounds"]:
        print(f"The model is that of round {summary['model_round']}, which had the least loss.")
    metrics = dict(summary["metrics"] or {})
    if not metrics:
        cause = summary["unscored"] or (
            "a private run releases none unless it pays for them"
            if summary["protects"]
            else "a site was away or sat out"
        )
        print(f"There are no pooled metrics: {cause}.")
    elif not (rows := metrics.pop("rows")):
        print("There are no pooled metrics: no people are held out, or too few.")
    elif all(value is None for value in metrics.values()):
        print(f"There are no pooled metrics: {HIDDEN_METRICS}.")
    elif summary["noised"]:
        print(f"On about {rows:,} held-out rows, with noise: {_figures(metrics)}")
    else:
        print(f"On their {rows:,} held-out rows: {_figures(metrics)}")
    if left_out := summary["left_out"]:
        print(f"Left out, as too few people vary in them: {listed(left_out)}.")
    for name, count in summary.get("exclusions", {}).items():
        print(
            f"{name} failed the check of its update, and was left out of {count:,} of the rounds."
        )
    if "central" in summary:
        alone = {f"{name} alone": each for name, each in summary["alone"].items()}
        _print_metrics("Baselines, on the same rows:", {"central": summary["central"]} | alone)
    if tuned := summary.get("fine_tuned"):
        title = "Fine-tuned at each site, on its own held-out rows:"
        _print_metrics(title, {name: own["metrics"] for name, own in tuned.items()})
    if summary["protects"]:
        unit = "each row" if summary["protects"] == "row" else "each site's whole data"
        print(f"Privacy: epsilon {epsilon_text(summary['epsilon'])} for {unit}.")
    if "spent" in summary:
        total = epsilon_text(summary["spent"])
        print(f"With the runs that it began from, and all others here, epsilon is {total}.")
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
    return ", ".join(f"{name} {entry_text(value)}" for name, value in metrics.items())
