"""The question of `regress`: a linear, logistic or Poisson model of the pooled rows."""

from typing import Any, Literal

from mpcfed.analysis.presentation import Presentation
from mpcfed.analysis.question import FITTED, Findings, Question
from mpcfed.analysis.regression import fitting, standard_errors
from mpcfed.analysis.regression.design import notes_on
from mpcfed.analysis.regression.fitting import Specification
from mpcfed.analysis.regression.presenting import coefficient_table, forest_plot
from mpcfed.analysis.regression.saved import SavedRegression
from mpcfed.jobs.job import Job
from mpcfed.jobs.script import Script, Scripted
from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import printable

MODEL_NAMES = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
_RATIOS = {"binomial": "odds ratio", "poisson": "rate ratio"}


class RegressQuestion(Question):
    kind: Literal["regress"] = "regress"
    formula: str
    # By default it is linear, unless the outcome is one of two words.
    family: Literal["gaussian", "binomial", "poisson"] | None = None
    offset: str = ""
    robust: bool = False

    def analyse(self, cohort: Cohort, rule: Rule) -> Job[Any, Findings]:
        return Scripted(self._findings(self._on(cohort), rule))

    def describe(self, cohort: Cohort, rule: Rule) -> Statement:
        model = self._on(cohort)
        answer = [
            "All sites learn each term's estimate and standard error, with the interval and the"
            f" p-value that follow. A term that rests on fewer than {rule.smallest} people outside"
            " any one site gets no figure."
        ]
        if model.predictors.has_site_effects:
            answer.append(
                "All sites learn each site's own effect, and from its error roughly that site's"
                f" size. That needs only {rule.smallest} of the site's own people."
            )
        offset = f", with the offset {self.offset}" if self.offset.strip() else ""
        purpose = f"It fits the {MODEL_NAMES[model.family]} regression {self.formula}{offset}."
        besides = fitting.OPENED | standard_errors.OPENED
        return Statement(printable(purpose), model.columns, answer, besides, on_trust=FITTED)

    def present(self, findings: Findings) -> Presentation:
        saved, terms = findings["model"], findings["terms"]
        name, ratio = MODEL_NAMES[saved["family"]], _RATIOS.get(saved["family"])
        title = f"{name[0].upper()}{name[1:]} regression"
        summary = [f"{title} of {self.formula}, on {findings['rows']:,} rows."]
        if saved["positive"]:
            summary.append(f"The event is that {saved['outcome']} is {saved['positive']}.")
        if findings["errors"] == "rows":
            summary.append("The errors take rows as independent. --robust clusters them by person.")
        summary += notes_on(findings["left_out"], findings["hidden"])
        table, plot = coefficient_table(terms, ratio), forest_plot(terms, ratio)
        return Presentation(title, summary, [table], self._methods(findings), [plot])

    def _on(self, cohort: Cohort) -> Specification:
        return Specification(cohort, self.formula, self.family, self.offset)

    def _findings(self, model: Specification, rule: Rule) -> Script[Findings]:
        fit = yield from model.fit(rule)
        design, persons = fit.design, model.cohort.take(fit.design.kept).persons
        if self.robust:
            found = yield from standard_errors.robust(fit, persons)
            errors = "robust" if persons is None else "clustered"
        else:
            found = yield from standard_errors.model_based(fit)
            errors = "model" if persons is None else "rows"
        saved = SavedRegression.of(model, fit, self.offset, self.derive)
        return {
            "rows": design.rows,
            "terms": design.terms(found.values, found.errors, found.degrees),
            "left_out": dict(design.left_out),
            "hidden": dict(design.hidden),
            "errors": errors,
            "clusters": found.clusters,
            "model": saved.model_dump(mode="json"),
        }

    def _methods(self, findings: Findings) -> str:
        family = findings["model"]["family"]
        errors = {
            "robust": "heteroscedasticity-consistent (HC0) standard errors",
            "clustered": f"standard errors clustered on {findings['clusters'] or 0:,} persons",
        }.get(findings["errors"], "model-based standard errors")
        by_t = family == "gaussian" and not self.robust
        offset = f", with the offset {self.offset}," if self.offset.strip() else ""
        hidden = (
            f" The terms {', '.join(findings['hidden'])} were left out for too few people."
            if findings["hidden"]
            else ""
        )
        return (
            f"We fitted the {MODEL_NAMES[family]} regression {self.formula}{offset} by maximum"
            f" likelihood to the {findings['rows']:,} complete rows of all sites; another"
            f" {sum(findings['left_out'].values()):,} were left out.{hidden} The 95% confidence"
            f" intervals and two-sided p-values are Wald's, from {errors} and"
            f" {'the t' if by_t else 'the normal'} distribution. The sites computed the fit on"
            " secret shares with mpcfed, so that no rows left a site, and it equals a fit to the"
            " pooled rows."
        )
