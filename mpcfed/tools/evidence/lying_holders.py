"""Deviations in a federation that names its holders: five sites with data, and four without."""

import itertools
import struct
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

from blake3 import blake3

from mpcfed.protocol.messages import (
    Deal,
    Message,
    Piece,
    Proposal,
    Report,
    ResultVote,
    Roll,
    Slice,
    Snapshot,
    Vote,
    Want,
    to_bitmap,
)
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import Arrays, State
from mpcfed.tools.evidence.monitor import BreachError
from mpcfed.tools.evidence.scripts import change, expect
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import Checks, require
from mpcfed.tools.evidence.world import parameters_with_holders

_NINE = parameters_with_holders(dealers=5, holders=4)
_DEALERS, _HOLDERS = range(_NINE.dealers), sorted(_NINE.holders)
_LIAR = _HOLDERS[-1]
CHECKS = Checks()


class ForkTrial(Trial):
    """It is also a breach if two honest sites take different results of one round."""

    @cached_property
    def results(self) -> dict[int, bytes]:
        return {}

    def settle(self, site: Site, outcome: Outcome) -> Arrays | None:
        result, number = b"" if outcome.total is None else outcome.total.tobytes(), site.state.round
        if site.index not in self.corrupt and self.results.setdefault(number, result) != result:
            raise BreachError(f"two sites took different results of round {number}")
        return super().settle(site, outcome)


def _zeros(message: Slice | ResultVote) -> bytes:
    return bytes(len(message.body))


def forking(parameters: Parameters, misled: Collection[int], seed: int = 0) -> ForkTrial:
    """The last t holders send the `misled` ones false slices, and second each one's result.

    They also pass the results on to the other sites, so that those hear of different ones.
    """
    liars = sorted(parameters.holders)[-parameters.colluders :]

    def rewrite(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, Slice) and recipient in misled:
            return replace(message, body=_zeros(message))
        return None if isinstance(message, ResultVote) else message

    def second(sender: int, recipient: int, message: Message) -> Iterator[tuple[int, Message]]:
        if isinstance(message, ResultVote) and recipient in liars:
            listeners = range(sender in misled, parameters.dealers, 2)
            yield from ((party, message) for party in (sender, *listeners))

    return ForkTrial(parameters, {*liars, parameters.coordinator}, rewrite, second, seed=seed)


@CHECKS.claim("Stopped: named holders that try to make two sites take different results")
def one_result() -> str:
    ways = [way for size in range(4) for way in itertools.combinations(_HOLDERS[:-1], size)]
    taken = 0
    for misled in ways:
        trial = forking(_NINE, misled)
        ending = trial.play(seconds=20)
        require(ending not in (Ending.BREACH, Ending.STOPPED), ": ".join([ending, *trial.errors]))
        taken += bool(trial.results)
    require(taken, "no result was ever taken")
    return f"of {len(ways)} ways to send false slices, {taken} led to one result and none to two"


@CHECKS.claim("Stopped: a named holder that sends another slice to one that has restarted")
def second_result() -> str:
    victim, misled = _HOLDERS[0], [_HOLDERS[0]]

    def rewrite(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, Slice) and recipient in misled:
            return replace(message, body=_zeros(message))
        return None if isinstance(message, ResultVote) else message

    trial = ForkTrial(_NINE, {_LIAR}, rewrite)
    trial.run(lambda: (ResultVote, victim, 0) in trial.monitor.said)
    misled.clear()
    before = len(trial.honest_sends)
    trial.crash(victim, 0.1)
    expect(trial, Ending.RIGHT, Ending.STALLED)
    again = [m for s, _, m in trial.honest_sends[before:] if s == victim and type(m) is ResultVote]
    require(again, "the holder did not vote again")
    return "the holder sent its stored vote on the result again, and no other"


@CHECKS.claim("Stopped: a named holder that hands the other sites a false result")
def false_result() -> str:
    def whole(sender: int, recipient: int, message: Message) -> Message | None:
        """Claim to be the only opener, of a total of zeros, before any honest holder speaks."""
        if isinstance(message, Vote) and recipient == _HOLDERS[0]:
            total = bytes(trial.size * trial.field.dtype.itemsize)
            digest = blake3(total, key=message.dealings).digest()
            sets = message.members, to_bitmap([_LIAR])
            vote = ResultVote(
                *message.binding, *sets, False, False, message.dealings, digest, total
            )
            for dealer in _DEALERS:
                trial.inject(sender, dealer, vote)
        return None if isinstance(message, ResultVote) else message

    trial = ForkTrial(_NINE, {_LIAR}, whole, steps=2)
    expect(trial, Ending.RIGHT)
    trial = ForkTrial(_NINE, {_LIAR}, change(ResultVote, to=_DEALERS, body=_zeros), steps=2)
    require(expect(trial, Ending.RIGHT).honest_sent(Snapshot), "no site had to catch up")
    return "neither its own total nor a false part was taken, and the sites caught up instead"


@CHECKS.claim("Stopped: a named holder that tells the other sites false weights")
def false_roll() -> str:
    def heavier(roll: Roll) -> bytes:  # the first site's, so that the others find their own right
        return bytes(roll.body[:32]) + struct.pack("<d", 1e6) + bytes(roll.body[40:])

    for seed in range(4):
        trial = Trial(_NINE, {_LIAR}, change(Roll, to=_DEALERS, body=heavier), seed=seed)
        expect(trial, Ending.RIGHT, cause="another nonce or weight")
        require(all(set(site.weights) == {1} for site in trial.sites), "a site took them")
    return "every site took the weights that a quorum of holders had sent"


@CHECKS.claim("Stopped: a site that is no holder, and acts as one")
def posing_as_a_holder() -> str:
    def pose(sender: int, recipient: int, message: Message) -> Message:
        if isinstance(message, Deal):
            everyone, holders = to_bitmap(_DEALERS), to_bitmap(_HOLDERS)
            trial.inject(sender, recipient, Want(*message.binding, holders))
            trial.inject(sender, recipient, Vote(*message.binding, b"", b"", False, b""))
            trial.inject(sender, _NINE.coordinator, Report(message.run, 0, everyone, 4, 2))
        return message

    trial = Trial(_NINE, {0, 1, 2}, pose)
    expect(trial, Ending.RIGHT, cause="only for holders")
    require(list(trial.opened) == [0], "their votes had a round skipped")
    leaked = any(isinstance(seen.message, Deal | Piece | Slice) for seen in trial.view)
    require(not leaked, "they were sent a share")
    return "the votes, reports and requests of three such sites were refused"


@CHECKS.claim("Stopped: a site that is no holder, and claims another state")
def dealer_with_another_state() -> str:
    rewrite = change(Deal, to=_HOLDERS, state=State(b"").digest)
    trial = expect(Trial(_NINE, {0}, rewrite), Ending.RIGHT, cause="computes differently")
    require(trial.opened[0] == set(_DEALERS[1:]), "its share was in the sum")
    return "the holders went on without it"


@CHECKS.claim(
    "Stopped: a coordinator that proposes too few members, or an opener that is no holder"
)
def proposals_to_holders() -> str:
    stories = {
        "too few": change(Proposal, to=_HOLDERS, members=to_bitmap(range(_NINE.least - 1))),
        "malformed": change(Proposal, to=_HOLDERS, openers=to_bitmap([0, *_HOLDERS])),
    }
    for cause, rewrite in stories.items():
        trial = expect(Trial(_NINE, {_NINE.coordinator}, rewrite), Ending.STALLED, cause=cause)
        require(not trial.honest_sent(Vote), "a holder voted for it")
    return "no holder voted for either"
