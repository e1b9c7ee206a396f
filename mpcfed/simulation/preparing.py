"""Makes the folders of a federation on this machine out of one table."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.files import validate
from mpcfed.learning.plans.new_plan import COMMENTS, plan_settings, with_bounds
from mpcfed.learning.plans.plan import CUSTOM, Plan, require_memory
from mpcfed.protocol.parameters import Parameters
from mpcfed.simulation.attack import Attack
from mpcfed.simulation.loopback import PLAIN, write_folders
from mpcfed.tables.division import Division
from mpcfed.tables.encoding import encode
from mpcfed.tables.formats.parquet import as_parquet
from mpcfed.tables.names import numbered_names
from mpcfed.tables.source import Source
from mpcfed.tables.table import Table

DATA_FILE = "rows.parquet"


def prepare(
    root: Path,
    source: Source | None,
    division: Division,
    protocol: str,
    plan: Mapping[str, Any],
    factory: str | None = None,
    device: str = "cpu",
    declared_rows: int | None = None,
    *,
    simulated: bool = True,
    holders: int | None = None,
    liars: int = 0,
    attack: Attack | None = None,
) -> dict[str, Path]:
    """Write the folders. Everything is checked first, so that a mistake leaves nothing behind."""
    basics = validate(Plan, {**plan, "privacy": None}, "")
    if protocol != PLAIN:
        Parameters.choose(numbered_names(3), protocol)
    if holders is not None and protocol != "shamir":
        raise InputError(f"--holders goes with the protocol shamir only, and not with {protocol}")
    if liars and protocol != "shamir":
        raise InputError(f"--liars goes with the protocol shamir only, and not with {protocol}")
    tables: dict[str, Table] = {}
    own: dict[str, Any]
    if factory:
        if division.sites is None or division.partition:
            raise InputError("--factory goes with --sites alone: the factory divides the data")
        counts = dict.fromkeys(
            Parameters.choose(numbered_names(division.sites)).names, declared_rows
        )
        own = {"factory": _locate(factory), "data": source and str(source.path.absolute())}
        settings = plan_settings({**plan, "model": CUSTOM}, None, counts, has_liars=bool(liars))
    elif source and (source.label or source.schema):
        table, schema = source.read([division.column] if division.column else [])
        rows = encode(table, schema)
        if liars or plan.get("privacy"):
            schema = with_bounds(schema, rows)
        parts = division.divide(table, rows, basics.seed, schema if plan.get("privacy") else None)
        tables = {name: table.take(indices) for name, indices in parts.items()}
        trained = 1 - basics.held_out * simulated
        counts = {name: declared_rows or math.ceil(len(t) * trained) for name, t in tables.items()}
        own = {"data": DATA_FILE, "table": table.options.rare_choices()}
        settings = plan_settings(plan, schema, counts, has_liars=bool(liars))
        if liars:
            settings["weights"] = counts
        if simulated:
            require_memory(basics, schema, len(tables))
    else:
        raise InputError("give a table, and name the column to predict with --label")
    sites = {name: own | {"device": device} for name in counts}
    settings["liars"] = liars
    if attack:
        attack.require_fit(len(sites), is_private=bool(plan.get("privacy")))
    # A simulation notices a dead process at once, so a silent one is only waiting for a core.
    common = {"protocol": protocol} | ({"deadlines": {"silence": 600}} if simulated else {})
    if holders is not None:
        if not 3 <= holders <= len(sites):
            raise InputError(f"--holders is from 3 to the number of sites, which is {len(sites)}")
        settings["holders"] = sorted(sites)[:holders]
    files = {name: {DATA_FILE: as_parquet(part)} for name, part in tables.items()}
    return write_folders(
        root, sites, settings | common, COMMENTS, site_files=files, durable=not simulated
    )


def _locate(factory: str) -> str:
    """Name a factory's module by its path if it is in this folder, as the sites run elsewhere."""
    module, _, function = factory.rpartition(":")
    file = Path(module if module.endswith(".py") else f"{module}.py")
    return f"{file.absolute()}:{function}" if file.is_file() else factory
