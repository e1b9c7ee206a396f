"""`mpcfed check`: finds every problem in a folder, and says what its party is agreeing to."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mpcfed.errors import InputError, LocalError, Problems
from mpcfed.federation.configuration import COORDINATOR, Agreement, fingerprint
from mpcfed.federation.folder import (
    FEDERATION_FILE,
    JOURNAL_FILE,
    KEY_FILE,
    STATE_FILE,
    Folder,
    read_agreement,
    read_settings,
    require_folder,
)
from mpcfed.federation.lock import is_served
from mpcfed.federation.resources import may_pass, require_writable
from mpcfed.learning.plans.liars import require_checkable, what_liars_can_do
from mpcfed.learning.plans.plan import CUSTOM, ModelDesign
from mpcfed.learning.plans.statement import training_statement
from mpcfed.network.links import LINKED, UNLINKED
from mpcfed.privacy.ledger import COPY_FILE, LEDGER_FILE
from mpcfed.protocol.parameters import Parameters
from mpcfed.runtime.node import try_links
from mpcfed.runtime.store import Contents, inspect_store
from mpcfed.tables.source import read_site_rows

MAX_WAIT = 604_800


@dataclass
class Checkup:
    """What `mpcfed check` reports about a folder. The fields are the keys of its JSON output."""

    statement: list[str] = field(default_factory=list)
    fingerprint: str | None = None
    rows: int | None = None
    epsilon: float | None = None
    links: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def check_folder(path: Path, seconds: float) -> Checkup:
    """Check a party's folder, and try its links for this many seconds."""
    if not 0 <= seconds <= MAX_WAIT:
        raise InputError(f"--wait is from 0 to {MAX_WAIT:,} seconds")
    checkup, problems = Checkup(), Problems()
    folder = None
    with problems:
        folder = Folder.load(path)
    with problems:
        require_folder(path)
        agreement = read_agreement(path / FEDERATION_FILE)
        design = ModelDesign.of(agreement)
        checkup.statement = _statement(agreement, design)
        checkup.fingerprint = fingerprint(agreement.terms | design.terms)
        if agreement.liars and not _is_for_library(design):
            require_checkable(design.plan, design.schema)
        _check_data(path, folder, design, checkup)
    if folder:
        checkup.statement += folder.settings.policy.notices()
        if os.name == "posix" and (path / KEY_FILE).stat().st_mode & 0o077:
            problems.found.append(f"others may read {path / KEY_FILE}: run chmod 600 on it")
        with problems:
            _check_machine(folder)
            if seconds > 0 and not is_served(path):  # a served node has the links: see `status`
                _check_links(folder, seconds, checkup, problems.found)
    # A file that cannot be read fails several checks, but is one problem.
    lines = (line for problem in problems.found for line in problem.splitlines())
    checkup.problems = list(dict.fromkeys(lines))
    return checkup


def _check_data(path: Path, folder: Folder | None, design: ModelDesign, checkup: Checkup) -> None:
    """Read the site's rows as a run would, and note their number and the cost in privacy."""
    settings = read_settings(path)
    if settings.name == COORDINATOR or _is_for_library(design):
        return
    has_data = folder is None or folder.has_data
    if folder and not (design.schema and design.schema.label is None):
        from mpcfed.jobs.gate import Gate
        from mpcfed.learning.site_training import SiteTraining  # it imports torch

        gate, stored = Gate(folder), Contents([], None)
        if not design.plan.privacy:
            gate.require_exact_release()
        with suppress(LocalError):  # the party may be running
            stored = inspect_store(path / STATE_FILE, folder.agreement.run)
        site = SiteTraining(folder, gate.ledger, stored)
        checkup.rows = site.binding.rows if site.binding else None
        if has_data and (budget := getattr(site.job, "budget", None)):
            checkup.epsilon, cap = budget.plan_cost, settings.epsilon_cap
            total = gate.spent(*budget.charges, but_for=stored.state.run if stored.state else None)
            checkup.statement.append(
                f"The plan costs this site epsilon = {budget.plan_cost:.3g}. It has"
                f" spent {gate.spent():.3g} so far, and after this run that will be {total:.3g}."
            )
            if cap is not None and total > cap:
                raise InputError(f"the plan would pass this site's cap of {cap:g}")
    elif design.schema and has_data:
        checkup.rows = len(read_site_rows(path, settings, design.schema))


