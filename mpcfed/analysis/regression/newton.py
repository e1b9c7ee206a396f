"""Newton's method on shares. The gradient and the Hessian never open.

Exact steps could be solved for the Hessian, which is a table of small cells. So each step opens
rounded to a public grid, which is made finer only once the steps have come within it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpcfed.analysis.regression.precision import Variance, rounded
from mpcfed.compute import assume
from mpcfed.compute.balancing import Balanced, Powers
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script
from mpcfed.tables.names import listed

# Each is near the square of the one before, which is the error that a step from there leaves.
_GRID_DIGITS = 2, 4, 7, 11, 16, 21
GRIDS = tuple(2.0**-digits for digits in _GRID_DIGITS)
MOST_STEPS = 40
FEW_DIGITS, ALL_DIGITS = 13, 22  # of an inverse, for eigenvalues down to 1e-3 and to 2e-6
_PATIENCE = 3  # after so many steps of a few units of the grid, its rounding is what moves them
_LONGEST_STEP, _LARGEST_SCORE = 2.0**12, 2.0**10
_TRUSTED_STEP, _LARGEST_COEFFICIENT = 4, 2.0**11
_ESTIMATE_DIGITS = 16  # an estimate opens to about 2**-16 of its standard error
_LEAST_ACCURACY = 2.0**-17  # of a variance, as far as the rounding of the sum bears on it
_TRACE_OF_A_NULL_SPACE = 2.0**-12  # a term with less of it than this is not named

_GRID = "(grid)"
STEP, ESTIMATES = "step", "estimates"
OPENED = {
    STEP: (
        "The sites learn the coefficients after each of Newton's steps, rounded to a public grid"
        " that is made finer only as the steps become short, whether a step went too far, and"
        " which terms are collinear. The gradient and the Hessian stay shared."
    ),
    ESTIMATES: (
        "Each estimate opens to about 1e-5 of its standard error, and each error to five digits."
        " The covariances stay shared."
    ),
}


class SeparationError(InputError):
    """The likelihood has no maximum, since some coefficients grow without limit."""


class Derivatives(NamedTuple):
    """A log-likelihood's derivatives on shares, divided by a public weight to be near 1."""

    gradient: Any
    information: Any  # the Hessian with the opposite sign
    usable: Any = True  # false if the last step went too far, which halves it


class Likelihood(ABC):
    names: Sequence[str]  # of the coefficients
    bounds: Mapping[str, Any]  # of a site's contribution
    is_quadratic = False  # if so, the first step is the answer
    first_grid = GRIDS[0]  # only such a step may open on a finer one
    digits = FEW_DIGITS  # of the inverse, which `maximise` raises if it must
    grid = GRIDS[0]  # to which `maximise` has rounded the last step

    @abstractmethod
    def contribution(self, beta: np.ndarray, previous: np.ndarray | None) -> Mapping[str, Any]:
        """Return this site's arrays at `beta`, which a step has reached from `previous`."""

    @abstractmethod
    def derivatives(self, total: Any) -> Derivatives:
        """Return the derivatives on shares, given the sum of all sites' contributions."""


class Sandwich(NamedTuple):
    """What robust errors need: the scores' sum of squares, which is at most the information."""

    own: Mapping[str, Any]
    bounds: Mapping[str, Any]
    filling: Callable[[Any], Any]  # makes the matrix of the sum, on shares


def maximise(likelihood: Likelihood) -> Script[np.ndarray]:
    """Return coefficients on the finest grid from which one more step reaches the maximum."""
    beta, previous = np.zeros(len(likelihood.names)), None
    level = GRIDS.index(likelihood.first_grid)
    short_steps, program = 0, partial(_step, likelihood)
    for _ in range(MOST_STEPS):
        grid = GRIDS[level]
        # The grid is an input, so that one traced program serves every step.
        own = {**likelihood.contribution(beta, previous), _GRID: np.equal(GRIDS, grid)}
        opened = yield Ask(STEP, program, own, likelihood.bounds)
        if opened["singular"] and likelihood.digits < ALL_DIGITS:
            likelihood.digits, program = ALL_DIGITS, partial(_step, likelihood)
        elif opened["singular"] and previous is None:
            raise collinear(likelihood.names, opened["collinear"])
        elif opened["singular"]:
            break
        elif not opened["taken"]:
            if previous is None:
                raise _imprecise()
            beta = (beta + previous) / 2
        else:
            step = opened["step"] * grid
            longest = np.abs(step).max()
            turns_back = previous is not None and step @ (beta - previous) < 0
            if previous is not None:  # far from the maximum, a step can be much too long
                step /= max(longest / max(np.abs(beta).max(), _TRUSTED_STEP), 1)
            previous, beta, likelihood.grid = beta, beta + step, grid
            is_last = level == len(GRIDS) - 1
            if likelihood.is_quadratic or (is_last and longest**2 <= grid / 16):
                return beta
            if np.abs(beta).max() > _LARGEST_COEFFICIENT:
                break
            # Under separation the steps stay long and go one way, so the grid stays coarse.
            short_steps += bool(longest <= 4 * grid < 1 or (turns_back and level < 2))
            if not is_last and (longest**2 <= grid or short_steps >= _PATIENCE):
                level, short_steps = level + 1, 0
    raise _separated(likelihood.names, beta if previous is None else beta - previous)


