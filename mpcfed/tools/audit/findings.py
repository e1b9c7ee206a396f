"""The rules that an audit checks, what it finds against them, and who is to blame.

Journals are not signed, so one journal alone can never prove another false. A journal is
*discredited* if its own chain is broken, or if more parties contradict it than may collude. What a
discredited journal says against others does not count.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass
from enum import Enum


class AuditRule(Enum):
    """A rule of the audit. Its value says in words how the rule is broken."""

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
    TWO_ATTEMPTS = "a site computed in a round that it had voted in before a restart"
    TWO_SUMS = "sites opened different sums in a round, or outputs in a round that others skipped"
    UNDERSIZED = "a set has too few members or openers"
    BASELESS_VOTE = "a site voted without a proposal, the members' shares or the tests of them"
    NO_QUORUM = "a site computed, opened or went on without a quorum of equal votes"
    BASELESS_CHARGE = (
        "a site named a dealer as left out, with neither the tests nor a vote to go by"
    )
    STALE = "a site acted in a round that it had left"
    COORDINATOR = "the coordinator was sent a share or the like, or sent what only sites may"
    NO_HOLDER = "a site that is no holder was sent a share, or sent what only holders may"


# To allege one of these is to say that the other party's journal is false.
_CONTRADICTIONS = (
    AuditRule.BEGUN_ANEW,
    AuditRule.TRUNCATED,
    AuditRule.REWRITTEN,
    AuditRule.NEVER_SENT,
)


@dataclass
class Breach:
    """Where one journal first shows that a rule was broken, and how often it shows that."""

    where: str
    detail: str
    count: int = 0


@dataclass
class Finding:
    """A broken rule. If the evidence cannot tell who broke it, `party` is None."""

    rule: AuditRule
    party: str | None
    between: tuple[str, ...]  # with no party: those whose journals cannot all be right
    witnesses: tuple[str, ...]  # the other parties on whose journals it rests
    where: str  # the first place that shows it
    detail: str
    count: int = 0


@dataclass(frozen=True)
class Coalition:
    """The largest set of parties that may be corrupt together."""

    size: int
    holders: frozenset[str]  # those that the federation names, if any
    colluders: int  # how many of the holders it may include

    def could_be(self, parties: Collection[str]) -> bool:
        """Return whether all these parties may be lying. If not, one of them is honest."""
        holding = sum(party in self.holders for party in parties)
        return len(parties) <= self.size and holding <= self.colluders


class Findings:
    """Keeps one finding for each rule and party, however often the rule is broken.

    What a journal says against another party is an allegation until all journals have been read.
    """

    def __init__(self) -> None:
        self._found: dict[tuple[AuditRule, str | None, tuple[str, ...]], Finding] = {}
        # The keys are the rule and the accused party, and then the witness.
        self._alleged: dict[tuple[AuditRule, str], dict[str, Breach]] = defaultdict(dict)

    def add(
        self,
        rule: AuditRule,
        party: str,
        where: str,
        detail: str,
        count: int = 1,
        by: Iterable[str] = (),
    ) -> None:
        """Blame a party, on its own journal or on the journals of the witnesses named in `by`."""
        new = Finding(rule, party, (), (), where, detail)
        found = self._found.setdefault((rule, party, ()), new)
        found.count += count
        found.witnesses = tuple(sorted({*found.witnesses, *by}))

    def add_dispute(
        self, rule: AuditRule, parties: Iterable[str], where: str, detail: str, count: int = 1
    ) -> None:
        """Record that these parties' journals contradict each other, and blame none of them."""
        between = tuple(sorted(set(parties)))
        new = Finding(rule, None, between, (), where, detail)
        self._found.setdefault((rule, None, between), new).count += count

    def allege(self, rule: AuditRule, accused: str, witness: str, where: str, detail: str) -> None:
        """Note what the witness's journal says against another party, for `judge` to weigh."""
        self._alleged[rule, accused].setdefault(witness, Breach(where, detail)).count += 1

    def credible(self, intact: Set[str], coalition: Coalition) -> set[str]:
        """Return those parties with an intact chain whose journals are not discredited."""
        opponents: dict[str, set[str]] = defaultdict(set)
        for (rule, accused), by_witness in self._alleged.items():
            if rule in _CONTRADICTIONS:
                opponents[accused] |= by_witness.keys() & intact
        outvoted = {party for party in intact if not coalition.could_be(opponents[party])}
        # Only the others' word counts in the end, or false journals could silence a true one.
        return {party for party in intact if coalition.could_be(opponents[party] - outvoted)}

    def judge(self, credible: Collection[str], coalition: Coalition) -> None:
        """Turn each allegation of a credible journal into a finding or a dispute."""
        for (rule, accused), by_witness in self._alleged.items():
            witnesses = sorted(witness for witness in by_witness if witness in credible)
            is_upheld = (
                accused not in credible  # its journal is discredited, or was not given
                or (rule, accused, ()) in self._found  # its own journal shows the same
                or not (coalition.could_be(witnesses) or rule in _CONTRADICTIONS)
            )
            for witness in witnesses:
                if is_upheld:
                    self.add(rule, accused, **vars(by_witness[witness]), by=[witness])
                else:
                    self.add_dispute(rule, (accused, witness), **vars(by_witness[witness]))

    def in_order(self) -> list[Finding]:
        """List the findings by party and rule, with the disputes last."""
        rules = list(AuditRule)
        return sorted(
            self._found.values(),
            key=lambda found: (found.between, found.party or "", rules.index(found.rule)),
        )
