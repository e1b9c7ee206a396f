"""A party's node, which owns the store and the links, and the uses of it that need no job."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, Self

from mpcfed.errors import InputError, RunError
from mpcfed.federation.folder import STATE_FILE, Folder
from mpcfed.network.links import DIRECT, LINKED, RELAYED, Links
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.machine import Machine, StoredMessage
from mpcfed.protocol.messages import Message, Reason
from mpcfed.protocol.state import State
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.journal import Journal, NoJournal
from mpcfed.runtime.store import Store

# A site that starts late is first reached through the relay, which the others are already trying.
_SECONDS_TO_BECOME_DIRECT = 8


class Node:
    """A party that is ready to take part in one run after another.

    It holds the folder's lock from when it is made, and the links from its first run on. A
    simulated node is never resumed or audited, so it stores no shares and keeps no journal.
    """

    def __init__(self, folder: Folder, *, simulated: bool = False) -> None:
        folder.require_unserved()
        self.folder, self.is_simulated = folder, simulated
        self.store = Store(folder.path / STATE_FILE)
        self.restored_steps = 0  # how many steps of the latest run were found in the store
        self.driver: Driver[Any] | None = None  # the driver of the latest run

    @cached_property
    def links(self) -> Links:
        return self.folder.open_links()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "links" in vars(self):
            self.links.close()
        if self.driver:
            self.driver.close_journal()
        self.store.close()

    @contextmanager
    def take_part[M: Machine](
        self,
        make_machine: Callable[[Sequence[StoredMessage], State | None], M],
        *,
        stored: bool,
        leaving: Reason = Reason.FINISHED,
    ) -> Iterator[Driver[M]]:
        """Drive a state machine until the block ends, and then tell the others why it has left.

        The machine is made from what the store has of the folder's run, if the run is a stored one.
        """
        if self.driver:
            self.driver.make_way()
            self.driver = None
        folder, is_real = self.folder, not self.is_simulated
        records, state = self.store.load(folder.agreement.run if stored and is_real else None)
        if ending := self.store.ending():
            run = folder.agreement.run
            raise InputError(f"{run} is over here: {ending}. Give `run` a new name to start anew")
        self.restored_steps = state.step if state else 0
        machine = make_machine(records, state)
        del state  # the machine has it, and it may be large
        journal = Journal(folder, records) if is_real else NoJournal()
        del records
        # A mere test of the links leaves the status of the last run as it is.
        status_folder = folder.path if is_real and leaving is not Reason.PAUSED else None
        self.driver = driver = Driver(machine, self.links, self.store, journal, status_folder)
        try:
            yield driver
        except BaseException as error:
            leaving = Reason.FAILED if isinstance(error, RunError) else Reason.PAUSED
            raise
        finally:
            driver.close(leaving)

    def use_store[Returned](self, action: Callable[[], Returned]) -> Returned:
        """Return what the action returns. It runs in the driver's thread, which has the store."""
        found: list[Returned] = []
        if self.driver:
            self.driver.call(lambda: found.append(action()))
        return found[0]


def coordinate(
    node: Node, on_proposal: Callable[[int], None] = lambda _: None, *, stored: bool = True
) -> Driver[Any]:
    """Serve as the coordinator of one run. `on_proposal` gets the number of each secure sum."""
    node.folder.require_role(coordinator=True)
    parameters = node.folder.agreement.parameters
    with node.take_part(
        lambda records, _: Coordinator(parameters, records), stored=stored
    ) as driver:
        machine, last = driver.machine, driver.machine.proposal

        def watch() -> bool:
            nonlocal last
            if machine.proposal and machine.proposal is not last:
                last = machine.proposal
                driver.status.progress = {"sum": last.round + 1}
                on_proposal(last.round + 1)
            return machine.finished

        driver.call(until=watch)
    return driver


class IdleMachine(Machine):
    """A state machine that takes no part in any run, and only keeps the links open."""

    def waiting(self) -> None:
        return None

    def _resend(self, party: int) -> None:
        pass

    def _receive(self, sender: int, message: Message) -> None:
        pass

    def _advance(self) -> None:
        pass


def try_links(folder: Folder, seconds: float) -> dict[int, str]:
    """Try the links for up to that long, and return how each party was reached, or why not."""
    others = folder.agreement.parameters.linked(folder.index)
    found: dict[int, str] = {}
    end = time.monotonic() + seconds

    def is_done() -> bool:
        nonlocal end
        for party in others:
            link = driver.links.describe(party)
            if link == DIRECT or found.get(party) not in LINKED:
                found[party] = link
        now = time.monotonic()
        # The coordinator stays to the end, since sites may be trying its relay.
        if set(found.values()) <= set(LINKED) and not folder.is_coordinator:
            end = min(end, now + _SECONDS_TO_BECOME_DIRECT * (RELAYED in found.values()))
        return now >= end

    with Node(folder) as node, _standing_by(node, Reason.PAUSED) as driver:
        driver.call(until=is_done)
    return found


def withdraw_site(folder: Folder) -> list[str]:
    """Leave the run for good, and return the names of the parties that could not be told."""
    folder.require_role(coordinator=False)
    with Node(folder) as node:
        node.store.withdraw(folder.agreement.run)
        with _standing_by(node, Reason.WITHDRAWN) as driver:
            pass
    return folder.agreement.parameters.named(driver.untold)


def _standing_by(node: Node, leaving: Reason) -> AbstractContextManager[Driver[IdleMachine]]:
    idle = IdleMachine(node.folder.agreement.parameters, node.folder.index)
    return node.take_part(lambda *_: idle, stored=False, leaving=leaving)
