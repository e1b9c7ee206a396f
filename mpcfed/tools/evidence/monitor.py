"""The rules that the promise rests on, checked from outside the machines, on what they send."""

from collections import defaultdict
from typing import Any

from mpcfed.errors import Error
from mpcfed.protocol.messages import Deal, Message, Piece, Vote, from_bitmap
from mpcfed.protocol.parameters import Parameters


class BreachError(Error):
    """A state machine broke a rule of the protocol."""


class Monitor:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self.said: dict[tuple[Any, ...], object] = {}  # by kind, sender, any detail, and round
        self.opened: dict[int, frozenset[int]] = {}  # each round's members; none if it was skipped
        self._voters: dict[tuple[int, int], dict[Vote, set[int]]] = defaultdict(dict)

    def delivered(self, sender: int, recipient: int, message: Message) -> None:
        if isinstance(message, Vote) and sender != self._parameters.coordinator:
            self._voters[recipient, message.round].setdefault(message, set()).add(sender)

    def sent(self, sender: int, recipient: int, message: Message) -> None:
        if isinstance(message, Deal):
            self._once((Deal, sender, message.round), message.tag)
            self._once((Deal, sender, recipient, message.round), bytes(message.body))
        elif isinstance(message, Vote):
            self._once((Vote, sender, message.round), message)
        elif isinstance(message, Piece):
            self._once((Piece, sender, message.opener, message.round), bytes(message.body))
            self.decided(message.round, self._elected(sender, message.round))

    def decided(self, number: int, members: frozenset[int]) -> None:
        if self.opened.setdefault(number, members) != members:
            raise BreachError(f"round {number} was decided for two different sets")
        if 0 < len(members) < self._parameters.colluders + 2:
            raise BreachError(f"the sum of round {number} may cover only one honest site")

    def _once(self, key: tuple[Any, ...], content: object) -> None:
        if self.said.setdefault(key, content) != content:
            kind, name = key[0].__name__, self._parameters.name(key[1])
            raise BreachError(f"{name} sent two different {kind}s in round {key[-1]}")

    def _elected(self, site: int, number: int) -> frozenset[int]:
        """The members for which this site has had a quorum of votes."""
        sites = self._parameters.sites
        for vote, voters in self._voters[site, number].items():
            own = self.said.get((Vote, site, number), vote) == vote  # a crash may have held it back
            # Not `parameters.quorum`, which is among the things under test.
            if vote.members and len(voters) + own >= sites - self._parameters.dropouts:
                return from_bitmap(vote.members, sites)
        raise BreachError(f"{self._parameters.name(site)} sent a Piece without a quorum of votes")
