"""The rules that an audit checks, and what it found against them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum


class Rule(Enum):
    MISSING = "the journal is missing or empty"
    EDITED = "a line is malformed, or does not match its head"
    GAP = "lines are missing or out of order"
    BEGUN_ANEW = "the journal begins after messages that another party received from it"
    TRUNCATED = "the journal ends before a line that another party witnessed"
    REWRITTEN = "a line has another head than the one that another party witnessed"
    NEVER_SENT = "a message was received that the sender's journal does not record"
    OTHER_TERMS = "sites of one run record different rosters or thresholds"
    TWO_DEALINGS = "a site dealt twice in a round"
    TWO_VOTES = "a site voted in two ways in a round"
    TWO_PROPOSALS = "the coordinator made two proposals for a round"
    TWO_SUMS = "two different sums were opened in a round"
    UNDERSIZED = "a set has too few members or holders"
    BASELESS_VOTE = "a site voted without a proposal, or without the members' shares"
    NO_QUORUM = "a site opened a sum or went on without a quorum of equal votes"
    STALE = "a site acted in a round that it had left"
    COORDINATOR = "the coordinator was sent a share or the like, or sent what only sites may"


@dataclass
class Finding:
    """A broken rule. If the evidence cannot tell who broke it, `party` is None."""

    rule: Rule
    party: str | None
    between: tuple[str, ...]  # with no party: those whose journals cannot all be right
    witnesses: tuple[str, ...]  # the other parties on whose journals it rests
    where: str  # the first place that shows it
    detail: str
    count: int = 0


class Findings:
    """Keeps one finding for each rule and party, however often the rule is broken."""

    def __init__(self) -> None:
        self._found: dict[tuple[Rule, str | None, tuple[str, ...]], Finding] = {}

    def add(
        self,
        rule: Rule,
        party: str,
        where: str,
        detail: str = "",
        *,
        witnesses: Iterable[str] = (),
        count: int = 1,
    ) -> None:
        """Blame a party, on its own journal or on those of the witnesses."""
        new = Finding(rule, party, (), (), where, detail)
        found = self._found.setdefault((rule, party, ()), new)
        found.count += count
        if witnesses:
            found.witnesses = tuple(sorted({*found.witnesses, *witnesses}))

    def add_dispute(
        self, rule: Rule, parties: Iterable[str], where: str, detail: str, *, count: int = 1
    ) -> None:
        """Record that these parties' journals contradict each other, and blame none of them."""
        between = tuple(sorted(set(parties)))
        new = Finding(rule, None, between, (), where, detail)
        self._found.setdefault((rule, None, between), new).count += count

    def has(self, rule: Rule, party: str) -> bool:
        return (rule, party, ()) in self._found

    def in_order(self) -> list[Finding]:
        """List the findings by party and rule, with the disputes last."""
        rules = list(Rule)
        return sorted(
            self._found.values(),
            key=lambda found: (found.between, found.party or "", rules.index(found.rule)),
        )
