"""The `stats` command."""

from typing import Annotated

from typer import Option

from mpcfed.cli.asking import Asked, analysis_command
lazy from mpcfed.analysis.stats.question import StatsQuestion


@analysis_command
def stats(
    by: Annotated[
        str | None, Option(metavar="COL", help="Compare the groups of a column, or of 'site'.")
    ] = None,
    epsilon: Annotated[
        float | None, Option(help="Add noise, and charge this much to each site's ledger.")
    ] = None,
) -> Asked:
    """Describe the pooled data: counts, means, quantiles, histograms and correlations."""
    return StatsQuestion, {"by": by, "epsilon": epsilon}
