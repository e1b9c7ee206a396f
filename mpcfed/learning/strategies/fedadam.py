"""FedAdam (Reddi and others, 2021): Adam on the average change, with no correction of bias."""

import numpy as np
from pydantic import Field

from mpcfed.learning.strategies.fedavg import FedAvg
from mpcfed.learning.strategies.interface import Opened
from mpcfed.protocol.state import Arrays


class FedAdam(FedAvg):
    server_lr: float = Field(0.03, gt=0, le=1000)
    beta1: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.99, ge=0, lt=1)
    tau: float = Field(0.001, ge=1e-12, le=1000)

    def apply(self, opened: Opened) -> tuple[Arrays, Arrays]:
        steps = {}
        memory: dict[str, np.ndarray] = {}
        for name, change in opened.average.items():
            mean = opened.memory.get(f"mean/{name}", 0)
            square = opened.memory.get(f"square/{name}", self.tau * self.tau)
            mean = self.beta1 * mean + (1 - self.beta1) * change
            square = self.beta2 * square + (1 - self.beta2) * (change * change)
            steps[name] = self.server_lr * mean / (np.sqrt(square) + self.tau)
            memory |= {f"mean/{name}": mean, f"square/{name}": square}
        return steps, memory
