"""Words a report's answers to the three questions that a site asks before it joins."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mpcfed.analysis.presentation import epsilon_text
from mpcfed.report.measures import Gap, OwnRows
from mpcfed.report.page import Conclusion
from mpcfed.report.wording import in_words, score_text

CENTRAL = "Is it as good as a central model?"
ALONE = "Is it better than each site's own?"
PRIVACY = "What does privacy cost?"
_MOST_NAMED = 3  # an answer counts the sites instead of naming more


class Cost(NamedTuple):
    """What a private model loses against another model, at one epsilon."""

    gap: Gap
    epsilon: float
    against: str  # what the private model is compared with, in words


def not_measured(question: str, advice: str) -> Conclusion:
    return Conclusion(question, "Not measured", advice)


def against_central(gaps: Sequence[Gap]) -> Conclusion:
    """Answer whether the federated model is as good as a central one, in every case."""
    worst = min(gaps, key=lambda gap: gap.lead)
    good = sum(gap.lead >= 0 or gap.standing == "level" for gap in gaps)
    behind = sum(gap.standing == "behind" for gap in gaps)
    detail = _compare(worst, "with all rows in one place")
    if len(gaps) == 1:
        answer = "Yes" if good else "No" if behind else "Too close to call"
    else:
        answer = f"{'Yes, in' if good == len(gaps) else 'In'} {_share(good, len(gaps), 'cases')}"
        unclear = len(gaps) - good - behind
        rest = _tally({"clearly worse in": behind, "worse by what chance could make in": unclear})
        detail = f"{rest}The worst case is {worst.name}. {detail}"
    tone = "good" if good == len(gaps) else "bad" if behind else "unsure"
    return Conclusion(CENTRAL, answer, detail, tone)


def against_alone(pooled: Sequence[Gap], own: Sequence[OwnRows], *, by_site: bool) -> Conclusion:
    """Answer whether sites gain by joining, on their own held-out rows and on those of all.

    `pooled` has a gap for each site of a run, or for the average site in each case of a study.
    The answer is a plain yes only if the federated model gains on both and nothing speaks against.
    """
    on_all, all_detail = _verdict(pooled, by_site=by_site), _pooled_detail(pooled, by_site=by_site)
    means, doubts = [each.mean for each in own], _doubts(own)
    on_own = _verdict(means, by_site=False) if own else "Not measured"
    gaps = [*pooled, *means]
    if own and not doubts and all(gap.standing == "ahead" for gap in gaps):
        return Conclusion(ALONE, on_own, f"{_own_detail(own)} {all_detail}", "good")
    but = ", but " if any(gap.standing == "ahead" for gap in means) else ", and "
    on_own = on_own.lower() + (but + " and ".join(doubts) if doubts else "")
    answer = f"On their own rows, {on_own}; on all sites' rows, {on_all.lower().replace(',', '')}"
    gaps += [gap for each in own for gap in (each.loss, *each.sites) if gap]
    tone = "bad" if any(gap.standing == "behind" for gap in gaps) else "unsure"
    return Conclusion(ALONE, answer, f"{_own_detail(own)} {all_detail}", tone)


def _verdict(gaps: Sequence[Gap], *, by_site: bool) -> str:
    """Return a short answer that says for how many of the gaps the federated model is ahead."""
    counts = Counter(gap.standing for gap in gaps)
    where, things = ("for", "sites") if by_site else ("in", "cases")
    share = _share(counts["ahead"], len(gaps), things)
    if counts["ahead"] == len(gaps):
        yes = "Yes" if by_site else "Yes on average"
        return yes if len(gaps) == 1 else f"{yes}, {where} {share}"
    if counts["ahead"]:
        return f"{where.capitalize()} {share}"
    return (
        "No" if counts["behind"] else "Too close to call" if counts["unclear"] else "No clear gain"
    )


def _doubts(own: Sequence[OwnRows]) -> list[str]:
    """List what the mean score hides: a worse loss, and sites that are better off alone."""
    doubts = []
    worse = [e.loss for e in own if e.loss and e.loss.lead < 0 and e.loss.standing != "level"]
    clearly = [gap for gap in worse if gap.standing == "behind"]
    if worse:
        cases = f" in {_share(len(clearly or worse), len(own), 'cases')}" * (len(own) > 1)
        doubts.append(f"{'' if clearly else 'perhaps '}worse in loss{cases}")
    losers = sorted({gap.name for each in own for gap in each.sites if gap.standing == "behind"})
    if losers:
        named = ", ".join(losers) if len(losers) <= _MOST_NAMED else f"{len(losers)} sites"
        doubts.append(f"worse for {named}" + " in at least one case" * (len(own) > 1))
    return doubts


def _own_detail(own: Sequence[OwnRows]) -> str:
    if not own:
        return "These results have no scores of the lone sites on their own rows: run them again."
    least = min(own, key=lambda each: each.mean.lead)
    detail = "On each site's own rows, as a mean over the sites"
    detail += f" in {least.mean.name}, which gains least" * (len(own) > 1)
    detail += f": {_compare(least.mean, 'alone', 'the')}"
    if least.loss:
        detail += f" {_compare(least.loss, 'alone')}"
    gains = sum(gap.standing == "ahead" for gap in least.sites)
    return f"{detail} Sites that clearly gain: {gains} of {len(least.sites)}."


def _pooled_detail(gaps: Sequence[Gap], *, by_site: bool) -> str:
    least, most = (pick(gaps, key=lambda gap: gap.lead) for pick in (min, max))
    behind = sum(gap.standing == "behind" for gap in gaps) * (len(gaps) > 1)
    if by_site:
        detail = f"On all sites' rows: {_compare(most, f'for {most.name} alone', 'the')}"
        detail += f" The best alone is {least.name}, with {score_text(least.theirs)}."
        return f"{detail} {_tally({'clearly worse for': behind})}".strip()
    detail = "On all sites' rows" + f" in {most.name}, which gains most" * (len(gaps) > 1)
    detail += f": {_compare(most, 'for the average site alone', 'the')}"
    return f"{detail} {_tally({'clearly worse in': behind})}".strip()


def privacy_cost(costs: Sequence[Cost]) -> Conclusion:
    """Answer what the noise costs, at the strongest privacy and at the weakest."""
    levels: dict[str, list[Cost]] = {}
    for cost in sorted(costs, key=lambda cost: cost.epsilon):
        levels.setdefault(epsilon_text(cost.epsilon), []).append(cost)
    metric, sizes, details = in_words(costs[0].gap.metric), [], []
    for epsilon in dict.fromkeys([next(iter(levels)), next(reversed(levels))]):
        best, worst = (pick(levels[epsilon], key=lambda c: c.gap.lead) for pick in (max, min))
        losses = dict.fromkeys(score_text(max(-cost.gap.lead, 0)) for cost in (best, worst))
        sizes.append(f"{' to '.join(losses)} at ε\xa0=\xa0{epsilon}")
        details.append(
            f"{best.gap.name}{' loses least, and' * (best is not worst)} has"
            f" {score_text(best.gap.ours)}, against {score_text(best.gap.theirs)} {best.against}."
        )
    return Conclusion(PRIVACY, f"In {metric}: {'; '.join(sizes)}", " ".join(details))


def no_noise(protocol_is_plain: bool) -> Conclusion:
    hidden = (
        "The plain protocol hides nothing, not even the sites' updates"
        if protocol_is_plain
        else "The secure sum hides each site's update, but the model can still reveal something"
        " about the rows"
    )
    return not_measured(PRIVACY, f"No noise was added. {hidden}. Differential privacy bounds that.")


def _compare(gap: Gap, other: str, article: str = "The") -> str:
    return (
        f"{article} {in_words(gap.metric)} is {score_text(gap.ours)}, against"
        f" {score_text(gap.theirs)} {other}. Chance could make a gap of {score_text(gap.chance)}."
    )


def _share(part: int, whole: int, things: str) -> str:
    if part < whole:
        return f"{part} of {whole} {things}"
    return f"both {things}" if whole == 2 else f"all {whole} {things}"


def _tally(counts: dict[str, int]) -> str:
    parts = [f"{words} {count}" for words, count in counts.items() if count]
    return f"It is {', and '.join(parts)}. " if parts else ""
