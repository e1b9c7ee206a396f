"""Notices when one site's program has ended while another's makes a further call.

Neither would ever get what it waits for. The sites that differ from most holders are out of step.
"""

from collections.abc import Set

from mpcfed.errors import Error, OutOfStepError, RunError
from mpcfed.jobs.step import Step
from mpcfed.protocol.site import Site

_ADVICE = "Every site must make the same calls in the same order"


def extra_call(site: Site, step: Step) -> Error | None:
    """Return the error of a call that cannot do without sites whose programs have ended."""
    parameters, closed = site.parameters, site.closed
    if not closed:
        return None
    names = parameters.name(*closed)
    if _are_most_holders(site, closed):
        return OutOfStepError(
            f"this {step.purpose} is one call more than was made at {names}. {_ADVICE}"
        )
    dealers = sum(each < parameters.dealers for each in closed)
    is_needed = parameters.dealers - dealers < step.aggregation.least
    if (is_needed or not parameters.can_spare(closed)) and _has_heard_all(site):
        return RunError(
            f"the {step.purpose} cannot be made, since the program at {names} has ended before it."
            f" {_ADVICE}",
            closed,
        )
    return None


def missing_call(site: Site) -> Error | None:
    """Return the error of a site whose program has ended while most holders make another call."""
    if not _are_most_holders(site, site.callers):
        return None
    return OutOfStepError(
        f"this site's program has ended, but there is a further call at"
        f" {site.parameters.name(*site.callers)}. {_ADVICE}"
    )


def has_parted(site: Site) -> bool:
    """Return whether a closing site waits only for sites that make a further call instead."""
    return bool(site.callers) and set(site.others) <= site.closed | site.callers


def _are_most_holders(site: Site, sites: Set[int]) -> bool:
    return 2 * len(sites & site.parameters.holders) > len(site.parameters.holders)


def _has_heard_all(site: Site) -> bool:
    """Return whether it is known who is in the minority, as it is once the round has begun."""
    return bool(site.stored_task) or set(site.others) <= site.closed | site.callers | site.away
