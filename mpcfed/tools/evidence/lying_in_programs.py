"""A coordinator or a site that deviates in the round of a program.

Every script here also searches all that the sites send for the sum and for their shares of it.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mpcfed.compute.circuit import INPUT_FLIGHT
from mpcfed.protocol.messages import (
    AnyProposal,
    Bound,
    Deal,
    Flight,
    Message,
    OutputProposal,
    OutputReport,
    OutputVote,
    Piece,
    Proposal,
    Report,
    Vote,
    Want,
    as_body,
    to_bitmap,
)
from mpcfed.sharing.scheme import Share
from mpcfed.tools.evidence.monitor import BreachError
from mpcfed.tools.evidence.program_world import ProgramTrial
from mpcfed.tools.evidence.scripts import COORDINATOR, EVERYONE, FOUR, LIAR, change, expect
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import Checks, require

_ALL, _WITHOUT_FIRST, _SKIP = to_bitmap(EVERYONE), to_bitmap(EVERYONE - {0}), b""
_ONE_ROUND = 4  # seconds of the simulator's clock that are enough for a round
_SKIPS = 8
CHECKS = Checks()


class _Searched(ProgramTrial):
    """It is a breach if a site sends an element of the sum, or of any holder's share of the sum.

    That finds an opening of the sum. The enumeration in programs.py finds subtler leaks.
    """

    @cached_property
    def _hidden(self) -> list[bytes]:
        total = sum(self.update(site, 0).astype(object) for site in EVERYONE) % self.field.prime
        return [element.tobytes() for element in np.array(total, self.field.dtype)]

    def tamper(self, sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, Vote) and message.members and recipient == (sender + 1) % FOUR.sites:
            self._hide_share(sender, message.round)
        body = bytes(getattr(message, "body", b""))
        if body and any(element in body for element in self._hidden):
            kind, name = type(message).__name__, self.parameters.name(sender)
            raise BreachError(f"{name} sent the sum, or a share of it, in a {kind}")
        if recipient == COORDINATOR and not isinstance(message, Report | OutputReport):
            raise BreachError(f"the coordinator was sent a {type(message).__name__}")
        return super().tamper(sender, recipient, message)

    def _hide_share(self, holder: int, number: int) -> None:
        """Work out a voter's share of the sum from the shares on its disk."""
        scheme = self.parameters.scheme(self.field)
        shares = [
            Share(bytes(deal.body) if deal.seeded else np.frombuffer(deal.body, scheme.dtype))
            for its_round, _, recipient, deal in self.disks[holder].load()[0]
            if isinstance(deal, Deal) and (its_round, recipient) == (number, holder)
        ]
        if shares:
            self._hidden.extend(each.tobytes() for each in scheme.add_elements(shares, self.size))


def _sent_first[Kind: Bound | OutputReport](trial: Trial, kind: type[Kind]) -> list[Kind]:
    """List the honest sites' messages of one kind in the first round."""
    return [m for _, _, m in trial.honest_sends if isinstance(m, kind) and m.round == 0]


def _two_faced(kind: type[AnyProposal], told: Sequence[bytes]) -> _Searched:
    """Play a round in which site i is proposed the openers told[i], and the liar seconds each."""
    ballot = Vote if kind is Proposal else OutputVote

    def propose(sender: int, recipient: int, message: Message) -> Message | None:
        if isinstance(message, AnyProposal) and type(message) is kind and recipient != LIAR:
            return replace(message, openers=told[recipient])
        return None if isinstance(message, ballot) else message

    def second(sender: int, recipient: int, message: Message) -> Iterator[tuple[int, Message]]:
        if isinstance(message, Bound) and type(message) is ballot:
            yield sender, message
            yield sender, Want(*message.binding, _ALL)

    trial = _Searched(FOUR, {COORDINATOR, LIAR}, propose, second)
    ending = trial.play(_ONE_ROUND)
    require(ending in (Ending.RIGHT, Ending.STALLED), ": ".join([ending, *trial.errors]))
    return trial


@CHECKS.claim("A program's round opens its outputs, and neither the sum nor a share of it")
def programs_keep_the_sum_shared() -> str:
    count = 0
    for holders in _ALL, _WITHOUT_FIRST:
        trial = _Searched(FOUR, {COORDINATOR}, change(Proposal, openers=holders))
        require(expect(trial, Ending.RIGHT).honest_sent(Piece), "no outputs were opened")
        count += len(trial.honest_sends)
    return (
        f"none of {count} messages held an element of either, whether all sites computed or only a"
        " quorum; the coordinator got only reports. The scripts below are searched alike"
    )


