"""The score and the information of a Cox model with Breslow's ties, at given coefficients.

With weights w = exp(x b), each time step needs the sums of w, w x and w x x' over its risk set,
divided by the first. Those sums fall by many orders of magnitude over time, more than one
fixed-point number can span, and no site may learn how far. So each is dealt as a row of digits, and
the holders find on shares where the leading one is.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpcfed.analysis.survival.digits import (
    FRACTION_DIGITS,
    SplitReals,
    digit_width,
    join,
    mantissas,
    split,
)
from mpcfed.compute import Secret, assume
from mpcfed.compute.matrices import lower_triangle
from mpcfed.compute.numbers import Number
from mpcfed.compute.wires import Wire, concatenate

LOWEST_POWER, HIGHEST_POWER = -64, 96  # of two, for the weights of a risk set that has an event
MOST_DEALT = 2**24  # numbers in one round
LARGEST_MOMENT = 2.0**14  # of the information for each event
_BELOW = 2  # the digits after the leading one that are used
_AVERAGED = 3  # the further bits of the information that count, as its steps' errors average out


class RiskSums(NamedTuple):
    """One site's sums, with a row for each time step."""

    events: np.ndarray
    weights: np.ndarray
    firsts: np.ndarray
    seconds: np.ndarray  # the lower triangle
    of_events: np.ndarray  # the sum of x over all rows with an event

    @classmethod
    def at(
        cls, linear: np.ndarray, x: np.ndarray, steps: np.ndarray, events: np.ndarray, last: int
    ) -> RiskSums:
        """Add up the risk sets, given each row's linear predictor.

        Sums that are too large for a float are infinite or NaN.
        """

        def over_risk_sets(values: np.ndarray) -> np.ndarray:
            return np.bincount(steps, values, last + 1)[::-1].cumsum()[::-1]

        columns = np.ascontiguousarray(x.T)
        pairs = zip(*np.tril_indices(len(columns)), strict=True)
        with np.errstate(over="ignore", invalid="ignore"):
            weights = np.exp(linear)
            weighted = columns * weights
            return cls(
                np.bincount(steps[events], minlength=last + 1),
                over_risk_sets(weights),
                np.column_stack([over_risk_sets(column) for column in weighted]),
                np.column_stack([over_risk_sets(weighted[i] * columns[j]) for i, j in pairs]),
                x[events].sum(axis=0),
            )


