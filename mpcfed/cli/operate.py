"""Commands for a party of a real federation."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from mpcfed.analysis.presentation import epsilon_text
from mpcfed.cli import options as o
from mpcfed.cli.output import describe_round, fail, print_json, print_summary, start_logging
from mpcfed.errors import InputError, LocalError
from mpcfed.federation.resources import may_pass
lazy from mpcfed.analysis.regression.predicting import regression_scores
lazy from mpcfed.federation.files import require_new, write_files
lazy from mpcfed.federation.folder import Folder
lazy from mpcfed.learning.models.prediction import predict_table
lazy from mpcfed.learning.site_run import train_site
lazy from mpcfed.runtime.node import Node, coordinate, withdraw_site
lazy from mpcfed.service.health import health_of
lazy from mpcfed.tables.writing import FOR_EXCEL, as_csv, write_csv

log = logging.getLogger("mpcfed")

RetryStatus = Annotated[
    int,
    Option(
        metavar="N",
        min=1,
        max=125,
        help="The exit status after an error that may pass, such as a busy port or a full disk.",
    ),
]


def peer(folder: o.FolderPath, json: o.Json = False, retry_status: RetryStatus = 1) -> None:
    """Take part in the run as a site. After any stop, the same command resumes it."""
    start_logging(timed=True)
    own = Folder.load(folder)

    def log_round(event: dict[str, Any]) -> None:
        log.info("%s", describe_round(event))

    with exit_if_passing(retry_status):
        train_site(own, *((print_json, print_json) if json else (log_round, print_summary)))


def coordinator(folder: o.FolderPath, json: o.Json = False, retry_status: RetryStatus = 1) -> None:
    """Pace the rounds, and relay for sites that cannot reach each other."""
    start_logging(timed=True)
    with exit_if_passing(retry_status), Node(Folder.load(folder)) as node:
        coordinate(
            node, lambda n: print_json({"sum": n}) if json else log.info("proposed sum %d", n)
        )
    print_json({"finished": True}) if json else print("The run has finished.")


@contextmanager
def exit_if_passing(status: int) -> Iterator[None]:
    """Exit with this status on an error that may pass, so that a service manager can try again."""
    try:
        yield
    except LocalError as error:
        if may_pass(error):
            try:
                fail(str(error))
            finally:  # the log may be on the disk that is full
                sys.exit(status)
        raise


def status(folder: o.FolderPath, json: o.Json = False) -> None:
    """Show the job, each party's link, and whom this party waits for.

    The exit status is 0 if all is well, 1 if the party has stopped or failed, and 3 if it is up
    but needs attention.
    """
    found = health_of(folder)
    if json:
        print_json(found)
    else:
        _print_status(found)
    raise Exit(found["exit"])


def _print_status(found: dict[str, Any]) -> None:
    print(f"Condition: {found['condition']}")
    if found.get("job"):
        print(f"Job: {found['job']}")
    if "round" in found:
        print(f"Rounds done: {found['round']} of {found['of']}")
    if "spent" in found:
        print(f"Privacy spent over all runs: epsilon {epsilon_text(found['spent'])}")
    if "sum" in found:
        print(f"Sums done: {found['sum']}")
    if found["condition"] in ("running", "serving"):
        for name, link in found["links"].items():
            print(f"Link to {name}: {link}")
        print(f"Waiting for: {found['waiting_for'] or 'nobody'}")
    for line in found.get("queue", []):
        print(f"Open: {line}")
    for line in found.get("troubles", []):
        print(f"Needs attention: {line}")


def withdraw(folder: o.FolderPath) -> None:
    """Leave the run for good: erase the shares held here, and tell the others."""
    untold = withdraw_site(Folder.load(folder))
    print("This site has withdrawn. The rounds that it took part in remain in the model.")
    if untold:
        print(f"Not reached, so tell them yourself or run this again: {', '.join(untold)}")


def predict(
    model: Annotated[Path, Argument(help="A run's .safetensors file, or a regression's .json.")],
    table: Annotated[Path, Argument(help="The rows to score; they need no label.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new CSV file; by default standard output.")
    ] = None,
    keep: Annotated[str, Option(metavar="COL,COL", help="Columns to copy, such as an id.")] = "",
    read: o.Read = None,
    site: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Use this site's mappings; by default, the model's site's."),
    ] = None,
    json: o.Json = False,
) -> None:
    """Score new rows with a saved model."""
    if out and out.suffix.lower() in (".xlsx", ".xls"):
        raise InputError(f"the scores are CSV, which Excel opens only from {out.stem}.csv")
    if out:
        require_new(out)
    rows = o.table_from(table, read, site or o.site_of_model(model))
    score = regression_scores if model.suffix.lower() == ".json" else predict_table
    columns = score(model, rows, o.listed(keep))
    if out:
        write_files({out: as_csv(columns, FOR_EXCEL)})
    elif json:
        for row in zip(*columns.values(), strict=True):
            print_json(dict(zip(columns, row, strict=True)))
    else:
        write_csv(columns, sys.stdout)
