"""A site that deviates, or crashes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mpcfed.protocol.messages import (
    Bound,
    Deal,
    Done,
    Hello,
    Message,
    Piece,
    Proposal,
    Slice,
    Snapshot,
    Vote,
    pack_terms,
)
from mpcfed.protocol.state import State
from mpcfed.tools.evidence.scripts import COORDINATOR, EVERYONE, FOUR, LIAR, change, expect
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import Checks, require
from mpcfed.tools.evidence.world import parameters_for

_NO_SPARES = parameters_for(4, colluders=1, dropouts=0)
CHECKS = Checks()


def _zeros(message: Deal | Piece | Slice) -> bytes:
    return bytes(len(message.body))


@CHECKS.claim("Detected: a site with another plan or model")
def another_model() -> str:
    trial = Trial(FOUR, {LIAR}, change(Hello, body=pack_terms({"plan": "another"})))
    expect(trial, Ending.STOPPED, cause="has other terms")
    require(not trial.honest_sent(Deal), "a share was sent")
    trial = Trial(FOUR, {LIAR}, change(Deal, state=bytes(32)))
    expect(trial, Ending.STOPPED, cause="holds another result")
    require(not trial.opened, "a sum was opened")
    return "other terms stopped the run before any share, and another state before any sum"


@CHECKS.claim("Stopped: a site that deals a malformed share")
def malformed_shares() -> str:
    scripts = {
        "not below p": change(Deal, body=lambda m: m.body if m.seeded else b"\xff" * len(m.body)),
        "wrong length": change(Deal, body=lambda m: bytes(m.body) + bytes(4)),
        "not for this round's task": change(Deal, task=bytes(32)),
        "another run": change(Deal, run=bytes(32)),
    }
    for cause, rewrite in scripts.items():
        trial = expect(Trial(FOUR, {LIAR}, rewrite), Ending.RIGHT, cause=cause)
        require(trial.opened == {0: EVERYONE - {LIAR}}, "its update was counted")
    return f"each of {len(scripts)} kinds was refused, and the others' sum was right"


@CHECKS.claim("Stopped: a site that deals twice in a round")
def two_dealings() -> str:
    trial = expect(Trial(FOUR, {LIAR}, change(Deal, to={0, 1}, tag=bytes(16))), Ending.STALLED)
    require(not trial.opened, "a sum was opened")
    return "the votes differed, and nothing was opened"


@CHECKS.claim("Stopped: a site that replays messages")
def replayed_messages() -> str:
    def replay(sender: int, recipient: int, message: Message) -> Iterator[tuple[int, Message]]:
        if isinstance(message, Deal):
            replays = [m for _, _, m in trial.view if isinstance(m, Bound)]
            yield from ((sender, old) for old in replays if old.round < message.round)

    trial = Trial(FOUR, {LIAR}, react=replay, steps=3)
    expect(trial, Ending.RIGHT)
    return "shares, votes, pieces and slices of earlier rounds changed no sum"


@CHECKS.claim("Stopped: a site that votes many times")
def forged_votes() -> str:
    def forge(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, Proposal):
            return message if recipient == LIAR else None
        for _ in range(FOUR.quorum if isinstance(message, Vote) else 0):
            trial.inject(sender, recipient, message)
        return message

    trial = Trial(FOUR, {LIAR, COORDINATOR}, forge)
    require(not expect(trial, Ending.STALLED).honest_sent(Piece), "a piece was sent")
    return "its vote counted once however often it came, and no piece was sent"


@CHECKS.claim("Stopped: a site that offers a false state to one that fell behind")
def false_snapshot() -> str:
    def offer(sender: int, recipient: int, message: Message) -> Message:
        if isinstance(message, Bound) and recipient == 0:
            false = State(message.run, 99, 99, arrays={"total": np.zeros(1)})
            return Snapshot(false.run, false.round, false.digest, false.to_bytes())
        return message

    trial = expect(Trial(FOUR, {LIAR}, offer, steps=2), Ending.RIGHT)
    require(all(site.state.step == 2 for site in trial.sites), "the false state was taken")
    return "a state that only t sites vouch for was not taken"


@CHECKS.claim("Detected: a false piece, when there is a spare one")
def false_pieces() -> str:
    expect(Trial(FOUR, {LIAR}, change(Piece, body=_zeros)), Ending.STOPPED, cause="one polynomial")
    return "the run stopped, since the pieces did not lie on one polynomial"


@CHECKS.claim("Detected: a false slice that only some sites get")
def forked_result() -> str:
    for steps in 1, 2:
        trial = Trial(FOUR, {LIAR}, change(Slice, to={0}, body=_zeros), steps=steps)
        expect(trial, Ending.STOPPED, cause="holds another result")
    return "the run stopped at the next round's first message, or at the closing vote"


@CHECKS.claim("Outside the promise: a site that makes all the others agree on a wrong sum")
def wrong_result() -> str:
    def false_slice(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, Slice):
            return replace(message, body=_zeros(message))
        return None if isinstance(message, Done) else message

    def false_share(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, Deal) and recipient == 1:
            return replace(message, body=_zeros(message))
        return None if isinstance(message, Piece | Slice | Done) else message

    expect(Trial(FOUR, {LIAR}, false_slice), Ending.WRONG)
    expect(Trial(FOUR, {LIAR}, false_share), Ending.WRONG)
    expect(Trial(_NO_SPARES, {LIAR}, change(Piece, body=_zeros)), Ending.WRONG)
    return (
        "one set was opened, but unnoticed the sum was wrong: after the same false slice to all,"
        " a false share with the spare piece withheld, and a false piece with D = 0"
    )


def _crash(send: int, downtime: float | None) -> bool:
    """Whether site 0 came to that send, counted from the start of the run, and crashed."""
    trial = Trial(FOUR, ())
    trial.run(lambda: sum(site.started for site in trial.sites) == FOUR.sites)
    send += trial.sends[0]
    trial.crash_at[0] = send, downtime
    return expect(trial, Ending.RIGHT).sends[0] >= send


@CHECKS.claim("A run goes on when a site crashes, and a restarted site never deals or votes anew")
def crashes() -> str:
    sends = 0
    while _crash(sends + 1, None) and _crash(sends + 1, 0.5):
        sends += 1
    require(sends, "the site never crashed")
    return f"the sum was right after a crash at each of {sends} sends, with and without a restart"
