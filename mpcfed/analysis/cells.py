"""The counts behind a confusion matrix and behind curves, under the full disclosure rule.

A first program opens which cells and which cuts between scores pass. A second opens their counts.
"""

from collections.abc import Iterator

import numpy as np

from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.procedures import Totals
from mpcfed.analysis.scores import Curve
from mpcfed.privacy.disclosure import METRIC_DECIMALS, Rule
from mpcfed.protocol.state import Arrays

# Curves can be cut at so many even steps of log-odds. For two classes, the middle cut is where the
# prediction changes, so no range of scores that opens can be split by the confusion matrix.
_STEPS_FOR_TWO, _STEPS_FOR_MANY, _WIDEST = 128, 16, 8


class ScoreCells:
    """One site's part in the confusion matrix and the curves, where every class passes the rule."""

    def __init__(self, outcomes: Outcomes, rule: Rule) -> None:
        self._outcomes, self._rule, self._classes = outcomes, rule, outcomes.classes or 0
        self._cells = outcomes.targets * self._classes + outcomes.predicted
        self._steps = steps = _STEPS_FOR_TWO if self._classes == 2 else _STEPS_FOR_MANY
        # A score of exactly 0 predicts the first class, so a step includes its upper end.
        above = np.ceil(outcomes.log_odds.T * (steps / 2 / _WIDEST)) + steps // 2 - 1
        self._places = above.clip(0, steps - 1).astype(np.int64)
        self._is_own = outcomes.targets == np.array(outcomes.ranked)[:, None]
        self._widths = [1 << level for level in range(steps.bit_length() - 1)]

    def tallies(self) -> dict[str, np.ndarray]:
        """Tally the confusion matrix, and both classes in blocks of 1, 2, 4 and more steps."""
        rule, persons = self._rule, self._outcomes.persons
        blocks = [
            [
                rule.tally_cells(2 * (places // w) + is_own, 2 * self._steps // w, persons)
                for w in self._widths
            ]
            for places, is_own in zip(self._places, self._is_own, strict=True)
        ]
        return {
            "cells": rule.tally_cells(self._cells, self._classes**2, persons),
            "blocks": np.array([np.concatenate(each) for each in blocks]),
        }

    def verdicts(self, totals: Totals) -> Totals:
        """A cut passes if the blocks on both its sides hold enough people in and out of the class.

        Each cut halves a block, and so between any two that pass lies a whole block that passes.
        """
        passes = self._rule.enough(totals["blocks"]).reshape(len(self._places), -1, 4)
        return {"cells enough": self._rule.enough(totals["cells"]), "cuts": passes.all(axis=2)}

    def counts(self, known: Arrays) -> dict[str, np.ndarray]:
        """Return the counts that have passed, and the tallies of what they leave by subtraction."""
        classes, rule, outcomes = self._classes, self._rule, self._outcomes
        is_hidden = ~known["cells enough"][self._cells]
        # The classes' sizes, the accuracy and the precision give totals of rows and columns.
        wrong = outcomes.targets != outcomes.predicted
        kinds = (outcomes.targets, classes), (outcomes.predicted, classes), (wrong * 1, 2)
        rests = [
            rule.tally_cells(np.where(is_hidden, k, -1), n, outcomes.persons) for k, n in kinds
        ]
        ranges = [
            np.bincount(2 * starts + is_own, minlength=2 * self._steps).reshape(-1, 2)
            for starts, is_own in zip(self.range_of_rows(known), self._is_own, strict=True)
        ]
        return {
            "confusion": np.bincount(self._cells[~is_hidden], minlength=classes**2),
            "rests": np.concatenate(rests),
            "ranges": np.array(ranges),
        }

    def release(self, totals: Totals) -> Totals:
        is_safe = self._rule.empty_or_enough(totals["rests"]).all()
        return {"confusion": totals["confusion"] * is_safe, "ranges": totals["ranges"]}

    def range_of_rows(self, known: Arrays) -> Iterator[np.ndarray]:
        """Yield, for each curve, the step at which each row's range of scores begins."""
        cuts = np.concatenate([np.arange(w, self._steps, 2 * w) for w in self._widths])
        for places, passed in zip(self._places, known["cuts"], strict=True):
            starts = np.sort([0, *cuts[passed]])
            yield starts[np.searchsorted(starts, places, side="right") - 1]


def confusion_matrix(known: Arrays, classes: int) -> list[list[int | None]]:
    """Return the opened matrix with None in its hidden cells, or nothing if all are hidden."""
    if "confusion" not in known or not known["confusion"].any():
        return []
    cells = known["confusion"].astype(object)
    cells[~known["cells enough"]] = None
    return list(cells.reshape(classes, classes).tolist())


def curve(label: int, area: float, ranges: np.ndarray) -> Curve | None:
    """Return the curve through the ends of the opened ranges, unless there is only one range."""
    false, true = np.cumsum(ranges[ranges.any(axis=1)][::-1], axis=0).T
    if len(true) < 2:
        return None
    return Curve(
        label=label,
        auc=area,
        false_positive_rate=[0, *(false / false[-1]).round(METRIC_DECIMALS)],
        recall=[0, *(true / true[-1]).round(METRIC_DECIMALS)],
        precision=[1, *(true / (true + false)).round(METRIC_DECIMALS)],
    )
