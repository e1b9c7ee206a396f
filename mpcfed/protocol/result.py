"""Where a federation names its holders, they vote on each result and hand it to the other sites.

Most sites then see nothing of a round but its end, so they cannot tell a false slice from a true
one. Each holder therefore votes for the result that it has opened, and every site, holder or not,
takes a result only on a quorum of equal votes. Two quorums share an honest holder, which votes
once, so no two sites ever take different results.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from blake3 import blake3

from mpcfed.arithmetic.field import Array
from mpcfed.errors import MessageError
from mpcfed.protocol.agreement import Voting
from mpcfed.protocol.dealing import Dealing
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import (
    Body,
    CheckedResultVote,
    CheckedTask,
    Deal,
    Message,
    ProgramTask,
    ResultVote,
    Task,
    as_body,
    from_bitmap,
    to_bitmap,
)
from mpcfed.protocol.phases import RoundEvent
from mpcfed.protocol.round import Outcome, Round, scheme_for
from mpcfed.sharing.scheme import Randomness
lazy from mpcfed.protocol.checked_dealing import CheckedDealing

if TYPE_CHECKING:
    from mpcfed.compute.circuit import Circuit


class ResultAgreement(Voting[ResultVote]):
    """The vote on how a round has ended. It counts votes without their bodies."""

    def waiting(self) -> Wait:
        holders = self._site.parameters.holders
        return Wait("votes on the result from", holders.difference(self.votes))

    def _accept(self, vote: ResultVote, voters: list[int]) -> None:
        """Accept any result with a quorum, since an honest holder has opened it."""


class HolderRound:
    """A named holder's round: a `Round` among the holders, and then the vote on its result."""

    def __init__(self, site: Machine, inner: Round, records: Iterable[StoredMessage]) -> None:
        self._site, self._inner, self.task = site, inner, inner.task
        self.active = False
        self.circuit: Circuit | None = None
        self.deal, self.sit_out, self.is_doomed = inner.deal, inner.sit_out, inner.is_doomed
        self._agreement = ResultAgreement(site)
        self._opened: ResultVote | None = None  # how the round has ended here
        self._outcome: Outcome | None = None
        self._with_part: ResultVote | None = None  # the vote as the other sites are sent it
        for _, sender, _, message in records:
            if isinstance(message, ResultVote):
                self._agreement.count(sender, message)

    @property
    def may_deal(self) -> bool:
        return self.active and self._inner.may_deal

    @property
    def is_decided(self) -> bool:
        return self._inner.is_decided

    def receive(self, sender: int, message: Message) -> None:
        if isinstance(message, ResultVote):
            self._agreement.receive(sender, replace(message, body=b""))
        else:
            self._inner.receive(sender, message)

    def resend(self, party: int) -> None:
        site, parameters = self._site, self._site.parameters
        vote = self._agreement.votes.get(site.index)
        if party in parameters.holders or party == parameters.coordinator:
            self._inner.resend(party)
        else:
            vote = self._with_part or vote
        if vote and party != parameters.coordinator:
            site.send([party], vote)

    def advance(self) -> None:
        inner = self._inner
        inner.active, inner.circuit = self.active, self.circuit
        inner.advance()
        if self._opened is None and (outcome := inner.take_outcome()):
            self._outcome = outcome
            self._vote_for(outcome)
        self._agreement.stop_if_split()

    def take_outcome(self) -> Outcome | None:
        """Return the outcome once a quorum has it too. A holder with another has to catch up."""
        if self._opened is None or self._opened != self._agreement.winner:
            return None
        outcome, self._outcome = self._outcome, None
        return outcome

    def waiting(self) -> Wait:
        return self._agreement.waiting() if self._opened else self._inner.waiting()

    def _vote_for(self, outcome: Outcome) -> None:
        site, openers, total = self._site, sorted(self._inner.openers), outcome.total
        key = self._inner.dealings
        digest = b"" if total is None else _digest(total, key)
        sets = to_bitmap(outcome.members), to_bitmap(openers)
        flags = outcome.widens, outcome.is_abandoned
        fields = *self.task.binding, *sets, *flags, key, digest, b""
        if isinstance(self.task, CheckedTask):
            self._opened = CheckedResultVote(*fields, to_bitmap(outcome.left_out))
        else:
            self._opened = ResultVote(*fields)
        self._agreement.cast(self._opened)
        # Before a restart it may have voted for another result, if an opener has sent two slices.
        vote = self._agreement.votes[site.index]
        if vote == self._opened and total is not None and site.index in openers:
            part = _parts(total.size, openers)[site.index]
            vote = replace(vote, body=as_body(total[part].copy()))  # the caller uses the total up
        self._with_part = vote
        site.send(site.non_holders, vote)


