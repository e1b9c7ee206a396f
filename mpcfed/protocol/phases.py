"""The phases of a round at one site, and every transition between them.

Theory of operation
-------------------

A round adds up one vector from each of several *dealers*. The *holders* keep the shares and vote.
By default every site is a holder, and the round's task says which sites deal. (Where a federation
names its holders, all this goes on among those, and result.py hands the result to the other sites.)
The work is done by three parts, each of which has its own messages:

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

A round with a program
----------------------

A `ProgramRound` never opens the sum. The openers of the first vote are the holders who compute, and
two more parts come between the agreement and the opening:

- `Computing` takes this site's share of the sum, through the program's flights, to its share of the
  outputs. It abandons the attempt if a holder that it waits for is away or too slow.
- `OutputAgreement` reports how the attempt ended, and casts a second vote: on who opens the
  outputs, or to skip the round so that the next one starts afresh.

In `TWO_VOTE_TRANSITIONS`, the only way from DECIDED to OPENING leads through both:

    DECIDED --compute--> COMPUTING --stop--> STOPPED --confirm--> CONFIRMED --open--> OPENING
                                                                      +------skip--> SKIPPED

A holder makes at most one attempt in a round: it computes only after its first vote, and never once
it has found that vote in its store. So a round has at most one set of outputs, and they are opened
only if the second vote does not skip it.

A checked round
---------------

A `CheckedRound` goes through the same phases as a program's. Each dealer also shares a proof that
its vector is within a bound, and the openers of the first vote are the holders who test the proofs:

- `Checking` exchanges their *check shares* in the phase COMPUTING, and reaches a *verdict*: the
  members whose proofs have failed. If the check shares do not fit together, the run stops.
- `CheckAgreement` casts the second vote: on who is left out, or to skip the round.

Only the sum of the other members opens. Check shares say nothing of an honest vector, so a round
may be skipped up to the second vote. After it a round is never skipped, and so has only one sum.
"""

from enum import StrEnum, auto


class Phase(StrEnum):
    """How far a round has come at this site."""

    DEALING = auto()  # shares are being dealt and collected
    VOTED = auto()  # this site has voted, and waits for a quorum of equal votes
    DECIDED = auto()  # a quorum has fixed the members, or has chosen to skip the round
    COMPUTING = auto()  # the holders go through the flights of a program, or test the proofs
    STOPPED = auto()  # this site has its share of the outputs or its verdict, or gives up
    CONFIRMED = auto()  # a quorum has chosen what to open, or to skip the round
    OPENING = auto()  # pieces and slices of the sum are being exchanged
    OPENED = auto()  # this site has the whole sum
    SKIPPED = auto()  # the round has ended with no sum


class RoundEvent(StrEnum):
    """What can happen in a round. `Machine.observe` is told of each."""

    DEAL = auto()  # this site begins to deal, or sits out
    REPORT = auto()  # it has told the coordinator whose shares it holds
    VOTE = auto()  # it has voted before any choice has won
    WIN = auto()  # it has counted a quorum of equal votes
    COMPUTE = auto()  # the program's flights, or the tests of the proofs, begin
    STOP = auto()  # they have ended at this site, with or without outputs
    CONFIRM = auto()  # it has counted a quorum of equal second votes
    OPEN = auto()  # it begins to open the sum
    FINISH = auto()  # the last slice of the sum is in place
    SKIP = auto()  # it takes the round as skipped, since the winning choice names no sites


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

TWO_VOTE_TRANSITIONS = {
    **{start: end for start, end in TRANSITIONS.items() if end is not Phase.OPENING},
    (Phase.DECIDED, RoundEvent.COMPUTE): Phase.COMPUTING,
    (Phase.COMPUTING, RoundEvent.STOP): Phase.STOPPED,
    (Phase.STOPPED, RoundEvent.CONFIRM): Phase.CONFIRMED,
    (Phase.CONFIRMED, RoundEvent.OPEN): Phase.OPENING,
    (Phase.CONFIRMED, RoundEvent.SKIP): Phase.SKIPPED,
}
