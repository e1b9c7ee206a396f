"""Brief uses of a party's links outside a run: to test them, and to withdraw."""

import time
from contextlib import AbstractContextManager

from mpcfed.federation.folder import Folder
from mpcfed.network.links import LINKED
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Message, Reason
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.node import Node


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

    with Node(folder) as node, _standing_by(node, Reason.PAUSED) as driver:
        driver.call(until=is_done)
    return found


def withdraw_site(folder: Folder) -> list[str]:
    """Returns the parties that could not be told."""
    folder.require_role(coordinator=False)
    with Node(folder) as node:
        node.store.withdraw(folder.agreement.run)
        with _standing_by(node, Reason.WITHDRAWN) as driver:
            pass
    return folder.agreement.parameters.named(driver.untold)


def _standing_by(node: Node, leaving: Reason) -> AbstractContextManager[Driver[Bystander]]:
    bystander = Bystander(node.folder.agreement.parameters, node.folder.index)
    return node.take_part(lambda *_: bystander, stored=False, leaving=leaving)
