"""Matches each message that a journal has received with the line of its sender's journal."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from mpcfed.tools.audit.findings import AuditRule, Findings
from mpcfed.tools.audit.lines import Received, Sent
from mpcfed.tools.audit.reader import Reader

_Key = tuple[str, str, int, str]  # sender, recipient, the sender's line, label
_Account = tuple[str, int, object]  # the head of the sender's line, bytes, content


class _Unmatched(NamedTuple):
    """A recipient's record of a message, which waits for the sender's record."""

    account: _Account
    line: int  # in the recipient's journal
    title: str


class Receipts:
    """Holds the first record of each message until the other end's record has been read.

    Either may come first, so the outcome does not depend on the order of reading.
    """

    def __init__(self, readers: Mapping[str, Reader], findings: Findings) -> None:
        self._readers, self._findings = readers, findings
        self.witnessed: Counter[str] = Counter()  # each party's last line that another confirms
        self.matched = 0  # messages
        self._sent: dict[_Key, _Account] = {}
        self._received: dict[_Key, _Unmatched] = {}
        # By sender and recipient: the recipient's first line that the sender's journal bears out.
        self._first_match: dict[tuple[str, str], int] = {}

    def are_senders_read(self, line: Received, reader: Reader) -> bool:
        """Return whether the senders' journals have been read up to the lines that this names."""
        for entry in line.parties:
            if len(entry) == 5 and entry[0] < len(reader.names):
                sender = self._readers.get(reader.names[entry[0]])
                if sender and sender is not reader and sender.number < entry[3] and sender.peek():
                    return False
        return True

    def note_sent(self, line: Sent, reader: Reader) -> None:
        content = line.content
        for party, size, label in line.parties:
            if (recipient := reader.names[party]) in self._readers:
                key, account = (reader.party, recipient, line.n, label), (line.head, size, content)
                if receipt := self._received.pop(key, None):
                    self._compare(key, account, receipt)
                else:
                    self._sent[key] = account

    def note_received(self, line: Received, reader: Reader) -> None:
        content, title = line.content, line.title
        for entry in line.parties:
            sender = reader.names[entry[0]]
            if sender not in self._readers:
                continue
            if len(entry) != 5:
                detail = f"{reader.party} had a {title} with no stamp"
                self._findings.allege(
                    AuditRule.NEVER_SENT, sender, reader.party, reader.where, detail
                )
                continue
            _, size, label, number, head = entry
            key = sender, reader.party, number, label
            receipt = _Unmatched((head, size, content), line.n, title)
            if account := self._sent.pop(key, None):
                self._compare(key, account, receipt)
            elif self._received.setdefault(key, receipt) is not receipt:
                self._allege(AuditRule.NEVER_SENT, key, receipt)

    def settle(self) -> None:
        """Account for the receipts that are left over when all journals have been read."""
        for key, receipt in self._received.items():
            sender, recipient, number, _ = key
            rule = self.rule_for_unrecorded(sender, recipient, receipt.line)
            if rule is AuditRule.NEVER_SENT and self._readers[sender].number < number:
                rule = AuditRule.TRUNCATED
            self._allege(rule, key, receipt)

    def rule_for_unrecorded(self, sender: str, recipient: str, line: int) -> AuditRule:
        """Return the rule that a sender broke by not recording what the recipient had at a line.

        If the sender's chain is whole and bears out only later messages, it was begun anew.
        """
        is_earlier = line < self._first_match.get((sender, recipient), 0)
        is_whole = not self._readers[sender].faults
        return AuditRule.BEGUN_ANEW if is_earlier and is_whole else AuditRule.NEVER_SENT

    def _compare(self, key: _Key, account: _Account, receipt: _Unmatched) -> None:
        sender, recipient, number, _ = key
        if account == receipt.account:
            self.matched += 1
            self.witnessed[sender] = max(self.witnessed[sender], number)
            self._first_match.setdefault((sender, recipient), receipt.line)
        else:
            has_other_head = account[0] != receipt.account[0]
            self._allege(
                AuditRule.REWRITTEN if has_other_head else AuditRule.NEVER_SENT, key, receipt
            )

    def _allege(self, rule: AuditRule, key: _Key, receipt: _Unmatched) -> None:
        sender, recipient, number, _ = key
        where = self._readers[recipient].place(receipt.line)
        detail = f"{recipient} had a {receipt.title} from line {number} of {sender}'s journal"
        self._findings.allege(rule, sender, recipient, where, detail)
