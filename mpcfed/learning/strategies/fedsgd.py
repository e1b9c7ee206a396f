"""FedSGD (McMahan and others, 2017): one step of gradient descent on all rows, a round."""

from typing import Any

from mpcfed.errors import InputError
from mpcfed.learning.strategies.interface import SiteWork, Strategy
from mpcfed.protocol.state import Arrays


class FedSGD(Strategy):
    # The distributed mode is FedSGD on clipped gradients. The local one noises only `train`.
    privacy_modes = ("distributed", "site")

    def require_fit(self, plan: Any) -> None:
        if plan.optimizer != "sgd" or plan.stragglers:
            raise InputError("fedsgd takes no local steps, so it has no optimizer or stragglers")

    def update(self, site: SiteWork) -> Arrays:
        return {name: -site.lr * gradient for name, gradient in site.gradient().items()}
