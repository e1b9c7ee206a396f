"""A coordinator that deviates, alone or with a corrupt site."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mpcfed.arithmetic.field import Array
from mpcfed.protocol.messages import (
    Deal,
    Fetch,
    Message,
    Piece,
    Proposal,
    Report,
    Snapshot,
    Task,
    Vote,
    Want,
    to_bitmap,
)
from mpcfed.protocol.site import Site
from mpcfed.tools.evidence.scripts import COORDINATOR, EVERYONE, FOUR, LIAR, change, expect
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import Checks, require

_ALL, _WITHOUT_FIRST, _SKIP = to_bitmap(EVERYONE), to_bitmap(EVERYONE - {0}), b""
CHECKS = Checks()


def _two_faced(told: Sequence[bytes]) -> Trial:
    """Honest site i is proposed the members told[i], and the liar seconds every vote to all."""

    def propose(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, Proposal) and recipient != LIAR:
            return replace(message, members=told[recipient])
        return None if isinstance(message, Vote) else message

    def second(sender: int, recipient: int, message: Message) -> Iterator[tuple[int, Message]]:
        if isinstance(message, Vote):
            yield sender, message
            yield sender, Want(message.run, message.round, message.state, _ALL)

    return Trial(FOUR, {COORDINATOR, LIAR}, propose, second)


@CHECKS.claim("Stopped: a coordinator that proposes too few members")
def undersized_sets() -> str:
    sets = [s for size in range(1, FOUR.quorum) for s in itertools.combinations(EVERYONE, size)]
    for members in sets:
        trial = expect(_two_faced([to_bitmap(members)] * LIAR), Ending.STALLED, cause="too few")
        require(not trial.honest_sent(Vote), f"a site voted for {members}")
    return f"none of the {len(sets)} sets below the quorum got an honest vote"


@CHECKS.claim(
    "Stopped: a coordinator that proposes different sets, with a site that votes for each"
)
def different_sets() -> str:
    opened = 0
    stories = list(itertools.product([_ALL, _WITHOUT_FIRST, _SKIP], repeat=LIAR))
    for told in stories:
        trial = _two_faced(told)
        ending = trial.play(seconds=2)  # long enough for the first round
        require(ending in (Ending.RIGHT, Ending.STALLED), ": ".join([ending, *trial.errors]))
        opened += bool(trial.opened.get(0))
    require(opened, "no set was ever opened")
    return f"of {len(stories)} ways to mislead three sites, {opened} opened one set and none two"


@CHECKS.claim("Stopped: a coordinator that proposes another set to a site that has restarted")
def second_proposal() -> str:
    told = [_ALL, _ALL, _WITHOUT_FIRST]
    trial = _two_faced(told)
    trial.run(lambda: (Vote, 1, 0) in trial.monitor.said)
    told[1] = _WITHOUT_FIRST
    trial.crash(1, 1)
    expect(trial, Ending.RIGHT, Ending.STALLED)
    votes = sum(seen[:2] == (1, LIAR) and type(seen.message) is Vote for seen in trial.honest_sends)
    require(votes > 1, "the site did not vote again")
    return "the site sent its stored vote again, and no other"


@CHECKS.claim("Stopped: a coordinator that replays a proposal")
def replayed_proposals() -> str:
    trial = Trial(FOUR, {COORDINATOR}, change(Proposal, round=0), steps=2)
    require(list(expect(trial, Ending.STALLED).opened) == [0], "it counted in a later round")
    trial = Trial(FOUR, {COORDINATOR}, change(Proposal, run=bytes(32)))
    expect(trial, Ending.STALLED)
    require(not trial.honest_sent(Vote), "it got a vote in another run")
    return "that of an earlier round or of another run got no vote"


@CHECKS.claim("Stopped: a coordinator that poses as a site")
def posing_as_a_site() -> str:
    def pose(sender: int, recipient: int, report: Message) -> Iterator[tuple[int, Message]]:
        site = trial.machines[sender]
        if isinstance(report, Report) and isinstance(site, Site):  # even given the state's digest
            yield sender, Want(*site.binding, _ALL)
            yield sender, Fetch(report.run, 0, site.binding[2])

    trial = Trial(FOUR, {COORDINATOR}, react=pose, steps=2)
    expect(trial, Ending.RIGHT, cause="not for that party")
    leaked = any(isinstance(seen.message, Deal | Piece | Snapshot) for seen in trial.view)
    require(not leaked, "it was answered")
    return "its requests for pieces and for the state were refused"


class _Unchanging(Trial):
    def update(self, site: int, step: int) -> Array:
        return super().update(site, 0)


class _Exact(Trial):
    def task(self, site: Site) -> Task:
        return replace(super().task(site), least=FOUR.sites)


@CHECKS.claim("Stopped: a coordinator that leaves a site out of an exact sum")
def exact_sums_need_all() -> str:
    trial = _Exact(FOUR, {COORDINATOR}, change(Proposal, members=_WITHOUT_FIRST))
    require(not expect(trial, Ending.STALLED, cause="too few").opened, "the sum was opened")
    return "no site voted for it"


@CHECKS.claim("Outside the promise: a coordinator that calls a live site dead")
def calling_a_site_dead() -> str:
    rewrite = change(Proposal, members=lambda m: _WITHOUT_FIRST if m.round else _ALL)
    trial = _Unchanging(FOUR, {COORDINATOR}, rewrite, steps=2)
    trial.run(lambda: any(site.state.step for site in trial.sites))
    before = max(trial.sites, key=lambda site: site.state.step).state.arrays["total"]
    after = expect(trial, Ending.RIGHT).sites[0].state.arrays["total"]
    shown = trial.field.subtract(before, after).tolist() == trial.update(0, 0).tolist()
    require(shown, "the two sums were not over the proposed sets")
    return (
        "each round opened one sum; but with updates that did not change, the difference of two"
        " sums, which every site sees, was the update of the site that was left out"
    )
