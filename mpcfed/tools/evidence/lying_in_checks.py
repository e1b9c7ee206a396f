"""Up to L sites that lie in a checked round, before its sum is opened, with a lying coordinator."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mpcfed.arithmetic.field import Array
from mpcfed.proof.claim import Claim
from mpcfed.proof.dealer import Dealt, prove
from mpcfed.protocol.checked_dealing import body_for
from mpcfed.protocol.messages import (
    Alarm,
    Check,
    CheckedResultVote,
    CheckedTask,
    CheckProposal,
    CheckVote,
    Deal,
    Leave,
    Message,
    Piece,
    Reason,
    Report,
    from_bitmap,
    to_bitmap,
)
from mpcfed.sharing.scheme import Randomness
from mpcfed.tools.evidence.checked_world import CheckedTrial, beyond
from mpcfed.tools.evidence.lying_dealers import FAILING, off_the_polynomial, uncommitted
from mpcfed.tools.evidence.plots import (
    EVERYWHERE,
    FOUR,
    NAMED,
    PLOTS,
    SEVEN,
    THREE,
    Plot,
    expect_no_harm,
    unchanged,
)
from mpcfed.tools.evidence.scripts import change
from mpcfed.tools.evidence.trial import Ending
from mpcfed.tools.evidence.verdict import Checks, require

CHECKS = Checks()


@CHECKS.claim("With liars, left out and named: an update beyond the bound, whatever its proof")
def false_proofs() -> str:
    for plot in PLOTS:
        for provers in itertools.batched((beyond, *FAILING), len(plot.liars), strict=False):
            trial = plot.checked(unchanged, *provers)
            cheats = frozenset(trial.provers)
            if plot.parameters is THREE:
                expect_no_harm(trial, Ending.STOPPED, cause="a sum needs 3")
                require(not trial.honest_sent(Piece), "a sum of two sites was opened")
                require(set(trial.suspects.values()) == {cheats}, "the cheat was not named alone")
            else:
                expect_no_harm(trial, Ending.RIGHT)
                require(trial.left_out == {0: cheats}, "a false proof has passed")
            require({(site, cheats) for site in plot.honest} <= {*trial.named}, "a log is silent")
    return (
        f"each of {len(FAILING) + 1} ways to cheat failed {EVERYWHERE}: every honest site named"
        " the cheat, and took the others' sum, or at three sites stopped"
    )


@CHECKS.claim("With liars, detected: a dealer that gives different holders different shares")
def dealings_off_the_polynomial() -> str:
    for plot in PLOTS:
        cheat = partial(off_the_polynomial, victims=plot.honest_openers[-1:])
        trial = plot.checked(unchanged, *[cheat] * len(plot.liars))
        expect_no_harm(trial, Ending.STOPPED, cause="test a proof do not lie on one polynomial")
        require(not trial.honest_sent(Piece), "a sum was opened")
        for others in plot.honest_openers[-1:], sorted(plot.parameters.holders)[1::2]:
            trial = expect_no_harm(_dealing_twice(plot, others), Ending.STOPPED)
            require(not trial.honest_sent(Piece), "a sum of two dealings was opened")
    expect_no_harm(_dealing_twice(Plot(FOUR), [2]), Ending.STOPPED, cause="different commitments")
    return f"false shares and second dealings stopped the run before any piece, {EVERYWHERE}"


def _dealing_twice(plot: Plot, others: list[int]) -> CheckedTrial:
    """The first liar makes two true dealings, and sends these holders the second."""
    second: list[Dealt] = []

    def twice(claim: Claim, dealer: int, elements: Array, randomness: Randomness) -> Dealt:
        second.append(prove(claim, dealer, elements, randomness))
        return prove(claim, dealer, elements, randomness)

    def rewrite(sender: int, recipient: int, message: Message) -> Message:
        if isinstance(message, Deal) and sender == 0 and recipient in others:
            return replace(message, tag=second[0].tag, body=body_for(recipient, second[0]))
        return message

    return plot.checked(rewrite, twice)


@CHECKS.claim("With liars, stopped: a share that is not the one that its dealer has committed to")
def uncommitted_shares() -> str:
    trial = CheckedTrial(FOUR, {0})
    trial.provers = {0: partial(uncommitted, victim=2)}
    expect_no_harm(trial, Ending.RIGHT, cause="not the one that the dealer has committed to")
    trial = CheckedTrial(FOUR, {0}, change(Deal, tag=bytes(32)))
    expect_no_harm(trial, Ending.RIGHT, cause="not that of the commitments")
    return "the share was refused, as was a tag of the dealer's choice, and the sum was right"


@CHECKS.claim("With liars, stopped: false shares for the holders that the vote does not name")
def unnamed_holders() -> str:
    for plot in PLOTS[1:]:
        unnamed = plot.parameters.holders.difference(plot.openers)
        trial = plot.checked(unchanged, partial(off_the_polynomial, victims=unnamed))
        expect_no_harm(trial, Ending.RIGHT)
        senders = {s for s, _, message in trial.honest_sends if isinstance(message, Check | Piece)}
        require(senders.isdisjoint(unnamed), "a holder sent a share that nobody had checked")

    def intrude(sender: int, recipient: int, message: Message) -> Message:
        if isinstance(message, CheckVote) and sender == 3:
            trial.inject(sender, recipient, Piece(*message.binding, recipient, b""))
        if isinstance(message, Deal) and sender == 3:
            trial.inject(sender, recipient, Check(*message.binding, b""))
        return message

    trial = Plot(FOUR, 0).checked(intrude)
    trial.corrupt |= {3}
    expect_no_harm(trial, Ending.RIGHT)
    return "they sent no check share or piece, none of theirs counted, and the sum was right"


@CHECKS.claim("With liars, detected: holders that try to have an honest dealer left out")
def framing_holders() -> str:
    for plot in PLOTS:
        for misled in None, plot.honest_openers[:1]:
            trial = plot.checked(plot.shifting(Check, to=misled))
            expect_no_harm(trial, Ending.STOPPED, cause="test a proof do not lie on one polynomial")
    trial = CheckedTrial(SEVEN, {0}, Plot(SEVEN, 1).shifting(Check))
    expect_no_harm(trial, Ending.STOPPED)
    require(trial.suspects[1] == {0, 6}, "a spare check share did not narrow down the suspects")
    trial = CheckedTrial(FOUR, {0}, change(Check, body=b"short"))
    expect_no_harm(trial, Ending.STOPPED, cause="s0 has lied")
    return f"{EVERYWHERE} all honest sites stopped, though only one was lied to, and none was named"


@CHECKS.claim("With liars, stopped: a holder that says it lacks an honest dealer's share")
def denying_a_share() -> str:
    def deny(report: Report) -> bytes:
        return to_bitmap(from_bitmap(report.holds, FOUR.sites) - {3})

    trial = CheckedTrial(FOUR, {0}, change(Report, to={FOUR.coordinator}, holds=deny))
    require(3 in expect_no_harm(trial, Ending.RIGHT).opened[0], "the dealer was not in the sum")
    return "the coordinator went on without that holder, and the dealer stayed in the sum"


@CHECKS.claim("With liars, detected: a coordinator that frames a dealer, or covers up for one")
def false_verdicts() -> str:
    for plot in PLOTS:
        holders, honest = plot.parameters.holders, to_bitmap([plot.parameters.dealers - 1])
        trials = [plot.checked(change(CheckProposal, to=holders, left_out=honest))]
        if plot.parameters is not THREE:
            trials.append(plot.checked(change(CheckProposal, to=holders, left_out=b""), beyond))
        for trial in trials:
            expect_no_harm(trial, Ending.STOPPED, cause="the coordinator has lied")
            require(not trial.honest_sent(Piece), "a sum was opened")
    for cause, witnesses in {"no holder": b"", "too few": to_bitmap([0])}.items():
        rewrite = change(CheckProposal, openers=witnesses, left_out=to_bitmap([3]))
        expect_no_harm(Plot(FOUR).checked(rewrite), Ending.STALLED, cause=cause)
    return f"{EVERYWHERE} no sum was opened, and the witnesses named the coordinator"


@CHECKS.claim("With liars, stopped: a named holder that tells the other sites who was left out")
def false_news() -> str:
    others = set(range(NAMED.sites)) - NAMED.holders
    rewrite = change(CheckedResultVote, to=others, left_out=to_bitmap([2]))
    trial = expect_no_harm(Plot(NAMED).checked(rewrite), Ending.RIGHT)
    require(not trial.named, "a site was named")
    return "the other sites went by the quorum, and named nobody"


@CHECKS.claim("With liars, detected: false alarms never have an honest site named alone")
def false_alarms() -> str:
    for plot in PLOTS:
        victim = to_bitmap(plot.honest_openers[-1:])

        def alarm(sender: int, recipient: int, message: Message, victim: bytes = victim) -> Message:
            return Alarm(*message.binding, victim) if isinstance(message, Deal) else message

        trial = expect_no_harm(plot.checked(alarm), Ending.STOPPED, cause="was stopped at")
        require(all(trial.suspects.values()), "nobody was suspected")
    return f"{EVERYWHERE} each honest site's suspects included a site that had raised the alarm"


@CHECKS.claim("With liars, detected: holders that try to make one site stop, and go on without it")
def singling_out() -> str:
    lies: list[tuple[Plot, Callable[[CheckedTask], Message]]] = [
        (Plot(NAMED), lambda task: Alarm(*task.binding, b"")),
        (Plot(NAMED), lambda task: replace(task, state=bytes(32))),
        (Plot(SEVEN), lambda task: Leave(int(Reason.FAILED))),
    ]
    for plot, lie in lies:
        expect_no_harm(plot.checked(partial(_lying_to_one, lie)), Ending.STOPPED)
    return "after a false alarm, state or farewell to one site, holder or not, all sites stopped"


def _lying_to_one(
    lie: Callable[[CheckedTask], Message], sender: int, recipient: int, message: Message
) -> Message:
    return lie(message) if isinstance(message, CheckedTask) and recipient == 4 else message


@CHECKS.claim("With liars, stopped: a holder that withholds its check shares")
def withheld_checks() -> str:
    def withhold(sender: int, recipient: int, message: Message) -> Message | None:
        return None if isinstance(message, Check) and message.round == 0 else message

    for plot in PLOTS:
        trial = plot.checked(withhold)
        expect_no_harm(trial, Ending.RIGHT)
        require(not trial.opened[0] and trial.opened[1], "the round was not done afresh")
    return f"{EVERYWHERE} the round was skipped with nothing opened, and the next gave the sum"
