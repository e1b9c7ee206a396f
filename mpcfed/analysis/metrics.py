"""A model's metrics under the disclosure rule, from programs that open nothing but the result.

Counts by score stay shared, since anyone with a person's inputs could look that person's score up
in them. The first stage opens the number of rows, which lets the second divide by public numbers.
That makes it quick enough for every round. The other two are for the model that is kept.
"""

from typing import Any

import numpy as np

from mpcfed.analysis.cells import ScoreCells, confusion_matrix, curve
from mpcfed.analysis.outcomes import SQUARED_ERROR, Outcomes
from mpcfed.analysis.procedures import LocalRule, Release, Totals, at_most, run_alone
from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.privacy.disclosure import METRIC_DECIMALS, Rule
from mpcfed.protocol.state import Arrays

CENSUS, MEANS = "count of scored rows", "mean metrics"
RATES, COUNTS = "rates", "counts behind curves"
_RATES = "precision", "recall", "specificity", "f1"
_SHARES = "accuracy", "auc", *_RATES
_MOST_ROWS = 2**40
_MOST_RATED_ROWS = 2**24  # the program for rates has room for the square of this
_LAST_DECIMALS = 10**METRIC_DECIMALS  # in a whole
_LARGEST_MEAN = 1e6  # of a site's part in a mean
_SCALES = np.array([1, 1e6, 1e12])  # a mean of errors opens in the first unit that can hold it
_IN_LABEL_UNITS = "mae", SQUARED_ERROR, "bias"


