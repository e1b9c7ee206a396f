"""Which sites a job can safely run among, given who has approved, declined or gone away."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR, Agreement
from mpcfed.federation.files import validate
from mpcfed.service.notes import Stance
from mpcfed.service.records import JobRecord


class Answers(NamedTuple):
    stances: Mapping[str, Stance]
    away: Collection[str]  # with those whose operators have let the time for an answer pass
    consenting: Collection[str]  # the sites that always let exact answers go on without them


class SiteChoice(NamedTuple):
    """Whether a job can run now, must wait, or can never run. At most one field is filled in."""

    sites: Sequence[str] = ()  # the job can run among these now
    waiting_for: Sequence[str] = ()
    refusal: str = ""  # why it can never run


def among(agreement: Agreement, sites: Collection[str]) -> Agreement:
    """Return the federation cut down to these sites, or raise InputError if that is unsafe.

    It stands as many colluders and liars as the whole federation. Only the dropouts give way.
    """
    parameters = agreement.parameters
    if set(sites) == set(parameters.names):
        return agreement
    content = agreement.model_dump(by_alias=True)
    content["sites"] = [card for card in content["sites"] if card["name"] in sites]
    content["colluders"] = parameters.colluders
    if agreement.weights:
        content["weights"] = {n: weight for n, weight in agreement.weights.items() if n in sites}
    if agreement.holders:
        content |= {"corrupt_dealers": parameters.corrupt_dealers, "least": None}
    for dropouts in range(parameters.dropouts, 0, -1):
        try:
            return validate(Agreement, content | {"dropouts": dropouts}, "")
        except InputError:
            continue
    return validate(Agreement, content | {"dropouts": 0}, "")


def judge(
    job: JobRecord, agreement: Agreement, answers: Answers, chosen: Sequence[str] | None = None
) -> SiteChoice:
    """Choose the sites as the proposer does, or check its choice as every other site does."""
    everyone, stances = agreement.parameters.names, answers.stances
    if job.summary.is_change:
        return _judge_change(job, everyone, answers, is_chosen=chosen is not None)
    out = [name for name in everyone if stances.get(name) in (Stance.ASIDE, Stance.DECLINED)]
    candidates = [name for name in job.named if name not in out]
    declined = [name for name in out if stances[name] is Stance.DECLINED]
    if job.summary.is_exact and declined:
        return SiteChoice(
            refusal=f"{', '.join(declined)} declined, and an exact answer of the others would show"
            " its figures by the difference from earlier answers"
        )
    if (withdrawn := [name for name in chosen or () if name in out]) and job.summary.is_stored:
        return SiteChoice(refusal=f"{', '.join(withdrawn)} declined after it had begun")
    if problem := _objection(agreement, candidates):
        return SiteChoice(refusal=f"{', '.join(out) or 'nobody'} declined, and {problem}")
    approving = [name for name in candidates if stances.get(name) is Stance.APPROVED]
    if chosen is None:
        sites = [name for name in approving if name not in answers.away]
        awaited = [name for name in candidates if name not in {*sites, *answers.away}]
    else:
        sites, awaited = list(chosen), [name for name in chosen if name not in approving]
    if job.summary.is_exact:
        # Exact answers over two sets of sites show the figures of those that are in only one.
        excused = {*sites, *out, *answers.consenting, *awaited}
        awaited += [name for name in everyone if name not in excused]
    if not awaited and (sites != sorted(set(sites)) or _objection(agreement, sites)):
        awaited = [name for name in candidates if name not in sites] or [job.proposer]
    return SiteChoice(waiting_for=sorted(awaited)) if awaited else SiteChoice(sites)


def _judge_change(
    job: JobRecord, everyone: Sequence[str], answers: Answers, *, is_chosen: bool
) -> SiteChoice:
    """All must approve a change, and be present when it is made. Only a leaver cannot block it."""
    stances, leaver = answers.stances, job.summary.leaver
    needed = [
        name for name in (*everyone, COORDINATOR) if name not in (job.summary.excused, leaver)
    ]
    if against := [name for name in needed if stances.get(name) in (Stance.ASIDE, Stance.DECLINED)]:
        return SiteChoice(refusal=f"{', '.join(against)} declined, and a change needs every site")
    awaited = [name for name in needed if stances.get(name) is not Stance.APPROVED]
    if not is_chosen:
        awaited += [name for name in needed if name in answers.away]
    if leaver and leaver not in answers.away and stances.get(leaver) in (None, Stance.ASKED):
        awaited.append(leaver)
    if awaited:
        return SiteChoice(waiting_for=sorted(set(awaited)))
    return SiteChoice([name for name in needed if name != COORDINATOR])


def _objection(agreement: Agreement, sites: Sequence[str]) -> str | None:
    try:
        among(agreement, sites)
    except InputError as error:
        return f"the rest are too few: {error}"
    return None
