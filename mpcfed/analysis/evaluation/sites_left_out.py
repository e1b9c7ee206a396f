"""Validation that leaves out one site at a time: a regression is fitted to the others' rows."""

import numpy as np

from mpcfed.analysis.evaluation.predictions import RegressionModel, outcomes_of
from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.regression import factors
from mpcfed.analysis.regression.fitting import Specification
from mpcfed.analysis.regression.saved import SavedRegression
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import quoted

SITE_VERDICTS = "screening of sites"


def specification(cohort: Cohort, formula: str, family: str | None) -> Specification:
    model = Specification(cohort, formula, family, "")
    if any(map(cohort.is_site, model.columns)):
        raise InputError("a site that is left out has no effect of its own: drop the term `site`")
    return model


def outcomes_when_left_out(
    cohort: Cohort, formula: str, family: str | None, threshold: float, rule: Rule
) -> Script[tuple[Outcomes, RegressionModel]]:
    """Return this site's outcomes under the fit without it, and one of the fitted models.

    A site with too few people is never left out, since two fits would differ by just those.
    """
    is_own = np.arange(len(cohort.sites)) == cohort.site
    complete = np.ones(len(cohort), bool)
    for name in specification(cohort, formula, family).columns:
        complete &= ~factors.gaps_of(cohort, name)
    people = rule.tally_rows(complete[:, None] & is_own, cohort.persons)
    opened = yield Ask(SITE_VERDICTS, lambda total: {"large": rule.own_figure(total)}, people)
    models: dict[int, SavedRegression] = {}
    for site in np.flatnonzero(opened["large"]).tolist():
        others = cohort.take(np.full(len(cohort), site != cohort.site))
        model = specification(others, formula, family)
        try:
            fit = yield from model.fit(rule)
        except InputError as error:
            raise InputError(f"without {quoted(cohort.sites[site])}, {error}") from None
        models[site] = SavedRegression.of(model, fit, "", {})
    if not models:
        raise InputError(f"no site has {rule.smallest} people with all the formula's columns")
    first = next(iter(models.values()))
    own = RegressionModel(models.get(cohort.site, first), first.unit)  # all must add up in one unit
    scored = cohort.take(np.full(len(cohort), cohort.site in models))
    return outcomes_of(own, scored, threshold)[0], own