class Scoring:
    """One site's part in scoring a model. `known` is what the stages so far have opened.

    `detailed` adds the rates of classes, and `cells` the confusion matrix and the curves too.
    """

    def __init__(
        self, outcomes: Outcomes, rule: Rule, *, detailed: bool = True, cells: bool = True
    ) -> None:
        self._outcomes, self._rule, self._classes = outcomes, rule, outcomes.classes or 0
        self._is_local = isinstance(rule, LocalRule)
        self._detailed, self._has_cells = detailed, cells

    def is_done(self, known: Arrays) -> bool:
        return self._next_purpose(known) is None

    def next_stage(self, known: Arrays) -> Release | None:
        stages = {MEANS: self._means, RATES: self._rates, COUNTS: self._counts}
        purpose = self._next_purpose(known)
        return self.census() if purpose == CENSUS else stages[purpose](known) if purpose else None

    def scores(self, known: Arrays) -> Scores:
        """Return what has been opened. Whatever is hidden, or was not asked for, is None."""
        outcomes, classes = self._outcomes, self._classes
        names = list(_SHARES) if classes else []
        names += [name for name in outcomes.values if name != "loss"]
        metrics: Metrics = {name: self._figure(name, known) for name in [*names, "loss"]}
        metrics["rows"] = int(known.get("rows", 0)) or None
        areas: list[float | None] = [None] * classes
        for label, area in zip(self._rated(known), known.get("areas", ()), strict=False):
            areas[label] = area.item()
        found = zip(outcomes.ranked, known.get("ranges", ()), strict=False)
        curves = [curve(n, areas[n] or metrics["auc"] or 0, ranges) for n, ranges in found]
        counts = known.get("class rows", np.zeros(0))
        return Scores(
            metrics=metrics,
            curves=[each for each in curves if each],
            confusion=confusion_matrix(known, classes),
            class_rows=counts.tolist() if counts.any() else [],
            class_aucs=areas if "areas" in known else [],
        )

    def _next_purpose(self, known: Arrays) -> str | None:
        if "rows" not in known:
            return CENSUS
        if not known["scorable"]:
            return None
        if "loss" not in known:
            return MEANS
        if not (self._detailed and self._classes and known["classes enough"].sum() >= 2):
            return None
        if "recall" not in known:
            return RATES
        return COUNTS if "cuts" in known and "ranges" not in known else None

    def census(self) -> Release:
        """Find out whether there are enough people, and how many rows.

        The classes' sizes open only if all pass, since the last would follow from the others.
        """
        outcomes, rule, size = self._outcomes, self._rule, self._classes or 1

        def program(totals: Totals) -> Totals:
            scorable = has_people = rule.some_and_enough(totals["people"])[0]
            opened = {"rows": totals["counts"].sum() * has_people}
            if self._classes:
                enough = rule.some_and_enough(totals["classes"])
                opened |= {"classes enough": enough, "class rows": totals["counts"] * enough.all()}
                scorable = has_people if self._is_local else enough.sum() >= 2
            return opened | {"scorable": scorable}

        own = {
            "people": rule.tally_rows(np.ones((len(outcomes), 1), bool), outcomes.persons),
            "classes": rule.tally_cells(outcomes.targets, size, outcomes.persons),
            "counts": np.bincount(outcomes.targets, minlength=size),
        }
        return Release(CENSUS, own, program, {"counts": (0, _MOST_ROWS // size)}, self._classes)

    def _means(self, known: Arrays) -> Release:
        """Open the metrics that are means over the rows, and the AUC of two classes."""
        outcomes, rule, rows = self._outcomes, self._rule, int(known["rows"])
        if self._classes > 2 and rows <= _LAST_DECIMALS and not (self._detailed or self._is_local):
            return self._quick_means(rows)
        names, own = list(outcomes.values), {}
        with np.errstate(all="ignore"):
            parts = np.array([each.sum() for each in outcomes.values.values()]) / rows
        if not self._classes:  # errors have no bound, and one person's can make up their mean
            parts = parts[:, None] / _SCALES
            own["too large"] = ~(abs(parts) < _LARGEST_MEAN)
            if "mae" in names:
                sizes = np.nan_to_num(outcomes.values["mae"], nan=0, posinf=1e18)
                own["spread"] = rule.tally_spread(sizes[:, None], outcomes.persons)
        own["parts"] = np.nan_to_num(parts, nan=_LARGEST_MEAN).clip(-_LARGEST_MEAN, _LARGEST_MEAN)
        bounds = {"parts": (-_LARGEST_MEAN, _LARGEST_MEAN)}
        if pairs := int(known["class rows"].prod()) if self._classes == 2 else 0:
            own["scores"] = outcomes.histogram(1, exact=self._is_local)[None]
            bounds["scores"] = 0, rows

        def program(totals: Totals) -> Totals:
            means, opened = totals["parts"], {}
            if not self._classes:
                fits = totals["too large"] == 0
                if "spread" in totals:
                    fits = fits & rule.no_dominant_person(totals["spread"])
                is_first = np.concatenate([fits[:, :1], fits[:, 1:] & ~fits[:, :-1]], axis=1)
                means, opened["unit"] = np.where(is_first, means, 0), is_first
            if pairs:
                opened["auc"] = _rounded(_wins(totals["scores"], rows)[0] / (2 * pairs))
            for name, mean in zip(names, means, strict=True):
                opened[name] = _rounded(np.sqrt(abs(mean)) if name == SQUARED_ERROR else mean)
            return opened

        return Release(MEANS, own, program, bounds, (self._classes, *names, rows, pairs))

    def _quick_means(self, rows: int) -> Release:
        """Open the loss and the accuracy by a sum of integers, which costs far less than a program.

        Each site rounds its part of the loss to four decimals. With so few rows, four decimals of
        the accuracy show the number of right predictions anyway.
        """
        values = self._outcomes.values
        loss = np.fmin(values["loss"].sum() / rows, _LARGEST_MEAN)
        own = {"loss": round(loss * _LAST_DECIMALS), "right": values["accuracy"].sum()}
        return Release(MEANS, {name: np.array(count, np.int64) for name, count in own.items()})

    def _rates(self, known: Arrays) -> Release:
        """Open the rates as means over the classes that pass, and the verdicts on cells."""
        outcomes, rows, rated = self._outcomes, int(known["rows"]), self._rated(known)
        kinds = outcomes.targets, outcomes.predicted, outcomes.targets[outcomes.values["accuracy"]]
        own = {"counts": np.array([np.bincount(k, minlength=self._classes)[rated] for k in kinds])}
        if outcomes.ranked and self._classes > 2:
            own["scores"] = np.array([outcomes.histogram(n, exact=self._is_local) for n in rated])
        bounds = dict.fromkeys(own, (0, rows))
        cells = None
        if self._has_cells and outcomes.ranked and known["classes enough"].all():
            cells = ScoreCells(outcomes, self._rule)
            own |= cells.tallies()

        def program(totals: Totals) -> Totals:
            true, predicted, both = at_most(totals["counts"], rows)
            # As in scikit-learn, a class that is never predicted has a precision of 0.
            parts = [both, both, rows - true - predicted + both, 2 * both]
            wholes = [np.maximum(predicted, 1), true, rows - true, true + predicted]
            rates = at_most(
                at_most(np.stack(parts), 2 * rows) / at_most(np.stack(wholes), 2 * rows), 1
            )
            means = zip(_RATES, rates.mean(axis=1), strict=True)
            opened = {name: _rounded(mean) for name, mean in means}
            if "scores" in totals:
                # Both are scaled down first, so that the quotient's bounds hold for any table.
                pairs = at_most(true * (rows - true), rows**2) / rows**2
                areas = at_most(_wins(totals["scores"], rows) / (2 * rows**2) / pairs, 1)
                opened |= {"areas": _rounded(areas), "auc": _rounded(areas.mean())}
            return opened | (dict(cells.verdicts(totals)) if cells else {})

        return Release(RATES, own, program, bounds)

    def _counts(self, known: Arrays) -> Release:
        cells, most = ScoreCells(self._outcomes, self._rule), (0, int(known["rows"]))
        return Release(
            COUNTS, cells.counts(known), cells.release, {"confusion": most, "ranges": most}
        )

    def _rated(self, known: Arrays) -> list[int]:
        """Return the classes whose rates are averaged. Of two, it is the second."""
        passed = np.flatnonzero(known.get("classes enough", ()))
        return [1] if self._classes == 2 else list(passed.tolist())

    def _figure(self, name: str, known: Arrays) -> float | None:
        if "right" in known:
            accuracy = round(int(known["right"]) / int(known["rows"]), METRIC_DECIMALS)
            known = {
                **known,
                "accuracy": np.array(accuracy),
                "loss": known["loss"] / _LAST_DECIMALS,
            }
        if name not in known:
            return None
        if self._classes:
            # A share that a site has falsified could be any number.
            figure = known[name].clip(0, 1) if name in _SHARES else known[name]
            return float(figure) if figure < _LARGEST_MEAN else None
        if not known["unit"][list(self._outcomes.values).index(name)].any():
            return None
        mean = float(known[name] @ (np.sqrt(_SCALES) if name == SQUARED_ERROR else _SCALES))
        return mean * self._outcomes.unit if name in _IN_LABEL_UNITS else mean


def are_counts_usable(known: Arrays) -> bool:
    """Return whether a scoring can go on from the opened counts, which a liar can falsify."""
    if not known["scorable"]:
        return True
    rows, by_class = int(known["rows"]), known.get("class rows")
    if by_class is None:
        return rows > 0
    do_classes_add_up = not by_class.any() or (by_class.all() and by_class.sum() == rows)
    has_both_sides = "ranges" not in known or known["ranges"].any(axis=1).all()
    return bool(0 < rows <= _MOST_RATED_ROWS and do_classes_add_up and has_both_sides)


def own_scores(outcomes: Outcomes, smallest: int, *, detailed: bool = True) -> Scores:
    """Return the scores on rows that are all in one place. They need that many people there."""
    scoring = Scoring(outcomes, LocalRule(smallest), detailed=detailed)
    return scoring.scores(run_alone(scoring.next_stage))


def besides(has_errors: bool) -> dict[str, str]:
    """Return what a scoring opens besides its answer, for a job's statement."""
    verdicts = (
        "The sites learn which classes, cells and cuts of a curve have enough scored people, and"
        " the counts behind the curves' points. No count by score opens, and no rank."
    )
    opened = dict.fromkeys(
        ["scorable", "classes enough", "cells enough", "cuts", "ranges"], verdicts
    )
    if has_errors:
        unit = "They learn whether a few people's errors lie far beyond the rest, which hides them."
        opened |= dict.fromkeys(["unit", *_IN_LABEL_UNITS], unit)
    return opened


def _wins(scores: Any, rows: int) -> Any:
    """Return twice the pairs in which a row of the class outscores another, with a tie as a half.

    It is the inner product of the class's histogram with the running sum of the other rows'.
    """
    others, own = scores[:, 0], at_most(scores[:, 1], rows)
    wins = own * at_most(2 * others.cumsum(axis=1) - others, 2 * rows)
    # Adding in two steps keeps the public bounds from overflowing.
    blocks = at_most(wins.reshape(len(wins), 64, -1).sum(axis=2), 2 * rows**2)
    return at_most(blocks.sum(axis=1), 2 * rows**2)


def _rounded(values: Any) -> Any:
    return np.round(values, METRIC_DECIMALS)