def _check_machine(folder: Folder) -> None:
    """Raise an error unless the party could store its run and open its links."""
    problems = Problems()
    with problems:
        for name in (
            "",
            STATE_FILE,
            JOURNAL_FILE,
            LEDGER_FILE,
            COPY_FILE,
            "models",
            "history",
            "state",
        ):
            require_writable(folder.path / name)
    with problems:
        try:
            inspect_store(folder.path / STATE_FILE, folder.agreement.run)
        except LocalError as error:
            if not may_pass(error):  # a running party has checked its store itself
                raise
    with problems:
        folder.require_files_for_links()
    problems.raise_all()


def _check_links(folder: Folder, seconds: float, checkup: Checkup, faults: list[str]) -> None:
    """Note the state of each link, and add a fault for each that does not work."""
    for party, link in try_links(folder, seconds).items():
        card = folder.agreement.cards[party]
        checkup.links[card.name] = link
        if link == UNLINKED:
            where = f" at {card.address}" if card.address else ""
            faults.append(
                f"no link to {card.name}{where}: it is not running yet, or a port is closed"
            )
        elif link not in LINKED:
            faults.append(f"{card.name} {link}")


def _is_for_library(design: ModelDesign) -> bool:
    """Return whether the federation serves the sites' own programs, and has nothing to train."""
    return design.schema is None and design.plan.model != CUSTOM


def _statement(agreement: Agreement, design: ModelDesign) -> list[str]:
    """Return the sentences that say what a site agrees to by taking part."""
    parameters, plan, schema = agreement.parameters, design.plan, design.schema
    names, liars, weights = parameters.dealer_names, agreement.liars, agreement.agreed_weights
    lines = [f"Run {agreement.run} has {len(names)} sites: {', '.join(names)}."]
    if _is_for_library(design):
        lines.append("There is no schema, so each site's own program decides what is added up.")
        lines += what_liars_can_do(liars, weights) if weights else []
    elif schema and not schema.label:
        lines.append("The schema has no label, so there is nothing to train yet.")
        lines += what_liars_can_do(liars, weights) if weights else []
    else:
        lines += training_statement(
            plan, schema, agreement.smallest_cell, liars, weights
        ).sentences()
    return [
        *lines,
        "No row, and no single site's update or metrics, leaves a site.",
        "The coordinator learns who takes part and when, and the size of what it relays.",
        *_whom_it_trusts(parameters),
    ]


def _whom_it_trusts(parameters: Parameters) -> list[str]:
    """Return the sentences on who could learn more, and on who may be away."""
    t, d = parameters.colluders, parameters.dropouts
    spoils = "A dishonest site can spoil the model."
    if parameters.liars:
        spoils = "More liars than it allows for can spoil the model."
    if not parameters.named_holders:
        return [
            f"Up to {t} of the sites, even with the coordinator's help, learn"
            " nothing more. More of them together could learn another site's updates.",
            spoils,
            f"A round goes on with up to {d} of the sites away; with more, it waits."
            if d
            else "A round waits for every site.",
        ]
    holders, corrupt = parameters.name(*parameters.holders), parameters.corrupt_dealers
    lines = [
        f"Every site trusts its holders: {holders}. They alone get shares of its updates, and it"
        f" takes a result on the word of {parameters.quorum} of them.",
        f"Any {t + 1} of them together could learn something of each site's updates, and any"
        f" {parameters.quorum} all of them.",
        f"Up to {t} of the holders and {corrupt} of the sites with data, even with the"
        " coordinator's help, learn nothing more. A holder with data counts as both.",
        spoils,
        f"A round of training needs {parameters.least} of the sites and {parameters.quorum} of the"
        " holders; with fewer, it waits.",
    ]
    if without_data := parameters.names[parameters.dealers :]:
        lines.append(f"These have no data, but learn what a site does: {', '.join(without_data)}.")
    return lines
