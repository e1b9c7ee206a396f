"""Fits a linear, logistic or Poisson model to the pooled rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcfed.analysis.regression import design, factors, newton, scaling
from mpcfed.analysis.regression.design import Design, Predictors
from mpcfed.analysis.regression.families import FAMILIES, Family, Gaussian
from mpcfed.analysis.regression.formula import parse_formula, parse_offset
from mpcfed.analysis.regression.isolation import person_sums
from mpcfed.analysis.regression.screening import OutcomeColumn, Part, Screen, enough_have
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.classes import evident_positive
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import listed, quoted, value_key

_EXACT_FIT = 2.0**-36  # residuals this far below the outcome are mere rounding
_KINDS: dict[str, Any] = {"gaussian": "number", "binomial": "binary", "poisson": "count"}
_OUTCOMES = {"binomial": "be 0 or 1", "poisson": "not be negative"}

OUTCOME = "outcome"
OPENED = {
    OUTCOME: "The sites learn whether the outcome and the offset are fit for the model.",
    **design.OPENED,
    newton.STEP: newton.OPENED[newton.STEP],
}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. The coefficients of its design's matrix are `base` + `unit` * `beta`."""

    design: Design
    family: Family
    beta: np.ndarray
    base: np.ndarray
    unit: float = 1

    @property
    def coefficients(self) -> np.ndarray:
        """The coefficients in the units of the table's own columns."""
        return np.asarray(self.design.transform @ (self.base + self.unit * self.beta))


