"""The `survival` job: its settings, its steps in their order, and its statement."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from mpcfed.analysis.presentation import Presentation
from mpcfed.analysis.question import FITTED, Findings, Question
from mpcfed.analysis.regression import design, factors, newton, screening
from mpcfed.analysis.regression.design import Predictors
from mpcfed.analysis.regression.formula import Factor, Term, parse_terms
from mpcfed.analysis.regression.screening import OutcomeColumn
from mpcfed.analysis.survival import curves, grid, groups, logrank
from mpcfed.analysis.survival.cox import fit_cox
from mpcfed.analysis.survival.follow_up import (
    FollowUp,
    People,
    not_an_event,
    read_events,
    read_times,
)
from mpcfed.analysis.survival.grid import TimeGrid
from mpcfed.analysis.survival.groups import GroupCounts
from mpcfed.analysis.survival.presenting import present_survival
from mpcfed.errors import InputError
from mpcfed.jobs.job import Job
from mpcfed.jobs.script import Ask, Script, Scripted
from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import printable, quoted

_EVENT_CODES = "event codes"


class SurvivalQuestion(Question):
    kind: Literal["survival"] = "survival"
    time: str
    event: str
    by: str | None = None
    adjust: str = ""
    strata: Literal["site"] | None = None
    time_unit: float | None = Field(default=None, ge=1e-9, le=1e15)

    def analyse(self, cohort: Cohort, rule: Rule) -> Job[Any, Findings]:
        return Scripted(_SurvivalAnalysis(self, cohort, rule).run())

    def describe(self, cohort: Cohort, rule: Rule) -> Statement:
        analysis = _SurvivalAnalysis(self, cohort, rule)
        by = "" if self.by is None else f" for each value of {printable(self.by)}"
        answer = [
            f"All sites get the numbers of rows and events, and a Kaplan-Meier curve{by}, with at"
            f" most {grid.MOST_POINTS} points. No risk set and no one person's time is opened."
        ]
        besides = {_EVENT_CODES: "The sites learn whether every event is given as 0 or 1."}
        besides |= groups.OPENED | grid.OPENED | curves.OPENED
        if analysis.people.by_site:
            answer.append("Each site's own curve and counts are thus shown to all the others.")
        if self.by is not None:
            answer.append("They get the log-rank test of the groups.")
            besides |= screening.OPENED | logrank.OPENED
        if analysis.terms:
            labels = (":".join(factor.label for factor in term) for term in analysis.terms)
            answer.append(
                f"They get the hazard ratios of a Cox model of {printable(' + '.join(labels))}"
                f"{', stratified by site' * bool(self.strata)}, with their standard errors."
            )
            besides |= design.OPENED | newton.OPENED
        if analysis.predictors.has_site_effects:
            answer.append("Each site's own effect is among them, and is shown to all the others.")
        purpose = f"It analyses {printable(self.time)}, the time until {printable(self.event)}."
        return Statement(purpose, analysis.columns, answer, besides, on_trust=FITTED)

    def present(self, findings: Findings) -> Presentation:
        return present_survival(findings, self.time, self.by, stratified=bool(self.strata))


class _SurvivalAnalysis:
    """One site's part. Making it raises on the schema alone."""

    def __init__(self, question: SurvivalQuestion, cohort: Cohort, rule: Rule) -> None:
        self._question, self._rule, self._stratified = question, rule, bool(question.strata)
        self._by = None if question.by is None else cohort.name(question.by)
        self.terms = _with_groups(parse_terms(question.adjust), cohort, self._by)
        outcome = [cohort.name(question.time), cohort.name(question.event)]
        used = Predictors(cohort, self.terms).columns
        self.columns = [*outcome, *used]
        if twice := next((name for name in outcome if self.columns.count(name) > 1), None):
            raise InputError(f"{quoted(twice)} is the time or the event, and has no other use")

        complete = ~np.isnan(read_times(cohort, question.time))
        complete &= ~np.isnan(read_events(cohort, question.event))
        for name in used:
            complete &= ~factors.gaps_of(cohort, name)
        self._cohort, self._left_out = cohort.take(complete), int((~complete).sum())
        self.predictors = Predictors(self._cohort, self.terms)
        self.people = People(rule, by_site=self._by is not None and cohort.is_site(self._by))
        if self._stratified and any(_is_site_alone(term, cohort) for term in self.terms):
            raise InputError(
                "--strata site gives each site its own baseline, so the sites cannot be compared."
                " Leave out either that option, or site in --by and --adjust"
            )

    def run(self) -> Script[Findings]:
        question, cohort = self._question, self._cohort
        codes = read_events(cohort, question.event)
        has_others = not np.isin(codes, (0, 1)).all()
        if (yield Ask(_EVENT_CODES, lambda total: {"others": total > 0}, has_others))["others"]:
            raise not_an_event(question.event, "has other values")
        names, places = yield from groups.read_groups(cohort, self._by, self._rule)
        rows = FollowUp(read_times(cohort, question.time), codes == 1, places, cohort.persons)
        counts = yield from groups.count_groups(
            rows, self._by, len(names), self._left_out, self.people
        )
        steps = yield from grid.find_grid(rows, self.people, question.time_unit)
        # The model comes first, so that nothing else opens if it is refused.
        model = yield from self._model(rows, steps, counts)
        compared = yield from self._compare(rows, steps, counts, names)
        totals = {"rows": counts.rows, "events": counts.events, "left_out": counts.left_out}
        return totals | {"time_unit": steps.unit} | compared | model

    def _compare(
        self, rows: FollowUp, steps: TimeGrid, counts: GroupCounts, names: Sequence[str]
    ) -> Script[Findings]:
        shown = {names[place]: rows.take(rows.groups == place) for place in counts.shown}
        found: Findings = dict.fromkeys(names)
        for name, members in shown.items():
            points = yield from curves.estimate_curve(
                members, steps, self.people, counts.rows, totals_are_known=bool(counts.events)
            )
            found[name] = [point._asdict() for point in points]
        sites = len(self._cohort.sites)
        test = yield from logrank.compare_groups(
            list(shown.values()), steps, counts.rows, sites, stratified=self._stratified
        )
        sizes: Findings = {name: {"rows": None, "events": None} for name in names}
        for name, (size, events) in zip(shown, counts.of_shown or (), strict=False):
            sizes[name] = {"rows": size, "events": events}
        return {"groups": sizes, "curves": found, "logrank": test}

    def _model(self, rows: FollowUp, steps: TimeGrid, counts: GroupCounts) -> Script[Findings]:
        if not self.terms:
            return {"terms": {}, "notes": []}
        outcome = OutcomeColumn(self._question.event, rows.events.astype(float), "events")
        events, sites = counts.events or counts.rows, len(self._cohort.sites)
        try:
            made = yield from self.predictors.design(self._rule, outcome, intercept=False)
            terms = yield from fit_cox(
                made, rows, steps, events, sites, stratified=self._stratified
            )
        except InputError as error:
            if self._question.adjust.strip():
                raise
            # Only the groups were asked for, whose curves and test do not depend on the model.
            return {"terms": {}, "notes": [f"There are no hazard ratios: {error}."]}
        return {"terms": terms, "notes": made.notes()}


def _with_groups(terms: Sequence[Term], cohort: Cohort, by: str | None) -> list[Term]:
    """Put the groups before the terms to adjust for, unless those have the column already."""
    if by is None:
        return list(terms)
    if by in cohort.schema.dates:
        raise InputError(f"--by needs groups, and {quoted(by)} holds dates")
    if any(len(term) == 1 and cohort.name(term[0].column) == by for term in terms):
        return list(terms)
    in_interactions = (f for term in terms for f in term if cohort.name(f.column) == by)
    own = Factor(by, f"C({by})", is_categorical=True) if cohort.is_numeric(by) else Factor(by, by)
    return [(next(in_interactions, own),), *terms]


def _is_site_alone(term: Term, cohort: Cohort) -> bool:
    return len(term) == 1 and cohort.is_site(term[0].column)
