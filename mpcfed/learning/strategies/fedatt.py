"""Attentive averaging (Ji and others, 2019): sites that move the model further count for more.

The paper weighs the sites by a softmax of their distances from the shared model. Here a site sends
its change times its own term of that softmax, and the term itself, so the quotient of the two
averages needs no site's distance.
"""

import math

import numpy as np
from pydantic import Field

from mpcfed.learning.strategies.interface import Opened, SiteWork, Strategy
from mpcfed.protocol.state import Arrays

ATTENTION = "(attention)"
_PARTS = 1 << 24  # attention is counted in parts, since an average of counts is rounded


class FedAtt(Strategy):
    privacy_modes = ("local",)  # there, everything follows from noised gradients
    counts = (ATTENTION,)

    server_lr: float = Field(1, gt=0, le=1000)
    # Without a limit, one far site would take all the attention, and the average would be its own.
    limit: float = Field(4, ge=1, le=10)

    def update(self, site: SiteWork) -> Arrays:
        change = site.train()
        distance = math.hypot(*(np.linalg.norm(each) for each in change.values()))
        attention = math.exp(min(math.log(self.limit), distance))  # the limit, if it is NaN
        weighted = {name: attention * each for name, each in change.items()}
        return {**weighted, ATTENTION: np.array(round(attention * _PARTS))}

    def apply(self, opened: Opened) -> tuple[Arrays, Arrays]:
        weighted = dict(opened.average)
        factor = self.server_lr * _PARTS / int(weighted.pop(ATTENTION))
        return {name: factor * each for name, each in weighted.items()}, {}
