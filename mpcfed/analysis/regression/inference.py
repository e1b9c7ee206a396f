"""Confidence intervals and p-values, which follow in public from estimates and their errors."""

import math
from collections.abc import Sequence

import numpy as np
lazy from scipy import special

type Figures = dict[str, float | None]

_FIGURES = "estimate", "se", "low", "high", "p"


def figures_of_terms(
    all_names: Sequence[str],
    names: Sequence[str],
    estimates: np.ndarray,
    errors: np.ndarray,
    degrees: float = math.inf,
) -> dict[str, Figures]:
    """Return Wald's 95% intervals and tests, by Student's t with so many degrees of freedom.

    A term that `names` lacks has None for each figure.
    """
    terms: dict[str, Figures] = {name: dict.fromkeys(_FIGURES) for name in all_names}
    reach = float(special.stdtrit(degrees, 0.975))
    for name, estimate, error in zip(names, estimates.tolist(), errors.tolist(), strict=True):
        decimals = 6 - math.floor(math.log10(error))  # further digits were never opened
        ends = estimate - reach * error, estimate + reach * error
        p = 2 * special.stdtr(degrees, -abs(estimate) / error)
        values = *(round(each, decimals) for each in (estimate, error, *ends)), float(f"{p:.6g}")
        terms[name] = dict(zip(_FIGURES, values, strict=True))
    return terms
