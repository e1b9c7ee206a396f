"""FedAvg (McMahan and others, 2017): the average of the locally trained models."""

from typing import TYPE_CHECKING

from mpcfed.learning.strategies.interface import Strategy
from mpcfed.protocol.state import Arrays

if TYPE_CHECKING:
    from mpcfed.learning.local.local_work import LocalWork


class FedAvg(Strategy):
    privacy_modes = ("distributed", "local", "site")

    def update(self, site: "LocalWork") -> Arrays:
        return site.train()
