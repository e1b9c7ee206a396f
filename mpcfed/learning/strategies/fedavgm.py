"""FedAvgM (Hsu, Qi and Brown, 2019): FedAvg with momentum on the average change."""

from pydantic import Field

from mpcfed.learning.strategies.fedavg import FedAvg
from mpcfed.learning.strategies.interface import Opened
from mpcfed.protocol.state import Arrays


class FedAvgM(FedAvg):
    momentum: float = Field(0.7, ge=0, lt=1)
    server_lr: float = Field(1, gt=0, le=1000)

    def apply(self, opened: Opened) -> tuple[Arrays, Arrays]:
        velocity = {
            name: self.momentum * opened.memory.get(name, 0) + change
            for name, change in opened.average.items()
        }
        return {name: self.server_lr * each for name, each in velocity.items()}, velocity
