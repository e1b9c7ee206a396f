"""FedProx (Li and others, 2020): the local loss gains mu / 2 * |w - shared|²."""

from pydantic import Field

from mpcfed.learning.strategies.interface import SiteWork, Strategy
from mpcfed.protocol.state import Arrays


class FedProx(Strategy):
    privacy_modes = ("local", "site")

    mu: float = Field(0.1, ge=0, le=10**12)

    def update(self, site: SiteWork) -> Arrays:
        return site.train(pull=self.mu)