class Specification:
    """A model on one site's cohort. Making it raises on the schema alone."""

    def __init__(self, cohort: Cohort, formula: str, family: str | None, offset: str) -> None:
        parsed = parse_formula(formula)
        self.cohort, self.outcome = cohort, cohort.name(parsed.outcome)
        self.predictors = Predictors(cohort, parsed.terms)
        if self.outcome in self.predictors.columns:
            raise InputError(f"{quoted(self.outcome)} cannot be both the outcome and a term")
        self.positive = _positive_class(cohort, self.outcome)
        self.family = family or ("binomial" if self.positive else "gaussian")
        if self.positive and self.family == "binomial":
            names, places = cohort.categories(self.outcome)
            self._values = np.where(places < 0, np.nan, places == names.index(self.positive))
        else:
            self._values, self.positive = factors.numbers_of(cohort, self.outcome), None
        self._offset, self._has_offset = offset_of(cohort, offset), bool(offset.strip())
        self.columns = [self.outcome, *self.predictors.columns]
        self.columns += [cohort.name(parse_offset(offset).column)] if self._has_offset else []

    def fit(self, rule: Rule) -> Script[Fit]:
        outcome = yield from self._checked_outcome(rule)
        others = {"the offset": self._offset} if self._has_offset else {}
        if self.family == "gaussian":
            outcome = outcome._replace(values=outcome.values - np.nan_to_num(self._offset))
        made = yield from self.predictors.design(rule, outcome, others)
        if made.rows <= len(made.names):
            raise InputError("a model needs more rows than terms")
        values, offset = outcome.values[made.kept], self._offset[made.kept]
        persons = self.cohort.take(made.kept).persons
        if self.family == "gaussian":
            return (yield from self._fit_linear(made, values, persons, rule))
        if self._has_offset:
            yield from self._require_even_offset(offset, persons, rule)
        weight = float(made.rows)
        if self.family == "poisson":
            weight *= float((yield from scaling.sizes(values[:, None], made.rows))[0])
        sites = len(self.cohort.sites)
        family = FAMILIES[self.family](made.names, made.matrix, values, offset, weight, sites)
        beta = yield from newton.maximise(family)
        return Fit(made, family, beta, np.zeros_like(beta))

    def _checked_outcome(self, rule: Rule) -> Script[OutcomeColumn]:
        """Refuse values that the family does not have. If few people have them, they are gaps."""
        values, is_binary = self._values, self.family == "binomial"
        if self.family != "gaussian":
            unfit = (np.abs(values - 0.5) != 0.5) & ~np.isnan(values) if is_binary else values < 0
            if (yield from enough_have(rule, OUTCOME, unfit, self.cohort.persons)):
                raise InputError(
                    f"in a {self.family} model, {quoted(self.outcome)} must"
                    f" {_OUTCOMES[self.family]}. Choose another --family, or make an outcome as in"
                    f" --derive 'y={self.outcome} > 0'"
                )
            values = np.where(unfit, np.nan, values)
        return OutcomeColumn(self.outcome, values, _KINDS[self.family])

    def _require_even_offset(
        self, offset: np.ndarray, persons: np.ndarray | None, rule: Rule
    ) -> Script[None]:
        """An offset weighs the rows, so it too must have no dominant person."""
        weights = np.exp(offset.clip(-40, 40)) if self.family == "poisson" else 1 + np.abs(offset)
        if persons is not None:
            weights = person_sums(weights[:, None], persons)[:, 0]
        # Among more zeros than people, each person's distance from the median is their weight.
        own = rule.tally_spread(np.concatenate([weights, np.zeros(len(weights) + 1)]), None)
        opened = yield Ask(OUTCOME, lambda total: {"even": rule.no_dominant_person(total)}, own)
        if not opened["even"]:
            raise InputError(
                "a few people dominate the offset, so the fit would show their values. If it is a"
                " population or a time at risk, take its logarithm, as in --offset 'log(years)'"
            )

    def _fit_linear(
        self, made: Design, values: np.ndarray, persons: np.ndarray | None, rule: Rule
    ) -> Script[Fit]:
        """Fit again to the residuals while they are far smaller than what was fitted.

        The grid is then as fine beside the standard errors, however close the fit is.
        """
        sites, zeros = len(self.cohort.sites), np.zeros(len(values))
        centre, unit = made.outcome_centre, made.outcome_scale
        base, least = np.eye(len(made.names))[0] * centre, (abs(centre) + unit) * _EXACT_FIT
        while unit > least:
            scaled = (values - made.matrix @ base) / unit
            family = Gaussian(made.names, made.matrix, scaled, zeros, made.rows, sites)
            beta = yield from newton.maximise(family)
            residuals = family.residuals(beta)
            screen = Screen(rule, OutcomeColumn(self.outcome, residuals, "number"), persons)
            _, (passes,) = yield from screen.judge([Part(zeros == 0)])
            if not passes:
                raise InputError(
                    f"the terms give {quoted(self.outcome)} exactly, or but for a few people, whose"
                    " values the standard errors would show"
                )
            (size,) = yield from scaling.sizes(residuals[:, None], made.rows)
            if size >= 1 / 4:
                return Fit(made, family, beta, base, float(unit))
            base, unit = base + unit * beta, unit * size
        raise InputError(f"the terms give {quoted(self.outcome)} exactly, so it has no errors")


def offset_of(cohort: Cohort, text: str) -> np.ndarray:
    """Return each row's offset, or NaN if it has none, as for the logarithm of 0."""
    if not text.strip():
        return np.zeros(len(cohort))
    offset = parse_offset(text)
    values = factors.numbers_of(cohort, offset.column)
    return np.log(np.where(values > 0, values, np.nan)) if offset.is_logarithm else values


def _positive_class(cohort: Cohort, name: str) -> str | None:
    """Return the class that counts as 1, if the column has two that are not numbers."""
    if cohort.is_numeric(name):
        return None
    names = cohort.categories(name)[0]
    if not any(value_key(each)[1] for each in names):
        return None
    if len(names) == 2 and (positive := evident_positive(*names)):
        return positive
    raise InputError(
        f"the outcome {quoted(name)} holds {listed(names)}, and nothing shows which to count."
        f" Make an outcome as in --derive \"y={name} == '{names[-1]}'\""
    )
