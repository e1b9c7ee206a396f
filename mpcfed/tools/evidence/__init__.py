"""The protocol's claims, checked on the installed code. See protocols/evidence.md."""

from collections.abc import Iterator

from mpcfed.tools.evidence import (
    lying_coordinator,
    lying_holders,
    lying_in_checks,
    lying_in_openings,
    lying_in_programs,
    lying_site,
    programs,
    secrecy,
)
from mpcfed.tools.evidence.checked_world import CheckedTrial
from mpcfed.tools.evidence.program_world import ProgramTrial
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import ClaimVerdict
from mpcfed.tools.evidence.world import parameters_for, parameters_with_holders

__all__ = [
    "CHECKS",
    "CheckedTrial",
    "Ending",
    "ProgramTrial",
    "Trial",
    "Verdict",
    "parameters_for",
    "parameters_with_holders",
    "verdicts",
]

CHECKS = [
    *secrecy.CHECKS,
    *lying_coordinator.CHECKS,
    *lying_site.CHECKS,
    *programs.CHECKS,
    *lying_in_programs.CHECKS,
    *lying_holders.CHECKS,
    *lying_in_checks.CHECKS,
    *lying_in_openings.CHECKS,
]


def verdicts() -> Iterator[ClaimVerdict]:
    """One for each claim, as soon as its check has run."""
    return (each.verdict() for each in CHECKS)
