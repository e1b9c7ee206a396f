"""FedProx (Li and others, 2020): the local loss gains mu / 2 * |w - shared|²."""

from typing import TYPE_CHECKING

from pydantic import Field

from mpcfed.learning.strategies.interface import Strategy
from mpcfed.protocol.state import Arrays

if TYPE_CHECKING:
    from mpcfed.learning.local.local_work import LocalWork


class FedProx(Strategy):
    privacy_modes = ("local", "site")

    mu: float = Field(0.1, ge=0, le=10**12)

    def update(self, site: "LocalWork") -> Arrays:
        return site.train(pull=self.mu)
