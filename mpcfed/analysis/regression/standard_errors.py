"""The estimates of a fit with their standard errors: the model's own, or robust ones."""

import math
from typing import Any, NamedTuple

import numpy as np

from mpcfed.analysis.regression import newton
from mpcfed.analysis.regression.fitting import Fit
from mpcfed.analysis.regression.isolation import person_sums
from mpcfed.analysis.regression.precision import Reals, Variance
from mpcfed.analysis.regression.screening import count_rows
from mpcfed.jobs.script import Ask, Script

_RATIOS = 4.0 ** np.arange(-20, 40)  # of the scores' squares to the information

DISPERSION = "dispersion"
OPENED = {
    DISPERSION: (
        "The sites learn how far the outcomes scatter about the fit: the residual variance of a"
        " linear model, or for robust errors one power of four."
    ),
    newton.ESTIMATES: newton.OPENED[newton.ESTIMATES],
}


class Estimates(NamedTuple):
    values: np.ndarray
    errors: np.ndarray
    degrees: float = math.inf  # of freedom, if the tests are by Student's t
    clusters: int | None = None


def model_based(fit: Fit) -> Script[Estimates]:
    if not fit.family.is_quadratic:
        return Estimates(*(yield from _conclude(fit, 1)))
    rows, degrees = fit.design.rows, fit.design.rows - len(fit.beta)
    reals = _pooled_reals(fit)

    def program(total: Any) -> dict[str, Any]:
        variance = Variance(reals.decode(total))
        return {"digits": variance.digits, "exponent": variance.power.exponent}

    own = reals.encode(np.square(fit.family.residuals(fit.beta)).sum() / rows)
    mean_square = float(Variance.read((yield Ask(DISPERSION, program, own, reals.bound))))
    return Estimates(*(yield from _conclude(fit, mean_square * rows / degrees)), degrees)


def robust(fit: Fit, persons: np.ndarray | None) -> Script[Estimates]:
    """White's errors (HC0), or if rows have persons, errors that are clustered by them."""
    family, rows = fit.family, fit.design.rows
    scores, correction, clusters = family.matrix * family.residuals(fit.beta)[:, None], 1.0, None
    if persons is not None:
        scores = person_sums(scores, persons)
        (clusters,) = yield from count_rows([len(scores)])
        correction = clusters / max(clusters - 1, 1) * (rows - 1) / (rows - len(fit.beta))
    squares = scores.T @ scores / family.weight
    information = family.variances(fit.beta) @ np.square(family.matrix) / family.weight

    # Find the least ratio by which the pooled squares stay below the pooled information. A site
    # that cuts its excess to `reals.largest` outweighs all the others, and so changes no verdict.
    reals = _pooled_reals(fit)
    excess = np.minimum(squares.diagonal() / _RATIOS[:, None] - information, reals.largest)

    def program(total: Any) -> dict[str, Any]:
        return {"ratio": (total > reals.sites).any(axis=1).sum()}

    place = (yield Ask(DISPERSION, program, reals.encode(excess), reals.bound))["ratio"]
    ratio = float(_RATIOS[0] * 4.0**place)
    sandwich = newton.Sandwich(
        {"squares": reals.encode_symmetric(squares / ratio)},
        {"squares": reals.bound},
        lambda total: reals.decode_symmetric(total["squares"]),
    )
    return Estimates(*(yield from _conclude(fit, ratio * correction, sandwich)), clusters=clusters)


def _pooled_reals(fit: Fit) -> Reals:
    """Return a form in which one site can send as much as all sites' information together."""
    each = fit.family.information
    return Reals(each.largest * 2.0 ** each.sites.bit_length(), each.sites)


def _conclude(
    fit: Fit, dispersion: float, sandwich: newton.Sandwich | None = None
) -> Script[tuple[np.ndarray, np.ndarray]]:
    transform, weight = fit.design.transform, fit.family.weight / dispersion
    values, errors = yield from newton.conclude(
        fit.family, fit.beta, transform * fit.unit, weight, sandwich
    )
    return transform @ fit.base + values, errors
