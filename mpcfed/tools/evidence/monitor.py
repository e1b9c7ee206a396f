"""The rules that the promise rests on, checked from outside the machines, on what they send."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from mpcfed.errors import Error
from mpcfed.protocol.messages import (
    Check,
    CheckedTask,
    CheckVote,
    Deal,
    Flight,
    Message,
    OutputVote,
    Piece,
    ProgramTask,
    ResultVote,
    Task,
    Vote,
    from_bitmap,
)
from mpcfed.protocol.parameters import Parameters


class BreachError(Error):
    """A state machine broke a rule of the protocol."""


class Monitor:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self.said: dict[tuple[Any, ...], object] = {}  # by kind, sender, any detail, and round
        self.opened: dict[int, frozenset[int]] = {}  # each round's members; none if it was skipped
        self._voters: dict[tuple[int, int], dict[Message, set[int]]] = defaultdict(dict)
        self._tasks: dict[tuple[int, int], Task] = {}  # by the site that announced it, and round

    def delivered(self, sender: int, recipient: int, message: Message) -> None:
        if isinstance(message, Vote | OutputVote) and sender in self._parameters.holders:
            self._voters[recipient, message.round].setdefault(message, set()).add(sender)

    def sent(self, sender: int, recipient: int, message: Message) -> None:
        is_share = isinstance(message, Deal | Piece | Flight | Check)
        if is_share and recipient not in self._parameters.holders:
            name = self._parameters.name(recipient)
            raise BreachError(f"a {type(message).__name__} went to {name}, which is no holder")
        if isinstance(message, ResultVote):
            self._once((ResultVote, sender, message.round), replace(message, body=b""))
        elif isinstance(message, Deal):
            self._once((Deal, sender, message.round), message.tag)
            self._once((Deal, sender, recipient, message.round), bytes(message.body))
        elif isinstance(message, Vote | OutputVote):
            self._once((type(message), sender, message.round), message)
        elif isinstance(message, Task):
            self._tasks[sender, message.round] = message
        elif isinstance(message, Flight | Check):
            kind = type(message)
            key = kind, sender, recipient, getattr(message, "number", 0), message.round
            self._once(key, bytes(message.body))
            holders = self._winner(Vote, sender, message).openers
            if not {sender, recipient} <= from_bitmap(holders, self._parameters.sites):
                raise BreachError(f"a {kind.__name__} of round {message.round} left its holders")
        elif isinstance(message, Piece):
            self._once((Piece, sender, message.opener, message.round), bytes(message.body))
            sites, task = self._parameters.sites, self._tasks.get((sender, message.round))
            members = from_bitmap(self._winner(Vote, sender, message).members, sites)
            if isinstance(task, CheckedTask):
                members -= from_bitmap(self._winner(CheckVote, sender, message).left_out, sites)
            self.decided(message.round, members)
            if isinstance(task, ProgramTask):
                self._winner(OutputVote, sender, message)

    def decided(self, number: int, members: frozenset[int]) -> None:
        if self.opened.setdefault(number, members) != members:
            raise BreachError(f"round {number} was decided for two different sets")
        if 0 < len(members) < self._parameters.corrupt_dealers + 2:
            raise BreachError(f"the sum of round {number} may cover only one honest site")

    def _once(self, key: tuple[Any, ...], content: object) -> None:
        if self.said.setdefault(key, content) != content:
            kind, name = key[0].__name__, self._parameters.name(key[1])
            raise BreachError(f"{name} sent two different {kind}s in round {key[-1]}")

    def _winner[V: Vote | OutputVote](
        self, kind: type[V], site: int, sent: Piece | Flight | Check
    ) -> V:
        """The vote of this kind, other than one to skip, of which the site has had a quorum."""
        number, parameters = sent.round, self._parameters
        for vote, voters in self._voters[site, number].items():
            own = self.said.get((kind, site, number), vote) == vote  # a crash may have held it back
            # Not `parameters.quorum`, which is among the things under test.
            has_won = len(voters) + own >= len(parameters.holders) - parameters.dropouts
            if has_won and isinstance(vote, kind) and not _skips(vote):
                return vote
        name, what = parameters.name(site), type(sent).__name__
        raise BreachError(f"{name} sent a {what} without a quorum of votes")


def _skips(vote: Vote | OutputVote) -> bool:
    return not (vote.members if isinstance(vote, Vote) else vote.openers)
