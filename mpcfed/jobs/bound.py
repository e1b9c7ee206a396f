"""The public bound on the norm of a site's vector, and how one bit from each site moves it.

A site's bit says whether its norm is beyond a public figure, and only the count of ones opens. A
liar can choose its bit, but the honest sites are the majority of every round. So the count is
above half if the figure is below every honest norm, and below half if it is above them all.

Only correctly rounded operations are used, so that every site gets the same bits.
"""

import math
from dataclasses import dataclass
from typing import Self

from mpcfed.jobs.state import JobState

SMALLEST_BOUND, LARGEST_BOUND = 2.0**-64, 2.0**64
_NARROW_ENOUGH = 1.5  # the ratio between the ends of a search that has ended
_PACE = 0.3  # the bound moves by this part in a round in which all sites' bits are alike


@dataclass(frozen=True, repr=False, eq=False)
class BoundSearch(JobState):
    """Finds the size of the sites' norms by asking about one guess after another.

    It takes ever longer strides until it has passed them, and then halves the range. That takes two
    questions after a good first guess, about six if that is off by a factor of 16, and 15 at most.
    """

    guess: float = 1
    low: float = 0  # the greatest guess that was too low
    high: float = math.inf  # the least that was not
    stride: float = math.sqrt(2)

    @property
    def found(self) -> float | None:
        """Return the bound, once the search has ended."""
        if self.high <= max(self.low * _NARROW_ENOUGH, SMALLEST_BOUND) or self.low >= LARGEST_BOUND:
            return _in_range(self.high)
        return None

    def after(self, *, is_too_low: bool) -> Self:
        """Return the search once the sites have answered about its guess."""
        low, high = (self.guess, self.high) if is_too_low else (self.low, self.guess)
        if low and high < math.inf:
            return type(self)(math.sqrt(low * high), low, high, self.stride)
        guess = low * self.stride if is_too_low else high / self.stride
        return type(self)(_in_range(guess), low, high, self.stride * self.stride)


def is_below_median(beyond: int, members: int) -> bool:
    return 2 * beyond > members


def towards_median(bound: float, beyond: int, members: int) -> float:
    """Return the next round's bound, given how many members' norms were beyond this one.

    This is the geometric rule of Andrew, Thakkar, McMahan and Ramaswamy (2021), with 1 + x in place
    of exp(x), whose last bit differs among machines.
    """
    excess = _PACE * (2 * beyond - members) / members
    return _in_range(bound * (1 + excess) if excess > 0 else bound / (1 - excess))


def _in_range(bound: float) -> float:
    return min(max(bound, SMALLEST_BOUND), LARGEST_BOUND)
