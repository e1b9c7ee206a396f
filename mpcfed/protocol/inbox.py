"""Messages wait here if they come before their round has begun at this site."""

from mpcfed.protocol.messages import AnyProposal, Bound, Piece, Task, superseding


class Inbox:
    """Keeps one message of each kind from each party, for that party's latest two rounds only."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._messages: dict[int, dict[int, dict[type, Bound | AnyProposal]]] = {}

    def put(self, sender: int, message: Bound | AnyProposal) -> None:
        if isinstance(message, Piece) and message.opener != self._index:
            return  # this site asked for it before a restart, and no longer needs it
        rounds = self._messages.setdefault(sender, {})
        kind = Task if isinstance(message, Task) else type(message)
        waiting = rounds.setdefault(message.round, {})
        waiting[kind] = superseding(waiting.get(kind), message)
        if len(rounds) > 2:
            del rounds[min(rounds)]

    def find(self, number: int, kind: type) -> dict[int, Bound | AnyProposal]:
        """Return the waiting messages of one round and kind, by sender, and leave them in place."""
        found = ((s, rounds.get(number, {}).get(kind)) for s, rounds in self._messages.items())
        return {sender: message for sender, message in found if message}

    def take(self, last: int) -> list[tuple[int, Bound | AnyProposal]]:
        """Remove and return the messages of the rounds up to this one."""
        return [
            (sender, message)
            for sender, rounds in self._messages.items()
            for number in [n for n in rounds if n <= last]
            for message in rounds.pop(number).values()
        ]
