"""What a strategy implements, and what it may use. It needs no torch."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from mpcfed.federation.files import Settings
from mpcfed.protocol.state import Arrays

if TYPE_CHECKING:
    from mpcfed.learning.local.local_work import LocalWork
    from mpcfed.learning.plans.plan import Plan


class Opened(NamedTuple):
    """What every site knows alike once a round's sum is open."""

    average: Arrays  # of the members' updates, by their weights
    memory: Arrays  # what `apply` returned in the last round; empty at first
    part: float  # the members' part of the weight of all sites
    lr: float


class Strategy(Settings, ABC):
    """Its fields are its settings. Arrays go by the names of the model's trainable parameters.

    A round opens one average. An update must not hold the same vector twice under factors that
    differ among sites: two such sums can be solved for two sites' vectors.
    """

    privacy_modes: ClassVar[tuple[str, ...]] = ()  # those whose epsilon holds with it
    counts: ClassVar[tuple[str, ...]] = ()  # whole numbers that an update holds besides
    has_own_memory: ClassVar[bool] = False

    def require_fit(self, plan: "Plan") -> None:
        """Raise InputError if it cannot work with the rest of the plan."""

    @abstractmethod
    def update(self, site: "LocalWork") -> Arrays:
        """This site's part of the average."""

    def apply(self, opened: Opened) -> tuple[Arrays, Arrays]:
        """What to add to each parameter, and the memory for the next round.

        Every site must get the same bits, so use only + - * / and sqrt, element by element.
        """
        return opened.average, {}
