"""What a run takes over from the model that it starts from, and when it may not start from it."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.folder import FEDERATION_FILE, read_agreement
from mpcfed.learning.models.model_file import HeldOut, ModelFile
from mpcfed.learning.models.widening import widened
from mpcfed.learning.record import Record, record_path
from mpcfed.privacy.ledger import Ledger
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.schema import Schema, agreed_schema

log = logging.getLogger("mpcfed")


def continued_plan(file: ModelFile, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a plan that starts from the model. Those given take precedence."""
    earlier, chosen = file.description.plan, {**given, "start_from": file.digest}
    if "privacy" in given:  # a private plan chooses the rest afresh
        return earlier.model_dump(include={"model", "dropout"}) | chosen
    if earlier.privacy:
        raise InputError(f"{file.path} is from a private run: give --dp for this one too")
    plan: dict[str, Any] = earlier.model_dump() | chosen
    if file.description.table_schema and plan["held_out"]:
        plan["held_out"] = unseen_rows(file, plan["held_out"]).fraction
        if not plan["held_out"] and "patience" not in given:
            plan["patience"] = 0
    return plan


def require_same_columns(file: ModelFile, schema: Schema | None) -> None:
    """Refuse a schema that the model cannot go on under."""
    widened(file, schema)


def continued_schema(file: ModelFile) -> Schema | None:
    """Return the model's schema, with the names that its file leaves out if they can be found.

    They are in federation.toml, if the model still lies in the folder of the run that made it.
    """
    with suppress(InputError):
        schema = agreed_schema(read_agreement(file.path.resolve().parent.parent / FEDERATION_FILE))
        if file.fits(schema):
            return schema
    return file.description.table_schema


def unseen_rows(file: ModelFile, fraction: float) -> HeldOut:
    """Return as much of the fraction as the model has never been trained on, by its own seed."""
    unseen = file.description.held_out or HeldOut(fraction=0, seed=0)
    if unseen.fraction < fraction:
        part = f"all but {unseen.fraction:g}" if unseen.fraction else "any"
        log.warning(
            f"%s may have been trained on {part} of the rows, so "
            + ("no more are held out" if unseen.fraction else "this run scores none of them"),
            file.path,
        )
    return HeldOut(fraction=min(fraction, unseen.fraction), seed=unseen.seed)


def continued_thresholds(
    file: ModelFile, names: Sequence[str], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the protocol, holders and thresholds: those given, or else the earlier run's."""
    origin = file.description.origin
    if origin and origin.liars:
        given = {"liars": origin.liars, **given}
    if origin and origin.holders:
        kept = origin.model_dump(include={"protocol", "holders"})
        if set(given.get("holders", origin.holders)) == set(origin.holders):
            kept |= origin.model_dump(include={"colluders", "dropouts"})
        if sorted(names) == file.description.sites:
            kept |= origin.model_dump(include={"corrupt_dealers", "least"})
        return kept | dict(given)
    earlier = _earlier_parameters(file)
    if earlier is None or "holders" in given:  # the earlier thresholds counted all sites
        return dict(given)
    protocol = given.get("protocol", earlier.protocol)
    kept = {"protocol": protocol}
    if (len(names), protocol) == (earlier.sites, earlier.protocol):
        kept["colluders"] = earlier.colluders
        if "colluders" not in given:
            kept["dropouts"] = earlier.dropouts
    elif earlier.colluders > Parameters.choose(earlier.names, earlier.protocol).colluders:
        # Defaults follow the number of sites, but a choice of more protection stands.
        kept["colluders"] = max(earlier.colluders, Parameters.choose(names, protocol).colluders)
    return kept | dict(given)


def require_accounted_for(file: ModelFile, names: Sequence[str], mode: str) -> None:
    """Refuse a private run among these sites from a model whose cost their ledgers cannot know."""
    description = file.description
    if not description.plan.privacy:
        raise InputError(
            f"{file.path} was trained without noise, so no epsilon would hold for a run from it"
        )
    if mode == "site" and description.plan.privacy.unit != "site":
        raise InputError(
            f"{file.path} protects single rows, so no epsilon for a whole site would hold for a run"
            " from it"
        )
    if _is_simulated(file) or not set(description.sites) & set(names):
        raise InputError(
            f"{file.path} comes from a simulation or from other sites, so no ledger knows what it"
            " cost, and no epsilon would hold for a run from it. Start without it"
        )


def require_in_ledger(file: ModelFile, name: str, ledger: Ledger) -> None:
    """Refuse a private model that this site helped to train, if its ledger does not know that."""
    origin = file.description.origin
    if name in file.description.sites and not ledger.knows(origin.run if origin else None):
        raise InputError(
            f"{file.path} was trained on this site's rows, but {ledger.path} does not know what"
            " that cost. Put back the ledger of that run"
        )


def _is_simulated(file: ModelFile) -> bool:
    """Return whether the model comes from a simulation, which no ledger records."""
    if file.description.format > 1:
        return file.description.origin is None
    with suppress(InputError):  # in format 1, only the record beside the model says
        return Record.read(record_path(file.path)).simulated
    return False


def _earlier_parameters(file: ModelFile) -> Parameters | None:
    """Return the protocol and the thresholds of the run that made the model, if known."""
    description = file.description
    if origin := description.origin:
        return Parameters.choose(
            description.sites, origin.protocol, origin.colluders, origin.dropouts
        )
    if _is_simulated(file):
        return None
    with suppress(InputError):  # in format 1, only the folder that the model lies in says
        parameters = read_agreement(file.path.resolve().parent.parent / FEDERATION_FILE).parameters
        if list(parameters.names) == description.sites:
            return parameters
    log.warning("%s does not record its run's colluders and dropouts: check them below", file.path)
    return None
