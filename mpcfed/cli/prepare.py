"""Commands that set a federation up."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mpcfed.cli import options as o
from mpcfed.cli import schemas
from mpcfed.cli.output import print_json
from mpcfed.errors import InputError
lazy from mpcfed.federation.configuration import COORDINATOR
lazy from mpcfed.federation.files import write_files
lazy from mpcfed.federation.folder import read_agreement
lazy from mpcfed.federation.setup import (
    card_path,
    data_setting,
    federation_text,
    make_folder,
    read_card,
)
lazy from mpcfed.learning.check import check_folder
lazy from mpcfed.learning.models import continuation
lazy from mpcfed.learning.models.model_file import ModelFile
lazy from mpcfed.learning.plans.new_plan import COMMENTS, plan_settings

LARGE_ROSTER = 20  # from this many sites, `init` suggests holders


def keygen(
    folder: o.FolderPath,
    name: Annotated[str | None, Option(help="The site's name; by default the folder's.")] = None,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where the others can dial in, if they can.")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where to listen, if not on *:PORT.")
    ] = None,
    data: Annotated[Path | None, Option(metavar="TABLE", help="The site's table.")] = None,
    no_data: Annotated[
        bool, Option("--no-data", help="The site is only a holder of shares, such as a region.")
    ] = False,
) -> None:
    """Make a party's folder, its secret key, and a card for the organiser."""
    settings = {
        "name": name or folder.resolve().name,
        "listen": listen,
        "data": data and data_setting(data, folder),
    }
    card = make_folder(folder, settings, address, has_data=not no_data)
    print(f"Send {card_path(folder, card.name)} to the organiser; it holds nothing secret.")
    print(f"Put the federation.toml that you get back in {folder}, and run `mpcfed check` on it.")


