"""The commands that fit a regression to the pooled rows."""

from typing import Annotated

from typer import Argument, Option

from mpcfed.cli.asking import Asked, analysis_command
lazy from mpcfed.analysis.regression.compare import CompareQuestion
lazy from mpcfed.analysis.regression.regress import RegressQuestion

_Formula = Annotated[str, Argument(help="The outcome and the terms, as in 'y ~ a + C(b)'.")]
_Offset = Annotated[
    str, Option(metavar="EXPR", help="A term with no coefficient, as in 'log(years)'.")
]


@analysis_command
def regress(
    formula: _Formula,
    family: Annotated[
        str | None,
        Option(metavar="gaussian|binomial|poisson", help="Linear (default), logistic or Poisson."),
    ] = None,
    offset: _Offset = "",
    robust: Annotated[
        bool, Option("--robust", help="Robust errors, clustered by person if rows have persons.")
    ] = False,
) -> Asked:
    """Fit a linear, logistic or Poisson regression to the rows of all sites."""
    return RegressQuestion, {
        "formula": formula,
        "family": family,
        "offset": offset,
        "robust": robust,
    }


@analysis_command
def compare(
    formula: _Formula,
    family: Annotated[
        str | None,
        Option(metavar="binomial|poisson", help="Logistic, or with an offset Poisson by default."),
    ] = None,
    offset: _Offset = "",
) -> Asked:
    """Compare a site's events with those that are expected of its case mix."""
    return CompareQuestion, {"formula": formula, "family": family, "offset": offset}
