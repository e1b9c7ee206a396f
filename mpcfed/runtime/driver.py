"""Runs a state machine on real links and storage, in a thread of its own.

The caller's thread is thus free to train while the links stay served. Only the driver's thread
touches the machine, so an interrupt in the caller cannot leave it half changed.
"""

import logging
import queue
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpcfed.errors import Error, InputError, LocalError, MessageError, RunError
from mpcfed.network.links import LINKED, Arrived, Connected, Links
from mpcfed.protocol.machine import Effects, Machine
from mpcfed.protocol.messages import Leave, Reason
from mpcfed.runtime.journal import NoJournal
from mpcfed.runtime.status import Status
from mpcfed.runtime.store import Store

log = logging.getLogger("mpcfed")

# How long a party that leaves waits for the others to acknowledge that, by its reason for leaving.
_FAREWELL_SECONDS = {Reason.FINISHED: 3, Reason.PAUSED: 1, Reason.WITHDRAWN: 15, Reason.FAILED: 6}
# On Windows, Ctrl-C cannot interrupt a wait, so a caller waits in short stretches there.
_LONGEST_WAIT = 0.5 if sys.platform == "win32" else 30


class _Request(NamedTuple):
    """A call from another thread, which waits on `answer` for None or for an error to raise."""

    action: Callable[[], object]
    until: Callable[[], object]
    answer: queue.SimpleQueue[BaseException | None]  # far cheaper than a Future


