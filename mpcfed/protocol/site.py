"""A site's state machine, which takes one run from its start through its rounds to its close."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from mpcfed.arithmetic.field import Array, Field
from mpcfed.errors import InputError, MessageError, RunError
from mpcfed.protocol.alarm import Alarms
from mpcfed.protocol.catch_up import CatchUp
from mpcfed.protocol.closing import Closing
from mpcfed.protocol.inbox import Inbox
from mpcfed.protocol.machine import Machine, StoredMessage, Wait
from mpcfed.protocol.messages import (
    Alarm,
    AnyProposal,
    Binding,
    Bound,
    Deal,
    Done,
    Fetch,
    Hello,
    Message,
    OutputVote,
    Roll,
    SitOut,
    Snapshot,
    Task,
)
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.retired import RetiredRound
from mpcfed.protocol.round import Outcome, RoundLike
from mpcfed.protocol.start import NONCE_BYTES, RunStart
from mpcfed.protocol.state import Arrays, State
from mpcfed.protocol.tasks import is_announced, make_round, needs_every_dealer, task_differences
from mpcfed.sharing.scheme import Randomness

if TYPE_CHECKING:
    from mpcfed.compute.circuit import Circuit

_OUTSIDE_ROUNDS = frozenset({Fetch, Snapshot, Done, Alarm})
_FROM_ANY_SITE = Hello, Task, Deal, SitOut, Fetch, Done, Alarm  # only holders send the rest
_LONG_TASK = 1 << 20  # elements, from which memory matters more than one more write to the disk


class Summation(NamedTuple):
    """How a site makes its rounds, and how it names the state that its messages are bound to.

    Real peers always use `SECURE`. The benchmarks' baseline and the audit supply their own.
    """

    make_round: Callable[[Machine, Task, Sequence[StoredMessage]], RoundLike]
    digest: Callable[[State], bytes]


SECURE = Summation(make_round, lambda state: state.digest)


class Site(Machine):
    """One site's part in one run.

    For each round the caller calls `begin`, then `deal` or `sit_out` if `may_deal`, and `commit`
    once there is an `outcome`. After the last round it calls `close`. `state` may jump ahead at any
    time, if the site catches up with the others.

    All sites must have the same `terms`, which cannot change during a run, except for those named
    in `adjustable`. `weight` is this site's part in averages. After a restart, `records` and
    `state` are what the site had stored. A stored round with a `retired` purpose stays shut.
    """

    def __init__(
        self,
        parameters: Parameters,
        index: int,
        terms: Mapping[str, str],
        weight: float,
        records: Sequence[StoredMessage] = (),
        state: State | None = None,
        randomness: Randomness = os.urandom,
        adjustable: Collection[str] = (),
        summation: Summation = SECURE,
        retired: Collection[str] = (),
    ) -> None:
        super().__init__(parameters, index)
        self.randomness, self._summation = randomness, summation
        self._start = RunStart(self, terms, adjustable, weight, randomness(NONCE_BYTES), records)
        self._catch_up = CatchUp(self)
        self._inbox = Inbox(index)
        self.state = state or State(self._start.run)
        self.outcome: Outcome | None = None
        self._task: Task | None = None
        self._circuit: Circuit | None = None
        # The last round is kept until this one is decided, since others may still need it.
        self._rounds: dict[int, RoundLike] = {}
        self._closing = Closing(self)
        self._alarms = Alarms(self)
        self.agreed = self.finished = False
        self.awaits_greetings = False  # the caller sets it while it waits for `ungreeted` sites
        self._restore(records, retired)
        self._restored = set(self._rounds)

    @property
    def started(self) -> bool:
        """Whether the run has an id, which takes a greeting from every site on the same terms."""
        return bool(self._start.run)

    @property
    def has_caught_up(self) -> bool:
        """Whether this site is at most a round behind the others, as far as it can find out."""
        start = self._start
        return start.missing <= self.away and self.state.round + 1 >= start.round_reached

    @property
    def weights(self) -> list[float]:
        """The weights of all sites with data, which are fixed when the run starts."""
        return self._start.weights

    @property
    def binding(self) -> Binding:
        """The run, round and state to which this site's messages are now bound."""
        return self.state.run, self.state.round, self._summation.digest(self.state)

    @property
    def may_deal(self) -> bool:
        return self._round is not None and self._round.may_deal

    @property
    def ungreeted(self) -> frozenset[int]:
        """The sites that have not greeted this one since it was started."""
        return self._start.ungreeted

    @property
    def round_reached(self) -> int:
        """The latest round that this site or an honest other one is known to have reached."""
        return max(self.state.round, self._start.round_reached)

    @property
    def stored_task(self) -> Task | None:
        """The task with which the present round has begun here, if it has."""
        return self._round.task if self._round else None

    @property
    def tasks_begun(self) -> list[Task]:
        """The present round's task if it has begun here, and else those that others have sent."""
        sent = self._inbox.find(self.state.round, Task).values()
        return [self._round.task] if self._round else [t for t in sent if isinstance(t, Task)]

    @property
    def callers(self) -> frozenset[int]:
        """The sites that have announced a task for the present round, until it begins here."""
        return frozenset(self._inbox.find(self.state.round, Task))

    @property
    def closed(self) -> set[int]:
        """The other sites that have cast the closing vote, and have not been restarted since."""
        return self._closing.closed

    def pass_over(self, may_follow: Callable[[Arrays], bool]) -> None:
        """End the present round, which was begun with a retired task, with no sum and no vote.

        If another site has already ended it, that site's state is fetched instead. It may be the
        only one to have it, so the state is also taken if its arrays `may_follow` the present ones.
        """
        state = self.state
        if self._round and self._start.beyond(state.round):
            self._catch_up.may_follow = may_follow
        else:  # Nothing is erased, since a site may need this one to finish the round before.
            self._enter(replace(state, round=state.round + 1), erases=False)

    def begin(self, task: Task, circuit: Circuit | None = None) -> None:
        """Begin the present round with this task. A task with a layout is announced first.

        A `ProgramTask` comes with the circuit of the program that it names.
        """
        if task.round != self.state.round:
            return  # the site has caught up past this round meanwhile
        if self._task and self._task != task:  # the caller would get the first task's sum
            changed = task_differences(task, self._task)
            raise InputError(f"this is not the call that was left unfinished: {changed}")
        self._task, self._circuit = task, circuit
        self._note_progress()
        if task.body and not self._round:
            self.send(self.others, task)

    def deal(self, number: int, elements: Array) -> None:
        """Deal a vector in the given round, if it is not too late. Its memory is used up."""
        if number == self.state.round and self.may_deal:
            self._rounds[number].deal(elements, self.randomness)

    def sit_out(self, number: int, *, wide: bool) -> None:
        """Deal nothing in the given round, and with `wide` ask for the wide field."""
        if number == self.state.round and self.may_deal:
            self._rounds[number].sit_out(wide=wide)

    def commit(self, number: int, arrays: Arrays | None) -> None:
        """End the given round (step 5). With None, the arrays and the step stay as they were."""
        state = self.state
        if number == state.round and self.outcome:
            if arrays is not None:
                state = replace(state, step=state.step + 1, arrays=arrays)
            field = Field.WIDE if self.outcome.widens else state.field
            self._enter(replace(state, round=number + 1, field=field))

    def close(self) -> None:
        """Cast the closing vote, and serve the result until all have it or the deadline passes."""
        self._closing.cast(self.binding)

    def waiting(self) -> Wait | None:
        if self._closing.vote:
            return self._closing.waiting()
        if self._start.missing and (self._task or not self.started):
            return Wait("a link to", self._start.missing)
        if not self.started and (holders := self._start.without_roll):
            return Wait("the start of the run at", holders)
        if self.awaits_greetings and self.ungreeted:
            return Wait("a link to", self.ungreeted)
        if self._catch_up.may_follow:
            return Wait("the result of a sum from", self._start.beyond(self.state.round))
        if self._task is None or self.outcome:
            return None
        if self._round:
            what, parties = self._round.waiting()
            return Wait(what, parties - {self.index}) if parties - {self.index} else None
        called = self._inbox.find(self.state.round, Task)
        return Wait("the same call from", frozenset(self.others) - called.keys())

    def store(self, number: int, sender: int, recipient: int, message: Message) -> None:
        """Store a message, and note it as an act if it is this site's own dealing or vote."""
        super().store(number, sender, recipient, message)
        if sender == self.index and isinstance(message, Bound):
            self._start.note_act(sender, number, type(message))

    @property
    def _round(self) -> RoundLike | None:
        return self._rounds.get(self.state.round)

    def _restore(self, records: Sequence[StoredMessage], retired: Collection[str]) -> None:
        self._start.note_act(self.index, self.state.round - 1, OutputVote)
        for number, sender, _, message in records:
            if isinstance(message, Task) and message.purpose in retired:
                self._rounds[number] = RetiredRound(message)
            elif isinstance(message, Task):
                its_own = [record for record in records if record.round == number]
                self._rounds[number] = self._summation.make_round(self, message, its_own)
            self._start.note_act(sender, number, type(message))

    def _resend(self, party: int) -> None:
        if party != self.parameters.coordinator:
            # Tasks go first, so that a site that has been greeted knows of them.
            tasks = {n: each.task for n, each in self._rounds.items()}
            for task in {self.state.round: self._task, **tasks}.values():
                if task and (task.body or task.round in self._restored):
                    self.send([party], task)
            self._start.greet(party, self.state.round)
            self._catch_up.reconnected(party, self.state)
            self._closing.resend(party)
        for each in self._rounds.values():
            each.resend(party)

    def _receive(self, sender: int, message: Message) -> None:
        from_site = sender != self.parameters.coordinator
        is_holder = sender in self.parameters.holders
        if from_site and not (is_holder or isinstance(message, _FROM_ANY_SITE)):
            raise MessageError(f"a {type(message).__name__} is only for holders to send")
        if isinstance(message, Bound if from_site else AnyProposal):
            self._receive_in_run(sender, message)
        elif from_site and isinstance(message, Hello):
            self._start.receive(sender, message)
        elif from_site and isinstance(message, Roll):
            self._start.receive_roll(sender, message)
        else:
            raise MessageError(f"a {type(message).__name__} is not for that party to send here")

    def _receive_in_run(self, sender: int, message: Bound | AnyProposal) -> None:
        if not self._start.run:
            self._inbox.put(sender, message)
            return
        if message.run != self.state.run:
            if isinstance(message, AnyProposal):
                return  # the coordinator repeats its last proposal, even one of an earlier run
            raise MessageError(f"the {type(message).__name__} belongs to another run")
        its_round = self._rounds.get(message.round)
        if isinstance(message, Bound):
            if its_round or message.round == self.state.round:
                digest = its_round.task.state if its_round else self.binding[2]
                if message.state != digest:
                    self._refuse_other_state(sender)
            self._catch_up.note(sender, message)
        kind = type(message)
        self._start.note_act(sender, message.round, kind)
        if kind in _OUTSIDE_ROUNDS and self._receive_outside_rounds(sender, message):
            return
        if its_round:
            its_round.receive(sender, message)
        elif message.round >= self.state.round:
            self._inbox.put(sender, message)

    def _refuse_other_state(self, sender: int) -> NoReturn:
        """Stop the run at a fork. If the sender is no holder, the rest go on without it."""
        if sender not in self.parameters.holders:
            self.away.add(sender)
            raise MessageError("it holds another result than this site, so it computes differently")
        raise RunError(
            f"{self.parameters.name(sender)} holds another result than this site: a"
            " site sent a false slice of the last sum, or computes differently",
            suspects={sender},
        )

    def _receive_outside_rounds(self, sender: int, message: Message) -> bool:
        """Take in a message of a catch-up, the close or an alarm, and return whether it was due."""
        if isinstance(message, Fetch):
            self._catch_up.serve(sender, self.state, message)
        elif isinstance(message, Snapshot):
            self._catch_up.receive(sender, message)
        elif isinstance(message, Done) and message.round == self.state.round:
            self._closing.receive(sender)
        elif isinstance(message, Alarm):
            self._alarms.receive(sender, message)
        else:
            return False
        return True

    def _advance(self) -> None:
        self._start.advance()
        if self._start.run and not self.state.run:
            self.state = State(self._start.run)
            self._empty_inbox(last=2**64)
        number, task = self.state.round, self._task
        if task and number not in self._rounds and self._is_announced(task):
            self._rounds[number] = self._summation.make_round(self, task, ())
            self.store(number, self.index, self.index, task)
            # Whoever announces a task has stored the state that the round before led to.
            if task.size >= _LONG_TASK and self.callers >= set(self.others):
                self._erase_before(number)
            self._empty_inbox(number)
        current = self._rounds.get(number)
        if self._alarms.heard:  # the round goes on only as far as it may show who has lied
            if current:
                self._advance_round(current, task)
            if self._gone.keys() - self._alarms.heard.keys():  # which may be the alarms' cause
                self._stop_if_too_many_are_gone()
            self._alarms.advance()
            return
        if self._closing.vote:
            self._advance_close()
        elif self.left:
            self._stop_if_too_many_are_gone(needs_all=not self.started or self._is_doomed())
        if current:
            self._advance_round(current, task)
        for each in self._rounds.values():
            if each is not current:
                each.advance()
        # The caller could not read the sum of another task than its own.
        if current and (current.active or current.task == task):
            self.outcome = self.outcome or current.take_outcome()
        if later := self._catch_up.advance(self.state, has_outcome=self.outcome is not None):
            self._enter(later)
        if self.non_holders:
            self._catch_up.remind(self.state)

    def _before_stop(self, error: RunError) -> None:
        if self.parameters.liars:
            self._alarms.sound(self.binding, error)

    def _is_doomed(self) -> bool:
        """Whether the present round would wait for a dealer that has left for good."""
        if self._round:
            return self._round.is_doomed(self._gone)
        lacks_dealer = any(site < self.parameters.dealers for site in self._gone)
        return lacks_dealer and needs_every_dealer(self._task)

    def _advance_round(self, current: RoundLike, task: Task | None) -> None:
        if task and not current.active and not self._start.missing:
            self._activate(current, task)
        current.advance()
        if current.is_decided:
            self._erase_before(self.state.round)

    def _activate(self, current: RoundLike, task: Task) -> None:
        """Let the site act in the round, unless the round was stored with another task."""
        if current.task == task:
            current.active, current.circuit = True, self._circuit
        elif self._start.round_reached <= task.round:  # otherwise the site will catch up
            changed = task_differences(task, current.task)
            raise InputError(f"this is not the call that was made before the restart: {changed}")

    def _is_announced(self, task: Task) -> bool:
        """Whether the round may begin. A task with no layout needs no quorum."""
        return not task.body or is_announced(self, task, self._inbox.find(task.round, Task))

    def _advance_close(self) -> None:
        closing = self._closing
        late, has_quorum = closing.is_late(), closing.has_quorum
        if has_quorum:
            self._erase_before(self.state.round)
        self.agreed = late or has_quorum
        self.finished = late or (self.agreed and closing.has_heard_all_but(self._gone))

    def _enter(self, state: State, *, erases: bool = True) -> None:
        """Move on to a later state, whether it was committed here or fetched from the others."""
        if self._round:
            self._round.active = False
        was_closing = self._closing.vote is not None
        if erases:
            self._erase_before(max(self.state.round, state.round - 1))
        self.state = self.effects.state = state
        self._task = self._circuit = self.outcome = None
        self._closing = Closing(self)
        self._start.note_act(self.index, state.round - 1, OutputVote)
        self._catch_up.reset()
        self._note_progress()
        self._empty_inbox(state.round)
        if was_closing:  # the site caught up while closing, so it votes again on the new state
            self.close()

    def _erase_before(self, number: int) -> None:
        if self._rounds and min(self._rounds) < number:
            self._rounds = {n: each for n, each in self._rounds.items() if n >= number}
            self.effects.erase_before = number

    def _empty_inbox(self, last: int) -> None:
        for sender, message in self._inbox.take(last):
            self.receive(sender, message)
