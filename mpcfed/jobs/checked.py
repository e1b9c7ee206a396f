"""What an aggregation has if its round is checked. Plain sums import no more of the check."""

from collections.abc import Mapping

from mpcfed.jobs.aggregations import Aggregation
from mpcfed.jobs.values import RESERVED

# The aggregate of a checked round has these two beside its arrays.
BEYOND = f"{RESERVED}beyond the bound)"  # the count of the members' bits
LEFT_OUT = f"{RESERVED}left out)"  # the numbers of the dealers who failed the check


class CheckedAggregation(Aggregation):
    """Its vector ends with a bit, and each dealer proves that the rest is within its bound."""

    norm_bounds: Mapping[int, int]
