"""The rules that an audit checks, and what it found against them."""

from dataclasses import dataclass
from enum import Enum


class Rule(Enum):
    EDITED = "a line is malformed, or does not match its head"
    GAP = "lines are missing or out of order"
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
    rule: Rule
    party: str  # whom it is about
    where: str  # the first place that shows it
    detail: str
    count: int = 0


class Findings:
    """One for each rule and party, however often the rule is broken."""

    def __init__(self) -> None:
        self.found: dict[tuple[Rule, str], Finding] = {}

    def add(self, rule: Rule, party: str, where: str, detail: str = "") -> None:
        self.found.setdefault((rule, party), Finding(rule, party, where, detail)).count += 1
