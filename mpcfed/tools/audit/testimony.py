"""Compares what the journals say of things that may have only one version.

Those are a party's dealing, vote or proposal in a round, the sum of a round, and a run's terms.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

from mpcfed.tools.audit.findings import AuditRule, Coalition, Findings
from mpcfed.tools.audit.lines import About, CommittedLine, Start, Stored
from mpcfed.tools.audit.reader import Reader
from mpcfed.tools.audit.receipts import Receipts

_ONCE = {
    "Deal": AuditRule.TWO_DEALINGS,
    "Vote": AuditRule.TWO_VOTES,
    "OutputVote": AuditRule.TWO_VOTES,
    "ResultVote": AuditRule.TWO_VOTES,
    "CheckVote": AuditRule.TWO_VOTES,
    "CheckedResultVote": AuditRule.TWO_VOTES,
    "CheckProposal": AuditRule.TWO_PROPOSALS,
    "Proposal": AuditRule.TWO_PROPOSALS,
    "OutputProposal": AuditRule.TWO_PROPOSALS,
}

_Act = tuple[str, str, int, str]  # kind, run, round, and the party that acted
# For each version of one thing, the parties whose journals have it, and the first line in each.
_Versions = dict[Hashable, dict[str, int]]


class Testimony:
    """Gathers every version while the journals are read, and compares them at the end."""

    def __init__(self, readers: Mapping[str, Reader], findings: Findings) -> None:
        self._readers, self._findings = readers, findings
        self._acts: dict[_Act, _Versions] = defaultdict(dict)
        self._sums: dict[tuple[str, int], _Versions] = defaultdict(dict)  # by run and round
        self._terms: dict[str, _Versions] = defaultdict(dict)  # by run
        self._restored: list[tuple[_Act, Hashable, str]] = []  # with the version, and the witness

    def note_acts(self, line: About, parties: list[int], reader: Reader) -> None:
        version = line.dealing if line.kind == "Deal" else (line.choice, line.dealing)
        for party in parties:
            act = line.kind, line.run, line.round, reader.name(party)
            _note(self._acts[act], version, reader)
            if isinstance(line, Stored):
                self._restored.append((act, version, reader.party))

    def note_sum(self, line: About | CommittedLine, vote: Hashable, reader: Reader) -> None:
        _note(self._sums[line.run, line.round], vote, reader)

    def note_terms(self, run: str, start: Start, reader: Reader) -> None:
        terms = start.sites, start.protocol, start.colluders, start.dropouts, start.liars
        _note(self._terms[run], (*terms, start.named_holders, start.corrupt_dealers), reader)

    def check_restored(self, receipts: Receipts) -> None:
        """Check that each message read back from a store is somewhere in its sender's journal."""
        for act, version, witness in self._restored:
            kind, _, number, sender = act
            lines = self._acts[act][version]
            if sender in self._readers and sender not in lines:
                where = self._readers[witness].place(lines[witness])
                detail = f"{witness} had stored a {kind} of round {number} from {sender}"
                rule = receipts.rule_for_unrecorded(sender, witness, lines[witness])
                self._findings.allege(rule, sender, witness, where, detail)

    def compare(self, credible: Collection[str], coalition: Coalition) -> None:
        for act, versions in self._acts.items():
            if len(versions) > 1:
                self._compare_acts(act, versions, credible)
        for (_, number), versions in self._sums.items():
            # Each opener had a quorum, so the fault is with voters, whom `two_votes` names.
            if len(groups := _held_by(credible, versions)) > 1:
                openers = [party for group in groups for party in group]
                where = self._first_place(groups[-1])
                self._findings.add_dispute(AuditRule.TWO_SUMS, openers, where, f"round {number}")
        for run, versions in self._terms.items():
            if len(groups := _held_by(credible, versions)) > 1:
                self._compare_terms(run, groups, coalition)

    def _compare_acts(self, act: _Act, versions: _Versions, credible: Collection[str]) -> None:
        kind, _, number, party = act
        rule, detail = _ONCE[kind], f"another {kind} of round {number} is on record"
        if len(own := _held_by([party], versions)) > 1:
            self._findings.add(rule, party, self._first_place(own[-1]), detail)
        # A version that a credible journal does not admit has already shown as a contradiction.
        elif party not in credible and len(groups := _held_by(credible, versions)) > 1:
            witnesses = [witness for group in groups for witness in group]
            where = self._first_place(groups[-1])
            self._findings.add(rule, party, where, detail, by=witnesses)

    def _compare_terms(self, run: str, groups: list[dict[str, int]], coalition: Coalition) -> None:
        most, *others = groups
        if coalition.could_be(most) or len(most) <= len(others[0]):
            parties = [party for group in groups for party in group]
            where = self._first_place(others[0])
            self._findings.add_dispute(AuditRule.OTHER_TERMS, parties, where, f"run {run}")
            return
        for group in others:
            for party, line in group.items():
                where = self._readers[party].place(line)
                self._findings.add(AuditRule.OTHER_TERMS, party, where, f"run {run}", by=most)

    def _first_place(self, lines: dict[str, int]) -> str:
        party, line = min(lines.items())
        return self._readers[party].place(line)


def _note(versions: _Versions, version: Hashable, reader: Reader) -> None:
    versions.setdefault(version, {}).setdefault(reader.party, reader.number)


def _held_by(parties: Collection[str], versions: _Versions) -> list[dict[str, int]]:
    """Return who among these parties has each version, with the commonest version first."""
    groups = (
        {party: line for party, line in lines.items() if party in parties}
        for lines in versions.values()
    )
    return sorted(filter(None, groups), key=len, reverse=True)
