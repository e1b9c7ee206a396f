"""Commands for a party of a real federation."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import describe_round, print_json, print_summary, start_logging
from mpcfed.errors import InputError

log = logging.getLogger("mpcfed")


def peer(folder: o.FolderPath, json: o.Json = False) -> None:
    """Take part in the run as a site. After any stop, the same command resumes it."""
    from mpcfed.federation.folder import Folder
    from mpcfed.federation.stored_run import read_stored_run

    start_logging(timed=True)
    own = Folder.load(folder)
    from mpcfed.learning.site_run import SiteRun  # after the quick checks: it imports torch

    def show(event: dict[str, Any]) -> None:
        if "model" in event:
            print_summary(event)
        else:
            log.info("%s", describe_round(event))

    SiteRun(own, read_stored_run(own)).run(print_json if json else show)


def coordinator(folder: o.FolderPath, json: o.Json = False) -> None:
    """Pace the rounds, and relay for sites that cannot reach each other."""
    from mpcfed.federation.folder import Folder
    from mpcfed.federation.party import CoordinatorParty

    start_logging(timed=True)
    with CoordinatorParty(Folder.load(folder)) as party:
        party.serve(lambda n: print_json({"sum": n}) if json else log.info("proposed sum %d", n))
    print_json({"finished": True}) if json else print("The run has finished.")


def status(folder: o.FolderPath, json: o.Json = False) -> None:
    """Show the round, who is present, and whom this party waits for."""
    from mpcfed.federation.folder import read_settings
    from mpcfed.federation.status import read_status
    from mpcfed.learning.privacy.ledger import Ledger

    found = read_status(folder)
    if charges := Ledger(folder).charges():
        from mpcfed.learning.privacy.accounting import epsilon_of  # it imports torch

        found["spent"] = epsilon_of(charges, read_settings(folder).delta)
    if json:
        print_json(found)
        return
    print(f"Condition: {found['condition']}")
    if "round" in found:
        print(f"Rounds done: {found['round']} of {found['of']}")
    if "spent" in found:
        print(f"Privacy spent over all runs: epsilon {found['spent']:.3g}")
    if "sum" in found:
        print(f"Sums done: {found['sum']}")
    if found["condition"] == "running":
        for name, link in found["links"].items():
            print(f"Link to {name}: {link}")
        print(f"Waiting for: {found['waiting_for'] or 'nobody'}")


def withdraw(folder: o.FolderPath) -> None:
    """Leave the run for good: erase the shares held here, and tell the others."""
    from mpcfed.federation.errands import withdraw_site
    from mpcfed.federation.folder import Folder

    untold = withdraw_site(Folder.load(folder))
    print("This site has withdrawn. The rounds that it took part in remain in the model.")
    if untold:
        print(f"Not reached, so tell them yourself or run this again: {', '.join(untold)}")


def predict(
    model: Annotated[Path, Argument(help="A .safetensors file from a run.")],
    table: Annotated[Path, Argument(help="The rows to score; they need no label.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new CSV file; by default standard output.")
    ] = None,
    keep: Annotated[str, Option(metavar="COL,COL", help="Columns to copy, such as an id.")] = "",
    read: o.Read = None,
    json: o.Json = False,
) -> None:
    """Score new rows with a saved model."""
    if out and out.suffix.lower() in (".xlsx", ".xls"):
        raise InputError(f"the scores are CSV, which Excel opens only from {out.stem}.csv")
    from mpcfed.federation.files import write_files
    from mpcfed.learning.prediction import predict_table
    from mpcfed.tables.writing import as_csv, write_csv

    columns = predict_table(model, o.table_from(table, read), o.listed(keep))
    if out:
        write_files({out: as_csv(columns, "utf-8-sig")})  # the mark is for Excel
    elif json:
        for row in zip(*columns.values(), strict=True):
            print_json(dict(zip(columns, row, strict=True)))
    else:
        write_csv(columns, sys.stdout)


COMMANDS = [peer, coordinator, status, withdraw, predict]
