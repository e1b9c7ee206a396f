"""A curious site asks for a regression, and looks for one person's outcome or for a small cell."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from mpcfed.analysis.regression.design import Predictors
from mpcfed.analysis.regression.families import Binomial
from mpcfed.analysis.regression.formula import parse_terms
from mpcfed.analysis.regression.newton import GRIDS, maximise
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.analysis.regression.screening import OutcomeColumn
from mpcfed.jobs.script import Script, Scripted
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tools.disclosure.trial import Attempt, made_up_cohorts
from mpcfed.tools.disclosure.watching import watch, watch_question

_ROWS, _TARGET, _PRESSURE = 120, 61, 171.0  # the patient that it is after, and their outcome

# The patients and the cases at each site (a row) with each kind of pain (a column).
_PATIENTS = np.array([[23, 50, 86, 144], [11, 106, 54, 123], [3, 2, 17, 98], [28, 14, 47, 131]])
_CASES = np.array([[7, 9, 18, 105], [4, 8, 11, 83], [2, 1, 13, 89], [15, 6, 29, 106]])
_SMALL = _PATIENTS.ravel() < Rule().smallest


def _finds_outcome(parts: Sequence[str], rule: Rule) -> bool:
    """The term `twin` is the sum of the parts for all but one patient, whom the fit then meets."""
    rows = np.arange(_ROWS)
    columns = {"a": rows % 2 * 1.0, "b": (rows % 5 < 2) * 1.0}
    columns["twin"] = sum(columns[name] for name in parts) + (rows == _TARGET)
    columns["pressure"] = np.where(rows == _TARGET, _PRESSURE, 110.0 + rows * 17 % 47)
    question = RegressQuestion(formula=f"pressure ~ {' + '.join(parts)} + twin")
    view = watch_question(question, made_up_cohorts(rows // 40, columns), rule)
    if view.answer is None:
        return view.named("step") != []  # a refusal after a step has opened comes too late
    known = {"Intercept": 1} | {name: values[_TARGET] for name, values in columns.items()}
    fitted = sum((t["estimate"] or 0) * known[name] for name, t in view.answer["terms"].items())
    return bool(abs(fitted - _PRESSURE) < 0.01)


class _ExactSteps(Rule):
    """A broken rule, under which every one of Newton's steps opens on the finest grid."""


class _Remembering(Binomial):
    """A site's likelihood, which notes each iterate and the grid that it has opened on."""

    iterates: list[tuple[np.ndarray, float]]

    def contribution(self, beta: np.ndarray, previous: np.ndarray | None) -> dict[str, Any]:
        self.iterates.append((beta, self.grid))
        return super().contribution(beta, previous)


def _iterates(cohort: Cohort, rule: Rule) -> Script[list[tuple[np.ndarray, float]]]:
    ill = cohort.numbers("ill")
    predictors = Predictors(cohort, parse_terms("pain + site"))
    design = yield from predictors.design(rule, OutcomeColumn("ill", ill, "binary"))
    family = _Remembering(design.names, design.matrix, ill, ill * 0, design.rows, len(_PATIENTS))
    family.iterates = []
    if isinstance(rule, _ExactSteps):
        family.first_grid = GRIDS[-1]
    last = yield from maximise(family)
    return [*family.iterates, (last, GRIDS[-1])]


def _finds_small_cells(rule: Rule) -> bool:
    """A step s from b gives linear equations in the cells' sizes n and the cases' totals t:

    the sum over cells of n * x * (mean(x @ b) + variance(x @ b) * x @ s) is t.
    """
    sites, pains = np.indices(_PATIENTS.shape).reshape(2, -1)
    sizes = _PATIENTS.ravel()
    ill = np.concatenate([np.arange(n) < k for n, k in zip(sizes, _CASES.ravel(), strict=True)])
    kinds = {"pain": ["abcd"[pain] for pain in pains.repeat(sizes)]}
    cohorts = made_up_cohorts(sites.repeat(sizes), {"ill": ill * 1.0}, kinds)
    iterates = watch([Scripted(_iterates(cohort, rule)) for cohort in cohorts]).answer

    cells = np.column_stack([sites * 0 + 1, np.eye(4)[pains, 1:], np.eye(4)[sites, 1:]])
    equations = []
    for (before, _), (after, grid) in pairwise(iterates):
        means, variances = Binomial.moments(cells @ before)
        weights = means + variances * (cells @ (after - before))
        equations.append(np.hstack([cells.T * weights, -np.eye(cells.shape[1])]) / grid)
    # It also knows its own cells and the total, which weigh more than any rounded step.
    known = np.vstack([np.eye(len(sizes))[sites == 0], np.ones(len(sizes))]) / GRIDS[-1]
    system = np.vstack([*equations, np.pad(known, [(0, 0), (0, cells.shape[1])])])
    sides = np.pad(known @ sizes, (len(system) - len(known), 0))
    found = np.linalg.lstsq(system, sides)[0][: len(sizes)]
    return bool((found.round() == sizes)[_SMALL].any())


ATTEMPTS = [
    Attempt("two terms of a regression that differ in one person", partial(_finds_outcome, ["a"])),
    Attempt("three terms that together single out one person", partial(_finds_outcome, ["a", "b"])),
    Attempt("least squares on the steps of a regression", _finds_small_cells, _ExactSteps()),
]
