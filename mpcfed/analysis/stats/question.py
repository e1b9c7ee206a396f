"""`mpcfed stats`: the question that describes the pooled table, as a paper's first table does."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from mpcfed.analysis.presentation import Presentation
from mpcfed.analysis.question import GROUPED, Findings, Question
from mpcfed.analysis.stats import noised_description
from mpcfed.analysis.stats.correlations import HUNDREDTHS
from mpcfed.analysis.stats.exact_description import ExactDescription
from mpcfed.analysis.stats.presenting import presentation_of
from mpcfed.analysis.stats.quantiles import PLACES
from mpcfed.analysis.stats.steps import VERDICTS
from mpcfed.analysis.stats.strata import Strata
from mpcfed.jobs.job import Job
from mpcfed.jobs.script import MixedScript, Scripted
from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.expressions import parse_derivation
from mpcfed.tables.names import printable

_OTHER_FORMS = (
    "Some figures open in another form than they are printed in: a deviation as its square, a"
    " quantile as its place on a public grid, and a correlation in hundredths."
)


class StatsQuestion(Question):
    """Counts, means, quantiles, histograms and correlations, of all rows and of groups."""

    kind: Literal["stats"] = "stats"
    by: str | None = None
    epsilon: float | None = Field(default=None, ge=0.05, le=100)

    @property
    def is_exact(self) -> bool:
        return self.epsilon is None

    def analyse(self, cohort: Cohort, rule: Rule) -> Job[Any, Findings]:
        return self.analyse_kept(cohort, None, rule)

    def analyse_kept(
        self, cohort: Cohort, kept: np.ndarray | None, rule: Rule
    ) -> Job[Any, Findings]:
        by = None if self.by is None else cohort.name(self.by)
        groups, places = cohort.groups(by) if by else ([], np.full(len(cohort), -1))
        group_of_row = np.where(places < 0, len(groups), places).astype(np.int64)
        by_site = bool(by and cohort.is_site(by))
        strata = Strata(rule, cohort.persons, group_of_row, len(groups), kept, by_site)
        derived = {name: parse_derivation(text) for name, text in self.derive.items()}
        exact, noised = ExactDescription(cohort, strata, by, derived), None
        if self.epsilon is not None:
            noised = noised_description.NoisedDescription(cohort, strata, derived, self.epsilon)

        def script() -> MixedScript[Findings]:
            described = yield from (noised or exact).script()
            found = described.findings(cohort.schema, by, groups)
            found |= {"sites": len(cohort.sites), "smallest_cell": rule.smallest}
            if noised:
                found |= {"epsilon": self.epsilon, "noise": noised.deviation(len(cohort.sites))}
            return found

        return Scripted(script())

    def describe(self, cohort: Cohort, rule: Rule) -> Statement:
        figures = "counts, means, standard deviations and quantiles"
        has_histograms = not (self.is_exact and self.where.strip())
        answer = [
            f"It prints {figures} of the pooled rows"
            + (", with histograms" if has_histograms else "")
            + (", and correlations to two decimals." if self.is_exact else ".")
        ]
        if self.by is not None and cohort.is_site(self.by):
            answer.append(f"It prints each site's own {figures}, which all the other sites see.")
        elif self.by is not None:
            answer.append(f"It prints {figures} for each value of {printable(self.by)}.")
        besides = {
            noised_description.PURPOSE: "The sites open the noised sums behind these figures."
        }
        if self.is_exact:
            answer.append(
                f"A figure is hidden unless it rests on {rule.smallest} people outside any one"
                " site, and so does all that follows from it by subtraction."
                if rule.smallest
                else "No figure is hidden, however few people it rests on."
            )
            if self.by is not None and cohort.is_site(self.by):
                answer.append(f"A site's own figure needs {rule.smallest} of its people.")
            verdicts = "The sites learn which figures pass the disclosure rule"
            if self.by is not None and cohort.is_numeric(self.by):
                verdicts += f", and may learn whether {printable(self.by)} has a rare value"
            besides = {VERDICTS: f"{verdicts}."}
            besides |= dict.fromkeys(["variances", PLACES, HUNDREDTHS], _OTHER_FORMS)
        columns = [*cohort.schema.numeric_names, *cohort.schema.categories]
        purpose = "This job describes the pooled table."
        on_trust = [GROUPED] if self.is_exact and self.by is not None else []
        return Statement(purpose, columns, answer, besides, epsilon=self.epsilon, on_trust=on_trust)

    def present(self, findings: Findings) -> Presentation:
        return presentation_of(findings, self.where)
