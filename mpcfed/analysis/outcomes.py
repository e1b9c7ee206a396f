"""How a model did on each of a site's rows. All of this stays at the site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

MAX_CLASSES_FOR_CURVES = 100  # and for the AUC and the confusion matrix
_FINEST, _FARTHEST = 0.01, 100  # log-odds are binned evenly near zero, logarithmically beyond
BINS = 4096
SQUARED_ERROR = "rmse"  # it is named for its root


@dataclass(frozen=True, repr=False, eq=False)
class Outcomes:
    """A model's loss, prediction and scores for each row, beside the row's true class."""

    classes: int | None  # 0 for a regression, and None if only the loss is known
    values: dict[str, np.ndarray]  # by the metric that is their mean
    targets: np.ndarray  # the true class, or 0 if there are no classes
    predicted: np.ndarray
    log_odds: np.ndarray  # a column for each class in `ranked`
    persons: np.ndarray | None = None
    unit: float = 1  # what an error of 1 is in the label's own units

    @classmethod
    def of(
        cls,
        classes: int | None,
        losses: np.ndarray,
        outputs: np.ndarray,
        targets: np.ndarray,
        decisive: np.ndarray | None = None,
    ) -> Self:
        """Make outcomes from logits or predicted values, or with `classes` None from losses.

        A row's predicted class is that of its largest `decisive` logit, or else its largest output.
        """
        rows, values = len(losses), {"loss": losses}
        none, no_scores = np.zeros(rows, np.int64), np.zeros((rows, 0))
        if classes == 0:
            errors = (outputs.reshape(-1) - targets.reshape(-1)).reshape(rows, -1 if rows else 0)
            values |= {"mae": abs(errors).sum(axis=1), SQUARED_ERROR: (errors**2).sum(axis=1)}
        if not classes:
            return cls(classes, values, none, none, no_scores)
        true = targets.astype(np.int64)
        predicted = (outputs if decisive is None else decisive).argmax(axis=1)
        scores = _log_odds(outputs)[:, _ranked(classes)] if _ranked(classes) else no_scores
        return cls(classes, values | {"accuracy": true == predicted}, true, predicted, scores)

    @classmethod
    def joined(cls, classes: int | None, batches: Sequence[Self]) -> Self:
        nothing = np.zeros(0)
        parts = batches or [cls.of(classes, nothing, np.zeros((0, classes or 1)), nothing)]
        values = {name: np.concatenate([p.values[name] for p in parts]) for name in parts[0].values}
        arrays = zip(*((p.targets, p.predicted, p.log_odds) for p in parts), strict=True)
        targets, predicted, log_odds = map(np.concatenate, arrays)
        return cls(classes, values, targets, predicted, log_odds)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def ranked(self) -> list[int]:
        """Return the classes that are ranked against the rest. Of two, it is the second."""
        return _ranked(self.classes or 0)

    def take(self, chosen: np.ndarray) -> Self:
        return replace(
            self,
            values={name: each[chosen] for name, each in self.values.items()},
            targets=self.targets[chosen],
            predicted=self.predicted[chosen],
            log_odds=self.log_odds[chosen],
            persons=None if self.persons is None else self.persons[chosen],
        )

    def histogram(self, label: int, *, exact: bool = False) -> np.ndarray:
        """Count the rows by score: first those of other classes, and then those of this one.

        `exact` gives each distinct score a bin, and such bins cannot be summed over sites.
        """
        scores = self.log_odds[:, self.ranked.index(label)]
        if exact:
            places, bins = np.unique(scores, return_inverse=True)[1], BINS * (len(self) // BINS + 1)
        else:
            place = np.arcsinh(scores / _FINEST) / np.arcsinh(_FARTHEST / _FINEST)
            places, bins = np.clip((place + 1) * (BINS / 2), 0, BINS - 1).astype(np.int64), BINS
        cells = (self.targets == label) * bins + places
        return np.bincount(cells, minlength=2 * bins).reshape(2, bins)


def _ranked(classes: int) -> list[int]:
    return list(range(classes == 2, classes)) if classes <= MAX_CLASSES_FOR_CURVES else []


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Return the log-odds of each class against the mean of the rest.

    Chance then lies at 0, where the bins are finest.
    """
    top = np.arange(len(logits)), logits.argmax(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        shifted = logits - logits[top][:, None]
        odds = np.exp(shifted)
        odds[top] = 0  # its 1 would swallow the rest
        below = odds.sum(axis=1)
        rest = 1 + below[:, None] - odds
        rest[top] = below
        return np.asarray(
            np.nan_to_num(shifted - np.log(rest / (logits.shape[1] - 1))).clip(-1e9, 1e9)
        )
