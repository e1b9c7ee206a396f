"""SCAFFOLD (Karimireddy and others, 2020, option II): control variates cancel a site's drift.

Each local step follows g - c_i + c, where c is the weighted mean of the sites' own c_i. The paper
sends the changes of both the model and c_i. They are one vector under two factors, which differ
among sites of different sizes, so here a site sends only its mean step and both follow from that.
With equal numbers of steps the result is the paper's.
"""

from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.learning.strategies.interface import Opened, SiteWork, Strategy
from mpcfed.protocol.state import Arrays

STEPS = "(steps)"
_PARTS = 1 << 24  # steps are counted in parts, since an average of counts is rounded


class Scaffold(Strategy):
    privacy_modes = ("local",)  # there, everything follows from noised gradients
    counts = (STEPS,)
    has_own_memory = True

    def require_fit(self, plan: Any) -> None:
        if plan.optimizer != "sgd":
            raise InputError(
                "scaffold reads gradients from the steps of sgd, and no other optimizer"
            )

    def update(self, site: SiteWork) -> Arrays:
        shift = {name: c - site.own.get(name, 0) for name, c in site.memory.items()}
        change = site.train(shift=shift)
        slope = {name: each / (-site.lr * site.steps) for name, each in change.items()}
        site.own = {name: each - shift.get(name, 0) for name, each in slope.items()}
        return slope | {STEPS: np.array(site.steps * _PARTS)}

    def apply(self, opened: Opened) -> tuple[Arrays, Arrays]:
        slope = dict(opened.average)
        length = opened.lr * int(slope.pop(STEPS)) / _PARTS
        # Each member's c_i has changed by its slope less c.
        control = {
            name: (1 - opened.part) * opened.memory.get(name, 0) + opened.part * each
            for name, each in slope.items()
        }
        return {name: -length * each for name, each in slope.items()}, control
