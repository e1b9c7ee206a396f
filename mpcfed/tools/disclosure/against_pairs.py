"""What the rule cannot stop: pairs of jobs, and fits that a site steers with invented rows.

Each finds its person although every figure passes the rule, so an operator must approve it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from mpcfed.analysis.procedures import as_script
from mpcfed.analysis.question import Question
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.analysis.screening import Screening
from mpcfed.analysis.stats.question import StatsQuestion
from mpcfed.analysis.survival.question import SurvivalQuestion
from mpcfed.jobs.script import Scripted
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.plans.statement import training_statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.identity import hold_out
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tools.disclosure.trial import Approval, Limit, made_up_cohorts
from mpcfed.tools.disclosure.watching import watch, watch_question

_ROWS = np.arange(120)
_SITES = _ROWS // 40  # the curious site has the first 40 rows
_IS_TARGET = _ROWS == 61  # the patient that it is after
_PRESSURE = 171.0  # that patient's
_PRESSURES = np.where(_IS_TARGET, _PRESSURE, 110.0 + _ROWS * 17 % 47)


def _ask(approve: Approval, question: Question, cohorts: Sequence[Cohort]) -> Any:
    approve(question.statement(Cohort.empty(cohorts[0].schema, cohorts[0].sites), Rule()))
    return watch_question(question, cohorts, Rule()).answer


def _total(findings: Any, name: str) -> float:
    column = findings["columns"][name]
    return float(column["mean"] * column["count"])


def _estimates(findings: Any) -> np.ndarray:
    return np.array([term["estimate"] for term in findings["terms"].values()])


def _two_groupings(approve: Approval) -> bool:
    """The patient is the only one in the first ward who is not ventilated."""
    wards = np.where(_IS_TARGET, 0, _ROWS % 3)
    columns = {"pressure": _PRESSURES, "ventilated": ((wards == 0) & ~_IS_TARGET) * 1.0}
    cohorts = made_up_cohorts(_SITES, columns, {"ward": ["abc"[ward] for ward in wards]})
    in_ward, ventilated = (
        _total(_ask(approve, StatsQuestion(by=by), cohorts)["groups"][group], "pressure")
        for by, group in (("ward", "a"), ("ventilated", "1"))
    )
    return abs(in_ward - ventilated - _PRESSURE) < 0.1


def _one_gap(approve: Approval) -> bool:
    """Only the patient has no age, and a fitted line goes through the means of all the others."""
    ages = np.where(_IS_TARGET, np.nan, 30.0 + _ROWS * 7 % 41)
    cohorts = made_up_cohorts(_SITES, {"pressure": _PRESSURES, "age": ages})
    described = _ask(approve, StatsQuestion(), cohorts)
    fit = _ask(approve, RegressQuestion(formula="pressure ~ age"), cohorts)
    fitted = _estimates(fit) @ [fit["rows"], _total(described, "age")]
    return bool(abs(_total(described, "pressure") - fitted - _PRESSURE) < 0.1)


def _cell_from_errors(approve: Approval) -> bool:
    """The patient is the only woman with HIV. Try each size of that cell on the errors' ratios."""
    columns = {"hiv": ((_ROWS % 6 == 0) | _IS_TARGET) * 1.0, "woman": _ROWS % 2 * 1.0}
    cohorts = made_up_cohorts(_SITES, {"pressure": _PRESSURES, **columns})
    described = _ask(approve, StatsQuestion(), cohorts)
    fit = _ask(approve, RegressQuestion(formula="pressure ~ hiv + woman"), cohorts)
    errors = np.array([term["se"] for term in fit["terms"].values()])
    cases, women = (round(_total(described, name)) for name in columns)

    def fits(both: int) -> bool:
        counts = [[fit["rows"], cases, women], [cases, cases, both], [women, both, women]]
        ratios = errors**2 / np.linalg.inv(counts).diagonal()
        return bool(np.ptp(ratios) < 1e-4 * ratios[0])

    return list(filter(fits, range(cases + 1))) == [1]


