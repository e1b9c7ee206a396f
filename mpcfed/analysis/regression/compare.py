"""The question of `compare`: a site's observed events against those that its case mix predicts.

The model is public once it is fitted, so each site works out its own figure at home.
"""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
lazy from scipy import special

from mpcfed.analysis.presentation import Presentation, ResultTable
from mpcfed.analysis.question import FITTED, Findings, Question
from mpcfed.analysis.regression import fitting
from mpcfed.analysis.regression.design import notes_on
from mpcfed.analysis.regression.fitting import Fit, Specification
from mpcfed.analysis.regression.presenting import interval_plot
from mpcfed.analysis.regression.regress import MODEL_NAMES
from mpcfed.errors import InputError
from mpcfed.jobs.job import Job
from mpcfed.jobs.script import Ask, Script, Scripted
from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import printable

FEWEST_FOR_A_SPREAD = 5  # sites
_LARGEST_RATIO = 32  # beyond it, the spread would be little but that one site's figure
_SPREAD = "spread"
_FIGURES = "rows", "observed", "expected", "ratio", "low", "high"


class CompareQuestion(Question):
    kind: Literal["compare"] = "compare"
    formula: str
    family: Literal["binomial", "poisson"] | None = None  # Poisson by default if there is an offset
    offset: str = ""

    def analyse(self, cohort: Cohort, rule: Rule) -> Job[Any, Findings]:
        return Scripted(self._findings(self._on(cohort), rule))

    def describe(self, cohort: Cohort, rule: Rule) -> Statement:
        model = self._on(cohort)
        purpose = (
            "It compares each site's events with those that the"
            f" {MODEL_NAMES[model.family]} regression {self.formula} expects of its people."
        )
        answer = [
            "All sites learn the model's coefficients. Each site works out its own ratio of"
            " observed to expected events, which no other site learns."
        ]
        if len(cohort.sites) >= FEWEST_FOR_A_SPREAD:
            answer.append("All sites learn the standard deviation of the ratios, to two decimals.")
        besides = dict(fitting.OPENED)
        besides["has_spread"] = "The sites learn whether enough of them have a ratio for a spread."
        return Statement(printable(purpose), model.columns, answer, besides, on_trust=FITTED)

    def of_all_sites(self, answers: Iterable[Findings]) -> Findings:
        first, *others = answers
        return first | {"sites": {n: f for a in (first, *others) for n, f in a["sites"].items()}}

    def present(self, findings: Findings) -> Presentation:
        sites, spread = findings["sites"], findings["spread"]
        summary = [f"Observed against expected by {self.formula}, on {findings['rows']:,} rows."]
        if spread is not None:
            summary.append(f"The standard deviation of the sites' ratios is {spread:.2f}.")
        summary += notes_on(findings["left_out"], findings["hidden"])
        heading = ["site", "rows", "observed", "expected", "ratio", "95% low", "95% high"]
        rows = [[name, *(figures[key] for key in _FIGURES)] for name, figures in sites.items()]
        intervals = [(row[0], row[4], row[5], row[6]) for row in rows if row[4] is not None]
        exact = "Garwood's" if self._family == "poisson" else "Clopper and Pearson's"
        methods = (
            f"We fitted the {MODEL_NAMES[self._family]} regression {self.formula} to the"
            f" {findings['rows']:,} complete rows of all sites, on secret shares with mpcfed. A"
            " site's expected events are the sum of that model's predictions for its rows. The 95%"
            f" confidence interval of observed over expected is {exact} for the observed events,"
            " and takes the expected ones as fixed and the rows as independent."
        )
        plot = interval_plot(intervals, "ratio of observed to expected", is_ratio=True)
        title = "Observed against expected"
        return Presentation(title, summary, [ResultTable("Sites", heading, rows)], methods, [plot])

    @property
    def _family(self) -> str:
        return self.family or ("poisson" if self.offset.strip() else "binomial")

    def _on(self, cohort: Cohort) -> Specification:
        model = Specification(cohort, self.formula, self._family, self.offset)
        if model.predictors.has_site_effects:
            raise InputError("with `site` in the formula every ratio would be 1, so leave it out")
        return model

    def _findings(self, model: Specification, rule: Rule) -> Script[Findings]:
        fit = yield from model.fit(rule)
        cohort, design = model.cohort, fit.design
        persons = cohort.take(design.kept).persons
        people = len(design.matrix) if persons is None else len(np.unique(persons))
        own = self._own_figures(fit) if people >= max(rule.smallest, 1) else dict.fromkeys(_FIGURES)
        has_spread = len(cohort.sites) >= FEWEST_FOR_A_SPREAD
        return {
            "rows": design.rows,
            "sites": {cohort.sites[cohort.site]: own} if len(cohort) else {},
            "spread": (yield from _spread(own["ratio"])) if has_spread else None,
            "left_out": dict(design.left_out),
            "hidden": dict(design.hidden),
        }

    def _own_figures(self, fit: Fit) -> dict[str, Any]:
        family, rows = fit.family, len(fit.design.matrix)
        observed = float(family.outcome.sum())
        expected = float(family.moments(family.linear(fit.beta))[0].sum())
        if self._family == "poisson":
            low, high = special.gammaincinv([observed, observed + 1], [0.025, 0.975])
        else:
            low = rows * special.betaincinv(observed, rows - observed + 1, 0.025)
            high = rows * special.betaincinv(observed + 1, rows - observed, 0.975)
            high = high if observed < rows else rows
        ratios = [float(each / expected) for each in (observed, low if observed else 0, high)]
        count = int(observed) if observed.is_integer() else observed
        figures = rows, count, *(float(f"{each:.6g}") for each in (expected, *ratios))
        return dict(zip(_FIGURES, figures, strict=True))


def _spread(ratio: float | None) -> Script[float | None]:
    """Return the standard deviation of the ratios, if enough sites have one."""
    is_extreme = ratio is not None and ratio > _LARGEST_RATIO
    value = 0.0 if ratio is None or is_extreme else ratio
    own = {"sites": ratio is not None, "extreme": is_extreme, "sum": value, "squares": value**2}

    def program(total: Any) -> dict[str, Any]:
        shown = (total["sites"] >= FEWEST_FOR_A_SPREAD) & (total["extreme"] == 0)
        count = np.maximum(total["sites"], FEWEST_FOR_A_SPREAD)
        squares = total["squares"] - total["sum"] * (total["sum"] / count)
        deviation = np.sqrt(np.maximum(squares / (count - 1), 0))
        return {"has_spread": shown, _SPREAD: np.round(shown * deviation, 2)}

    bounds = {"sum": (0.0, _LARGEST_RATIO), "squares": (0.0, _LARGEST_RATIO**2)}
    opened = yield Ask(_SPREAD, program, own, bounds)
    return float(opened[_SPREAD]) if opened["has_spread"] else None