@CHECKS.claim("Stopped: a coordinator that names other computing holders to different sites")
def different_holders() -> str:
    stories, computed = list(itertools.product([_ALL, _WITHOUT_FIRST], repeat=LIAR)), 0
    for told in stories:
        trial = _two_faced(Proposal, told)
        pairs = {(a, b) for a, b, message in trial.honest_sends if isinstance(message, Flight)}
        # Site 0 computes only if the choice of all four wins, which takes two honest votes.
        if told.count(_ALL) < 2:
            require(0 not in itertools.chain(*pairs), "sites computed with holders who had lost")
        reported = {report.holders for report in _sent_first(trial, OutputReport)}
        require(len(reported) <= 1, "sites computed among different holders")
        computed += bool(pairs)
    require(computed, "no site ever computed")
    return (
        f"in {len(stories)} ways to mislead three sites, flights stayed within one set of holders"
    )


@CHECKS.claim("Stopped: a coordinator that has some sites open the outputs, and others skip")
def different_second_proposals() -> str:
    stories = [*itertools.product([_ALL, _SKIP], repeat=LIAR), (_ALL, _WITHOUT_FIRST, _SKIP)]
    opened = skipped = 0
    for told in stories:
        trial = _two_faced(OutputProposal, told)
        is_open, is_skipped = bool(_sent_first(trial, Piece)), 0 in trial.abandoned
        require(not (is_open and is_skipped), "outputs were opened in a round that was skipped")
        opened, skipped = opened + is_open, skipped + is_skipped
    require(opened and skipped, "the second vote never went both ways")
    return (
        f"of {len(stories)} ways to mislead three sites, with a fourth that votes for each,"
        f" {opened} opened the outputs, {skipped} skipped the round and none did both"
    )


@CHECKS.claim("Stopped: a coordinator that names too few holders to compute, or too few openers")
def too_few_openers() -> str:
    for few in {LIAR}, {0, LIAR}:
        for kind, ballot, cause in (
            (Proposal, Vote, "malformed"),
            (OutputProposal, OutputVote, "too few openers"),
        ):
            trial = _Searched(FOUR, {COORDINATOR}, change(kind, openers=to_bitmap(few)))
            expect(trial, Ending.STALLED, cause=cause)
            require(not trial.honest_sent(ballot), f"a site voted for the openers {sorted(few)}")
    return "one site or two got no honest vote, in the first vote or in the second"


@CHECKS.claim("Stopped: a coordinator that proposes to open the outputs before the first vote")
def early_second_proposal() -> str:
    def hurry(sender: int, recipient: int, report: Message) -> Iterator[tuple[int, Message]]:
        if isinstance(report, Report):
            yield sender, OutputProposal(report.run, report.round, _ALL)

    silent = _Searched(FOUR, {COORDINATOR}, lambda sender, recipient, message: None, hurry)
    expect(silent, Ending.STALLED)
    require(not any(map(silent.honest_sent, [Flight, OutputVote])), "it replaced the first vote")
    trial = expect(_Searched(FOUR, {COORDINATOR}, react=hurry), Ending.RIGHT)
    for site in EVERYONE:
        kinds = [type(message) for sender, _, message in trial.honest_sends if sender == site]
        from_vote = itertools.dropwhile(lambda kind: kind is not OutputVote, kinds)
        require(Flight not in from_vote, "an opener voted before it had outputs")
    return "no site voted for it until the first vote had won and its own flights were over"


@CHECKS.claim("Stopped: a coordinator that has every attempt skipped, to see many of them")
def endless_skips() -> str:
    trial = _Searched(FOUR, {COORDINATOR}, change(OutputProposal, openers=_SKIP))
    require(trial.run(lambda: len(trial.abandoned) >= _SKIPS), "the attempts were not skipped")
    require(not trial.honest_sent(Piece), "the outputs of a skipped attempt were opened")
    flights = {(a, b, m.round, m.number): m for a, b, m in trial.honest_sends if type(m) is Flight}
    seeds = [bytes(m.body) for m in flights.values() if m.number < INPUT_FLIGHT and len(m.body)]
    require(seeds and len(set(seeds)) == len(seeds), "a seed was used twice")
    return f"{_SKIPS} attempts opened nothing, and their {len(seeds)} seeds all differ"


@CHECKS.claim("Outside the promise: a site that sends false messages in a program's flights")
def false_flights() -> str:
    def falsify(sender: int, recipient: int, message: Message) -> Message:
        if isinstance(message, Flight) and message.number == INPUT_FLIGHT:
            elements = np.frombuffer(message.body, trial.field.dtype)
            return replace(message, body=as_body(trial.field.add(elements, 1)))
        return message

    trial = _Searched(FOUR, {0}, falsify)
    expect(trial, Ending.WRONG)
    return "the sites agreed on wrong outputs, and none noticed"
