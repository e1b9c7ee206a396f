"""The log-rank test: each group's events less those expected, weighed by their covariance."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from mpcfed.analysis.regression.inference import Figures
from mpcfed.analysis.survival.digits import SplitReals, digit_width, join, mantissas, significant
from mpcfed.analysis.survival.follow_up import FollowUp
from mpcfed.analysis.survival.grid import TimeGrid
from mpcfed.compute import assume, solve
from mpcfed.compute.matrices import MOST_CONDITION
from mpcfed.jobs.script import Ask, Script
from mpcfed.protocol.state import Arrays

_BITS, _FINEST = 18, 22  # of the statistic: five significant digits, and six decimals at most
_LEAST_VARIANCE = 2.0**-18
# The solution is about a group's observed events over its expected. These bounds leave the digits.
_MOST_SOLUTION, _MOST_PRODUCT = 2.0**16, 2.0**37

TEST = "log-rank test"
OPENED = {"tested": "The sites learn whether the log-rank test can be computed."}


def compare_groups(
    groups: Sequence[FollowUp], grid: TimeGrid, rows: int, sites: int, *, stratified: bool
) -> Script[Figures]:
    """Return the test's statistic and p-value. `rows` is a bound on the pooled number of rows."""
    opened: Arrays = {}
    counts = [each.counts(grid.steps_of(each.times), grid.last) for each in groups]
    if len(groups) > 1 and stratified:
        own = _own_moments(np.stack(counts, axis=-1))
        opened = yield Ask(TEST, partial(_chi_square, rows), own, rows)
    elif len(groups) > 1:

        def program(total: Any) -> dict[str, Any]:
            return _chi_square(rows, _pooled_moments(rows, sites, total))

        opened = yield Ask(TEST, program, np.stack(counts, axis=-1), (0, rows))
    if not opened.get("tested"):
        return {"chi2": None, "p": None}
    chi2 = float(opened["chi2"])
    return {"chi2": chi2, "p": float(f"{special.chdtrc(len(groups) - 1, chi2):.5g}")}


def _pooled_moments(rows: int, sites: int, counts: Any) -> dict[str, Any]:
    """Return on shares the excess events and their covariance.

    `counts` holds the rows at risk and the events, each by step and group.
    """
    by_group = assume(counts[0], 0, rows)
    at_risk = assume(by_group.sum(axis=1), 0, rows)
    compares = at_risk >= 2  # a step with one person at risk adds nothing
    observed = assume(counts[1], 0, rows) * compares[:, None]
    events = assume(observed.sum(axis=1), 0, rows)
    at_risk = assume(compares * (at_risk - 2) + 2, 2, rows)
    inverses = assume(1 / (at_risk - np.array([[0], [1]])), 0, 1)
    spread = assume((at_risk - events) * inverses[0], 0, 1) * inverses[1]

    width = digit_width(rows, sites)
    share, weighted = (
        SplitReals.of(by_group.number.wire * mantissas(factor, width).reshape(-1, 1), width)
        for factor in (inverses[0], spread)
    )
    excess = assume(observed.sum(axis=0), 0, rows) - join(share.total(events), rows)
    own, shared = join(weighted.total(events), rows), join(weighted.products(events, share), rows)
    return {"excess": excess, "covariance": np.diag(own) - shared}


def _own_moments(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the excess events and their covariance in one site's rows, which are a stratum."""
    by_group, observed = counts[:, counts[0].sum(axis=1) >= 2]
    at_risk, events = by_group.sum(axis=1), observed.sum(axis=1)
    share = by_group / at_risk[:, None]
    weighted = share * (events * (at_risk - events) / (at_risk - 1))[:, None]
    covariance = np.diag(weighted.sum(axis=0)) - weighted.T @ share
    return {"excess": observed.sum(axis=0) - events @ share, "covariance": covariance}


def _chi_square(rows: int, moments: Any) -> dict[str, Any]:
    """Return the statistic on shares. There is none if everyone has the event in the same step."""
    # The last group follows from the others.
    excess, covariance = moments["excess"][:-1], moments["covariance"][:-1, :-1]
    exists = covariance.trace() > _LEAST_VARIANCE
    covariance = np.where(exists, assume(covariance, -rows, rows), np.eye(len(excess)))
    excess = assume(excess, -rows, rows)
    largest = min(rows, _MOST_PRODUCT / excess.size / rows, _MOST_SOLUTION)
    solution = solve(covariance, excess, MOST_CONDITION, largest)
    return {"tested": exists, "chi2": exists * significant(excess @ solution, _BITS, _FINEST)}