@o.with_plan_options
def init(
    cards: Annotated[
        list[Path], Argument(help="Every party's card, and the sites' .columns files if any.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="It is never overwritten.")] = Path(
        "federation.toml"
    ),
    table: Annotated[Path | None, Option(help="A table to draft the schema from.")] = None,
    label: o.Label = None,
    positive: o.Positive = None,
    ignore: o.Ignore = "",
    person: o.Person = None,
    schema_file: o.SchemaFile = None,
    read: o.Read = None,
    accept: schemas.Accept = "",
    bounds: schemas.Bounds = None,
    smallest_cell: schemas.SmallestCell = None,
    start_from: Annotated[
        Path | None, Option(metavar="MODEL", help="Go on from this model, with its schema.")
    ] = None,
    run: Annotated[str, Option(help="The run's name: a new one for each run.")] = "run-1",
    protocol: Annotated[str | None, Option(help="shamir (the default) or additive.")] = None,
    colluders: Annotated[int | None, Option(help="How many sites may collude.")] = None,
    dropouts: Annotated[int | None, Option(help="How many sites may be away.")] = None,
    holders: Annotated[
        str, Option(metavar="NAME,NAME", help="Only these sites hold shares; the rest dial them.")
    ] = "",
    liars: Annotated[
        int | None, Option(help="How many sites may lie. Each update is then checked.")
    ] = None,
    weights: Annotated[
        str, Option(metavar="NAME=W,...", help="With --liars, each site's part in an average.")
    ] = "",
    *,
    given: o.GivenPlan,
) -> None:
    """Make federation.toml from the parties' cards."""
    smallest_cell = smallest_cell or schemas.smallest_cell_of(start_from)
    arguments = dict(locals(), schema=schema_file)
    plan, private = given.plan, "privacy" in given.plan
    descriptions = [path for path in cards if schemas.DESCRIPTION_SUFFIX in path.suffixes]
    parties = [read_card(path) for path in cards if path not in descriptions]
    counts = {card.name: given.rows for card in parties if card.has_data}
    counts.pop(COORDINATOR, None)
    thresholds: dict[str, object] = {
        "protocol": protocol,
        "colluders": colluders,
        "dropouts": dropouts,
        "liars": liars,
        "weights": _weights(weights) or None,
    }
    thresholds = {name: value for name, value in thresholds.items() if value is not None}
    if holders:
        thresholds["holders"] = o.listed(holders)
    if start_from:
        file = ModelFile.read(start_from)
        if private:
            continuation.require_accounted_for(file, list(counts), plan["privacy"]["mode"])
        plan = continuation.continued_plan(file, plan)
        thresholds = continuation.continued_thresholds(file, list(counts), thresholds)
        schema = schemas.schema_for_init(
            arguments, descriptions, continuation.continued_schema(file)
        )
        continuation.require_same_columns(file, schema)
    else:
        schema = schemas.schema_for_init(arguments, descriptions, None)
    if "score_every" not in given.plan and not plan.get("patience"):
        plan = plan | {"score_every": 0}  # each scoring helps a site to single out others' rows
    settings = plan_settings(plan, schema, counts, has_liars=bool(thresholds.get("liars")))
    settings |= {"run": run, **thresholds}
    if smallest_cell:
        settings["smallest_cell"] = smallest_cell
    write_files({out: federation_text(parties, settings, COMMENTS).encode()})
    print(f"Run {run} has {len(counts)} sites: {', '.join(sorted(counts))}.")
    chosen = read_agreement(out).parameters
    print(
        f"It uses {chosen.protocol}, with colluders = {chosen.colluders} and"
        f" dropouts = {chosen.dropouts}."
    )
    if chosen.liars:
        alike = " All sites count alike in an average, unless you give `--weights`." * (not weights)
        print(f"With liars = {chosen.liars}, every update is checked against a bound.{alike}")
    if chosen.named_holders:
        print(
            f"Those count among the holders: {chosen.name(*chosen.holders)}. A round has at least"
            f" {chosen.least} sites, and up to {chosen.corrupt_dealers} may be corrupt."
        )
    elif chosen.sites >= LARGE_ROSTER and chosen.protocol == "shamir":
        print(
            f"Each site will link to all {chosen.sites - 1} others, which is slow for so many. With"
            " `--holders NAME,NAME,...` they link only to those, and need no open port. Choose"
            " about 7 that all can trust not to collude."
        )
    if not (schema and schema.label) and plan.get("model") != "custom":
        print("It names no column to predict, so `mpcfed peer` cannot train under it.")
    print(f"Read {out} through, then send it to every site and the coordinator.")
    if start_from:
        print(f"Each site also needs {start_from} in its folder, as start.safetensors.")


def _weights(text: str) -> dict[str, float]:
    pairs = [item.partition("=") for item in o.listed(text)]
    try:
        weights = {name.strip(): float(weight) for name, _, weight in pairs}
    except ValueError:
        raise InputError("--weights takes NAME=WEIGHT, as in aalborg=300,aarhus=1200") from None
    if len(weights) < len(pairs):
        raise InputError("--weights names a site twice")
    return weights


def check(
    folder: o.FolderPath,
    wait: Annotated[
        float, Option(metavar="SECONDS", help="How long to try the links; 0 for not at all.")
    ] = 20,
    json: o.Json = False,
) -> None:
    """Test a folder's settings, key, data and links, and say what it agrees to."""
    findings = check_folder(folder, wait)
    if json:
        print_json(vars(findings))
    else:
        if findings.fingerprint:
            print(*findings.statement, sep="\n")
            print(f"\nFingerprint, the same at every party: {findings.fingerprint}\n")
        if findings.rows is not None:
            print(f"The table fits the schema, and has {findings.rows:,} rows.")
        for name, link in findings.links.items():
            print(f"Link to {name}: {link}")
        for problem in findings.problems:
            print(f"Problem: {problem}")
        print(f"Problems found: {len(findings.problems)}")
    raise Exit(1 if findings.problems else 0)
