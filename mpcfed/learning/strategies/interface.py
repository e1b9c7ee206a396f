"""What a strategy implements, and what it may use. It needs no torch."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from mpcfed.federation.files import Settings
from mpcfed.protocol.state import Arrays


class SiteWork(Protocol):
    """One round's work on a site's own rows. Arrays go by the names of the model's parameters."""

    lr: float
    weights: dict[str, np.ndarray]  # the shared model's weights at the start of the round
    memory: Arrays  # the strategy's memory, which all sites share
    own: Arrays  # the site's own memory; a new one is kept if the update is in the sum
    steps: int  # how many steps `train` has taken

    def train(self, pull: float = 0, shift: Arrays | None = None) -> Arrays:
        """Take the round's steps on gradient + pull * (w - shared) + shift. Return the change."""

    def gradient(self) -> Arrays:
        """Return the gradient of the mean loss over all training rows, at the shared weights."""


class Opened(NamedTuple):
    """What every site knows alike once a round's sum is open."""

    average: Arrays  # the weighted average of the members' updates
    memory: Arrays  # what `apply` returned in the last round; empty at first
    part: float  # the members' part of the weight of all sites
    lr: float


class Strategy(Settings, ABC):
    """A way to turn the sites' local work into the next model. Its fields are its settings.

    Arrays go by the names of the model's trainable parameters.

    A round opens one average. An update must not hold the same vector twice under factors that
    differ among sites: two such sums can be solved for two sites' vectors.
    """

    privacy_modes: ClassVar[tuple[str, ...]] = ()  # the modes whose epsilon holds with it
    counts: ClassVar[tuple[str, ...]] = ()  # the names of any whole numbers in an update
    has_own_memory: ClassVar[bool] = False

    def require_fit(self, plan: Any) -> None:
        """Raise InputError if it cannot work with the rest of the plan."""

    @abstractmethod
    def update(self, site: SiteWork) -> Arrays:
        """Do the round's local work, and return this site's part of the average."""

    def apply(self, opened: Opened) -> tuple[Arrays, Arrays]:
        """Return what to add to each parameter, and the memory for the next round.

        Every site must get the same bits, so use only + - * / and sqrt, element by element.
        """
        return opened.average, {}
