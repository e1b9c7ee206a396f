"""Up to L sites that lie while a sum is opened, with a lying coordinator."""

from collections.abc import Iterator
from dataclasses import replace

from mpcfed.arithmetic.field import Field
from mpcfed.protocol.messages import (
    Check,
    CheckProposal,
    CheckVote,
    Deal,
    Message,
    Piece,
    Slice,
)
from mpcfed.tools.evidence.checked_world import CheckedTrial
from mpcfed.tools.evidence.plots import EVERYWHERE, FOUR, PLOTS, SEVEN, Plot, expect_no_harm
from mpcfed.tools.evidence.program_world import ProgramTrial
from mpcfed.tools.evidence.scripts import change
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import Checks, require
from mpcfed.tools.evidence.world import parameters_for

_OFF = "the shares of the sum do not lie on one polynomial"
CHECKS = Checks()


@CHECKS.claim("With liars, detected: a false piece of a checked sum")
def false_checked_pieces() -> str:
    for plot in PLOTS:
        for misled in None, plot.honest_openers[:1]:
            trial = plot.checked(plot.shifting(Piece, to=misled))
            expect_no_harm(trial, Ending.STOPPED, cause=_OFF)
    trial = CheckedTrial(SEVEN, {0}, Plot(SEVEN, 1).shifting(Piece))
    require(expect_no_harm(trial, Ending.STOPPED).suspects[1] == {0}, "the liar was not found")
    trial = CheckedTrial(FOUR, {0}, change(Piece, body=b"short"))
    expect_no_harm(trial, Ending.STOPPED, cause="s0 has lied")
    return f"{EVERYWHERE} all honest sites stopped, and with a spare piece they named the liar"


@CHECKS.claim("With liars, detected: a false piece of a sum with no bound, or of outputs")
def false_unchecked_pieces() -> str:
    for plot in PLOTS:
        trial = plot.trial(Trial, plot.shifting(Piece, field=Field.NARROW))
        expect_no_harm(trial, Ending.STOPPED, cause=_OFF)
    for plot in PLOTS[:2]:
        expect_no_harm(plot.trial(ProgramTrial, plot.shifting(Piece)), Ending.STOPPED, cause=_OFF)
    # An honest holder's piece is then off, and it must not be blamed.
    rewrite = change(Deal, to={2}, body=lambda deal: bytes(len(deal.body)))
    expect_no_harm(Trial(FOUR, {0}, rewrite), Ending.STOPPED, cause=_OFF)
    return f"{EVERYWHERE} all honest sites stopped, and none was blamed for a dealer's lie"


@CHECKS.claim("With liars, stopped: the same false slice for all")
def false_slices() -> str:
    def slice_instead(sender: int, recipient: int, message: Message) -> Message:
        if isinstance(message, Piece):
            return Slice(*message.binding, bytes(len(message.body)))
        return message

    for plot in PLOTS:
        for kind in CheckedTrial, Trial:
            trial = plot.trial(kind, slice_instead)
            expect_no_harm(trial, Ending.RIGHT, Ending.STALLED, cause="not opened in slices")
    return f"{EVERYWHERE} the slices were refused, with a bound and without"


@CHECKS.claim("With liars, stopped: too few pieces to show a false one")
def pieces_without_a_spare() -> str:
    for plot in PLOTS:
        expect_no_harm(_cutting_off_the_witness(plot), Ending.STALLED)
    return f"{EVERYWHERE} no holder opened a sum whose false pieces it could not have noticed"


def _cutting_off_the_witness(plot: Plot) -> CheckedTrial:
    """The one honest opener whose piece would give the liars away dies before it sends that."""
    trial, witness = plot.checked(plot.shifting(Piece)), plot.honest_openers[-1]
    trial.crash_before[witness] = Piece
    return trial


@CHECKS.claim("With liars, stopped: holders that see the sum, and then try to have it done afresh")
def second_sum() -> str:
    for plot in PLOTS:
        for skipping in plot.honest_openers[:1], plot.honest_openers[1:], []:
            trial = _seeing_and_skipping(plot, skipping)
            ending = trial.play()
            require(ending is not Ending.BREACH, ": ".join([ending, *trial.errors]))
            seen = {m.round for _, _, m in trial.honest_sends if isinstance(m, Piece)}
            require(len(seen) <= 1, "they saw two sums of the same updates")
            require(skipping or (seen == {0} and ending is Ending.STALLED), "it did not wait")
    return f"{EVERYWHERE} a round that had sent a piece waited for theirs, and was never skipped"


def _seeing_and_skipping(plot: Plot, skipping: list[int]) -> CheckedTrial:
    """The liars keep their pieces back and second every vote, and some holders are told to skip."""

    def rewrite(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, CheckProposal) and message.round == 0 and recipient in skipping:
            return replace(message, openers=b"")
        return None if isinstance(message, Piece | CheckVote) else message

    def second(sender: int, recipient: int, message: Message) -> Iterator[tuple[int, Message]]:
        if isinstance(message, CheckVote):
            yield sender, message

    return plot.trial(CheckedTrial, rewrite, second)


@CHECKS.claim("Outside the promise: one more liar than the federation allows for")
def too_many_liars() -> str:
    plot = Plot(parameters_for(7, liars=1), count=2)
    trial = plot.checked(plot.shifting(Piece))
    trial.play()
    require(trial.took_a_wrong_sum, "the scripts are too weak to do harm")
    trial = plot.checked(plot.shifting(Check))
    trial.play()
    require((2, frozenset({6})) in trial.named, "the scripts are too weak to frame a dealer")
    return "with the same scripts, they had a wrong sum taken, and an honest dealer named"
