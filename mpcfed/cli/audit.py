"""The `audit` command, which checks the journals of a run or the installed code."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument

from mpcfed.cli import options as o
from mpcfed.cli.output import fail, print_json
lazy from mpcfed.cli.audit_text import print_audit
lazy from mpcfed.tools import disclosure, evidence
lazy from mpcfed.tools.audit.journals import audit_journals


def audit(
    folders: Annotated[
        list[Path] | None, Argument(metavar="[FOLDER]...", help="Folders of parties, or journals.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Check journals against each other. With none, test the claims on the installed code."""
    if folders:
        _audit_journals(folders, json)
    else:
        _audit_code(json)


def _audit_journals(paths: list[Path], json: bool) -> None:
    result = audit_journals(paths)
    if json:
        for party in result.parties:
            print_json(party)
        for found in result.findings:
            print_json(vars(found) | {"rule": found.rule.name.lower()})
        outcome = {"findings": len(result.findings), "matched": result.matched}
        print_json({"holds": not result.findings, **outcome, "absent": result.absent})
    else:
        print_audit(result)
    if result.findings:
        fail("the journals do not pass the audit")


def _audit_code(json: bool) -> None:
    claims = failed = 0
    for verdict in chain(evidence.verdicts(), disclosure.verdicts()):
        claims, failed = claims + 1, failed + (not verdict.holds)
        if json:
            print_json(verdict._asdict())
        else:
            print(f"{'holds' if verdict.holds else 'FAILS'}  {verdict.claim}")
            print(f"       {verdict.detail}", flush=True)
    if json:
        print_json({"holds": not failed, "claims": claims, "failed": failed})
    elif not failed:
        print(f"All {claims} claims hold on the installed code.")
    if failed:
        fail(f"{failed} of {claims} claims do not hold on the installed code")