def _steered_fit(approve: Approval) -> bool:
    """Invent rows that make the fitted risk jump between the oldest patient's age and all others'.

    At the fit, the risks times a column add up to that column's total among the cases. The site
    takes its own rows' part from that sum, which leaves the oldest patient's value.
    """
    invented = np.arange(40_000)
    is_older = invented % 2 == 1
    sites = np.append(_SITES, invented * 0)
    ages = np.append(np.where(_IS_TARGET, 93, 30 + _ROWS * 7 % 41), 80.0 + 4 * is_older)
    pressures = np.append(_PRESSURES, 110.0 + invented // 80 % 47)
    smokes = np.append(_ROWS % 5 < 2, is_older ^ (invented // 2 % 40 == 0)) * 1.0
    cohorts = made_up_cohorts(sites, {"smokes": smokes, "age": ages, "pressure": pressures})
    smokers = _ask(approve, StatsQuestion(by="smokes"), cohorts)["groups"]["1"]
    fit = _ask(
        approve, RegressQuestion(formula="smokes ~ age + pressure", family="binomial"), cohorts
    )
    own = np.column_stack([sites * 0 + 1, ages, pressures])[sites == 0]
    totals = [smokers["rows"], _total(smokers, "age"), _total(smokers, "pressure")]
    found = totals - special.expit(own @ _estimates(fit)) @ own
    return bool(np.allclose(found, [1, 93, _PRESSURE], rtol=0.01))


def _steered_test(approve: Approval) -> bool:
    """Invent one group's rows up to some week, so that it expects nine tenths of the events so far.

    Later it expects a tenth. Moving that week by one then moves the root of the statistic by the
    number of that week's events, and the patient's is the only one.
    """
    weeks = np.where(_IS_TARGET, 5, np.array([1, 2, 3, 4, 6, 7, 20, 20])[_ROWS // 2 % 8])
    sizes = [40_000, 4_500, 500]  # in the first group until that week, the second, and the first

    def excess(switch: int) -> float:
        columns = {
            "week": np.append(weeks, np.repeat([switch, 20, 20], sizes)),
            "ill": np.append(weeks < 20, np.zeros(sum(sizes))),
        }
        arms = [*np.resize(["a", "b"], len(weeks)), *np.repeat(["a", "b", "a"], sizes)]
        sites = np.pad(_SITES, (0, sum(sizes)))
        question = SurvivalQuestion(time="week", event="ill", by="arm", time_unit=1)
        found = _ask(approve, question, made_up_cohorts(sites, columns, {"arm": arms}))
        return float(np.sqrt(found["logrank"]["chi2"] * found["events"] * 0.9 * 0.1))

    return round(abs(excess(5) - excess(4)) / 0.8) == 1


def _two_held_out_shares(approve: Approval) -> bool:
    """A slightly larger share holds out one more patient, who is then missing from the totals."""
    label = {"name": "ill", "kind": "binary", "classes": ["no", "yes"]}
    schema = Schema.model_validate({"numbers": ["pressure"], "label": label})
    pressures = 110 + _ROWS * 17 % 120 / 3
    table = Rows(pressures[:, None], np.zeros((len(_ROWS), 0), np.int32), _ROWS % 2)

    def total(share: float) -> float:
        plan = Plan.model_validate({"held_out": share})
        approve(training_statement(plan, schema, Rule().smallest))
        parts = [hold_out(table.take(own), schema, share, 0) for own in np.split(_ROWS, 3)]
        sites = [Screening(schema, rows, Rule(), held_out=rest) for rows, rest in parts]
        view = watch([Scripted(as_script(site.next_stage, dict)) for site in sites])
        return float(view.named("total")[0][0])

    totals = [total(hundredths / 100) for hundredths in range(40, 44)]
    return bool(np.isclose(-np.diff(totals)[:, None], pressures[_SITES > 0], 0, 1e-6).any())


ATTEMPTS = [
    Limit("stats by two columns whose groups differ in one person", _two_groupings),
    Limit("stats less a regression that leaves out one person for a gap", _one_gap),
    Limit("a cell of one, from the digits of a regression's errors", _cell_from_errors),
    Limit("one person's record, from a fit that invented rows steer", _steered_fit),
    Limit("one event's week, from log-rank tests that invented rows steer", _steered_test),
    Limit("two trainings whose held-out shares differ in one person", _two_held_out_shares),
]
