"""The commands that judge a saved model, and read its coefficients off."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpcfed.analysis.presentation import ratio_of
from mpcfed.cli import options as o
from mpcfed.cli.asking import Asked, analysis_command
from mpcfed.cli.output import print_json, print_table
from mpcfed.errors import InputError
lazy from mpcfed.federation.files import write_files
lazy from mpcfed.federation.models import file_digest
lazy from mpcfed.learning.evaluation import EvaluateQuestion
lazy from mpcfed.learning.models.coefficients import coefficients_of
lazy from mpcfed.learning.models.prediction import Predictor
lazy from mpcfed.tables.names import printable
lazy from mpcfed.tables.writing import FOR_EXCEL, as_csv


@analysis_command
def evaluate(
    model: Annotated[
        Path | None, Option(metavar="FILE", help="A trained model, or the answer of `regress`.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="Also for each group of this column, or each site.")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="RISK", help="Predict the event above this risk.")
    ] = None,
    leave_site_out: Annotated[
        str | None,
        Option(metavar="FORMULA", help="Fit this regression without each site, and test it there."),
    ] = None,
    family: Annotated[
        str | None, Option(metavar="gaussian|binomial|poisson", help="For --leave-site-out.")
    ] = None,
) -> Asked:
    """Measure how well a model predicts the sites' rows: discrimination, calibration, fairness."""
    try:
        digest = model and file_digest(model.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the model {model}: {error.strerror}") from None
    settings = {"by": by, "threshold": threshold, "leave_site_out": leave_site_out}
    return EvaluateQuestion, settings | {"model": digest, "file": model, "family": family}


def coefficients(
    model: Annotated[Path, Argument(help="A trained logistic or linear model.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Write them as CSV too.")] = None,
    json: o.Json = False,
) -> None:
    """Show a trained logistic or linear model's coefficients, in the columns' own units."""
    predictor = Predictor(model)
    found, classes = coefficients_of(predictor), predictor.schema.classes
    heading = ["output", "term", "coefficient", *["odds ratio"] * bool(classes)]
    lines = [
        (output, term, value, ratio_of(value))[: len(heading)]
        for output, terms in found.items()
        for term, value in terms.items()
    ]
    if out:
        columns = dict(zip(heading, zip(*lines, strict=True), strict=True))
        write_files({out: as_csv(columns, FOR_EXCEL)})
    if json:
        print_json({"against": classes[0] if classes else None, "coefficients": found})
        return
    if classes:
        print(printable(f"The log-odds of each output, against {classes[0]}:"))
    print_table(
        heading, ([printable(str(name)) for name in line[:2]] + list(line[2:]) for line in lines)
    )
    print("These are the model's own weights. For estimates with intervals, use `mpcfed regress`.")
