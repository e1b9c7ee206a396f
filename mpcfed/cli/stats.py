"""The `stats` command."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import print_json, print_table
from mpcfed.errors import InputError
from mpcfed.tables.names import printable


def stats(
    source: Annotated[Path, Argument(metavar="FOLDER|TABLE", help="A site's folder, or a table.")],
    sites: o.Sites = None,
    site_column: o.SiteColumn = None,
    ignore: o.Ignore = "",
    schema: o.SchemaFile = None,
    read: o.Read = None,
    smallest_cell: Annotated[
        int, Option(min=0, metavar="N", help="Hide figures that rest on fewer rows.")
    ] = 5,
    json: o.Json = False,
) -> None:
    """Describe the pooled data: counts, means, quantiles, histograms and correlations."""
    arguments = dict(locals())
    from mpcfed.analysis.description import stats_of_federation, stats_of_table
    from mpcfed.federation.folder import Folder
    from mpcfed.tables.division import Division

    if not source.is_dir():
        division = Division(sites, column=site_column)
        summary = stats_of_table(o.source_from(source, arguments), division, smallest_cell)
    elif sites or site_column or ignore or schema or read:
        raise InputError("a folder's own files say who takes part and how its table is read")
    else:
        summary = stats_of_federation(Folder.load(source), smallest_cell)
    if json:
        print_json(summary)
        return
    _print_summary(summary)
    print(f"\nA dash hides what rests on fewer than {smallest_cell} rows, or would give that away.")
    print("It is hidden in this output only: the sites have opened the raw sums.")
    print("--json adds histograms and all correlations.")


def _print_summary(summary: dict[str, Any]) -> None:

    print(f"{summary['rows']:,} rows\n")
    lines = []
    for name, column in summary["columns"].items():
        if "quantiles" in column:
            figures = [column["mean"], column["std"], *column["quantiles"].values()]
            if column["kind"] == "date":
                figures = [_date(figure, span=i == 1) for i, figure in enumerate(figures)]
            lines.append([printable(name), column["count"], column["missing"], *figures])
    print_table(["", "count", "missing", "mean", "std", "5%", "25%", "50%", "75%", "95%"], lines)
    for name, column in summary["columns"].items():
        if "categories" in column:
            print()
            cells = [(printable(value), count) for value, count in column["categories"].items()]
            print_table([printable(name), "count"], cells)
    pairs = [
        (printable(f"{a} and {b}"), r)
        for a, row in (summary["correlations"] or {}).items()
        for b, r in row.items()
        if a < b and r is not None
    ]
    if pairs:
        print()
        print_table(["strongest correlations", "r"], sorted(pairs, key=lambda p: -abs(p[1]))[:10])


def _date(seconds: float | None, *, span: bool) -> str | None:
    if seconds is None:
        return None
    if span:
        return f"{seconds / 86400:.0f} days"
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds):%Y-%m-%d}"
