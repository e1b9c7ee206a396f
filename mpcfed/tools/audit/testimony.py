"""What the journals say of each other, and of the acts that a party may do only once a round."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from mpcfed.tools.audit.findings import Findings, Rule
from mpcfed.tools.audit.lines import About, Received, Sent, Start, Stored
from mpcfed.tools.audit.reader import Reader

_ONCE = {"Deal": Rule.TWO_DEALINGS, "Vote": Rule.TWO_VOTES, "Proposal": Rule.TWO_PROPOSALS}


class Testimony:
    """It takes each line that records a sending before any that records the receipt."""

    def __init__(self, readers: Mapping[str, Reader], findings: Findings) -> None:
        self._readers, self._findings = readers, findings
        self.witnessed: Counter[str] = Counter()  # each party's last line that another confirms
        self.matched = 0  # messages
        # By sender, recipient, line and digest: the head, the size and the content.
        self._under_way: dict[tuple[str, str, int, str], tuple[str, int, object]] = {}
        # By kind, run and round: what each party did.
        self._acts: dict[tuple[str, str, int], dict[str, object]] = defaultdict(dict)
        self._sums: dict[tuple[str, int], object] = {}
        self._terms: dict[str, tuple[object, str]] = {}
        # What was restored names no line of its sender's, so it is settled at the end.
        self._restored: dict[tuple[str, str, int, str], str] = {}
        self._admitted: dict[tuple[str, str, int], set[str]] = defaultdict(set)

    def is_ready(self, line: Received, reader: Reader) -> bool:
        """Whether the senders' journals have been read as far as this line needs."""
        for entry in line.parties:
            if len(entry) == 5 and entry[0] < len(reader.names):
                sender = self._readers.get(reader.names[entry[0]])
                if sender and sender is not reader and sender.number < entry[3] and sender.peek():
                    return False
        return True

    def note_sent(self, line: Sent, reader: Reader) -> None:
        content = line.content
        for party, size, digest in line.parties:
            if (recipient := reader.names[party]) in self._readers:
                self._under_way[reader.party, recipient, line.n, digest] = line.head, size, content

    def check_received(self, line: Received, reader: Reader) -> None:
        content = line.content
        for entry in line.parties:
            name = reader.names[entry[0]]
            if (sender := self._readers.get(name)) is None:
                continue
            if len(entry) != 5:
                detail = f"{reader.party} had a {line.title} with no stamp"
                self._findings.add(Rule.NEVER_SENT, name, reader.where, detail)
                continue
            _, size, digest, number, head = entry
            sent = self._under_way.pop((name, reader.party, number, digest), None)
            if sent == (head, size, content):
                self.matched += 1
                self.witnessed[name] = max(self.witnessed[name], number)
                continue
            rule = Rule.REWRITTEN if sent and sent[0] != head else Rule.NEVER_SENT
            if sender.number < number and not sender.peek():
                rule = Rule.TRUNCATED
            detail = f"{reader.party} had a {line.title} from line {number} of {sender.path}"
            self._findings.add(rule, name, reader.where, detail)

    def note_acts(self, line: About, parties: list[int], reader: Reader) -> None:
        key = line.kind, line.run, line.round
        act = line.dealing if line.kind == "Deal" else (line.choice, line.dealing)
        acts = self._acts[key]
        for party in parties:
            name = reader.names[party]
            if acts.setdefault(name, act) != act:
                detail = f"another {line.title} is on record"
                self._findings.add(_ONCE[line.kind], name, reader.where, detail)
            if name == reader.party:
                self._admitted[key].add(name)
            elif isinstance(line, Stored) and name in self._readers:
                self._restored.setdefault((*key, name), reader.where)

    def note_sum(self, line: About, vote: object, reader: Reader) -> None:
        if self._sums.setdefault((line.run, line.round), vote) != vote:
            self._findings.add(Rule.TWO_SUMS, reader.party, reader.where, f"its {line.title}")

    def note_terms(self, run: str, start: Start, reader: Reader) -> None:
        terms = start.sites, start.protocol, start.colluders, start.dropouts
        first, party = self._terms.setdefault(run, (terms, reader.party))
        if first != terms:
            self._findings.add(Rule.OTHER_TERMS, reader.party, reader.where, f"than {party}'s")

    def settle(self) -> None:
        for (kind, run, number, name), where in self._restored.items():
            if name not in self._admitted[kind, run, number]:
                self._findings.add(Rule.NEVER_SENT, name, where, f"its {kind} of round {number}")
