"""A model's predictions for a site's rows, and how they compare with what happened."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.regression import factors
from mpcfed.analysis.regression.saved import SavedRegression
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import value_key

EXPECTED = "expected"  # the metric that is the mean predicted risk
NO_CLASS = -1  # stands for an outcome that is none of the model's classes


class Model(Protocol):
    """What `evaluate` needs of a model. Both methods raise on the schema alone, if at all."""

    @property
    def outcome(self) -> str: ...

    @property
    def classes(self) -> Sequence[str]:
        """Return the outcome's classes, or none if it is a number."""

    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def threshold(self) -> float:
        """Return the risk above which it predicts the second of two classes."""

    @property
    def unit(self) -> float:
        """Return the scale of a numeric outcome, whose errors get four decimals of it."""

    def outputs(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's logits or predicted value, and the logits that decide its class.

        The softmax of the first is each class's chance. A row that cannot be scored has NaN.
        """

    def observed(self, cohort: Cohort) -> np.ndarray:
        """Return each row's class or value, or NaN if it has none, or `NO_CLASS`."""


@dataclass(frozen=True)
class RegressionModel:
    """A fitted regression as a model."""

    saved: SavedRegression
    unit: float
    threshold: float = 0.5

    @property
    def outcome(self) -> str:
        return self.saved.outcome

    @property
    def classes(self) -> Sequence[str]:
        if positive := self.saved.positive:
            return f"not {positive}", positive
        return ("0", "1") if self.saved.family == "binomial" else ()

    @property
    def columns(self) -> Sequence[str]:
        return self.saved.table_schema.column_names

    def outputs(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        if not self.classes:
            return (means := self.saved.means(cohort)[:, None]), means
        log_odds = self.saved.linear_predictor(cohort)
        return (logits := np.column_stack([np.zeros(len(cohort)), log_odds])), logits

    def observed(self, cohort: Cohort) -> np.ndarray:
        if positive := self.saved.positive:
            names, places = cohort.categories(self.outcome)
            classes = {value_key(self.saved.negative or ""): 0, value_key(positive): 1}
            known = [classes.get(value_key(name), NO_CLASS) for name in names]
            return np.asarray(np.array([*known, np.nan])[places])
        values = factors.numbers_of(cohort, self.outcome)
        is_other = ~np.isin(values, [0, 1]) & ~np.isnan(values)
        return np.where(is_other, NO_CLASS, values) if self.classes else values


def has_no_class(model: Model, observed: np.ndarray) -> np.ndarray:
    """Return which of the observed outcomes are values that the model's classes lack."""
    return np.asarray((observed == NO_CLASS) & bool(model.classes))


def outcomes_of(model: Model, cohort: Cohort, threshold: float) -> tuple[Outcomes, np.ndarray]:
    """Return the outcomes of the rows that have both a prediction and a value, and which those are.

    With two classes, a row is predicted positive if its risk is above the threshold.
    """
    (outputs, decisive), observed = model.outputs(cohort), model.observed(cohort)
    kept = np.isfinite(outputs).all(axis=1) & ~np.isnan(observed) & ~has_no_class(model, observed)
    outputs, decisive, observed = outputs[kept], decisive[kept], observed[kept]
    classes, more = len(model.classes), {}
    if classes:
        log_chances = outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)
        losses = -log_chances[np.arange(len(observed)), observed.astype(np.int64)]
    else:
        outputs, observed = outputs / model.unit, observed / model.unit
        more["bias"] = outputs[:, 0] - observed
        losses = more["bias"] ** 2
    if classes == 2:
        risks = np.exp(log_chances[:, 1])
        more = {"brier": (risks - observed) ** 2, EXPECTED: risks}
        # Curves are cut at even steps from a score of 0, which must be where predictions change.
        outputs = decisive = outputs - [0, np.log(threshold / (1 - threshold))]
    found = Outcomes.of(classes, losses, outputs, observed, decisive)
    persons = cohort.take(kept).persons
    return replace(found, values=found.values | more, persons=persons, unit=model.unit), kept
