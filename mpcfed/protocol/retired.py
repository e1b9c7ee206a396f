"""A stored round whose sum an earlier version began, and which this version may not open."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from mpcfed.arithmetic.field import Array
from mpcfed.protocol.machine import Wait
from mpcfed.protocol.messages import Message, Task
from mpcfed.sharing.scheme import Randomness

if TYPE_CHECKING:
    from mpcfed.compute.circuit import Circuit


class RetiredRound:
    """Takes the place of a `Round`, and reads none of its stored shares and votes.

    It sends nothing, so nothing opens, even if a quorum has voted. `Site.pass_over` ends it.
    """

    active = may_deal = is_decided = False
    circuit: Circuit | None = None

    def __init__(self, task: Task) -> None:
        self.task = task

    def deal(self, elements: Array, randomness: Randomness) -> None: ...
    def sit_out(self, *, wide: bool) -> None: ...
    def receive(self, sender: int, message: Message) -> None: ...
    def resend(self, party: int) -> None: ...
    def advance(self) -> None: ...
    def take_outcome(self) -> None: ...

    def is_doomed(self, gone: Collection[int]) -> bool:
        return False

    def waiting(self) -> Wait:
        return Wait("nothing from", frozenset())
