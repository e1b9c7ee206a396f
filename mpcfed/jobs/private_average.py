"""An average with differential privacy for each site's whole data, in the caller's own loop.

Nothing is assumed of how a site comes by its value. Its change from a public start is clipped, so
any other data at that site would move the sum by at most twice the clip.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from mpcfed.arithmetic.field import Array
from mpcfed.errors import InputError, RunError
from mpcfed.federation.configuration import DEFAULT_DELTA
from mpcfed.jobs.aggregations import cast_to
from mpcfed.jobs.calls import MakeStep
from mpcfed.jobs.job import Turn
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.start import start_of
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.ties import tie
from mpcfed.jobs.values import LONE, Layout, as_arrays, describe
from mpcfed.privacy.ledger import Charge, Ledger
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, digest_arrays
lazy from mpcfed.privacy import accounting

log = logging.getLogger("mpcfed")


@dataclass(frozen=True, kw_only=True)
class SitePrivacy:
    """Makes all the averages of a run together (epsilon, delta)-private for each site's data.

    The run may make `calls` averages. In each, a site's change counts up to the norm `clip`.
    """

    epsilon: float
    calls: int
    clip: float
    delta: float = DEFAULT_DELTA

    def __post_init__(self) -> None:
        for name, most in ("epsilon", math.inf), ("clip", math.inf), ("delta", 1):
            number = getattr(self, name)
            if not (isinstance(number, Real) and 0 < float(number) < most):
                limit = "finite" if most == math.inf else f"below {most}"
                raise InputError(f"{name} must be a number above 0, and {limit}")
        if not (isinstance(self.calls, Integral) and self.calls >= 1):
            raise InputError("calls must be a whole number, and at least 1")

    @cached_property
    def noise(self) -> float:
        """The deviation of the honest sites' noise on a sum, in units of twice the clip."""

        def cost(noise: float) -> float:
            return accounting.epsilon_of([Charge(noise, 1, int(self.calls))], self.delta)

        return accounting.calibrate(cost, self.epsilon)

    @property
    def terms(self) -> dict[str, str]:
        names = "epsilon", "calls", "clip", "delta", "noise"
        return {f"privacy.{name}": repr(float(getattr(self, name))) for name in names}


@dataclass(frozen=True, repr=False)
class PrivateAverages:
    """Makes the steps of one site's private averages. The gate charges the ledger for each."""

    privacy: SitePrivacy
    parameters: Parameters
    ledger: Ledger

    def averaging(self, items: Mapping[str, Any], start: Any) -> MakeStep:
        """Return what makes the step of one average, given the leaves of the site's value."""
        own, layout = as_arrays(tie(items))
        _require_private(layout, start)
        origin = start_of(start, items, own)
        return lambda turn, *_: self._step(turn, own, layout, origin)

    def _step(self, turn: Turn[JobState], own: Arrays, layout: Layout, start: Arrays) -> Step:
        """Return the step that opens `start` plus the noised mean of the sites' clipped changes."""
        privacy, parameters = self.privacy, self.parameters
        self._require_budget(turn)
        ends = np.cumsum([0, *(entry.size for entry in layout.values())]).tolist()
        places = {name: slice(ends[n], ends[n + 1]) for n, name in enumerate(layout)}

        def contribute() -> Arrays:
            change = np.empty(ends[-1])
            with np.errstate(all="ignore"):
                for name, place in places.items():
                    np.subtract(own[name].ravel(), start[name].ravel(), change[place], dtype=float)
                return {LONE: _clipped(change, privacy.clip)}

        def apply(total: Arrays, members: frozenset[int]) -> Arrays:
            return {
                name: cast_to(
                    name, start[name].ravel() + total[LONE][places[name]] / len(members), entry
                ).reshape(entry.shape)
                for name, entry in layout.items()
            }

        deviation, dealers = privacy.noise * 2 * privacy.clip, range(parameters.dealers)
        return Step(
            "private average",
            NoisedSum(ends[-1], deviation, dealers, parameters.least, parameters.corrupt_dealers),
            contribute,
            apply,
            Charge(privacy.noise, 1, 1),
            announce=True,
            details=describe(layout) | {"(start)": digest_arrays(start).hex()[:16]},
        )

    def _require_budget(self, turn: Turn[JobState]) -> None:
        state, calls = turn.shared, self.privacy.calls
        if state.step >= calls:
            raise InputError(
                f"this run has made its {calls} private averages, which have spent its epsilon of"
                f" {self.privacy.epsilon:g}"
            )
        paid = sum(charge.steps for charge in self.ledger.charges(of=state.run))
        if paid >= calls and not self.ledger.has(state.run, state.round):
            raise RunError(
                f"this site has spent the run's epsilon of {self.privacy.epsilon:g}, partly on"
                " averages that had to be repeated"
            )


def _require_private(layout: Layout, start: Any) -> None:
    if whole := [name for name, entry in layout.items() if "float" not in entry.dtype]:
        raise InputError(
            f"a private average takes real numbers only, which {whole[0]!r} is not. If it is"
            " BatchNorm's, use GroupNorm or LayerNorm instead: noise can make a variance negative"
        )
    if start is None:
        raise InputError(
            "a private average needs `start`: the model from which all sites began the round, or"
            " 0 if the value is already a change"
        )


def _clipped(change: Array, clip: float) -> Array:
    """Scale the change down to the clip. To sit out would show something of the site's data."""
    norm = float(np.linalg.norm(change))
    if not math.isfinite(norm):
        log.warning("this site's value is not finite, so it counts as no change from the start")
        return np.zeros_like(change)
    change *= clip / max(norm, clip)
    return change