def conclude(
    likelihood: Likelihood,
    beta: np.ndarray,
    transform: np.ndarray,
    weight: float,
    sandwich: Sandwich | None = None,
) -> Script[tuple[np.ndarray, np.ndarray]]:
    """Take the last step, and return `transform` @ coefficients with its standard errors.

    The coefficients' covariance is the inverse of the information, divided by `weight`.
    """
    sizes = np.abs(transform).sum(axis=1)
    grid = 2.0 ** math.floor(-math.log2(weight) / 2 - _ESTIMATE_DIGITS)
    own, bounds = likelihood.contribution(beta, beta), likelihood.bounds
    if sandwich:
        own, bounds = {**own, **sandwich.own}, {**bounds, **sandwich.bounds}
    program = partial(_estimates, likelihood, transform / sizes[:, None], grid, sandwich)
    opened = yield Ask(ESTIMATES, program, own, bounds)
    if not opened["precise"]:
        raise _imprecise()
    units = sizes * 2.0 ** (opened["exponent"] / 2)
    errors = sizes * np.sqrt(Variance.read(opened) / weight)
    return transform @ beta + opened["step"] * grid * units, errors


def in_null_space(diagonal: Any) -> Any:
    """Tell on shares which terms have a part in a null space, given its projection's diagonal."""
    return diagonal > abs(diagonal).sum() * _TRACE_OF_A_NULL_SPACE


def collinear(names: Sequence[str], chosen: np.ndarray) -> InputError:
    return InputError(
        f"the terms {listed(np.array(names)[chosen].tolist(), 20)} are collinear: one follows from"
        " the others, or so nearly that their effects cannot be told apart. Leave one out"
    )


def _step(likelihood: Likelihood, total: Any) -> dict[str, Any]:
    votes = total[_GRID]
    fineness = Powers.chosen(votes == votes.bounds[1], _GRID_DIGITS)  # which all sites must name
    gradient, information, usable = likelihood.derivatives(total)
    balanced = Balanced(information, likelihood.digits)
    scaled, fits = _solve(balanced, gradient)
    fits &= balanced.factors.fits(scaled, _LONGEST_STEP)
    step = balanced.factors.times(scaled, _LONGEST_STEP)
    taken, singular = usable & balanced.is_regular & fits, usable & ~balanced.is_regular
    are_named = singular & (likelihood.digits == ALL_DIGITS)
    return {
        "step": taken * rounded(fineness.times(step, _LONGEST_STEP / GRIDS[-1])),
        "taken": taken,
        "singular": singular,
        "collinear": are_named & in_null_space(balanced.null_diagonal),
    }


def _solve(balanced: Balanced, gradient: Any) -> tuple[Any, Any]:
    """Return Newton's step in the balanced matrix's units, and whether it fits its bounds."""
    score = balanced.factors.times(gradient, _LARGEST_SCORE)
    size = Powers.above(abs(score).sum(), lowest=-30, stride=3)
    direction = balanced.inverse @ (size**-1).times(score, 1)
    fits = balanced.factors.fits(gradient, _LARGEST_SCORE) & size.fits(direction, _LONGEST_STEP)
    return size.times(direction, _LONGEST_STEP), fits


def _estimates(
    likelihood: Likelihood, rows: np.ndarray, grid: float, sandwich: Sandwich | None, total: Any
) -> dict[str, Any]:
    """For each of the rows, open its variance and its product with the last step.

    Each vector is scaled to a sum of about 1 before it is multiplied. The step is divided by the
    same powers as the standard error, and is thus rounded to a share of that.
    """
    gradient, information, usable = likelihood.derivatives(total)
    # A little more than the last step took, since the matrix has moved since.
    balanced = Balanced(information, likelihood.digits + 1)
    step, fits = _solve(balanced, gradient)
    factors = balanced.factors
    ones = gradient * 0 + 1
    left, size = _unit_rows(rows * factors.times(ones, 2.0 ** max(factors.exponents)))
    step = assume(left @ step, -_LONGEST_STEP, _LONGEST_STEP)
    right, exponent = left @ balanced.inverse, 2 * size.exponent
    if sandwich:
        left, size = _unit_rows(right)
        right = left @ balanced.scaled(sandwich.filling(total))
        fits &= (size**-1).fits(step, 1)
        step, exponent = (size**-1).times(step, 1), exponent + 2 * size.exponent
    variance = Variance(_row_products(left, right))
    step_fits = (variance.power**-0.5).fits(step, 1)
    step = (variance.power**-0.5).times(step, 1)
    largest_variance = 2.0 ** math.floor(math.log2(_LEAST_ACCURACY / information.step))
    is_accurate = (factors**2).fits(balanced.inverse.diagonal(), largest_variance)
    precise = usable & balanced.is_regular & fits & step_fits & is_accurate & variance.is_whole
    return {
        "precise": precise,
        "step": precise * rounded(step, grid),
        "digits": precise * variance.digits,
        "exponent": precise * (exponent + variance.power.exponent),
    }


def _unit_rows(matrix: Any) -> tuple[Any, Powers]:
    """Divide each row by a power of two, so that its absolute values add up to 1/2 to 1."""
    size = Powers.above(abs(matrix).sum(axis=1), lowest=-10)
    return (size**-1).column.times(matrix, 1), size


def _row_products(units: Any, others: Any) -> Any:
    """Multiply row by row. Since a row of `units` adds up to 1 at most, the bounds do not grow."""
    largest = max(map(abs, others.bounds))
    return assume((units * others).sum(axis=1), -largest, largest)


def _separated(names: Sequence[str], step: np.ndarray) -> InputError:
    growing = [n for n, s in zip(names, step, strict=True) if 8 * abs(s) >= np.abs(step).max()]
    return SeparationError(
        f"there is separation: the estimates of {listed(growing, 20)} grow without limit, as when"
        " those terms predict the outcome of some people perfectly. Leave one out, or join levels"
    )


def _imprecise() -> InputError:
    return InputError(
        "the fit cannot be computed precisely, because some rows weigh millions of times as much"
        " as others. Take the logarithm of skewed columns, or fit the large and small rows apart"
    )
