"""The `survival` command."""

from typing import Annotated

from typer import Option

from mpcfed.cli.asking import Asked, analysis_command
lazy from mpcfed.analysis.survival.question import SurvivalQuestion


@analysis_command
def survival(
    time: Annotated[str, Option(metavar="COL", help="The time until the event or censoring.")],
    event: Annotated[str, Option(metavar="COL", help="1 for an event, and 0 for censoring.")],
    by: Annotated[str | None, Option(metavar="COL", help="Compare this column's groups.")] = None,
    adjust: Annotated[
        str, Option(metavar="TERMS", help="Further terms of a Cox model, as in 'age + C(stage)'.")
    ] = "",
    strata: Annotated[
        str | None, Option(metavar="site", help="Give each site its own baseline hazard.")
    ] = None,
    time_unit: Annotated[
        float | None,
        Option(metavar="UNIT", help="Round times up to multiples of this. Whole days stay exact."),
    ] = None,
) -> Asked:
    """Estimate survival curves, compare groups, and fit a Cox model, as on the pooled rows."""
    return SurvivalQuestion, dict(locals())
