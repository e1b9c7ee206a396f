"""FedAvg (McMahan and others, 2017): the average of the locally trained models."""

from mpcfed.learning.strategies.interface import SiteWork, Strategy
from mpcfed.protocol.state import Arrays


class FedAvg(Strategy):
    privacy_modes = ("distributed", "local", "site")

    def update(self, site: SiteWork) -> Arrays:
        return site.train()