class Driver[M: Machine]:
    """Connects one party's state machine to its links, its store and its journal.

    The driver's thread starts at once. It hands the machine each event from the links and the
    time, and carries out what the machine asks for: it first stores, then writes the journal, and
    only then sends. Other threads reach the machine through `call`. The thread ends on `close` or
    on an error, and in both cases tells the other parties why this one leaves.
    """

    def __init__(
        self, machine: M, links: Links, store: Store, journal: NoJournal, status_folder: Path | None
    ) -> None:
        self.machine, self.links, self._store, self._journal = machine, links, store, journal
        self.status = Status(status_folder, machine, links)
        self._earlier_bytes = links.sent_bytes, links.received_bytes
        self._departed: set[int] = set()  # the parties that have left the run
        self.received: Counter[str] = Counter()  # messages, by kind
        # The parties that have not been sent word that this one leaves.
        self.untold = set(machine.parameters.linked(machine.index))
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._failure: BaseException | None = None  # what `call` raises once the thread has ended
        self._request: _Request | None = None  # the one whose condition is awaited
        self._reason_to_leave: Reason | None = None
        self._reason_left = Reason.PAUSED
        self._offload_error: BaseException | None = None
        machine.offload = self._offload
        self._is_hurried = False  # it is to wait no longer for the others to learn that it leaves
        self._has_ended = threading.Event()
        threading.Thread(target=self._run, name="mpcfed links", daemon=True).start()

    def call(
        self,
        action: Callable[[], object] = lambda: None,
        until: Callable[[], object] = lambda: True,
    ) -> None:
        """Run the action in the driver's thread, and wait until the condition holds there."""
        request = _Request(action, until, queue.SimpleQueue())
        self._requests.put(request)
        self.links.wake()
        while self._failure is None or not request.answer.empty():
            try:
                error = request.answer.get(timeout=_LONGEST_WAIT)
            except queue.Empty:
                continue
            if error:
                raise error
            return
        raise self._failure

    def close(self, reason: Reason) -> None:
        """Tell the others why this party leaves, unless the run has already failed here."""
        self._reason_to_leave = reason
        self.links.wake()
        try:
            self._has_ended.wait()
        finally:  # after Ctrl-C too, the thread must be done with the links before they close
            self._is_hurried = True
            self.links.wake()
            self._has_ended.wait()

    def make_way(self) -> None:
        """After `close`, wait until the others have left the run too, and start the links afresh.

        No message of the next run can then reach a party that is still in this one.
        """
        parameters = self.machine.parameters
        end = time.monotonic() + parameters.deadlines.linger + 2 * parameters.deadlines.silence
        others = set(parameters.linked(self.machine.index))
        while time.monotonic() < end and any(
            self.links.describe(party) in LINKED for party in others - self._departed
        ):
            for event in self.links.poll(end):
                if isinstance(event, Arrived):
                    with suppress(RunError):
                        self._receive(event)
                else:
                    self._departed.add(event.party)
        self.close_journal()
        self.links.start_afresh()

    def close_journal(self) -> None:
        """End the journal with the reason for leaving and the traffic of this run."""
        sent, received = self._earlier_bytes
        traffic = self.links.sent_bytes - sent, self.links.received_bytes - received
        self._journal.close(self._reason_left, *traffic)

    def _run(self) -> None:
        failure: BaseException = LocalError("this party has been closed")
        try:
            reason = self._serve()
        except BaseException as error:
            failure, reason = error, Reason.FAILED if isinstance(error, RunError) else Reason.PAUSED
        self._failure = failure
        self._answer(failure)
        while not self._requests.empty():  # a caller that comes later sees the failure itself
            self._requests.get().answer.put(failure)
        try:
            with suppress(Error):
                self._announce_leaving(reason)
        finally:
            self.status.write(reason.name.lower())
            self._reason_left = reason
            self._has_ended.set()

    def _serve(self) -> Reason:
        """Serve the machine and the callers until `close` is called, and return its reason."""
        machine = self.machine
        while self._reason_to_leave is None:
            if not self._requests.empty():
                self._request = self._requests.get()
                try:
                    self._request.action()
                except InputError as error:
                    self._answer(error)
            if self._offload_error:
                raise self._offload_error
            machine.transferring = self.links.transferring
            machine.advance(time.monotonic())
            self._carry_out_effects()
            if self._request and self._request.until():
                self._answer(None)
            self.status.update(machine.now)
            for event in self.links.poll(machine.deadline):
                if isinstance(event, Arrived):
                    self._receive(event)
                elif isinstance(event, Connected):
                    machine.connected(event.party)
                    self._departed.discard(event.party)
                else:
                    if event.party not in machine.left:
                        log.info("%s is away", machine.parameters.name(event.party))
                    machine.disconnected(event.party)
        return self._reason_to_leave

    def _offload(self, work: Callable[[], None]) -> None:
        """Do the machine's long work in another thread, so that the links' heartbeats go on."""

        def work_and_wake() -> None:
            try:
                work()
            except BaseException as error:
                self._offload_error = error
            self.links.wake()

        threading.Thread(target=work_and_wake, name="mpcfed program", daemon=True).start()

    def _answer(self, error: BaseException | None) -> None:
        if self._request:
            self._request.answer.put(error)
            self._request = None

    def _receive(self, event: Arrived) -> None:
        if event.head[:1].isupper():  # no message of a run begins so, and all a served node's do
            name = self.machine.parameters.name(event.party)
            self.links.warn(f"{name} runs `mpcfed serve`, and so takes only jobs that are proposed")
            return
        try:
            message = self._journal.read(event.party, event.head, event.body)
        except MessageError as error:
            self.machine.effects.refusals.append((event.party, str(error)))
            return
        self.received[type(message).__name__] += 1
        if isinstance(message, Leave) and message.reason != Reason.PAUSED:
            self._departed.add(event.party)
        self.machine.receive(event.party, message)

    def _carry_out_effects(self) -> None:
        effects = self.machine.take_effects()
        self._store.apply(effects)  # first, so that nothing is sent that a crash could forget
        for party, head, body in self._journal.write(effects):
            self.links.send(party, head, body)
        for _, number, sites in effects.left_out:
            log.warning(
                "left out of round %d, for an update beyond the bound or a false proof: %s",
                number,
                self.machine.parameters.name(*sites),
            )
        if effects.progress:
            self.links.allow_more()
        for party, cause in effects.refusals:
            self.links.warn(
                f"refused a message from {self.machine.parameters.name(party)}: {cause}"
            )

    def _announce_leaving(self, reason: Reason) -> None:
        """Send every party a Leave, and wait a little for each to acknowledge it."""
        machine, links, start = self.machine, self.links, time.monotonic()
        latest_start = start + machine.parameters.deadlines.slow
        while True:
            if reason is Reason.FAILED:
                self._carry_out_effects()  # a Hello, say, from which the other can name the cause
            leaves = self._journal.write(Effects(sends=[(list(self.untold), Leave(int(reason)))]))
            told = {party for party, head, body in leaves if links.send(party, head, body)}
            if told:
                self.untold -= told
                links.ask_for_acknowledgements()
            pending = self.untold | links.unacknowledged()
            if reason is not Reason.PAUSED and links.transferring & (pending - machine.left.keys()):
                # The Leave is behind a long message, and the wait begins when that has arrived.
                start = min(time.monotonic(), latest_start)
            end = start + max((self._seconds_to_wait(reason, each) for each in pending), default=0)
            if self._is_hurried or time.monotonic() >= end:
                return
            for event in links.poll(end):
                if isinstance(event, Connected):
                    machine.connected(event.party)
                    self.untold.add(event.party)
                elif isinstance(event, Arrived):
                    with suppress(RunError):
                        self._receive(event)

    def _seconds_to_wait(self, reason: Reason, party: int) -> float:
        """Return how long to wait for a party to learn that this one leaves."""
        parameters, left = self.machine.parameters, self.machine.left.get(party)
        if reason is Reason.FINISHED and party == parameters.coordinator:
            # Back from a crash, it would otherwise wait for a run that is over.
            return parameters.deadlines.linger if left in (None, Reason.PAUSED) else 0
        if left is not None or (
            party in self.untold and reason in (Reason.FINISHED, Reason.PAUSED)
        ):
            return 0
        return min(_FAREWELL_SECONDS[reason], parameters.deadlines.silence)
