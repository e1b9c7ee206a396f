"""Messages that came before their round began here."""

from mpcfed.protocol.messages import Bound, Piece, Proposal


class Inbox:
    """Bounded: one message of each kind from each party, for that party's latest two rounds."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._messages: dict[int, dict[int, dict[type, Bound | Proposal]]] = {}

    def put(self, sender: int, message: Bound | Proposal) -> None:
        if isinstance(message, Piece) and message.opener != self._index:
            return  # asked for before a restart
        rounds = self._messages.setdefault(sender, {})
        rounds.setdefault(message.round, {})[type(message)] = message
        if len(rounds) > 2:
            del rounds[min(rounds)]

    def find(self, number: int, kind: type) -> dict[int, Bound | Proposal]:
        found = ((s, rounds.get(number, {}).get(kind)) for s, rounds in self._messages.items())
        return {sender: message for sender, message in found if message}

    def take(self, last: int) -> list[tuple[int, Bound | Proposal]]:
        """Remove and return the messages of the rounds up to this one."""
        return [
            (sender, message)
            for sender, rounds in self._messages.items()
            for number in [n for n in rounds if n <= last]
            for message in rounds.pop(number).values()
        ]
