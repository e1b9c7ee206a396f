"""What one journal says has left and reached its party."""

from collections import Counter, defaultdict
from typing import Any

from mpcfed.federation.configuration import COORDINATOR
from mpcfed.tools.audit.lines import Committed, Line, Received, Refused, Sent, Start, Stop
from mpcfed.tools.audit.reader import Reader

_CAUSES_KEPT = 100


class Tally:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # By event, kind and the other party: messages and bytes.
        self._traffic: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0])
        self._refusals: Counter[tuple[str, str]] = Counter()
        self._counts: Counter[str] = Counter()
        self._terms: dict[str, dict[str, Any]] = {}  # each once, in order

    def add(self, line: Line) -> None:
        names, counts = self._reader.names, self._counts
        if isinstance(line, Sent | Received):
            for entry in line.parties:
                total = self._traffic[line.event, line.kind, names[entry[0]]]
                total[0] += 1
                total[1] += entry[1]
                if len(entry) == 2:
                    counts["unstamped"] += 1
        elif isinstance(line, Refused):
            for (party,) in line.parties:
                is_kept = (names[party], line.cause) in self._refusals
                has_room = is_kept or len(self._refusals) < _CAUSES_KEPT
                self._refusals[names[party], line.cause if has_room else "another cause"] += 1
        elif isinstance(line, Start):
            counts["starts"] += 1
            terms = line.model_dump(include={"sites", "protocol", "colluders", "dropouts"})
            self._terms[str(terms)] = terms
        elif isinstance(line, Committed):
            counts["commits"] += 1
        elif isinstance(line, Stop):
            counts.update(stops=1, link_bytes=line.sent_bytes + line.received_bytes)

    def summary(self) -> dict[str, Any]:
        counted = "starts", "stops", "commits", "unstamped", "link_bytes"
        summary: dict[str, Any] = {name: self._counts[name] for name in counted}
        summary |= {"terms": list(self._terms.values()), "sent": [], "received": []}
        for event, kind, party in sorted(self._traffic, key=lambda k: (k[2] == COORDINATOR, k)):
            messages, size = self._traffic[event, kind, party]
            summary[event].append(
                {"kind": kind, "party": party, "messages": messages, "bytes": size}
            )
        summary["refused"] = [
            {"party": party, "cause": cause, "messages": count}
            for (party, cause), count in self._refusals.items()
        ]
        return summary
