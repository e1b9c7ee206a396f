"""Weighs what journals say against other parties, and decides who is to blame.

Journals are not signed, so one journal alone can never prove another false. A journal is
*discredited* if its own chain is broken, or if more parties contradict it than may collude. What a
discredited journal says against others does not count.
"""

from collections import defaultdict
from collections.abc import Collection, Set
from dataclasses import dataclass

from mpcfed.tools.audit.findings import Findings, Rule

# To allege one of these is to say that the other party's journal is false.
_CONTRADICTIONS = Rule.BEGUN_ANEW, Rule.TRUNCATED, Rule.REWRITTEN, Rule.NEVER_SENT


@dataclass
class _Allegation:
    where: str
    detail: str
    count: int = 0


class Allegations:
    """Collects what each journal says against other parties, until all have been read."""

    def __init__(self) -> None:
        # By rule and accused party, and then by witness.
        self._made: dict[tuple[Rule, str], dict[str, _Allegation]] = defaultdict(dict)

    def add(self, rule: Rule, accused: str, witness: str, where: str, detail: str) -> None:
        self._made[rule, accused].setdefault(witness, _Allegation(where, detail)).count += 1

    def credible(self, intact: Set[str], colluders: int) -> set[str]:
        """Return those parties with an intact chain whose journals are not discredited."""
        opponents: dict[str, set[str]] = defaultdict(set)
        for (rule, accused), by_witness in self._made.items():
            if rule in _CONTRADICTIONS:
                opponents[accused] |= by_witness.keys() & intact
        outvoted = {party for party in intact if len(opponents[party]) > colluders}
        # Only the others' word counts in the end, or false journals could silence a true one.
        return {party for party in intact if len(opponents[party] - outvoted) <= colluders}

    def judge(self, credible: Collection[str], colluders: int, findings: Findings) -> None:
        """Turn each allegation of a credible journal into a finding or a dispute."""
        for (rule, accused), by_witness in self._made.items():
            witnesses = sorted(witness for witness in by_witness if witness in credible)
            is_upheld = (
                accused not in credible  # its journal is discredited, or was not given
                or findings.has(rule, accused)  # its own journal shows the same
                or (len(witnesses) > colluders and rule not in _CONTRADICTIONS)
            )
            for witness in witnesses:
                made = by_witness[witness]
                place = made.where, made.detail
                if is_upheld:
                    findings.add(rule, accused, *place, witnesses=[witness], count=made.count)
                else:
                    findings.add_dispute(rule, (accused, witness), *place, count=made.count)
