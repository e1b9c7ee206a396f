"""Steps 2 and 3 of a round: the holders agree on whose vectors make up the sum."""

from abc import ABC, abstractmethod

from mpcfed.arithmetic.field import Field
from mpcfed.errors import MessageError
from mpcfed.protocol.alarm import accusation
from mpcfed.protocol.dealing import Dealing
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import (
    Advice,
    Bound,
    Proposal,
    Report,
    Task,
    Vote,
    from_bitmap,
    to_bitmap,
)


class Voting[V: Bound](ABC):
    """One vote among the holders, on anything: a quorum of equal messages makes the `winner`.

    An honest holder votes once, and any two quorums share an honest holder, so at most one choice
    can win. Votes are stored by their kind, so each vote in a round needs its own kind of message.
    """

    def __init__(self, site: Machine) -> None:
        self._site = site
        self.votes: dict[int, V] = {}  # by voter
        self._voters: dict[V, list[int]] = {}
        self.winner: V | None = None

    @property
    def has_voted(self) -> bool:
        return self._site.index in self.votes

    def cast(self, vote: V) -> None:
        """Store this site's vote and send it to the holders, unless the site has voted already."""
        if not self.has_voted:
            self.receive(self._site.index, vote)
            self._site.send(self._site.other_holders, vote)

    def receive(self, voter: int, vote: V) -> None:
        """Count and store a holder's first vote, and ignore any later one."""
        if voter not in self.votes:
            self.count(voter, vote)
            # Others' votes are stored too, so that this site can show up a voter that forgets.
            self._site.store(vote.round, voter, self._site.index, vote)

    def count(self, voter: int, vote: V) -> None:
        """Count a vote without storing it, as for one that was stored before a restart."""
        self.votes[voter] = vote
        voters, quorum = self._voters.setdefault(vote, []), self._site.parameters.quorum
        voters.append(voter)
        if len(voters) >= quorum:
            self._accept(vote, [voter] if self.winner else voters)
            self.winner = vote

    def stop_if_split(self) -> None:
        """Where sites may lie, stop the run once no choice can win. Honest votes never differ."""
        parameters = self._site.parameters
        if parameters.liars and len(self._voters) > 1:
            dissent = len(self.votes) - max(map(len, self._voters.values()))
            if dissent > parameters.dropouts:
                raise accusation(self._site, "the holders' votes differ, so that none can win")

    @abstractmethod
    def _accept(self, vote: V, voters: list[int]) -> None:
        """Learn of new voters for a choice that has a quorum. A MessageError stops it winning."""


class MemberAgreement(Voting[Vote]):
    """The vote on a sum's members and openers, which the coordinator proposes from the reports."""

    def __init__(self, site: Machine, task: Task, dealing: Dealing) -> None:
        super().__init__(site)
        self._task, self._dealing = task, dealing
        self._slow_time: float | None = None
        self.last_report: Report | None = None  # that the coordinator has had on the present link
        self._proposal: Proposal | None = None
        self.members: frozenset[int] = frozenset()  # those of the winner

    def report(self) -> bool:
        """Tell the coordinator whose shares are here, and return whether there was news to tell.

        The first report waits until every outstanding dealer is away, or `slow` has passed.
        """
        site, task, dealing = self._site, self._task, self._dealing
        if self._slow_time is None:
            self._slow_time = site.now + site.parameters.deadlines.slow
        if not dealing.outstanding <= site.away and not site.passed(self._slow_time):
            return False
        expected = len(dealing.tags) + (0 if task.optional else len(dealing.outstanding))
        advice = Advice.SUM if expected >= task.least else Advice.SKIP
        if any(dealing.sat_out.values()) and task.field != Field.WIDE:
            advice = Advice.GO_WIDE
        report = Report(task.run, task.round, to_bitmap(dealing.tags), task.least, int(advice))
        if is_news := report != self.last_report:
            self.last_report = report
            site.send([site.parameters.coordinator], report)
        return is_news

    def receive_proposal(self, proposal: Proposal) -> None:
        if self._proposal is None:
            self._check_choice(proposal)
            self._proposal = proposal

    def vote(self) -> None:
        """Vote for the winner, or else for the proposal, once every member's share is here."""
        choice = self.winner or self._proposal
        if choice and (digest := self._dealing.digest(self._check_choice(choice))):
            binding = self._task.binding
            self.cast(Vote(*binding, choice.members, choice.openers, choice.wide, digest))

    def waiting(self) -> Wait:
        site, parameters = self._site, self._site.parameters
        if self._proposal or self.votes:
            return Wait("votes from", parameters.holders.difference(self.votes))
        if self._dealing.outstanding:
            return Wait("shares from", frozenset(self._dealing.outstanding))
        absent = frozenset(site.away.intersection(site.other_holders))
        if len(absent) > parameters.dropouts:
            return Wait("a link to", absent)
        return Wait("a proposal from", frozenset({parameters.coordinator}))

    def _accept(self, vote: Vote, voters: list[int]) -> None:
        if not self.winner:
            self.members = self._check_choice(vote)
        for voter in voters:  # each has stored what it needs of this site's dealing
            self._dealing.sent.pop(voter, None)

    def _check_choice(self, choice: Proposal | Vote) -> frozenset[int]:
        """Return the members of a choice, or refuse it if this site could never vote for it."""
        parameters = self._site.parameters
        members = from_bitmap(choice.members, parameters.sites)
        openers = from_bitmap(choice.openers, parameters.sites)
        if members and not (len(members) >= self._task.least and members <= self._dealing.dealers):
            raise MessageError("the proposed members are too few, or not dealers")
        are_openers_valid = len(openers) >= parameters.quorum and openers <= parameters.holders
        if members and (not are_openers_valid or choice.wide):
            raise MessageError("the proposal is malformed")
        return members
