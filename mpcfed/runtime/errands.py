"""Brief uses of a party's links outside a run: to test them, and to withdraw."""

import time
from contextlib import closing

from mpcfed.federation.folder import STATE_FILE, Folder
from mpcfed.network.links import LINKED
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Message, Reason
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.journal import Journal
from mpcfed.runtime.store import Store


class Bystander(Machine):
    """Keeps links open and takes no part."""

    def waiting(self) -> None:
        return None

    def _resend(self, party: int) -> None:
        pass

    def _receive(self, sender: int, message: Message) -> None:
        pass

    def _advance(self) -> None:
        pass


def try_links(folder: Folder, seconds: float) -> dict[int, str]:
    """How each other party was reached, or why not."""
    others = [party for party in range(len(folder.agreement.cards)) if party != folder.index]
    found: dict[int, str] = {}
    end = time.monotonic() + seconds

    def is_done() -> bool:
        found.update({p: driver.links.describe(p) for p in others if found.get(p) not in LINKED})
        # The coordinator stays to the end, since sites may be trying its relay.
        early = all(link in LINKED for link in found.values()) and not folder.is_coordinator
        return early or time.monotonic() > end

    with _locked(folder) as store:
        bystander = Bystander(folder.agreement.parameters, folder.index)
        driver = Driver(folder, bystander, store, Journal(folder), keeps_status=False)
        try:
            driver.call(until=is_done)
        finally:
            driver.close(Reason.PAUSED)
    return found


def withdraw_site(folder: Folder) -> list[str]:
    """Returns the parties that could not be told."""
    folder.require_role(coordinator=False)
    parameters = folder.agreement.parameters
    with _locked(folder) as store:
        store.withdraw()
        driver = Driver(folder, Bystander(parameters, folder.index), store, Journal(folder))
        driver.close(Reason.WITHDRAWN)
    return parameters.named(driver.untold)


def _locked(folder: Folder) -> closing[Store]:
    return closing(Store(folder.path / STATE_FILE, folder.agreement.run))
