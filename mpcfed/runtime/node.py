"""A running party: it holds its folder's store and links until it leaves."""

from collections.abc import Callable, Sequence
from typing import Generic, Self, TypeVar

from mpcfed.errors import InputError, RunError
from mpcfed.federation.folder import STATE_FILE, Folder
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.machine import Machine, StoredMessage
from mpcfed.protocol.messages import Reason
from mpcfed.protocol.state import State
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.journal import Journal, NoJournal
from mpcfed.runtime.store import Store

M = TypeVar("M", bound=Machine)


class Party(Generic[M]):
    def __init__(
        self,
        folder: Folder,
        make_machine: Callable[[Sequence[StoredMessage], State | None], M],
        *,
        durable: bool = True,
        always_journal: bool = False,  # even if nothing else is stored
    ) -> None:
        self.folder, run = folder, folder.agreement.run
        self.store = Store(folder.path / STATE_FILE, run if durable else None)
        try:
            if ending := self.store.ending():
                raise InputError(
                    f"{run} is over here: {ending}. Give `run` a new name to start anew"
                )
            records, state = self.store.load()
            self.machine = make_machine(records, state)
            is_real = durable or always_journal  # and no simulation or benchmark
            journal = Journal(folder, records) if is_real else NoJournal()
            self.driver = Driver(folder, self.machine, self.store, journal, keeps_status=is_real)
        except BaseException:
            self.store.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.leave(Reason.FINISHED)
        else:
            self.leave(Reason.FAILED if isinstance(error, RunError) else Reason.PAUSED)

    def leave(self, reason: Reason) -> None:
        self.driver.close(reason)
        self.store.close()


class CoordinatorParty(Party[Coordinator]):
    def __init__(self, folder: Folder, *, durable: bool = True) -> None:
        folder.require_role(coordinator=True)
        parameters = folder.agreement.parameters
        super().__init__(
            folder, lambda records, _: Coordinator(parameters, records), durable=durable
        )

    def serve(self, on_proposal: Callable[[int], None]) -> None:
        """Until the sites have finished. `on_proposal` gets the number of each secure sum."""
        machine, last = self.machine, self.machine.proposal

        def watch() -> bool:
            nonlocal last
            if machine.proposal and machine.proposal is not last:
                last = machine.proposal
                self.driver.status.progress = {"sum": last.round + 1}
                on_proposal(last.round + 1)
            return machine.finished

        self.driver.call(until=watch)
