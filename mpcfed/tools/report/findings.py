"""A report's conclusion: the three questions to answer before any site commits."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mpcfed.tools.report.measures import Gap, epsilon_text, in_words, score_text
from mpcfed.tools.report.page import Finding

CENTRAL = "Is it as good as a central model?"
ALONE = "Is it better than each site's own?"
PRIVACY = "What does privacy cost?"


class Cost(NamedTuple):
    gap: Gap
    epsilon: float
    against: str  # what the private model is compared with, in words


def not_measured(question: str, advice: str) -> Finding:
    return Finding(question, "Not measured", advice)


def against_central(gaps: Sequence[Gap]) -> Finding:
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
    return Finding(CENTRAL, answer, detail, tone)


def against_alone(gaps: Sequence[Gap], *, by_site: bool) -> Finding:
    """A gap for each site of a run, or for the average site in each case of a study."""
    counts = Counter(gap.standing for gap in gaps)
    ahead, behind, single = counts["ahead"], counts["behind"], len(gaps) == 1
    where, things = ("for", "sites") if by_site else ("in", "cases")
    if ahead == len(gaps):
        yes = "Yes" if by_site else "Yes on average"
        answer = yes if single else f"{yes}, {where} {_share(ahead, len(gaps), things)}"
    elif ahead:
        answer = f"{where.capitalize()} {_share(ahead, len(gaps), things)}"
    else:
        answer = "No" if behind else "Too close to call" if counts["unclear"] else "No clear gain"
    least, most = (pick(gaps, key=lambda gap: gap.lead) for pick in (min, max))
    if by_site:
        detail = f"{_compare(most, f'for {most.name} alone')} The best alone is {least.name}, with"
        detail += f" {score_text(least.theirs)}."
    else:
        detail = "" if single else f"It gains most in {most.name}. "
        detail += _compare(most, "for the average site alone")
    detail = _tally({f"clearly worse {where}": 0 if single else behind}) + detail
    tone = "bad" if behind else "good" if ahead == len(gaps) else "unsure"
    return Finding(ALONE, answer, detail, tone)


def privacy_cost(costs: Sequence[Cost]) -> Finding:
    """At the strongest privacy and at the weakest."""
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
    return Finding(PRIVACY, f"In {metric}: {'; '.join(sizes)}", " ".join(details))


def no_noise(protocol_is_plain: bool) -> Finding:
    hidden = (
        "The plain protocol hides nothing, not even the sites' updates"
        if protocol_is_plain
        else "The secure sum hides each site's update, but the model can still reveal something"
        " about the rows"
    )
    return not_measured(PRIVACY, f"No noise was added. {hidden}. Differential privacy bounds that.")


def _compare(gap: Gap, other: str) -> str:
    return (
        f"The {in_words(gap.metric)} is {score_text(gap.ours)}, against {score_text(gap.theirs)}"
        f" {other}. Chance could make a gap of {score_text(gap.chance)}."
    )


def _share(part: int, whole: int, things: str) -> str:
    if part < whole:
        return f"{part} of {whole} {things}"
    return f"both {things}" if whole == 2 else f"all {whole} {things}"


def _tally(counts: dict[str, int]) -> str:
    parts = [f"{words} {count}" for words, count in counts.items() if count]
    return f"It is {', and '.join(parts)}. " if parts else ""