def own_moments(sums: RiskSums) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the information of one site's rows alone, which are a stratum.

    They are not finite if the weights are beyond a float's range.
    """
    used = sums.events > 0
    events, weights = sums.events[used], sums.weights[used, None]
    weights = np.where(np.isfinite(weights) & (weights > 1e-280), weights, np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        means, squares = sums.firsts[used] / weights, events @ (sums.seconds[used] / weights)
        information = squares[lower_triangle(means.shape[1])[1]] - (means.T * events) @ means
        return sums.of_events - events @ means, information


@dataclass(frozen=True)
class PooledRisk:
    """Both halves of a round in which the risk sets span the sites."""

    rows: int
    sites: int
    largest: float  # a bound on every entry of x

    @cached_property
    def _width(self) -> int:
        return digit_width(self.rows, self.sites, self.largest)

    @cached_property
    def _places(self) -> int:
        return math.ceil((HIGHEST_POWER - LOWEST_POWER) / self._width) + _BELOW

    def most_steps(self, terms: int) -> int:
        return MOST_DEALT // (self._places * (terms + 1) * (terms + 2) // 2)

    @property
    def bounds(self) -> dict[str, Any]:
        digits = dict.fromkeys(("weights", "firsts", "seconds"), 1 << self._width - 1)
        return digits | {"events": (0, self.rows), "of events": self.rows * self.largest}

    def deal(self, sums: RiskSums) -> dict[str, Any]:
        """Return one site's value."""
        large = sums.weights, sums.firsts, sums.seconds
        fits = all(np.all(np.abs(each) < 2.0 ** (HIGHEST_POWER - 2)) for each in large)
        weights, firsts, seconds = (self._digits(a if fits else np.zeros_like(a)) for a in large)
        return {
            "events": sums.events,
            "of events": sums.of_events,
            "overflows": not fits,
            "reached": np.logical_or.accumulate(weights[::-1] != 0)[::-1][_BELOW:],
            "weights": weights,
            "firsts": firsts,
            "seconds": seconds,
        }

    def moments(self, total: Any, shift: int) -> tuple[Any, Any, Any]:
        """Return on shares the score and the information over 2**shift, and whether they hold."""
        width, events, reached = self._width, total["events"], total["reached"] > 0
        holds = (events * ~reached[0]).sum() + total["overflows"] < 1
        factors = self._inverse_factors(total["weights"].number.wire, reached)
        steps, terms = total["firsts"].shape[1:]

        prime = factors[0].builder.field.prime
        whole = [factor * pow(2, width * place, prime) for place, factor in enumerate(factors)]
        inverse = sum(whole[1:], whole[0]).reshape(-1, steps, 1)
        means = SplitReals.of((inverse * total["firsts"].number.wire).cumsum().take(-1), width)
        weighted = concatenate([(f * events.number.wire).reshape(1, -1) for f in factors])
        squares = weighted @ total["seconds"].number.wire.reshape(weighted.shape[1], -1)
        _, unpacked = lower_triangle(terms)
        information = [
            (squares.take(place).take(unpacked), (place - FRACTION_DIGITS) * width)
            for place in range(len(factors))
        ]
        information += [(0 - wire, power) for wire, power in means.products(events, means)]

        def scaled(parts: list[tuple[Wire, int]], bound: float) -> Any:
            return join([(wire, power - shift) for wire, power in parts], bound)

        most = 2 * self.rows * self.largest / 2**shift
        score = total["of events"] * 2.0**-shift - scaled(means.total(events), most)
        # What the public bounds allow would leave the information few digits, so it is tested.
        holds &= (scaled(information, most * self.largest).diagonal() < LARGEST_MOMENT / 2).all()
        trusted = scaled(information, LARGEST_MOMENT).number.at_scale(_BELOW * width + _AVERAGED)
        return score, Secret(trusted), holds

    def _digits(self, values: np.ndarray) -> np.ndarray:
        """Return digits of either sign along a new first axis, lowest first.

        Dropping the low ones then rounds to the nearest, so errors do not add up to a bias.
        """
        digits, above = np.empty((self._places, *values.shape), np.int32), 0.0
        for place in reversed(range(self._places)):
            rounded = np.rint(values * 2.0 ** -(LOWEST_POWER + (place - _BELOW) * self._width))
            digits[place], above = rounded - above * 2.0**self._width, rounded
        return digits

    def _inverse_factors(self, weights: Wire, reached: Secret) -> list[Wire]:
        """Return what to multiply a sum's digits by, to get the digits of it over the weights.

        Each factor has an entry for each place and step, and gives one digit, lowest first.
        """
        width, places = self._width, self._places
        found = reached.number.wire
        leading = found - concatenate([found.take(range(1, found.shape[0])), found.take([0]) * 0])
        # The weights from their leading digit on, or 1 where nobody is at risk.
        windows = [weights.take(range(k, k + places - _BELOW)) for k in range(_BELOW + 1)]
        window = sum((w * (1 << k * width) for k, w in enumerate(windows[1:], 1)), windows[0])
        one = 1 << _BELOW * width
        chosen = (leading * window).cumsum().take(-1) + (1 - found.take(0)) * one
        size = Number(chosen, one // 4, self.sites * one << width, "f", _BELOW * width)
        inverse = mantissas(assume(1 / Secret(size), 0, 4), width)
        digits = split(inverse, range(FRACTION_DIGITS - 1, -1, -1), width)
        placed = concatenate([(leading * digit).reduced() for digit in digits])

        # A sum's digit j places above the leading one, times the inverse's k-th, goes j - k - 1
        # places above the point. No digit of a sum is higher than the square of `largest` allows.
        highest = math.ceil((2 * math.log2(self.largest) + 1) / width)
        k, lead = np.divmod(np.arange(placed.shape[0]), places - _BELOW)
        goes_to = np.arange(places)[:, None] - (lead + _BELOW) - k - 1
        return [
            placed.builder.constant(goes_to == place) @ placed
            for place in range(-FRACTION_DIGITS, highest)
        ]
