"""The phases of a round at one site, and every transition between them.

Theory of operation
-------------------

A round adds up one vector from each of several *dealers*. The *holders* keep the shares and vote.
Today every site is a holder, and the round's task says which sites deal. The work is done by three
parts, each of which has its own messages:

1. `Dealing` sends this site's shares to the holders, and keeps the shares that it receives.
2. `MemberAgreement` reports to the coordinator whose shares have come, and votes on its proposal.
   A quorum of equal votes fixes the *members*, whose vectors make up the sum, and the *openers*.
3. `Opening` takes this site's share of that sum. Each opener reconstructs one slice for all sites.

`Round` connects them. It passes each message to its part, takes the share of the sum from the
first part, over the members that the second has fixed, and gives it to the third. It alone changes
the phase, and only as `TRANSITIONS` allows:

    DEALING --vote--> VOTED --win--> DECIDED --open--> OPENING --finish--> OPENED
       |                               ^  |
       +--------------win--------------+  +----skip--> SKIPPED

The phase says what this site may do next. It does not say what the site listens to, because
messages come in any order, and a site that has finished goes on answering slower ones. So in every
phase, shares are kept and votes are counted, and a site that saw the others decide without it
still adds its vote, and its share of the sum, once the members' shares have reached it.

Two rules keep the updates secret. A site deals at most once and votes at most once in a round,
which holds across restarts because both are stored before they are sent. And the only way to
OPENING leads through DECIDED, so no share of a sum leaves before a quorum has fixed its members.

The phase is not stored. After a restart, the stored shares and votes lead to it again.
"""

from enum import StrEnum, auto


class Phase(StrEnum):
    """How far a round has come at this site."""

    DEALING = auto()  # shares are being dealt and collected
    VOTED = auto()  # this site has voted, and waits for a quorum of equal votes
    DECIDED = auto()  # a quorum has fixed the members, or has chosen to skip the round
    OPENING = auto()  # pieces and slices of the sum are being exchanged
    OPENED = auto()  # this site has the whole sum
    SKIPPED = auto()  # the round has ended with no sum


class RoundEvent(StrEnum):
    """What can happen in a round. `Machine.observe` is told of each."""

    DEAL = auto()  # this site begins to deal, or sits out
    REPORT = auto()  # it has told the coordinator whose shares it holds
    VOTE = auto()  # it has voted before any choice has won
    WIN = auto()  # it has counted a quorum of equal votes
    OPEN = auto()  # it begins to open the sum
    FINISH = auto()  # the last slice of the sum is in place
    SKIP = auto()  # it takes the round as skipped, since the winning choice has no members


TRANSITIONS = {
    (Phase.DEALING, RoundEvent.DEAL): Phase.DEALING,
    (Phase.DEALING, RoundEvent.REPORT): Phase.DEALING,
    (Phase.DEALING, RoundEvent.VOTE): Phase.VOTED,
    (Phase.DEALING, RoundEvent.WIN): Phase.DECIDED,
    (Phase.VOTED, RoundEvent.WIN): Phase.DECIDED,
    (Phase.DECIDED, RoundEvent.OPEN): Phase.OPENING,
    (Phase.DECIDED, RoundEvent.SKIP): Phase.SKIPPED,
    (Phase.OPENING, RoundEvent.FINISH): Phase.OPENED,
}