class DealerRound:
    """The round of a site that is no holder: it deals, and waits for the holders' result.

    Each opener's vote brings one part of the total. If a part is missing or false, the round does
    not end here, and the site catches up with the holders instead.
    """

    active = False
    circuit: Circuit | None = None

    def __init__(self, site: Machine, task: Task, records: Iterable[StoredMessage]) -> None:
        self._site, self.task = site, task
        scheme = scheme_for(site.parameters, task, task.field)
        if isinstance(task, CheckedTask):
            self._dealing: Dealing = CheckedDealing(site, task, scheme)
        else:
            self._dealing = Dealing(site, task, scheme)
        self._agreement = ResultAgreement(site)
        self._size = task.outputs if isinstance(task, ProgramTask) else task.size
        self._parts: dict[int, Body] | None = {}  # by holder, until they have been joined
        for _, sender, recipient, message in records:
            if isinstance(message, Deal):
                self._dealing.restore(sender, recipient, message)

    @property
    def may_deal(self) -> bool:
        is_due = self._site.index in self._dealing.dealers and not self._dealing.sent
        return self.active and is_due and not self.is_decided

    @property
    def is_decided(self) -> bool:
        return self._agreement.winner is not None

    def deal(self, elements: Array, randomness: Randomness) -> None:
        self._site.observe(RoundEvent.DEAL)
        self._dealing.deal(elements, randomness)

    def sit_out(self, *, wide: bool) -> None:
        self._site.observe(RoundEvent.DEAL)
        self._dealing.sit_out(wide=wide)

    def receive(self, sender: int, message: Message) -> None:
        if not isinstance(message, ResultVote):
            return
        if len(message.body) > self._size * self.task.field.dtype.itemsize:
            raise MessageError("the part of the result is too long")
        if sender not in self._agreement.votes:  # this site casts no vote, so it stores none
            self._agreement.count(sender, replace(message, body=b""))
        if self._parts is not None and not self._parts.get(sender):
            self._parts[sender] = message.body

    def resend(self, party: int) -> None:
        if message := self._dealing.sent.get(party):
            self._site.send([party], message)

    def advance(self) -> None:
        pass

    def take_outcome(self) -> Outcome | None:
        winner, sites = self._agreement.winner, self._site.parameters.sites
        if winner is None:
            return None
        if not winner.members:
            self._site.observe(RoundEvent.SKIP)
            sat_out = frozenset(self._dealing.sat_out)
            return Outcome(frozenset(), winner.wide, sat_out, is_abandoned=winner.abandoned)
        if (total := self._join(winner)) is None:
            return None
        self._site.observe(RoundEvent.FINISH)
        left_out = from_bitmap(getattr(winner, "left_out", b""), sites)
        if left_out:
            self._site.effects.left_out.append((self.task.run, self.task.round, left_out))
        return Outcome(from_bitmap(winner.members, sites), total=total, left_out=left_out)

    def is_doomed(self, gone: Collection[int]) -> bool:
        return False  # only the holders can tell, and they then leave

    def waiting(self) -> Wait:
        if winner := self._agreement.winner:
            return Wait("parts of the result from", self._lacking(winner))
        return self._agreement.waiting()

    def _openers(self, winner: ResultVote) -> list[int]:
        return sorted(from_bitmap(winner.openers, self._site.parameters.sites))

    def _lacking(self, winner: ResultVote) -> frozenset[int]:
        """Return the openers from which no part of the right length has come."""
        received, word = self._parts or {}, self.task.field.dtype.itemsize
        return frozenset(
            opener
            for opener, part in _parts(self._size, self._openers(winner)).items()
            if len(received.get(opener, b"")) != (part.stop - part.start) * word
        )

    def _join(self, winner: ResultVote) -> Array | None:
        """Return the total, if all its parts are here and it is the one that was voted for."""
        if self._parts is None or self._lacking(winner):
            return None
        joined = bytearray().join(self._parts.get(each, b"") for each in self._openers(winner))
        total, self._parts = np.frombuffer(joined, self.task.field.dtype), None
        if _digest(total, winner.dealings) != winner.digest:
            return None
        return total


def _parts(size: int, openers: list[int]) -> dict[int, slice]:
    count = len(openers)
    return {
        each: slice(size * k // count, size * (k + 1) // count) for k, each in enumerate(openers)
    }


def _digest(total: Array, dealings: bytes) -> bytes:
    """Hash a total. The key covers the dealers' random tags, so a journal's reader cannot guess."""
    return blake3(as_body(total), key=dealings).digest()
