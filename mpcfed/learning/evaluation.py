"""The question of `evaluate`: how well a model predicts the sites' present rows."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, Strict, model_validator

from mpcfed.analysis import metrics
from mpcfed.analysis.evaluation import presenting, scoring, sites_left_out
from mpcfed.analysis.evaluation.predictions import Model, RegressionModel, has_no_class, outcomes_of
from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.presentation import Presentation
from mpcfed.analysis.question import CRAFTED, FITTED, GROUPED, Findings, Question
from mpcfed.analysis.regression import fitting
from mpcfed.analysis.regression.saved import SavedRegression
from mpcfed.analysis.regression.screening import enough_have
from mpcfed.errors import InputError
from mpcfed.federation import models
from mpcfed.jobs.job import Job
from mpcfed.jobs.script import MixedScript, Scripted
from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import SITE, Cohort
from mpcfed.tables.names import listed, printable, quoted
lazy from mpcfed.learning.models.table_model import TableModel

_UNKNOWN = "unknown classes"
_OUTSIDE = (
    "Its model was not trained at this site. A model can be crafted so that its metrics show one"
    " person, which the rule cannot see, so approve it only if you trust where the model is from."
)


class EvaluateQuestion(Question):
    """It has either a saved model, or a formula to fit without each site in turn."""

    kind: Literal["evaluate"] = "evaluate"
    model: str | None = Field(None, pattern="^[0-9a-f]{64}$")  # the SHA-256 of its file
    # Where this process has the model. It never travels, and no text is taken for it.
    file: Annotated[Path, Strict()] | None = Field(None, exclude=True)
    leave_site_out: str | None = None
    family: Literal["gaussian", "binomial", "poisson"] | None = None
    by: str | None = None
    threshold: float | None = Field(None, gt=0, lt=1)
    _is_own: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.model is None) == (self.leave_site_out is None):
            raise ValueError("give either --model FILE, or --leave-site-out FORMULA")
        if self.leave_site_out is not None and self.by:
            raise ValueError("--leave-site-out gives each site's metrics, so it takes no --by")
        if self.model and self.family:
            raise ValueError("--family goes with --leave-site-out")
        return self

    def at_site(self, folder: Path) -> Self:
        if not self.model:
            return self
        if self.file:
            models.keep_model(folder, self.model, self.file.read_bytes())
        if (path := models.find_model(folder, self.model)) is None:
            raise InputError(f"{folder / 'models'} has no model with the digest {self.model}")
        located = self.model_copy(update={"file": path})
        located._is_own = not models.is_from_elsewhere(path)
        return located

    def analyse(self, cohort: Cohort, rule: Rule) -> Job[Any, Findings]:
        if self.leave_site_out is not None:
            family = sites_left_out.specification(cohort, self.leave_site_out, self.family).family
            self._threshold(0.5, has_risks=family == "binomial")
            return Scripted(self._without_each_site(cohort, self.leave_site_out, rule))
        model = self._model
        threshold = self._threshold(model.threshold, has_risks=len(model.classes) == 2)
        outcomes, kept = outcomes_of(model, cohort, threshold)
        names, groups = cohort.take(kept).groups(self.by) if self.by else ([], np.zeros(0))
        are_sites = bool(self.by and cohort.is_site(self.by))
        findings = self._findings(model, outcomes, names, groups, rule, are_sites=are_sites)
        return Scripted(_if_classes_are_known(model, cohort, rule, findings))

    def describe(self, cohort: Cohort, rule: Rule) -> Statement:
        people = f"{rule.smallest} people outside any one site"
        answer = [
            f"All sites learn the model's metrics to four decimals, if each class has {people}."
            " They learn those cells of the confusion matrix, points of curves and bins of the"
            " calibration that rest on as many."
        ]
        besides, cautions, by = metrics.besides(has_errors=True), [], self.by
        if self.leave_site_out is not None:
            by = SITE
            columns = sites_left_out.specification(cohort, self.leave_site_out, self.family).columns
            besides |= fitting.OPENED
            besides[sites_left_out.SITE_VERDICTS] = (
                f"They learn which sites have {rule.smallest} people, and the coefficients of the"
                " fit without each of those."
            )
            cautions.append(CRAFTED.format("fits one model to several sets of sites"))
        else:
            columns = list(map(cohort.name, [self._model.outcome, *self._model.columns]))
            besides = metrics.besides(has_errors=not self._model.classes)
            if self._model.classes:
                besides[_UNKNOWN] = (
                    "They learn whether enough people have a class that the model lacks."
                )
            cautions += [] if self._is_own else [_OUTSIDE]
        if self.threshold is not None:
            cautions.append(CRAFTED.format("has a threshold of its own"))
        if by:
            columns = [*columns, cohort.name(by)] if self.by else columns
            answer.append(
                f"All sites learn each site's own metrics, which need {rule.smallest} of its people"
                " in each class."
                if self.leave_site_out is not None or cohort.is_site(by)
                else f"They learn the metrics of each group of {quoted(by)} in the same way."
            )
            groups = "They learn which groups pass, and whether the rows outside those would."
            count = len(cohort.groups(by)[0] if self.by else cohort.sites)
            besides |= dict.fromkeys(scoring.group_verdicts(count), groups)
        purpose = printable(f"It evaluates {self._subject} on the sites' present rows.")
        on_trust = [GROUPED] if self.by else [] if self.model else FITTED
        return Statement(purpose, columns, answer, besides, cautions=cautions, on_trust=on_trust)

    def present(self, findings: Findings) -> Presentation:
        return presenting.present(
            findings, self._subject, self.by or SITE, is_held_out=not self.model
        )

    @property
    def _subject(self) -> str:
        if self.model:
            return f"the model {self.model[:12]}"
        return f"the regression {self.leave_site_out}, fitted without each site in turn,"

    @cached_property
    def _model(self) -> Model:
        if self.file is None:
            raise InputError(f"there is no file of the model with the digest {self.model}")
        with self.file.open("rb") as file:
            # A header of safetensors begins with its length, which is a multiple of 8.
            is_json = file.read(1) == b"{"
        if not is_json:
            return TableModel(self.file)
        saved = SavedRegression.read(self.file)
        return RegressionModel(saved, saved.unit)

    def _threshold(self, usual: float, *, has_risks: bool) -> float:
        if self.threshold is not None and not has_risks:
            raise InputError("--threshold needs a model of two classes")
        return self.threshold or usual

    def _without_each_site(self, cohort: Cohort, formula: str, rule: Rule) -> MixedScript[Findings]:
        outcomes, model = yield from sites_left_out.outcomes_when_left_out(
            cohort, formula, self.family, self.threshold or 0.5, rule
        )
        groups = np.full(len(outcomes), cohort.site)
        return (
            yield from self._findings(model, outcomes, cohort.sites, groups, rule, are_sites=True)
        )

    def _findings(
        self,
        model: Model,
        outcomes: Outcomes,
        names: Sequence[str],
        groups: np.ndarray,
        rule: Rule,
        *,
        are_sites: bool,
    ) -> MixedScript[Findings]:
        findings = yield from scoring.evaluate(outcomes, rule)
        found = []
        if names:
            found = yield from scoring.by_group(
                outcomes, groups, len(names), rule, are_sites=are_sites
            )
        return findings | {
            "groups": dict(zip(names, found, strict=True)),
            "outcome": model.outcome,
            "classes": list(model.classes),
            "threshold": (self.threshold or model.threshold) if len(model.classes) == 2 else None,
        }


def _if_classes_are_known(
    model: Model, cohort: Cohort, rule: Rule, findings: MixedScript[Findings]
) -> MixedScript[Findings]:
    """Refuse an outcome that is coded otherwise than the model's. A few odd values are gaps."""
    unknown = has_no_class(model, model.observed(cohort))
    if model.classes and (yield from enough_have(rule, _UNKNOWN, unknown, cohort.persons)):
        raise InputError(
            f"{quoted(model.outcome)} has other values than the model's classes, which are"
            f" {listed(model.classes)}. Code it as the model does, or choose rows with --where"
        )
    return (yield from findings)
